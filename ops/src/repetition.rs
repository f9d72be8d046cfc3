//! What it costs to run a subgraph again and again, as loops and chunked regions do.

use lowtide_core::ir::Graph;

use crate::prelude::*;

/// What starting one more kernel costs, in FLOPs: a few microseconds.
const LAUNCH: f64 = 200_000.0;

/// What reading a byte once more costs. It is streamed while the kernel works, or packed for it again.
const REREAD: f64 = 3.0;

/// One run of a subgraph, in the parts that repeating it weighs differently.
#[derive(Default)]
pub(crate) struct Trip {
    /// Its cost, without the reading of `whole`, which is among the traffic of the node that holds the subgraph.
    pub work: f64,
    /// The bytes that it reads which are the same on every trip.
    pub whole: u64,
    pub kernels: usize,
}

impl Trip {
    pub fn of(body: &Graph) -> Option<Self> {
        let (mut trip, mut varies) = (Self::default(), body.value_map(false));
        body.inputs().iter().for_each(|&input| varies[input] = true);
        for (id, node) in body.nodes() {
            let site = body.site(id);
            let is_view = site.cost()? == 0.0;
            let fixed = node.reads().filter(|&(_, value)| !varies[value] && !is_view);
            let bytes: u64 = fixed.map(|(slot, _)| site.bytes_read(slot)).sum::<Option<_>>()?;
            trip.work += node.claims.cost.unwrap_or((site.cost()? - Site::FLOPS_PER_BYTE * bytes as f64).max(0.0));
            trip.whole = trip.whole.saturating_add(bytes);
            let is_fresh = !is_view || node.reads().any(|(_, value)| varies[value]);
            node.results().for_each(|(_, value)| varies[value] = is_fresh);
            // Arithmetic on shapes and indices is too quick to count.
            if !is_view && !node.reads().chain(node.results()).all(|(_, value)| body.fact(value).is_small()) {
                trip.kernels += site.group().map_or(1, |group| group.nodes().count());
            }
        }
        Some(trip)
    }

    /// What each trip after the first costs besides its work.
    pub fn overhead(&self) -> f64 {
        REREAD * self.whole as f64 + LAUNCH * self.kernels as f64
    }

    pub fn times(&self, count: f64) -> f64 {
        self.work * count + self.overhead() * (count - 1.0).max(0.0)
    }
}
