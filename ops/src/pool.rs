//! Pooling over a sliding window.

use crate::prelude::*;
use crate::window::{Slide, kernel_shape, output_shape};

macro_rules! pool {
    ($name:literal, $rule:expr, $own_attr:literal) => {
        OpDef::new($name, 1..=1, $rule).flops(pool_flops).attrs(&[
            ("auto_pad", Text),
            ("ceil_mode", Int),
            ("dilations", Ints),
            ("kernel_shape", Ints),
            ("pads", Ints),
            ("strides", Ints),
            ($own_attr, Int),
        ])
    };
}

register_op! {
    pool!("MaxPool", max_pool_rule, "storage_order"),
    pool!("AveragePool", pool_rule, "count_include_pad"),
    pool!("LpPool", pool_rule, "p"),
}

fn slides(site: &Site) -> Result<Vec<Slide>> {
    let x = site.at_least(0, 3)?;
    Slide::forward(site, &x.shape[2..], &kernel_shape(site, x.rank() - 2)?)
}

pub(crate) fn pool_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 3)?;
    one(x.dtype, output_shape(&x.shape[0], &x.shape[1], slides(site)?))
}

fn max_pool_rule(site: &Site) -> Facts {
    let mut facts = pool_rule(site)?;
    facts.push(facts[0].ty.with_dtype(DType::I64).into());
    Ok(facts)
}

fn pool_flops(site: &Site) -> Option<f64> {
    Some(per_output::<1>(site)? * site.ints("kernel_shape")?.iter().map(|&taps| taps as f64).product::<f64>())
}
