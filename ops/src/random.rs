//! Ops that draw random numbers. They are repeatable only with a seed.

use crate::prelude::*;

const fn random(name: &'static str, operands: usize, attrs: Signature) -> OpDef {
    OpDef::new(name, operands..=operands, random_rule).attrs(attrs).pure_if(is_seeded).flops(per_output::<20>)
}

const UNIFORM: Signature = &[("shape", Ints), ("dtype", Any), ("seed", Float), ("low", Float), ("high", Float)];
const NORMAL: Signature = &[("shape", Ints), ("dtype", Any), ("seed", Float), ("mean", Float), ("scale", Float)];

register_op! {
    random("RandomUniform", 0, UNIFORM),
    random("RandomNormal", 0, NORMAL),
    random("RandomUniformLike", 1, UNIFORM.split_at(1).1).samples(&[0]),
    random("RandomNormalLike", 1, NORMAL.split_at(1).1).samples(&[0]),
    random("Bernoulli", 1, &[("dtype", Any), ("seed", Float)]),
    OpDef::new("Dropout", 1..=3, dropout_rule)
        .attrs(&[("ratio", Float), ("seed", Int), ("training_mode", Int)])
        .pure_if(|site| is_seeded(site) || is_off(site))
        .copy_if(is_off)
        .may_overwrite(&[0])
        .flops(|site| if is_off(site) { Some(0.0) } else { per_input::<20>(site) }),
}

fn is_seeded(site: &Site) -> bool {
    site.attr("seed").is_some()
}

fn random_rule(site: &Site) -> Facts {
    let model = site.input(0).ok();
    let dtype = site.dtype("dtype")?.or(model.or(site.output(0)).map(|ty| ty.dtype)).unwrap_or(DType::F32);
    match (model, site.ints("shape")) {
        (Some(model), _) => one(dtype, model.shape.iter()),
        (_, Some(shape)) => one(dtype, shape),
        _ => UNDECIDED,
    }
}

/// Whether a dropout is known to let everything through.
fn is_off(site: &Site) -> bool {
    let is_zero = |slot| site.numbers(slot).is_some_and(|numbers| numbers == [0.0]);
    (site.operand(2).is_none() && !site.flag("training_mode", false)) || is_zero(2) || is_zero(1)
}

fn dropout_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    let mask = if site.opset() < 10 { x.dtype } else { DType::Bool };
    Ok(vec![x.clone().into(), x.with_dtype(mask).into()])
}
