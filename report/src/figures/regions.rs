//! Chunked regions and other subgraphs, named for the layers in them.

use lowtide_core::analysis::{Analyses, Liveness, Timeline};
use lowtide_core::ir::{Graph, Node, NodeId};
use lowtide_core::op::Tiling;
use serde::{Deserialize, Serialize};

use crate::words::counted;

/// A node that runs a subgraph: a chunked region, a loop or a branch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Region {
    /// The layers in it, such as `conv1 to layer1.2`. Without scopes, its first and last values stand for them.
    pub name: String,
    /// The node's op.
    pub op: String,
    /// What it is cut along, if it is chunked: the name of a dimension, or a position such as `axis 2`.
    pub axis: Option<String>,
    /// The number of chunks at the sizes planned for, if it is chunked.
    pub pieces: Option<u64>,
    /// What it needs while it runs, besides its operands and results.
    pub bytes: u64,
}

impl Region {
    /// How it runs, such as `in 8 pieces along batch`.
    pub(crate) fn manner(&self) -> String {
        match (self.pieces, &self.axis) {
            (Some(pieces), Some(axis)) => format!("in {} along {axis}", counted(pieces as usize, "piece")),
            _ => format!("inside {}", self.op),
        }
    }

    /// What a node says of itself.
    fn of(graph: &Graph, id: NodeId) -> Self {
        let node = graph.node(id);
        let tiling = graph.site(id).tiling();
        Self {
            name: layers_in(node).unwrap_or_else(|| graph.label(id).into()),
            op: node.op.clone(),
            axis: tiling.as_ref().map(|(tiling, body)| axis(tiling, body)),
            pieces: tiling.and_then(|(tiling, _)| pieces(&tiling, graph)),
            bytes: 0,
        }
    }
}

fn pieces(tiling: &Tiling, graph: &Graph) -> Option<u64> {
    let length = u64::try_from(tiling.length.at(graph.sizes())?).ok()?;
    Some(tiling.trips(length))
}

fn axis(tiling: &Tiling, body: &Graph) -> String {
    let names = Vec::from_iter(tiling.length.names());
    let position = body.values().find_map(|value| tiling.cut(body.type_of(value)));
    match position {
        Some((position, _)) if names.is_empty() => format!("axis {position}"),
        _ => names.join(" and "),
    }
}

/// The regions of a plan as they were before its lowering, which leaves loops that no longer say how they cut.
///
/// Each is under the name of the largest value that it computes, which a loop's body has too. Outer ones come first.
#[derive(Default)]
pub struct Unlowered(Vec<(String, Region)>);

impl Unlowered {
    pub fn of(plan: &Graph) -> Self {
        let mut regions = Vec::new();
        for graph in plan.with_bodies() {
            for (id, _) in graph.nodes() {
                let Some((_, body)) = graph.site(id).tiling() else {
                    continue;
                };
                let members = body.nodes().filter(|(_, member)| member.bodies.is_empty());
                let results = members.flat_map(|(_, member)| member.results());
                let largest = results.map(|(_, value)| value).max_by_key(|&value| body.bytes(value));
                if let Some(largest) = largest.or(body.outputs().first().copied()) {
                    regions.push((body.name_of(largest).into(), Region::of(graph, id)));
                }
            }
        }
        Self(regions)
    }

    /// The regions of a graph in order, each followed by those within it.
    pub fn regions(&self, analyses: &Analyses) -> Vec<Region> {
        let mut regions = Vec::new();
        for (id, _) in analyses.graph().nodes() {
            if let Some(region) = self.region(analyses, id) {
                regions.push(region);
                regions.extend(with_largest_body(analyses, id, |body| self.regions(body)).unwrap_or_default());
            }
        }
        regions
    }

    /// The region that a node is, unless it has no subgraph that takes memory.
    pub fn region(&self, analyses: &Analyses, id: NodeId) -> Option<Region> {
        let graph = analyses.graph();
        let node = graph.node(id);
        let only_counts = node
            .bodies
            .values()
            .all(|body| body.nodes().all(|(id, _)| body.site(id).is_copy()));
        if only_counts || graph.site(id).is_elementwise() {
            return None;
        }
        let computes = |name: &str| {
            let mut bodies = node.bodies.values();
            bodies.any(|body| body.find(name).is_some_and(|value| body.producer(value).is_some()))
        };
        let planned = self.0.iter().rfind(|(name, _)| computes(name));
        Some(Region {
            op: node.op.clone(),
            bytes: analyses.get::<Liveness>().workspace(id),
            ..planned.map_or_else(|| Region::of(graph, id), |(_, region)| region.clone())
        })
    }
}

/// Looks at the subgraph of a node that needs most memory, which is the one that counts.
pub fn with_largest_body<T>(analyses: &Analyses, id: NodeId, look: impl FnOnce(&Analyses) -> T) -> Option<T> {
    let settings = analyses.settings().for_body();
    let bodies = analyses.graph().node(id).bodies.values();
    let largest = bodies
        .map(|body| Analyses::new(body, &settings))
        .max_by_key(|body| body.get::<Timeline>().peak())?;
    Some(look(&largest))
}

fn layers_in(node: &Node) -> Option<String> {
    let mut scopes = Vec::new();
    let mut labels = Vec::new();
    collect_members(node, &mut scopes, &mut labels);
    let Some((first, last)) = scopes.first().zip(scopes.last()) else {
        return Some(span(labels.first()?, labels.last()?));
    };
    let shared = |scope: &&str| {
        scope
            .split('.')
            .zip(first.split('.'))
            .take_while(|(a, b)| a == b)
            .count()
    };
    let depth = scopes.iter().map(shared).min()?;
    let [first, last] = [first, last].map(|scope| branch(scope, depth));
    // What the two have in common is said once, unless that would leave a bare index.
    let own = last.splitn(depth + 1, '.').nth(depth);
    let own = own.filter(|own| first != last && own.starts_with(char::is_alphabetic));
    Some(span(&first, own.unwrap_or(&last)))
}

/// The scopes of the nodes within a node, in order, and the labels of those that do more than work out sizes.
fn collect_members<'a>(node: &'a Node, scopes: &mut Vec<&'a str>, labels: &mut Vec<&'a str>) {
    for body in node.bodies.values() {
        for (id, member) in body.nodes() {
            if !member.bodies.is_empty() {
                collect_members(member, scopes, labels);
            } else if member.results().any(|(_, value)| body.fact(value).known.is_none()) {
                scopes.extend(member.scope.as_deref());
                labels.push(body.label(id));
            }
        }
    }
}

/// A scope down to its first index beyond the `depth` parts that it shares with the others, or else to the next part.
fn branch(scope: &str, depth: usize) -> String {
    let parts: Vec<_> = scope.split('.').collect();
    let index = (depth..parts.len()).find(|&at| parts[at].parse::<u64>().is_ok());
    let length = index.unwrap_or(depth) + 1;
    parts[..length.min(parts.len())].join(".")
}

fn span(first: &str, last: &str) -> String {
    if first == last {
        first.into()
    } else {
        format!("{first} to {last}")
    }
}
