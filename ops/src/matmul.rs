//! Products of matrices.

use crate::activation::followed_by_activation;
use crate::gemm::{Blend, Multiply, multiply_stacks};
use crate::prelude::*;

/// The attributes of a Gemm with an activation. A plain one takes the first four.
const GEMM_ATTRS: Signature = &[
    ("alpha", Float),
    ("beta", Float),
    ("transA", Int),
    ("transB", Int),
    ("activation", Text),
    ("activation_alpha", Float),
    ("activation_beta", Float),
    ("activation_gamma", Float),
];

const fn product(name: &'static str, most_operands: usize, rule: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, 2..=most_operands, rule).reads_strided().flops(product_flops)
}

register_op! {
    product("MatMul", 2, matmul_rule).kernel(product_kernel),
    product("Gemm", 3, gemm_rule).attrs(GEMM_ATTRS.split_at(4).0).kernel(product_kernel),
    product("com.microsoft.FusedMatMul", 2, matmul_rule)
        .attrs(&[("alpha", Float), ("transA", Int), ("transB", Int), ("transBatchA", Int), ("transBatchB", Int)])
        .kernel(product_kernel),
    product("com.microsoft.FusedGemm", 3, gemm_rule).attrs(GEMM_ATTRS).kernel(|site| followed_by_activation(site, run)),
    product("com.microsoft.GemmFastGelu", 3, matmul_rule),
}

/// The shape of `a` times `b`, where a vector is a row on the left and a column on the right.
fn product_shape(site: &Site, a: &Type, b: &Type) -> Result<Vec<Dim>> {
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

/// The order in which the attributes ask for the axes of the first or the second factor.
pub(crate) fn orientation(site: &Site, factor: usize, rank: usize) -> Vec<usize> {
    let mut order: Vec<_> = (0..rank).collect();
    if rank > 2 && site.flag(["transBatchA", "transBatchB"][factor], false) {
        order[..rank - 1].rotate_left(1);
    }
    if rank > 1 && site.flag(["transA", "transB"][factor], false) {
        order.swap(rank - 2, rank - 1);
    }
    order
}

fn oriented(site: &Site, factor: usize, ty: &Type) -> Type {
    Type::new(ty.dtype, orientation(site, factor, ty.rank()).into_iter().map(|axis| &ty.shape[axis]))
}

/// The shape of the first operand times that in `slot`, each transposed as the attributes ask.
pub(crate) fn product_with(site: &Site, slot: usize) -> Result<Vec<Dim>> {
    product_shape(site, &oriented(site, 0, site.input(0)?), &oriented(site, 1, site.input(slot)?))
}

pub(crate) fn product_flops(site: &Site) -> Option<f64> {
    Some(per_output::<2>(site)? * oriented(site, 0, site.input(0).ok()?).shape.last()?.at(site.sizes())? as f64)
}

fn matmul_rule(site: &Site) -> Facts {
    let shape = product_with(site, 1)?;
    broadcasts_to(site, 2, &shape)?;
    one(common_dtype(site, 0..3)?, shape)
}

fn gemm_rule(site: &Site) -> Facts {
    site.ranked::<2>(0)?;
    site.ranked::<2>(1)?;
    matmul_rule(site)
}

fn product_kernel(site: &Site) -> Result<Kernel> {
    let is_fractional = |name| site.float(name).is_some_and(|factor| factor.fract() != 0.0);
    let is_exact = site.input(0)?.dtype.is_float() || !(is_fractional("alpha") || is_fractional("beta"));
    ensure!(is_exact, "there is no kernel for integers with a fractional `alpha` or `beta`");
    in_lanes!(site; f32, f64, i64 => |call| run::<L>(call).map(drop))
}

fn run<'a, L: Multiply>(call: &mut Call<'a>) -> Result<&'a mut [L]> {
    let (site, shape, target) = (call.site(), call.shape(0), call.output::<L>(0)?);
    let factor = |slot| call.input(slot).map(|x| x.along(orientation(&site, slot, x.shape().len())));
    let weight = |name| L::of(site.float(name).unwrap_or(1.0));
    let mut blend = Blend { new: weight("alpha"), old: L::default() };
    if let Some(addend) = call.operand(2) {
        addend.broadcast(&shape).reader().read(target);
        blend.old = weight("beta");
    }
    multiply_stacks(&factor(0)?, &factor(1)?, blend, target);
    Ok(target)
}
