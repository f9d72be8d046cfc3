//! A planned graph made ready to run: a kernel for every node, and an address for every value.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use lowtide_core::analysis::{Aliasing, Analyses, Liveness};
use lowtide_core::ir::{Graph, IdMap, NodeId, Origin, Space, Tensor, ValueId};
use lowtide_core::op::{Kernel, OpDef};
use lowtide_core::{Error, Result, Settings};
use lowtide_formats::hints::UNREAD;

use super::addresses::AddressMap;
use crate::pool::Traffic;

pub(super) struct Program {
    pub graph: Arc<Graph>,
    pub traffic: Traffic,
    /// The addresses of the arena of each space, the main one first.
    pub arenas: Vec<Range<usize>>,
    /// The position of each output that is written into a slice, and the address of that.
    pub slices: Vec<(usize, usize)>,
    /// The addresses of each buffer of `traffic`.
    pub buffers: Vec<Range<usize>>,
    /// Where each value starts at the sizes planned for, unless it is read-only.
    pub starts: IdMap<ValueId, Option<usize>>,
    /// The weights and constants, aligned.
    pub stored: BTreeMap<ValueId, Tensor>,
    pub steps: Vec<Step>,
    /// Whether all of a dead buffer is dead, as no live one lies within it.
    pub can_poison: bool,
}

pub(super) struct Step {
    pub id: NodeId,
    pub kernel: Kernel,
    pub is_pure: bool,
    pub bodies: BTreeMap<String, Program>,
    /// One in each space. It holds the arena of whichever body runs and then, in the main space, the kernel's scratch.
    pub workspaces: Vec<Range<usize>>,
    /// The buffers of the other spaces that are dead afterwards.
    pub freed: Vec<Range<usize>>,
    /// The values that nothing needs afterwards.
    pub dying: Vec<ValueId>,
}

impl Step {
    pub fn body_bytes(&self) -> usize {
        self.bodies.values().map(Program::arena_bytes).max().unwrap_or(0)
    }
}

/// Puts a node's name in front of an error.
pub(super) fn blame(graph: &Graph, id: NodeId) -> impl Fn(Error) -> Error {
    move |error| error.within(format!("{} `{}`", graph.node(id).op, graph.label(id)))
}

/// Names everything in a graph that there is no kernel for.
pub(super) fn require_kernels(graph: &Graph) -> Result<()> {
    let mut unknown = BTreeSet::new();
    let mut unread = BTreeSet::new();
    let mut gaps = BTreeMap::new();
    for graph in graph.with_bodies() {
        // A group's members are looked at in its body.
        for (id, node) in graph.nodes().filter(|&(id, _)| graph.site(id).group().is_none()) {
            if let Some(op) = node.op.strip_prefix(UNREAD) {
                unread.insert(format!("`{op}`"));
            } else if !node.def().is_some_and(OpDef::has_kernel) {
                unknown.insert(format!("`{}`", node.op));
            } else if let Err(error) = Kernel::of(&graph.site(id)) {
                gaps.entry((&node.op, error.to_string()))
                    .or_insert_with(|| blame(graph, id)(error).to_string());
            }
        }
    }
    let lists = [(unknown, ""), (unread, " with such operands or attributes")];
    let ops = lists
        .into_iter()
        .filter(|(ops, _)| !ops.is_empty())
        .map(|(ops, caveat)| {
            let noun = if ops.len() > 1 { "ops" } else { "op" };
            format!(
                "there is no kernel for the {noun} {}{caveat}",
                Vec::from_iter(ops).join(", ")
            )
        });
    let causes: Vec<_> = ops.chain(gaps.into_values()).collect();
    let Some((first, others)) = causes.split_first() else {
        return Ok(());
    };
    Err(Error::new(first)
        .within("the graph cannot run")
        .with_details(others.iter().map(|cause| format!("  {cause}"))))
}

