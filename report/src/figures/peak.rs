//! What is live at the peak, within regions and subgraphs too.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use lowtide_core::analysis::{Aliasing, Analyses, LiveBuffer, Liveness, Owner, Timeline};
use lowtide_core::ir::{Graph, NodeId, ValueId};
use serde::{Deserialize, Serialize};

use super::regions::{Region, Unlowered, with_largest_body};
use crate::words::{planned_type_text, type_text};

/// What stands for the op, and for the scope, of an input.
pub const INPUT: &str = "(input)";
/// What stands for the scope of a node that has none.
pub const NO_SCOPE: &str = "(no scope)";

/// A buffer that is live at the peak.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LiveValue {
    /// The value that first writes the buffer, or whose workspace it is.
    pub name: String,
    /// The buffer's size.
    pub bytes: u64,
    /// The value's type; `None` for a workspace.
    #[serde(rename = "type")]
    pub ty: Option<String>,
    /// The same at the sizes planned for.
    #[serde(default)]
    pub planned_type: Option<String>,
    /// The op that first writes it; `None` for an input.
    pub op: Option<String>,
    /// The layer that that node belongs to.
    #[serde(default)]
    pub scope: Option<String>,
    /// Where that node was written.
    #[serde(default)]
    pub location: Option<String>,
    /// The last node that needs it; `None` if it outlasts the graph.
    pub until: Option<String>,
    /// Why it is live just then.
    pub holder: Holder,
    /// The region whose workspace it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<Box<Region>>,
    /// What that region holds at its own peak, largest first. The bytes add up to this buffer's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inside: Vec<LiveValue>,
}

/// Why a buffer is live at the peak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Holder {
    /// The node at the peak reads or writes it.
    PeakNode,
    /// It is an input, which cannot be made again.
    Input,
    /// It is an output, waiting for the end.
    Output,
    /// It idles, and its node is not pure, so cannot be repeated.
    Impure,
    /// It idles, and its node's cost is not known, so it is not repeated.
    UnknownCost,
    /// It idles, and its node could be repeated.
    Idle,
}

impl Holder {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::PeakNode => "in use by the node at the peak",
            Self::Input => "in inputs that are needed later",
            Self::Output => "in outputs that are already made",
            Self::Impure => "from nodes that are not `pure`, and so cannot be repeated",
            Self::UnknownCost => "from nodes without a `cost`, which are not repeated",
            Self::Idle => "in values that wait for a later node",
        }
    }
}

impl LiveValue {
    /// Its type as people are shown it. Older reports have none at the sizes planned for.
    pub(crate) fn shown_type(&self) -> Option<&str> {
        self.planned_type.as_deref().or(self.ty.as_deref())
    }

    /// What the user knows it by: its layers, or else its own name.
    pub(crate) fn place(&self) -> &str {
        let layers = self.region.as_ref().map(|region| &region.name);
        layers.or(self.scope.as_ref()).unwrap_or(&self.name)
    }
}

/// The buffers with those inside each region in its place, largest first.
pub fn innermost(live: &[LiveValue]) -> Vec<&LiveValue> {
    let mut all = leaves(live);
    all.sort_by(|a, b| largest_first(a, b));
    all
}

fn leaves(live: &[LiveValue]) -> Vec<&LiveValue> {
    let mut all = Vec::new();
    for value in live {
        if value.inside.is_empty() {
            all.push(value);
        } else {
            all.extend(leaves(&value.inside));
        }
    }
    all
}

pub(super) fn by_scope(live: &[LiveValue]) -> BTreeMap<String, u64> {
    let mut scopes = BTreeMap::new();
    for value in leaves(live) {
        let stand_in = if value.op.is_some() { NO_SCOPE } else { INPUT };
        *scopes.entry(value.scope.as_deref().unwrap_or(stand_in)).or_default() += value.bytes;
    }
    scopes.into_iter().map(|(scope, bytes)| (scope.into(), bytes)).collect()
}

