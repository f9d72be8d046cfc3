//! What it costs to run a subgraph again and again, as loops and chunked regions do.

use lowtide_core::ir::Graph;
use lowtide_core::op::Prices;

use crate::prelude::*;

/// What it costs to start these kernels once more in another trip.
pub(crate) fn relaunching(prices: Prices, kernels: usize) -> f64 {
    (prices.launch + prices.relaunch) * kernels as f64
}

/// One run of a subgraph, in the parts that repeating it weighs differently.
#[derive(Default)]
pub(crate) struct Trip {
    /// Its cost, without `launches`, and without the reading of `whole`, which is among its node's traffic.
    pub work: f64,
    /// The cost of starting those of its kernels that do not state their own.
    pub launches: f64,
    /// The bytes that it reads which are the same on every trip, and those of them that are matrices.
    pub whole: u64,
    pub matrices: u64,
    pub kernels: usize,
}

impl Trip {
    pub fn of(outer: &Site, body: &Graph) -> Option<Self> {
        let mut trip = Self::default();
        let mut varies = body.value_map(false);
        for &input in body.inputs() {
            varies[input] = true;
        }
        for (id, node) in body.nodes() {
            let site = outer.within(body, id);
            let cost = site.cost()?;
            let is_view = cost == 0.0;
            let fixed = node.reads().filter(|&(_, value)| !varies[value] && !is_view);
            let mut bytes = 0;
            for (slot, _) in fixed {
                bytes += site.bytes_read(slot)?;
                trip.matrices = trip.matrices.saturating_add(site.matrix_bytes_read(slot));
            }
            if node.claims.cost.is_some() || is_view {
                trip.work += cost;
            } else {
                let prices = site.prices();
                trip.work += (cost - prices.byte * bytes as f64 - prices.launch).max(0.0);
                trip.launches += prices.launch;
            }
            trip.whole = trip.whole.saturating_add(bytes);
            let is_fresh = !is_view || node.reads().any(|(_, value)| varies[value]);
            for (_, value) in node.results() {
                varies[value] = is_fresh;
            }
            // Arithmetic on shapes and indices is too quick to count.
            if !is_view
                && !node
                    .reads()
                    .chain(node.results())
                    .all(|(_, value)| body.fact(value).is_small())
            {
                trip.kernels += site.group().map_or(1, |group| group.nodes().count());
            }
        }
        Some(trip)
    }

    /// What each trip after the first costs besides its work.
    fn overhead(&self, prices: Prices) -> f64 {
        prices.rereading(self.whole, self.matrices) + relaunching(prices, self.kernels)
    }

    pub fn times(&self, count: f64, prices: Prices) -> f64 {
        self.launches + self.work * count + self.overhead(prices) * (count - 1.0).max(0.0)
    }
}
