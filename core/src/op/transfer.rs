//! What a node moves between the main space and the others, and which spaces it can reach.

use super::{Part, Prices, Site};
use crate::ir::{Graph, Origin, Space, ValueId};

/// Bytes that one run of a node takes out of a space or puts into it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Transfer<'a> {
    /// The space, which is not the main one.
    pub space: &'a Space,
    /// The bytes in all.
    pub bytes: u64,
    /// The number of pieces that they go in.
    pub pieces: u64,
}

impl Space {
    /// The cost of moving bytes in or out, in this many pieces.
    pub fn transfer_cost(&self, bytes: u64, pieces: u64, prices: Prices) -> f64 {
        self.cost.unwrap_or(Self::SLOWDOWN * prices.byte) * bytes as f64 + self.latency * pieces as f64
    }
}

impl Graph {
    /// Whether an input of a subgraph is a window on its operand, where that lies, and so has no buffer in the subgraph.
    ///
    /// That is so for those that name another space than the main one, which only the body of a tiled node may have.
    pub fn is_window_on_operand(&self, input: ValueId) -> bool {
        *self.origin(input) == Origin::Input && self.stated_space(input).is_some_and(|space| space != Space::MAIN)
    }
}

impl<'a> Site<'a> {
    /// Whether it can take the operand in a slot from any space: a move can, and so can a node that copies windows.
    ///
    /// A capture is not read by the node, but by those of its subgraphs.
    pub fn fetches(&self, slot: usize) -> bool {
        let is_capture = slot >= self.node().inputs.len();
        self.is_move() || is_capture || self.reads_only_sizes(slot) || self.streamed_bytes(slot).is_some()
    }

    /// Whether its results follow from the shape of an operand alone, so that it touches none of its bytes.
    pub fn reads_only_sizes(&self, slot: usize) -> bool {
        let is_unknown = self.operand(slot).is_some_and(|fact| fact.known.is_none());
        let mut results = self.node().results();
        is_unknown && self.reads_strided() && self.is_pure() && results.all(|(_, v)| self.fact(v).settled().is_some())
    }

    /// Whether it can put its outputs into any space: a move can, and so can a node that joins chunks.
    pub fn delivers(&self) -> bool {
        let joins = |parts: &[Part]| parts.iter().all(|part| matches!(part, Part::Along(_)));
        self.is_move() || self.tiling().is_some_and(|(tiling, _)| joins(&tiling.parts))
    }

    /// How often it runs its subgraph, if it is tiled.
    pub fn trips(&self) -> Option<u64> {
        let (tiling, _) = self.tiling()?;
        let length = u64::try_from(tiling.length.at(self.sizes())?).ok()?;
        Some(tiling.trips(length))
    }

    /// The bytes of all the windows that it takes of an operand together, if it is tiled and cuts that one.
    pub fn streamed_bytes(&self, slot: usize) -> Option<u64> {
        let (tiling, body) = self.tiling()?;
        let input = *body.inputs().get(slot)?;
        tiling.cut(body.type_of(input))?;
        if tiling
            .kept
            .as_ref()
            .is_some_and(|kept| slot >= kept.operand_leads.len())
        {
            return None;
        } else if tiling.halo == [0, 0] {
            return self.bytes(self.node().operand(slot)?);
        }
        Some(
            self.trips()?
                .saturating_mul(body.type_of(input).bytes_at(body.sizes())?),
        )
    }

    /// What it moves itself, besides what the nodes of its subgraphs do. Only declared spaces count.
    pub fn transfers(&self) -> Vec<Transfer<'a>> {
        let mut transfers = Vec::new();
        let Some(graph) = self.graph.filter(|graph| graph.has_several_spaces()) else {
            return transfers;
        };
        let node = self.node();
        let body = self.tiling().map(|(_, body)| body);
        let trips = self.trips().unwrap_or(1);
        let mut add = |space: &str, bytes: Option<u64>, pieces| {
            if let (Some(space), Some(bytes @ 1..)) = (graph.space(space).filter(|_| space != Space::MAIN), bytes) {
                transfers.push(Transfer { space, bytes, pieces });
            }
        };
        for (slot, value) in node.reads().filter(|&(slot, _)| slot < node.inputs.len()) {
            let input = body.and_then(|body| Some((body, *body.inputs().get(slot)?)));
            if input.is_some_and(|(body, input)| body.is_window_on_operand(input)) || self.reads_only_sizes(slot) {
                continue;
            } else if let Some(bytes) = self.streamed_bytes(slot) {
                add(graph.space_of(value), Some(bytes), trips);
            } else if self.is_move() || !graph.is_immediate(value) {
                add(graph.space_of(value), self.bytes_read(slot), 1);
            }
        }
        for (index, value) in node.results().filter(|_| !self.is_constant()) {
            let output = body.and_then(|body| Some((body, *body.outputs().get(index)?)));
            if output.is_some_and(|(body, output)| body.slices().contains(&output)) {
                continue;
            } else if let Some((body, output)) = output {
                add(body.space_of(output), self.bytes(value), trips);
            }
            add(graph.space_of(value), self.bytes(value), trips);
        }
        transfers
    }

    /// The part of its estimated cost that is for its [transfers](Self::transfers).
    pub fn transfer_cost(&self) -> f64 {
        let mut cost = 0.0;
        for Transfer { space, bytes, pieces } in self.transfers() {
            cost += space.transfer_cost(bytes, pieces, self.target_prices());
        }
        cost
    }

    /// Whether its body can use the windows of an operand where they lie. Those of a walk that keeps its halos reach
    /// past the ends, and must be copied.
    pub fn can_lend_windows(&self, slot: usize) -> bool {
        self.streamed_bytes(slot).is_some() && self.tiling().is_some_and(|(tiling, _)| tiling.kept.is_none())
    }

    /// Whether a chunk of an output is one run of bytes of the whole, with nothing to crop, at every size.
    pub fn has_plain_slices(&self, output: usize) -> bool {
        let (Some((tiling, _)), Some(ty)) = (self.tiling(), self.output(output)) else {
            return false;
        };
        let Some(&Part::Along(axis)) = tiling.parts.get(output) else {
            return false;
        };
        tiling.halo == [0, 0]
            && tiling.kept.is_none()
            && ty.dtype.bits() >= 8
            && ty.shape[..axis].iter().all(|dim| *dim == 1)
    }
}
