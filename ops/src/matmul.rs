//! Products of matrices.

use crate::prelude::*;

register_op! {
    OpDef::new("MatMul", 2..=2, |site| one(common_dtype(site, [0, 1])?, product_shape(site, site.input(0)?, site.input(1)?)?))
        .reads_strided()
        .flops(product_flops),
    OpDef::new("Gemm", 2..=3, gemm_rule)
        .attrs(&[("alpha", Float), ("beta", Float), ("transA", Int), ("transB", Int)])
        .reads_strided()
        .flops(product_flops),
}

/// The shape of `a` times `b`, where a vector is a row on the left and a column on the right.
pub(crate) fn product_shape(site: &Site, a: &Type, b: &Type) -> Result<Vec<Dim>> {
    let mismatch = || Error::new(format!("shape mismatch: {a} cannot be multiplied by {b}"));
    let (a_batch, a_matrix) = a.shape.split_at(a.rank().saturating_sub(2));
    let (b_batch, b_matrix) = b.shape.split_at(b.rank().saturating_sub(2));
    match (a_matrix.split_last(), b_matrix.split_first()) {
        (Some((a_inner, rows)), Some((b_inner, columns))) if !site.differ(a_inner, b_inner) => {
            Ok([&broadcast(site, &[a_batch, b_batch]).map_err(|_| mismatch())?, rows, columns].concat())
        }
        _ => Err(mismatch()),
    }
}

/// The type of a matrix operand after the transposition that the attribute `flag` asks for.
pub(crate) fn oriented(site: &Site, slot: usize, flag: &str) -> Result<Type> {
    let ty = site.input(slot)?;
    let mut shape = ty.shape.to_vec();
    if let ([.., rows, columns], true) = (&mut shape[..], site.flag(flag, false)) {
        std::mem::swap(rows, columns);
    }
    Ok(Type::new(ty.dtype, shape))
}

pub(crate) fn product_flops(site: &Site) -> Option<f64> {
    Some(per_output::<2>(site)? * oriented(site, 0, "transA").ok()?.shape.last()?.at(site.sizes())? as f64)
}

fn gemm_rule(site: &Site) -> Facts {
    site.ranked::<2>(0)?;
    site.ranked::<2>(1)?;
    let shape = product_shape(site, &oriented(site, 0, "transA")?, &oriented(site, 1, "transB")?)?;
    broadcasts_to(site, 2, &shape)?;
    one(common_dtype(site, 0..3)?, shape)
}
