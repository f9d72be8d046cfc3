//! The parts that the rules for axes are made of.

use lowtide_core::op::Axis;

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
        let cut = |slot| {
            site.input(slot)
                .map_or(Some(None), |ty| Axis::broadcast(&ty.shape, shape, axis))
        };
        let mut axis = carried(site, axis, axis);
        axis.operands = (0..count.min(site.node().inputs.len()))
            .map(cut)
            .collect::<Option<_>>()?;
        Some(axis)
    };
    Ok((0..shape.len())
        .filter(|&axis| is_untouched(axis))
        .filter_map(along)
        .collect())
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

/// Whether sums of the first output's type lose little by being taken in pieces.
pub(crate) fn can_accumulate(site: &Site) -> bool {
    site.output(0)
        .is_some_and(|ty| matches!(ty.dtype, DType::F32 | DType::F64))
}
