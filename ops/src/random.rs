//! Ops that draw random numbers. They are repeatable only with a seed.

use rand_mt::Mt;

use crate::prelude::*;

const fn random(name: &'static str, operands: usize, attrs: Signature) -> OpDef {
    OpDef::new(name, operands..=operands, random_rule)
        .attrs(attrs)
        .random()
        .pure_if(is_seeded)
        .flops(per_output::<20>)
}

const UNIFORM: Signature = &[
    ("shape", Ints),
    ("dtype", Any),
    ("seed", Float),
    ("low", Float),
    ("high", Float),
];
const NORMAL: Signature = &[
    ("shape", Ints),
    ("dtype", Any),
    ("seed", Float),
    ("mean", Float),
    ("scale", Float),
];

register_op!(
    random("RandomUniform", 0, UNIFORM).gives(FLOATS_22).kernel(uniform),
    random("RandomNormal", 0, NORMAL).gives(FLOATS_22).kernel(normal),
    random("RandomUniformLike", 1, UNIFORM.split_at(1).1)
        .takes(&[TENSORS.since(22, &[BF16])])
        .gives(FLOATS_22)
        .samples(&[0])
        .kernel(uniform),
    random("RandomNormalLike", 1, NORMAL.split_at(1).1)
        .takes(&[TENSORS.since(22, &[BF16])])
        .gives(FLOATS_22)
        .samples(&[0])
        .kernel(normal),
    random("Bernoulli", 1, &[("dtype", Any), ("seed", Float)])
        .since(15)
        .takes(&[FLOATS_22])
        .gives(NUMBERS.and(&[BF16, Bool])),
    OpDef::new("Multinomial", 1..=1, multinomial_rule)
        .takes(&[FLOATS_22])
        .attrs(&[("dtype", Any), ("sample_size", Int), ("seed", Float)])
        .random()
        .pure_if(is_seeded),
    OpDef::new("Dropout", 1..=3, dropout_rule)
        .takes(&[FLOATS_13.since(22, FLOAT8), FLOATS_22.since(22, FLOAT8), BOOL])
        .attrs(&[("ratio", Float), ("seed", Int), ("training_mode", Int)])
        .pure_if(|site| is_seeded(site) || is_off(site))
        .random()
        .copy_if(is_off)
        .kernel(|site| in_floats(site, dropout))
        .may_overwrite(&[0])
        .flops(|site| if is_off(site) { Some(0.0) } else { per_input::<20>(site) }),
);

fn is_seeded(site: &Site) -> bool {
    site.attr("seed").is_some()
}

fn random_rule(site: &Site) -> Facts {
    let model = site.input(0).ok();
    let dtype = site
        .dtype("dtype")?
        .or(model.or(site.output(0)).map(|ty| ty.dtype))
        .unwrap_or(DType::F32);
    match (model, site.ints("shape")) {
        (Some(model), _) => one(dtype, model.shape.iter()),
        (_, Some(shape)) => one(dtype, shape),
        _ => UNDECIDED,
    }
}

/// Whether a dropout is known to let everything through.
fn is_off(site: &Site) -> bool {
    let is_zero = |slot| site.numbers(slot).is_some_and(|numbers| numbers == [0.0]);
    // Before opset 7 it trained unless told otherwise.
    (site.operand(2).is_none() && !site.flag("training_mode", site.opset() < 7)) || is_zero(2) || is_zero(1)
}

fn dropout_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    let mask = if site.opset() < 10 { x.dtype } else { DType::Bool };
    Ok(vec![x.clone().into(), x.with_dtype(mask).into()])
}

fn multinomial_rule(site: &Site) -> Facts {
    let [batch, _] = site.ranked(0)?;
    one(
        site.dtype("dtype")?.unwrap_or(DType::I32),
        [batch.clone(), site.positive("sample_size", Some(1))?.into()],
    )
}

/// Numbers from 0 up to 1. They are those of the Mersenne Twister, which ONNX's own examples are drawn with.
fn draws(call: &Call) -> impl FnMut() -> f64 + Clone + use<> {
    let seed = match call.site().float("seed") {
        Some(seed) if seed.fract() == 0.0 => seed as i64 as u32,
        Some(seed) => (seed as f32).to_bits(),
        None => !call.seed() as u32,
    };
    let mut twister = Mt::new(seed);
    move || {
        (f64::from(twister.next_u32() >> 5) + f64::from(twister.next_u32() >> 6) / f64::from(1 << 26))
            / f64::from(1 << 27)
    }
}

fn uniform(site: &Site) -> Result<Kernel> {
    let low = site.float("low").unwrap_or(0.0);
    let high = site.float("high").unwrap_or(1.0);
    converting(site, move |call| {
        call.write(
            0,
            std::iter::repeat_with(draws(call)).map(|draw| low + (high - low) * draw),
        )
    })
}

fn normal(site: &Site) -> Result<Kernel> {
    let mean = site.float("mean").unwrap_or(0.0);
    let scale = site.float("scale").unwrap_or(1.0);
    converting(site, move |call| {
        let mut draw = draws(call);
        // The transform of Box and Muller.
        let standard = || (-2.0 * (1.0 - draw()).ln()).sqrt() * (std::f64::consts::TAU * draw()).cos();
        call.write(0, std::iter::repeat_with(standard).map(|number| mean + scale * number))
    })
}

fn dropout(call: &mut Call) -> Result<()> {
    let site = call.site();
    let ratio = if is_off(&site) {
        0.0
    } else {
        first(call, 1).or(site.float("ratio")).unwrap_or(0.5)
    };
    ensure!(
        (0.0..1.0).contains(&ratio),
        "the ratio must be from 0 up to 1, but is {ratio}"
    );
    let mask = std::iter::repeat_with(draws(call)).map(|draw| f32::from(draw >= ratio));
    if ratio > 0.0 {
        for (x, kept) in call.output::<f32>(0)?.iter_mut().zip(mask.clone()) {
            *x *= kept / (1.0 - ratio as f32);
        }
    }
    call.write(1, mask)
}