impl Program {
    /// The graph must be [completely planned](super::plan::complete), and have data for its weights.
    ///
    /// If it is not to run `in_arena`, each buffer gets addresses of its own, for a pool to fill.
    pub fn new(graph: Arc<Graph>, settings: &Settings, in_arena: bool) -> Result<Self> {
        let analyses = Analyses::new(&graph, settings);
        let aliasing = analyses.get::<Aliasing>();
        let liveness = analyses.get::<Liveness>();
        let traffic = Traffic::of(&analyses);
        let mut map = AddressMap::new(&graph, liveness.step_count());
        let spaces = graph.arena_spaces();
        let arena_of = |space: &str| graph.arena_in(space).filter(|_| in_arena || space != Space::MAIN);
        let arenas: Vec<_> = (spaces.iter())
            .map(|space| map.claim(arena_of(space).map_or(0, |arena| arena.bytes as usize)))
            .collect();
        let mut slices = Vec::new();
        for (position, &output) in graph.outputs().iter().enumerate() {
            if graph.slices().contains(&output) {
                let start = map.claim(graph.bytes(output) as usize).start;
                map.bases[aliasing.buffer_of(output).opener] = Some(start);
                slices.push((position, start));
            }
        }
        let buffers = map.add_space(&analyses, arena_of(Space::MAIN), 0);
        for (space, range) in spaces.iter().zip(&arenas).skip(1) {
            let settings = settings.in_space(space);
            map.add_space(&Analyses::new(&graph, &settings), arena_of(space), range.start);
        }
        for &state in graph.weights().iter().filter(|&&weight| graph.is_state(weight)) {
            map.bases[state] = Some(map.claim(graph.bytes(state) as usize).start);
        }
        let mut starts = graph.value_map(None);
        let mut dying = vec![Vec::new(); liveness.step_count() + 1];
        for value in graph.values() {
            let offset = aliasing.storage(value).offset.unwrap_or(0) as usize;
            starts[value] = map.bases[aliasing.buffer_of(value).opener].map(|base| base + offset);
            dying[liveness.last_use(value)].push(value);
        }
        let mut steps = Vec::new();
        for ((&id, dying), freed) in liveness.order().iter().zip(dying).zip(map.freed) {
            let workspaces = map.workspaces[id].clone();
            steps.push(Step::new(&graph, id, settings, workspaces, freed, dying).map_err(blame(&graph, id))?);
        }
        Ok(Self {
            stored: stored(&graph)?,
            graph,
            traffic,
            arenas,
            slices,
            buffers,
            starts,
            steps,
            can_poison: !map.is_overlaid,
        })
    }

    pub fn arena_bytes(&self) -> usize {
        self.graph.arena().map_or(0, |arena| arena.bytes as usize)
    }

    /// The bytes planned for a value that is written at its own start.
    pub fn room(&self, value: ValueId) -> Range<usize> {
        self.starts[value].map_or(0..0, |start| start..start + self.graph.bytes(value) as usize)
    }
}

impl Step {
    fn new(
        graph: &Graph,
        id: NodeId,
        settings: &Settings,
        workspaces: Vec<Range<usize>>,
        freed: Vec<Range<usize>>,
        dying: Vec<ValueId>,
    ) -> Result<Self> {
        let site = graph.site(id);
        let inner = settings.for_body();
        let bodies = site.node().bodies.iter().filter(|_| !site.is_elementwise());
        let bodies = bodies.map(|(name, body)| Ok((name.clone(), Program::new(body.clone(), &inner, true)?)));
        let bodies = bodies.collect::<Result<_>>()?;
        Ok(Self {
            id,
            kernel: Kernel::of(&site)?,
            is_pure: site.is_pure(),
            bodies,
            workspaces,
            freed,
            dying,
        })
    }
}

/// The data of a weight.
pub(super) fn data_of(graph: &Graph, value: ValueId) -> Option<&Tensor> {
    if let Origin::Weight(weight) = graph.origin(value) {
        weight.data.as_ref()
    } else {
        None
    }
}

fn stored(graph: &Graph) -> Result<BTreeMap<ValueId, Tensor>> {
    let weights = graph
        .weights()
        .iter()
        .filter_map(|&weight| Some((weight, data_of(graph, weight)?)));
    let mut stored = weights
        .map(|(weight, data)| Ok((weight, data.aligned()?)))
        .collect::<Result<BTreeMap<_, _>>>()?;
    for (id, node) in graph.nodes().filter(|&(id, _)| graph.site(id).is_constant()) {
        let results = graph.site(id).evaluate(&[]).map_err(blame(graph, id))?;
        stored.extend(
            node.outputs()
                .iter()
                .zip(results)
                .filter_map(|(&value, data)| value.zip(data)),
        );
    }
    Ok(stored)
}
