//! Ops that sum up their operand along some of its axes.

use crate::prelude::*;

const fn reduction(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=2, reduce_rule)
        .attrs(&[("axes", Ints), ("keepdims", Int), ("noop_with_empty_axes", Int)])
        .flops(per_input::<1>)
}

const fn global_pool(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=1, global_rule).flops(per_input::<1>)
}

const fn arg_extreme(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=1, arg_rule)
        .attrs(&[("axis", Int), ("keepdims", Int), ("select_last_index", Int)])
        .flops(per_input::<1>)
}

register_op! {
    reduction("ReduceSum"), reduction("ReduceMean"), reduction("ReduceMax"), reduction("ReduceMin"),
    reduction("ReduceProd"), reduction("ReduceL1"), reduction("ReduceL2"), reduction("ReduceSumSquare"),
    reduction("ReduceLogSum"), reduction("ReduceLogSumExp"),
    global_pool("GlobalAveragePool"), global_pool("GlobalMaxPool"),
    arg_extreme("ArgMax"), arg_extreme("ArgMin"),
}

/// The axes that a reduction removes, if they are known.
fn reduced_axes(site: &Site) -> Result<Option<Vec<usize>>> {
    let rank = site.input(0)?.rank();
    let means_all = |axes: &[usize]| axes.is_empty() && !site.flag("noop_with_empty_axes", false);
    Ok(axes(site.list("axes", 1)?.or([]), rank)?.map(|axes| if means_all(&axes) { (0..rank).collect() } else { axes }))
}

fn reduced_shape(site: &Site, axes: &[usize]) -> Result<Vec<Dim>> {
    let kept = site.flag("keepdims", true).then(|| Dim::from(1));
    let dim = |(axis, dim): (usize, &Dim)| if axes.contains(&axis) { kept.clone() } else { Some(dim.clone()) };
    Ok(site.input(0)?.shape.iter().enumerate().filter_map(dim).collect())
}

fn reduce_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    match (reduced_axes(site)?, site.list("axes", 1)?) {
        (Some(axes), _) => one(x.dtype, reduced_shape(site, &axes)?),
        _ if site.flag("keepdims", true) => {
            one(x.dtype, x.shape.iter().map(|dim| Dim::at_most(dim.maximum(&1.into()))))
        }
        (_, List::Given(axes)) => one(x.dtype, unknown(x.rank().saturating_sub(axes.len()))),
        _ => UNDECIDED,
    }
}

pub(crate) fn global_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 2)?;
    one(x.dtype, reduced_shape(site, &(2..x.rank()).collect::<Vec<_>>())?)
}

fn arg_rule(site: &Site) -> Facts {
    one(DType::I64, reduced_shape(site, &[site.axis(0, site.input(0)?.rank())?])?)
}
