//! What a target says of its runtime.

use std::panic::RefUnwindSafe;

use crate::analysis::Analyses;
use crate::ir::{DType, Editor, Graph, NodeId, Space};
use crate::op::{Prices, Site};
use crate::pass::Decision;

/// The rules of a runtime. Its fields are the target's options, as those of a [pass](crate::pass::Pass) are.
///
/// By default it is an arena that honours every decision, has every kernel, and counts in FLOPs.
pub trait Runtime: Send + Sync + RefUnwindSafe + 'static {
    /// Whether a kind of decision takes effect. The default pipeline leaves out the passes that make any other.
    fn honours(&self, _decision: Decision) -> bool {
        true
    }

    /// Whether it has a kernel for an op whose operand in a slot has this element type. No pass adds any other node.
    fn has_kernel(&self, _op: &str, _slot: usize, _dtype: DType) -> bool {
        true
    }

    /// The bytes that its kernel for a node needs besides the node's own workspace.
    fn scratch(&self, _site: &Site) -> u64 {
        0
    }

    /// The prices from which costs are estimated: of the graph that goes in, of new nodes, and of a loop's trips.
    fn prices(&self) -> Prices {
        Prices::FLOPS
    }

    /// The cost of a node that claims none, in the unit of the prices, where the estimate will not do.
    fn cost(&self, _site: &Site) -> Option<f64> {
        None
    }

    /// What offsets must be multiples of, unless the user says otherwise.
    fn alignment(&self) -> u64 {
        64
    }

    /// The memory to fit into, where the user names neither a budget nor an overhead.
    fn budget(&self) -> Option<u64> {
        None
    }

    /// Its memories besides the main one. One called [`Space::WEIGHTS`] demands that weights are staged.
    fn spaces(&self) -> Vec<Space> {
        Vec::new()
    }

    /// Where it decides on storage by itself, puts what it would decide in the place of the graph's own decisions.
    ///
    /// The manager calls this before the first pass and after each, so no figure counts on anything else.
    fn settle(&self, _edit: &mut Editor) {}

    /// Whether the bytes of a buffer are [born and die range by range](crate::analysis::Spans), so that a result can grow
    /// into its dying operand. Its kernels must bear buffers that overlap in bytes which they do not touch.
    fn frees_by_range(&self) -> bool {
        false
    }

    /// Whether no other value ever uses the memory of an output, so that outputs count from the first step.
    fn reserves_outputs(&self) -> bool {
        false
    }

    /// Whether it keeps the chunks of a result and joins them at the end, rather than write each into its place.
    fn joins_chunks(&self) -> bool {
        false
    }

    /// Whether it gains by keeping a chunk's halos for the next trip, rather than compute them again.
    fn keeps_halos(&self) -> bool {
        true
    }

    /// Whether a region may take in pieces what a node reads in this slot.
    fn can_cut(&self, _graph: &Graph, _reader: NodeId, _slot: usize) -> bool {
        true
    }

    /// What it is predicted to really take for a graph, beyond the loaded model. Without a budget, plans compete by it.
    fn resident(&self, _analyses: &Analyses) -> Option<u64> {
        None
    }

    /// The most that a whole process should take which loads and runs a graph, with this much [resident](Self::resident).
    fn process(&self, _graph: &Graph, _resident: u64) -> Option<u64> {
        None
    }

    /// Whether a budget is on what it [really takes](Self::resident), rather than on the planned buffers alone.
    fn budgets_resident(&self) -> bool {
        false
    }

    /// An estimate of what a region of these nodes adds to that by being chunked, besides its buffers.
    fn upkeep(&self, _members: &[Site]) -> Upkeep {
        Upkeep::default()
    }

    /// The lines of code, with their comments, that a program needs in order to run a graph.
    fn instructions(&self, _analyses: &Analyses) -> Vec<String> {
        Vec::new()
    }

    /// The share of the temporaries that a change must save to show in its real memory.
    fn least_gain(&self) -> f64 {
        0.1
    }

    /// The pipeline that runs before any other that is not empty. Like the lowering, it is taken on trust.
    fn preparation(&self) -> &'static str {
        ""
    }

    /// The passes of its own that the default pipeline ends with.
    fn passes(&self) -> &'static str {
        ""
    }

    /// The pipeline that runs last, before the checker, to put a graph into the form that it needs.
    fn lowering(&self) -> &'static str {
        ""
    }

    /// What every report for it should tell its reader.
    fn notes(&self) -> &'static [&'static str] {
        &[]
    }
}

/// The bytes that a runtime keeps for a chunked region all the while, such as its notes on the added nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Upkeep {
    /// For the region.
    pub region: u64,
    /// For each halo that it keeps.
    pub halo: u64,
    /// For each trip after the first.
    pub trip: u64,
}

impl Upkeep {
    /// These bytes for the region, for each halo and for each further trip.
    pub fn new(region: u64, halo: u64, trip: u64) -> Self {
        Self { region, halo, trip }
    }
}
