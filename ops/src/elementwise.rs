//! Ops that make each element from their operands' elements at the same place.

use crate::prelude::*;

const fn unary(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=1, like_first).elementwise().flops(per_output::<1>)
}

const fn curve(name: &'static str) -> OpDef {
    unary(name).flops(per_output::<10>)
}

const fn binary(name: &'static str) -> OpDef {
    OpDef::new(name, 2..=2, alike).elementwise().flops(per_output::<1>)
}

const fn variadic(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=MANY, alike).elementwise().flops(per_output::<1>)
}

const fn comparison(name: &'static str) -> OpDef {
    OpDef::new(name, 2..=2, |site| alike(site).and_then(|_| spread(site, DType::Bool)))
        .elementwise()
        .flops(per_output::<1>)
}

fn spread(site: &Site, dtype: DType) -> Facts {
    one(dtype, broadcast(site, &site.inputs().iter().map(|ty| &*ty.shape).collect::<Vec<_>>())?)
}

fn alike(site: &Site) -> Facts {
    spread(site, common_dtype(site, 0..site.node().inputs.len())?)
}

register_op! {
    unary("Neg"), unary("Abs"), unary("Relu"), unary("Floor"), unary("Ceil"), unary("Round"), unary("Sign"),
    unary("Not"), unary("Reciprocal"), curve("Sigmoid"), curve("Tanh"), curve("Exp"), curve("Log"), curve("Sqrt"),
    curve("Erf"), curve("Sin"), curve("Cos"), curve("Softplus"), curve("HardSwish"),
    curve("Gelu").attrs(&[("approximate", Text)]), unary("LeakyRelu").attrs(&[("alpha", Float)]),
    binary("Add"), binary("Sub"), binary("Mul"), binary("Div"), binary("And"), binary("Or"), binary("Xor"),
    variadic("Sum"), variadic("Mean"), variadic("Min"), variadic("Max"),
    comparison("Equal"), comparison("Less"), comparison("Greater"), comparison("LessOrEqual"), comparison("GreaterOrEqual"),
    OpDef::new("Pow", 2..=2, |site| spread(site, site.input(0)?.dtype)).elementwise().flops(per_output::<10>),
    OpDef::new("Clip", 1..=3, alike).attrs(&[("min", Float), ("max", Float)]).elementwise().flops(per_output::<2>),
    OpDef::new("Where", 3..=3, |site| spread(site, common_dtype(site, [1, 2])?)).elementwise().flops(per_output::<1>),
    OpDef::new("Cast", 1..=1, cast).attrs(&[("to", Any), ("saturate", Int), ("round_mode", Text)]).elementwise().copy_if(|_| true),
}

fn cast(site: &Site) -> Facts {
    let Some(to) = site.dtype("to")?.or(site.output(0).map(|ty| ty.dtype)) else {
        bail!("it needs the attribute `to`")
    };
    spread(site, to)
}
