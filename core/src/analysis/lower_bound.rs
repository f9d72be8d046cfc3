//! A floor under the peak.
//!
//! However the nodes are ordered, repeated, merged, fused or made to share, each needed node runs at least once with
//! its operands and outputs in memory, the inputs are all there at the start, and the outputs at the end. Values that
//! *could* share a buffer form a family and count once, at the least that they could take. The bound is on these
//! nodes: a pass that changes the arithmetic makes a new graph, with a bound of its own.

use petgraph::unionfind::UnionFind;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde_json::{Value, json};

use super::{Analyses, Analysis};
use crate::ir::{Graph, Id, IdMap, Layer, Layout, NodeId, Origin, Space, ValueId};
use crate::numbering::number_values;

/// A peak that no plan of these nodes goes below.
pub struct LowerBound {
    bytes: u64,
    bottleneck: Option<NodeId>,
}

crate::register_analysis!(
    "lower-bound",
    LowerBound,
    "a peak that no order, sharing, fusion or recomputation goes below"
);

impl LowerBound {
    /// The bound.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The node that needs that much by itself. `None` if it is the graph's inputs or outputs that do.
    pub fn bottleneck(&self) -> Option<NodeId> {
        self.bottleneck
    }
}

struct Families {
    /// By the index of each value.
    sets: UnionFind<usize>,
    /// The fewest counted bytes in which each value can live.
    floors: IdMap<ValueId, u64>,
}

impl Families {
    fn find(graph: &Graph, is_permanent: impl Fn(ValueId) -> bool) -> Self {
        let floors = graph.value_map(0);
        let sets = UnionFind::new(floors.iter().len());
        let mut this = Self { sets, floors };
        let numbers = number_values(graph);
        let mut twins = FxHashMap::with_capacity_and_hasher(numbers.len(), FxBuildHasher);
        let mut may_be_state = graph.value_map(false);
        for value in graph.values() {
            let mut floor = graph.bytes(value);
            let mut is_free = graph.fact(value).settled().is_some();
            may_be_state[value] = graph.is_state(value) || graph.updates().contains_key(&value);
            if let Origin::Result(id, index) = *graph.origin(value) {
                let site = graph.site(id);
                let node = graph.node(id);
                let declared = node.claims.views.get(&index).copied();
                if let Some(source) = declared
                    .or(site.may_view().then_some(0))
                    .and_then(|slot| node.operand(slot))
                {
                    floor = if declared.is_some() {
                        this.floors[source]
                    } else {
                        floor.min(this.floors[source])
                    };
                    may_be_state[value] |= may_be_state[source];
                    this.join(value, source);
                } else if index == 0 && site.parts().is_some() {
                    for (_, part) in node.reads() {
                        this.join(value, part);
                    }
                } else {
                    let takes_state =
                        |(slot, old)| may_be_state[old] && site.may_overwrite(index, slot, &Layout::Dense);
                    may_be_state[value] |= node.reads().any(takes_state);
                }
                is_free |= site.is_constant();
            } else {
                is_free |= *graph.origin(value) != Origin::Input || is_permanent(value);
            }
            is_free |= graph.space_of(value) != Space::MAIN;
            let twin = *twins.entry(numbers[value]).or_insert(value);
            this.join(value, twin);
            this.floors[value] = if is_free { 0 } else { floor };
            this.floors[value] = this.floors[value].min(this.floors[twin]);
        }
        // State is counted once, apart from all this, and any member of its family may live in it.
        let states: FxHashSet<_> = graph
            .values()
            .filter(|&v| may_be_state[v])
            .map(|v| this.root(v))
            .collect();
        for value in graph.values() {
            if states.contains(&this.root(value)) {
                this.floors[value] = 0;
            }
        }
        this
    }

    fn root(&mut self, value: ValueId) -> usize {
        self.sets.find_mut(value.index())
    }

    fn join(&mut self, a: ValueId, b: ValueId) {
        self.sets.union(a.index(), b.index());
    }

    /// The fewest bytes that hold all these values at once.
    fn room(&mut self, values: impl Iterator<Item = ValueId>) -> u64 {
        let mut members: Vec<_> = values.map(|value| (self.root(value), self.floors[value])).collect();
        members.sort_unstable();
        members
            .chunk_by(|a, b| a.0 == b.0)
            .map(|family| family[family.len() - 1].1)
            .sum()
    }
}

impl Analysis for LowerBound {
    const READS: Layer = Layer::Dataflow;

    fn compute(analyses: &Analyses) -> Self {
        let graph = analyses.graph();
        let is_permanent = |input| analyses.settings().keep_inputs || graph.is_state(input);
        let input_bytes = |wanted: bool| -> u64 {
            graph
                .inputs()
                .iter()
                .filter(|&&input| is_permanent(input) == wanted && graph.space_of(input) == Space::MAIN)
                .map(|&input| graph.bytes(input))
                .sum()
        };
        let mut families = Families::find(graph, is_permanent);
        let mut bytes = input_bytes(false).max(families.room(graph.outputs().iter().copied()));
        // Inputs and outputs, and what a tiled node cuts or joins, can lie in another space if there is one.
        let can_spill = graph.spaces().iter().any(Space::is_backing);
        if can_spill {
            bytes = 0;
        }
        let mut bottleneck = None;

        let mut is_needed = graph.value_map(false);
        for &output in graph.outputs() {
            is_needed[output] = true;
        }
        for id in graph.order().into_iter().rev() {
            let site = graph.site(id);
            let node = graph.node(id);
            if site.is_pure()
                && !node
                    .results()
                    .any(|(_, v)| is_needed[v] && graph.fact(v).settled().is_none())
            {
                continue;
            }
            for (_, value) in node.reads() {
                is_needed[value] = true;
            }
            if site.is_elementwise() || (can_spill && site.tiling().is_some()) {
                continue;
            }
            let may_share = node
                .reads()
                .any(|(slot, _)| site.may_overwrite(0, slot, &Layout::Dense));
            let own_outputs = node.results().filter(|&(index, _)| index > 0 || !may_share);
            let room = families.room(node.reads().chain(own_outputs).map(|(_, value)| value)) + node.claims.workspace;
            if room > bytes {
                bytes = room;
                bottleneck = Some(id);
            }
        }
        Self {
            bytes: bytes + if can_spill { 0 } else { input_bytes(true) },
            bottleneck,
        }
    }

    fn describe(&self, graph: &Graph) -> String {
        format!(
            "{} bytes, for {}\n",
            self.bytes,
            self.bottleneck.map_or("the inputs or outputs", |id| graph.label(id))
        )
    }

    fn to_json(&self, graph: &Graph) -> Value {
        json!({"bytes": self.bytes, "bottleneck": self.bottleneck.map(|id| graph.label(id))})
    }
}
