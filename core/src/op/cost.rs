//! What a node costs.

use std::collections::BTreeSet;

use super::Site;
use super::def::Role;
use crate::Target;
use crate::ir::Share;

/// What the parts of a kernel's work cost, in the unit of a target's cost model.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prices {
    /// What reports call the unit, such as `cycles`.
    pub unit: &'static str,
    /// One arithmetic operation.
    pub flop: f64,
    /// Moving one byte to or from memory.
    pub byte: f64,
    /// Starting a kernel.
    pub launch: f64,
    /// Reading a byte once more in another trip of a loop, while the kernel works.
    pub reread_byte: f64,
    /// What a byte of a matrix costs besides, where the runtime packs it anew in each trip.
    pub repack_byte: f64,
    /// Starting a kernel once more in another trip of a loop, besides `launch`.
    pub relaunch: f64,
}

impl Prices {
    /// The default: FLOPs on one CPU core, where only a loop's launches, of a few microseconds each, are worth counting.
    pub const FLOPS: Self = Self {
        unit: "FLOPs",
        flop: 1.0,
        byte: Site::FLOPS_PER_BYTE,
        launch: 0.0,
        reread_byte: 3.0,
        repack_byte: 0.0,
        relaunch: 200_000.0,
    };

    /// Prices in a unit of their own, under which a trip of a loop costs what its kernels do.
    pub const fn new(unit: &'static str, flop: f64, byte: f64, launch: f64) -> Self {
        Self {
            unit,
            flop,
            byte,
            launch,
            reread_byte: byte,
            repack_byte: 0.0,
            relaunch: 0.0,
        }
    }

    /// What it costs to read these bytes once more in another trip, of which some are those of matrices.
    #[doc(hidden)]
    pub fn rereading(self, bytes: u64, matrix_bytes: u64) -> f64 {
        self.reread_byte * bytes as f64 + self.repack_byte * matrix_bytes as f64
    }

    /// These prices in the unit of some nodes, given the sums of their costs and of their [nominal](Site::nominal_cost) costs.
    ///
    /// Nodes that claim less than their traffic alone would cost must count in a larger unit, such as cycles.
    #[must_use]
    pub fn in_unit_of(self, cost: f64, nominal_cost: f64) -> Self {
        if cost >= nominal_cost {
            return self;
        }
        let rate = cost / nominal_cost;
        Self {
            unit: self.unit,
            flop: rate * self.flop,
            byte: rate * self.byte,
            launch: rate * self.launch,
            reread_byte: rate * self.reread_byte,
            repack_byte: rate * self.repack_byte,
            relaunch: rate * self.relaunch,
        }
    }
}

impl Site<'_> {
    /// What moving a byte to or from memory costs by default, in FLOPs: about the ratio of the two rates on one CPU core.
    pub const FLOPS_PER_BYTE: f64 = 10.0;

    /// The prices of the target that it is [on](Self::on), [in the unit of](Prices::in_unit_of) its subgraphs' claims.
    pub fn prices(&self) -> Prices {
        let prices = self.target_prices();
        let bodies = self.node().bodies.values();
        let members = || {
            bodies
                .clone()
                .flat_map(|body| body.nodes().map(|(id, _)| self.within(body, id)))
        };
        if members().all(|member| member.node().claims.cost.is_none()) {
            return prices;
        }
        let cost = members().filter_map(|member| member.cost()).sum();
        prices.in_unit_of(cost, members().filter_map(|member| member.nominal_cost()).sum())
    }

    pub(super) fn target_prices(&self) -> Prices {
        self.target.map_or(Prices::FLOPS, |target| target.prices())
    }

    /// The least that it would cost if its claim were in FLOPs. Where the unit is not in doubt, that is its cost.
    pub fn nominal_cost(&self) -> Option<f64> {
        match self.node().claims.cost {
            Some(claim) if claim > 0.0 && self.target_prices() == Prices::FLOPS => {
                Some(Prices::FLOPS.byte * self.traffic()? as f64)
            }
            _ => self.cost(),
        }
    }

    /// Its cost: as it claims, or else as the target that it is [on](Self::on) says, or else as estimated.
    pub fn cost(&self) -> Option<f64> {
        let of_target = || self.target?.cost(self);
        self.node()
            .claims
            .cost
            .or_else(of_target)
            .or_else(|| self.estimated_cost())
    }

    /// The price of its arithmetic, its memory traffic, its launch and its transfers.
    pub(crate) fn estimated_cost(&self) -> Option<f64> {
        let transfers = self.transfer_cost();
        if self.is_move() && !self.transfers().is_empty() {
            return Some(transfers);
        }
        let prices = self.prices();
        let traffic = self.traffic()?;
        let launch = if traffic > 0 { prices.launch } else { 0.0 };
        let work = match self.def() {
            Some(def) if def.is_priced => (def.flops)(self)?,
            _ => prices.flop * self.flops()?,
        };
        Some(work + prices.byte * traffic as f64 + launch + transfers)
    }

    /// The arithmetic that it does besides moving bytes, where its op says.
    pub fn flops(&self) -> Option<f64> {
        match self.group() {
            Some(body) => body.nodes().map(|(id, _)| body.site(id).flops()).sum(),
            None => (self.def()?.flops)(&self.on(Target::arena())),
        }
    }

    /// The bytes that it reads of an operand: all of them, unless it only [samples](super::OpDef::samples) it.
    pub fn bytes_read(&self, slot: usize) -> Option<u64> {
        let whole = self.bytes(self.node().operand(slot)?)?;
        if !self.def().is_some_and(|def| def.sampled.contains(&slot)) {
            return Some(whole);
        }
        Some(
            whole.min(
                self.node()
                    .results()
                    .map(|(_, value)| self.bytes(value))
                    .sum::<Option<_>>()?,
            ),
        )
    }

    /// The [bytes that it reads](Self::bytes_read) of an operand, if that is a matrix.
    pub fn matrix_bytes_read(&self, slot: usize) -> u64 {
        let is_matrix = self.input(slot).is_ok_and(|ty| ty.rank() == 2);
        self.bytes_read(slot).filter(|_| is_matrix).unwrap_or(0)
    }

    /// The bytes read and written. Views and assembled operands move none.
    pub fn traffic(&self) -> Option<u64> {
        let node = self.node();
        let copied = node
            .results()
            .filter(|&(index, _)| !matches!(node.share(index), Some(Share::View(_))));
        let written: u64 = copied.map(|(_, value)| self.bytes(value)).sum::<Option<_>>()?;
        // Merging can leave a value captured twice, which a file cannot say.
        let mut captured = BTreeSet::new();
        let distinct = node
            .reads()
            .filter(|&(slot, value)| slot < node.inputs.len() || captured.insert(value));
        let unassembled = distinct.filter(|(slot, _)| !node.assembled().contains(slot));
        let read: u64 = unassembled.map(|(slot, _)| self.bytes_read(slot)).sum::<Option<_>>()?;
        Some(match self.role() {
            Role::Constant => 0,
            Role::View(_) => 2 * written,
            Role::Assembly(_) => 2 * read,
            _ => read + written,
        })
    }
}
