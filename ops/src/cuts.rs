//! The parts that the rules for axes are made of.

use crate::prelude::*;

/// What a rule for axes answers.
pub(crate) type Axes = Result<Vec<Axis>>;

/// The axis `from` of the first operand, which becomes the axis `to` of every output.
pub(crate) fn carried(site: &Site, from: usize, to: usize) -> Axis {
    Axis::new([Some(from)], site.node().outputs().iter().map(|_| Part::Along(to)))
}

/// The axes of the first operand that the op leaves alone. Its first `count` operands broadcast to that one.
pub(crate) fn untouched(site: &Site, count: usize, is_untouched: impl Fn(usize) -> bool) -> Axes {
    let shape = &site.input(0)?.shape;
    let along = |axis| {
        let slots = 0..count.min(site.node().inputs.len());
        let mut cut = carried(site, axis, axis);
        cut.operands = slots
            .map(|slot| broadcast_cut(site, slot, shape, axis))
            .collect::<Option<_>>()?;
        Some(cut)
    };
    Ok((0..shape.len())
        .filter(|&axis| is_untouched(axis))
        .filter_map(along)
        .collect())
}

/// The cut of the operand in `slot`, which broadcasts to `to` if it is there. See [`Site::broadcast_cut`].
pub(crate) fn broadcast_cut(site: &Site, slot: usize, to: &[Dim], axis: usize) -> Option<Option<usize>> {
    site.input(slot)
        .map_or(Some(None), |ty| site.broadcast_cut(&ty.shape, to, axis))
}

/// Builds an axis operand by operand.
pub(crate) trait Cutting: Sized {
    /// Also cuts the operands in these slots along `along`, as far as they are there.
    fn cutting(self, site: &Site, slots: impl IntoIterator<Item = usize>, along: usize) -> Self;

    /// Also cuts an operand that broadcasts to `to`, unless it is repeated. `None` if that depends on the sizes.
    fn cutting_broadcast(self, site: &Site, slot: usize, to: &[Dim], axis: usize) -> Option<Self> {
        Some(match broadcast_cut(site, slot, to, axis)? {
            Some(own) => self.cutting(site, [slot], own),
            None => self,
        })
    }
}

impl Cutting for Axis {
    fn cutting(mut self, site: &Site, slots: impl IntoIterator<Item = usize>, along: usize) -> Self {
        for slot in slots.into_iter().filter(|&slot| site.operand(slot).is_some()) {
            self.operands.resize(self.operands.len().max(slot + 1), None);
            self.operands[slot] = Some(along);
        }
        self
    }
}

/// An axis that runs along these axes of the outputs, and cuts no operand yet.
pub(crate) fn giving(site: &Site, outputs: &[usize]) -> Axis {
    Axis::new(
        [],
        outputs
            .iter()
            .take(site.node().outputs().len())
            .map(|&axis| Part::Along(axis)),
    )
}

/// Whether the operand in `slot`, if it is there, has this length along `axis` at every size.
pub(crate) fn has_length(site: &Site, slot: usize, axis: usize, length: &Dim) -> bool {
    site.input(slot)
        .ok()
        .is_none_or(|ty| ty.shape.get(axis) == Some(length) && !length.is_unnamed())
}

/// The rule of an op that works along its attribute `axis`, which has this default.
pub(crate) fn beside_axis<const DEFAULT: i64>(site: &Site) -> Axes {
    let busy = site.axis(DEFAULT, site.input(0)?.rank())?;
    untouched(site, 1, |axis| axis != busy)
}

/// The rule of an op that works on each item of a batch by itself.
pub(crate) fn by_batch(site: &Site) -> Axes {
    untouched(site, 1, |axis| axis == 0)
}

/// The rule of an op that works on each row of its first operand by itself.
pub(crate) fn by_rows(site: &Site) -> Axes {
    let rank = site.input(0)?.rank();
    untouched(site, 1, |axis| axis + 1 < rank)
}

/// Whether sums of the first output's type lose little by being taken in pieces.
pub(crate) fn can_accumulate(site: &Site) -> bool {
    site.output(0)
        .is_some_and(|ty| matches!(ty.dtype, DType::F32 | DType::F64))
}
