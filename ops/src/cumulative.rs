//! Running totals along an axis. Each runs over its operand.

use crate::prelude::*;
use crate::reduce::add_logarithms;

const fn cumulative(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=2, |site| running_axis(site).and_then(|_| like_first(site)))
        .attrs(&[("axis", Int), ("exclusive", Int), ("reverse", Int)])
        .may_overwrite(&[0])
        .axes(|site| running_axis(site).and_then(|busy| untouched(site, 1, |axis| busy.is_some_and(|b| b != axis))))
        .flops(per_input::<1>)
}

register_op!(
    cumulative("CumSum")
        .since(11)
        .takes(&[INDICES.and(&[F64, F32, U64, U32]).since(14, &[F16, BF16]), INDICES])
        .kernel(|site| in_lanes!(site; f32, f64, i64, u64 => |call| accumulate(call, 0.0, L::plus))),
    cumulative("CumProd")
        .since(26)
        .takes(&[ALL_FLOATS.and(WIDE_INTEGERS), INDICES])
        .kernel(|site| in_lanes!(site; f32, f64, i64, u64 => |call| accumulate(call, 1.0, L::times))),
    cumulative("LogCumSumExp")
        .since(29)
        .takes(&[ALL_FLOATS])
        .attrs(&[("axis", Int)])
        .kernel(|site| in_lanes!(site; f32, f64 => |call| accumulate(call, f64::NEG_INFINITY, add_logarithms::<L>))),
);

fn running_axis(site: &Site) -> Result<Option<usize>> {
    let rank = site.input(0)?.rank();
    site.scalar("axis", 1)?
        .map_or(Some(0), |axis| axis.fixed())
        .map(|given| axis(given, rank))
        .transpose()
}

fn accumulate<L: Number>(call: &mut Call, start: f64, combine: fn(L, L) -> L) -> Result<()> {
    let site = call.site();
    let (_, size, inner) = around(&call.shape(0), running_axis(&site)?.unwrap_or(0));
    let is_exclusive = site.flag("exclusive", false);
    let is_reversed = site.flag("reverse", false);
    for slab in call.output::<L>(0)?.chunks_mut(size * inner) {
        for line in 0..inner {
            let mut total = L::of(start);
            for step in 0..size {
                let element = &mut slab[if is_reversed { size - 1 - step } else { step } * inner + line];
                let next = combine(total, *element);
                *element = if is_exclusive { total } else { next };
                total = next;
            }
        }
    }
    Ok(())
}
