//! Ops that pick elements by their values.

use crate::prelude::*;

register_op! {
    OpDef::new("TopK", 1..=2, top_k_rule)
        .attrs(&[("axis", Int), ("k", Int), ("largest", Int), ("sorted", Int)])
        .flops(per_input::<8>),
}

fn top_k_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    let axis = site.axis(-1, x.rank())?;
    let Some(k) = site.scalar("k", 1)? else { bail!("it needs `k`, as operand 2 or as an attribute") };
    let is_too_many = matches!((k.fixed(), x.shape[axis].fixed()), (Some(k), Some(size)) if k > size);
    ensure!(!is_too_many, "shape mismatch: axis {axis} of {x} has no {k} elements");
    let shape = resized(&x.shape, axis, if k.is_unnamed() { Dim::at_most(x.shape[axis].clone()) } else { k });
    Ok(vec![tensor(x.dtype, &shape), tensor(DType::I64, &shape)])
}