fn largest_first(a: &LiveValue, b: &LiveValue) -> Ordering {
    b.bytes.cmp(&a.bytes).then_with(|| a.name.cmp(&b.name))
}

/// The node that first writes a buffer, unless it is an input's.
pub fn writer(graph: &Graph, buffer: &LiveBuffer) -> Option<NodeId> {
    match buffer.owner {
        Owner::Value(value) => graph.producer(value),
        Owner::Workspace(node) => Some(node),
    }
}

pub(super) fn live_at_peak(analyses: &Analyses, unlowered: &Unlowered) -> Vec<LiveValue> {
    let graph = analyses.graph();
    let aliasing = analyses.get::<Aliasing>();
    let liveness = analyses.get::<Liveness>();
    let step = analyses.get::<Timeline>().peak_step();
    let mut is_in_use = aliasing.buffers().with_all(false);
    if let Some(&id) = liveness.order().get(step) {
        let node = graph.node(id);
        for (_, value) in node.reads().chain(node.results()) {
            is_in_use[aliasing.storage(value).buffer] = true;
        }
    }
    let holder = |value: ValueId, is_kept| match graph.producer(value).map(|id| graph.site(id)) {
        _ if is_in_use[aliasing.storage(value).buffer] => Holder::PeakNode,
        None => Holder::Input,
        Some(_) if is_kept => Holder::Output,
        Some(site) if !site.is_pure() => Holder::Impure,
        Some(site) if site.on(analyses.settings().target).cost().is_none() => Holder::UnknownCost,
        Some(_) => Holder::Idle,
    };

    let mut live = Vec::new();
    for (buffer, bytes) in liveness.buffers().iter().zip(analyses.bytes_at_peak()) {
        if bytes == 0 {
            continue;
        }
        let node = writer(graph, buffer).map(|id| graph.node(id));
        let last_reader = liveness.order().get(buffer.last).filter(|_| !buffer.is_kept);
        let mut entry = LiveValue {
            name: buffer.owner.name(graph),
            bytes,
            ty: None,
            planned_type: None,
            op: node.map(|node| node.op.clone()),
            scope: node.and_then(|node| node.scope.as_deref()).map(String::from),
            location: node.and_then(|node| node.location.as_deref()).map(String::from),
            until: last_reader.map(|&id| graph.label(id).into()),
            holder: Holder::PeakNode,
            region: None,
            inside: Vec::new(),
        };
        match buffer.owner {
            Owner::Value(value) => {
                entry.ty = Some(type_text(graph, value));
                entry.planned_type = Some(planned_type_text(graph, value));
                entry.holder = holder(value, buffer.is_kept);
            }
            Owner::Workspace(id) => look_inside(&mut entry, analyses, id, unlowered),
        }
        live.push(entry);
    }
    live.sort_by(largest_first);
    live
}

/// Fills in the workspace of a node that is a region.
fn look_inside(workspace: &mut LiveValue, analyses: &Analyses, id: NodeId, unlowered: &Unlowered) {
    let Some(region) = unlowered.region(analyses, id) else {
        return;
    };
    let mut inside = with_largest_body(analyses, id, |body| live_at_peak(body, unlowered)).unwrap_or_default();
    adopt(&mut inside, workspace);
    let scratch = workspace.bytes - inside.iter().map(|value| value.bytes).sum::<u64>();
    if scratch > 0 {
        inside.push(LiveValue {
            bytes: scratch,
            ..workspace.clone()
        });
        inside.sort_by(largest_first);
    }
    workspace.region = Some(region.into());
    workspace.inside = inside;
}

/// What has no node or no scope of its own within a region belongs to the region's.
fn adopt(inside: &mut [LiveValue], workspace: &LiveValue) {
    for value in inside {
        value.op = value.op.take().or_else(|| workspace.op.clone());
        value.scope = value.scope.take().or_else(|| workspace.scope.clone());
        value.until = value.until.take().or_else(|| workspace.until.clone());
        adopt(&mut value.inside, workspace);
    }
}
