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
    OpDef::new(name, 2..=most_operands, rule)
        .reads_strided()
        .flops(product_flops)
        .axes(product_axes)
}

register_op!(
    product("MatMul", 2, matmul_rule)
        .takes(&[FLOATS_13.since(9, WIDE_INTEGERS)])
        .kernel(product_kernel),
    product("Gemm", 3, gemm_rule)
        .takes(&[FLOATS_13.since(9, WIDE_INTEGERS)])
        .attrs(GEMM_ATTRS.split_at(4).0)
        .kernel(product_kernel),
    product("com.microsoft.FusedMatMul", 2, matmul_rule)
        .attrs(&[
            ("alpha", Float),
            ("transA", Int),
            ("transB", Int),
            ("transBatchA", Int),
            ("transBatchB", Int)
        ])
        .kernel(product_kernel),
    product("com.microsoft.FusedGemm", 3, gemm_rule)
        .attrs(GEMM_ATTRS)
        .kernel(|site| followed_by_activation(site, run)),
    product("com.microsoft.GemmFastGelu", 3, matmul_rule),
    OpDef::new("Det", 1..=1, |site| site
        .at_least(0, 2)
        .and_then(|x| one(x.dtype, &x.shape[..x.rank() - 2])))
    .since(11)
    .takes(&[FLOATS_22])
    .flops(|_| None),
);

/// The shape of `a` times `b`, where a vector is a row on the left and a column on the right.
fn product_shape(site: &Site, a: &Type, b: &Type) -> Result<Vec<Dim>> {
    let mismatch = || Error::new(format!("shape mismatch: {a} cannot be multiplied by {b}"));
    let (a_batch, a_matrix) = a.shape.split_at(a.rank().saturating_sub(2));
    let (b_batch, b_matrix) = b.shape.split_at(b.rank().saturating_sub(2));
    match (a_matrix.split_last(), b_matrix.split_first()) {
        (Some((a_inner, rows)), Some((b_inner, columns))) if !site.differ(a_inner, b_inner) => Ok([
            &broadcast(site, &[a_batch, b_batch]).map_err(|_| mismatch())?,
            rows,
            columns,
        ]
        .concat()),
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
    Type::new(
        ty.dtype,
        orientation(site, factor, ty.rank())
            .into_iter()
            .map(|axis| &ty.shape[axis]),
    )
}

/// The shape of the first operand times that in `slot`, each transposed as the attributes ask.
pub(crate) fn product_with(site: &Site, slot: usize) -> Result<Vec<Dim>> {
    product_shape(
        site,
        &oriented(site, 0, site.input(0)?),
        &oriented(site, 1, site.input(slot)?),
    )
}

/// The axes of the result, with the cuts of the first operand and of the factor in `slot`.
pub(crate) fn outer_axes(site: &Site, slot: usize) -> Axes {
    let factors = [site.input(0)?, site.input(slot)?];
    let to = product_with(site, slot)?;
    let orders = [0, 1].map(|factor| orientation(site, factor, factors[factor].rank()));
    let stacked = to.len() - factors.iter().filter(|ty| ty.rank() > 1).count();
    let along = |axis: usize| {
        let mut operands = vec![None; slot + 1];
        for (factor, (order, slot)) in orders.iter().zip([0, slot]).enumerate() {
            let shape = oriented(site, factor, factors[factor]).shape;
            let rank = order.len();
            let own = match axis == [stacked, to.len() - 1][factor] && rank > 1 {
                _ if axis < stacked => site.broadcast_cut(&shape[..rank.saturating_sub(2)], &to[..stacked], axis)?,
                is_outer => is_outer.then(|| rank - 2 + factor),
            };
            operands[slot] = own.map(|own| order[own]);
        }
        Some(Axis::new(operands, [Part::Along(axis)]))
    };
    Ok((0..to.len()).filter_map(along).collect())
}

fn product_axes(site: &Site) -> Axes {
    let mut axes = outer_axes(site, 1)?;
    let to = product_with(site, 1)?;
    let addend = site.input(2).ok();
    axes.retain_mut(|axis| match (addend, axis.outputs[0]) {
        (Some(addend), Part::Along(at)) => site
            .broadcast_cut(&addend.shape, &to, at)
            .map(|cut| axis.operands.push(cut))
            .is_some(),
        _ => true,
    });
    let is_linear = addend.is_none() && site.attr("activation").is_none() && !site.node().op.ends_with("Gelu");
    if is_linear && can_accumulate(site) {
        let inner =
            |(factor, rank): (usize, usize)| Some(orientation(site, factor, rank)[rank.saturating_sub(1 + factor)]);
        axes.push(Axis::new(
            [(0, site.input(0)?.rank()), (1, site.input(1)?.rank())].map(inner),
            [Part::Sum],
        ));
    }
    Ok(axes)
}

pub(crate) fn product_flops(site: &Site) -> Option<f64> {
    Some(per_output::<2>(site)? * oriented(site, 0, site.input(0).ok()?).shape.last()?.at(site.sizes())? as f64)
}

fn matmul_rule(site: &Site) -> Facts {
    let shape = product_with(site, 1)?;
    broadcasts_to(site, 2, &shape)?;
    let dtype = common_dtype(site, 0..3)?;
    ensure!(
        dtype != DType::Bool,
        "type mismatch: the factors must be numbers, not bool"
    );
    one(dtype, shape)
}

fn gemm_rule(site: &Site) -> Facts {
    if site.opset() < 29 {
        site.ranked::<2>(0)?;
    }
    site.ranked::<2>(1)?;
    matmul_rule(site)
}

fn product_kernel(site: &Site) -> Result<Kernel> {
    let is_fractional = |name| site.float(name).is_some_and(|factor| factor.fract() != 0.0);
    let is_exact = site.input(0)?.dtype.is_float() || !(is_fractional("alpha") || is_fractional("beta"));
    ensure!(
        is_exact,
        "there is no kernel for integers with a fractional `alpha` or `beta`"
    );
    in_lanes!(site; f32, f64, i64 => |call| run::<L>(call).map(drop))
}

fn run<'a, L: Multiply>(call: &mut Call<'a>) -> Result<&'a mut [L]> {
    let site = call.site();
    let shape = call.shape(0);
    let target = call.output::<L>(0)?;
    let factor = |slot| {
        call.input(slot)
            .map(|x| x.along(orientation(&site, slot, x.shape().len())))
    };
    let weight = |name| L::of(site.float(name).unwrap_or(1.0));
    let mut blend = Blend {
        new: weight("alpha"),
        old: L::default(),
    };
    if let Some(addend) = call.operand(2) {
        addend.broadcast(&shape).reader().read(target);
        blend.old = weight("beta");
    }
    multiply_stacks(&factor(0)?, &factor(1)?, blend, target);
    Ok(target)
}
