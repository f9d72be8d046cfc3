//! The ops that Wren has besides the standard ones.

use lowtide::op::Formula;
use lowtide::prelude::*;

register_op!(
    OpDef::new("wren.Dense", 2..=2, |site| Ok(vec![product(site)?.into()])).flops(|site| {
        let rows = site.input(0).ok()?.shape[0].at(site.sizes())? as f64;
        Some(2.0 * rows * site.input(1).ok()?.bytes_at(site.sizes())? as f64)
    }),
    // A formula lets an op overwrite its operand, and run on the CPU.
    OpDef::new("wren.Add", 2..=2, |site| Ok(vec![site.input(0)?.clone().into()]))
        .formula(|_| Ok(Formula::new(|[a, b]: [i64; 2]| (a + b).clamp(-128, 127)))),
);

fn product(site: &Site) -> Result<Type> {
    match (&site.input(0)?.shape[..], &site.input(1)?.shape[..]) {
        ([rows, inner], [same, columns]) if inner == same => Ok(Type::new(DType::I8, [rows.clone(), columns.clone()])),
        _ => bail!("it takes [m, k] and [k, n]"),
    }
}
