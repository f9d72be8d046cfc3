//! Arithmetic, logic and conversion, element by element.

use lowtide_core::op::convert;

use crate::prelude::*;

/// An op whose operands and output all have one element type.
pub(crate) const fn uniform(name: &'static str, operands: std::ops::RangeInclusive<usize>) -> OpDef {
    OpDef::new(name, operands, alike).flops(per_output::<1>)
}

const fn predicate(name: &'static str, operands: usize) -> OpDef {
    OpDef::new(name, operands..=operands, |site| {
        alike(site).and_then(|_| spread(site, DType::Bool))
    })
    .flops(per_output::<1>)
}

/// Chooses among formulas by the type of the first operand.
macro_rules! each {
    ($($formulas:tt)+) => { |site| formula!(site.input(0)?.dtype; $($formulas)+) };
}
pub(crate) use each;

macro_rules! comparison {
    ($name:literal, $operator:tt) => {
        predicate($name, 2).formula(each!(f32, f64, i64, u64 => |[a, b]| L::from(a $operator b)))
    };
}

macro_rules! variadic {
    ($name:literal, $combine:ident) => {
        uniform($name, 1..=MANY)
            .formula(|site| Ok(by_lane!(site.input(0)?.dtype; f32, f64, i64, u64 => Formula::fold(L::$combine, |x| x))))
    };
}

register_op!(
    uniform("Add", 2..=2).takes(&[WIDE_NUMBERS.since(14, &[I16, I8, U16, U8])]).formula(each!(f32, f64, i64, u64 => |[a, b]| a.plus(b))).on_dims(|_, x| &x[0] + &x[1]),
    uniform("Sub", 2..=2).takes(&[WIDE_NUMBERS.since(14, &[I16, I8, U16, U8])]).formula(each!(f32, f64, i64, u64 => |[a, b]| a.minus(b))).on_dims(|_, x| &x[0] - &x[1]),
    uniform("Mul", 2..=2).takes(&[WIDE_NUMBERS.since(14, &[I16, I8, U16, U8])]).formula(each!(f32, f64, i64, u64 => |[a, b]| a.times(b))).on_dims(|_, x| &x[0] * &x[1]),
    uniform("Div", 2..=2).takes(&[WIDE_NUMBERS.since(14, &[I16, I8, U16, U8])])
        .formula(each!(f32, f64 => |[a, b]| a / b; i64, u64 => |[a, b]| if b == 0 { 0 } else { a.wrapping_div(b) }))
        .on_dims(quotient),
    uniform("Mod", 2..=2).since(10).takes(&[NUMBERS_13]).attrs(&[("fmod", Int)]).formula(modulo).on_dims(remainder),
    OpDef::new("Pow", 2..=2, |site| spread(site, site.input(0)?.dtype)).takes(&[FLOATS_13.since(12, &[I64, I32]), FLOATS.since(12, INTEGERS).since(15, &[BF16])]).formula(power).flops(per_output::<10>),
    uniform("Neg", 1..=1).takes(&[FLOATS_13.and(&[I64, I32, I16, I8])]).formula(each!(f32, f64 => |[x]| -x; i64 => |[x]| x.wrapping_neg())).on_dims(|_, x| -&x[0]),
    uniform("Abs", 1..=1).takes(&[NUMBERS_13])
        .formula(each!(f32, f64 => |[x]| x.abs(); i64 => |[x]| x.wrapping_abs(); u64 => |[x]| x))
        .on_dims(|_, x| x[0].maximum(&-&x[0])),
    uniform("Sign", 1..=1).since(9).takes(&[NUMBERS_13])
        .formula(each!(f32, f64 => |[x]| if x == 0.0 { 0.0 } else { x.signum() }; i64 => |[x]| x.signum(); u64 => |[x]| x.min(1))),
    uniform("Reciprocal", 1..=1).takes(&[FLOATS_13]).formula(each!(f32, f64 => |[x]| x.recip())),
    uniform("Floor", 1..=1).takes(&[FLOATS_13]).formula(each!(f32, f64 => |[x]| x.floor())).on_dims(unchanged),
    uniform("Ceil", 1..=1).takes(&[FLOATS_13]).formula(each!(f32, f64 => |[x]| x.ceil())).on_dims(unchanged),
    uniform("Round", 1..=1).since(11).takes(&[FLOATS_22]).formula(each!(f32, f64 => |[x]| x.round_ties_even())).on_dims(unchanged),
    uniform("Clip", 1..=3).takes(&[FLOATS_13.since(12, INTEGERS)]).attrs(&[("min", Float), ("max", Float)]).formula(clip).on_dims(clipped),

    variadic!("Sum", plus).takes(&[FLOATS_13]).on_dims(|_, x| x.iter().sum()),
    variadic!("Min", smaller).takes(&[FLOATS_13.since(12, INTEGERS)]).on_dims(|_, x| x.iter().fold(x[0].clone(), |least, next| least.minimum(next))),
    variadic!("Max", larger).takes(&[FLOATS_13.since(12, INTEGERS)]).on_dims(|_, x| x.iter().fold(x[0].clone(), |most, next| most.maximum(next))),
    uniform("Mean", 1..=MANY).takes(&[FLOATS_13]).formula(|site| {
        let count = site.inputs().len();
        Ok(by_lane!(site.input(0)?.dtype; f32, f64 => Formula::fold(L::plus, move |sum| sum / count as L)))
    }),

    comparison!("Equal", ==).takes(&[INDICES.and(&[Bool]).since(11, &[F64, F32, F16, I16, I8, U64, U32, U16, U8]).since(13, &[BF16])]).on_dims(|site, x| not(less(site, &x[0], &x[1]) + less(site, &x[1], &x[0]))),
    comparison!("Less", <).takes(&[FLOATS_13.since(9, INTEGERS)]).on_dims(|site, x| less(site, &x[0], &x[1])),
    comparison!("Greater", >).takes(&[FLOATS_13.since(9, INTEGERS)]).on_dims(|site, x| less(site, &x[1], &x[0])),
    comparison!("LessOrEqual", <=).since(12).takes(&[NUMBERS.since(16, &[BF16])]).on_dims(|site, x| not(less(site, &x[1], &x[0]))),
    comparison!("GreaterOrEqual", >=).since(12).takes(&[NUMBERS.since(16, &[BF16])]).on_dims(|site, x| not(less(site, &x[0], &x[1]))),
    predicate("IsNaN", 1).since(9).takes(&[FLOATS_13.since(20, FLOAT8)]).formula(each!(f32, f64 => |[x]| x.is_nan().into())),
    predicate("IsInf", 1).since(10).takes(&[FLOAT32.and(&[F64]).since(20, FLOAT8).since(20, &[F16, BF16])]).attrs(&[("detect_negative", Int), ("detect_positive", Int)]).formula(|site| {
        let below = site.flag("detect_negative", true);
let above = site.flag("detect_positive", true);
        formula!(site.input(0)?.dtype; f32, f64 => move |[x]| (x.is_infinite() && if x < 0.0 { below } else { above }).into())
    }),

    predicate("Not", 1).takes(&[BOOL]).formula(each!(i64 => |[x]| (x == 0).into())).on_dims(|_, x| not(x[0].clone())),
    predicate("And", 2).takes(&[BOOL]).formula(each!(i64 => |[a, b]| a & b)).on_dims(|_, x| x[0].minimum(&x[1])),
    predicate("Or", 2).takes(&[BOOL]).formula(each!(i64 => |[a, b]| a | b)).on_dims(|_, x| x[0].maximum(&x[1])),
    predicate("Xor", 2).takes(&[BOOL]).formula(each!(i64 => |[a, b]| a ^ b)),
    uniform("BitwiseNot", 1..=1).since(18).takes(&[BITS]).formula(each!(i64, u64 => |[x]| !x)),
    uniform("BitwiseAnd", 2..=2).since(18).takes(&[BITS]).formula(each!(i64, u64 => |[a, b]| a & b)),
    uniform("BitwiseOr", 2..=2).since(18).takes(&[BITS]).formula(each!(i64, u64 => |[a, b]| a | b)),
    uniform("BitwiseXor", 2..=2).since(18).takes(&[BITS]).formula(each!(i64, u64 => |[a, b]| a ^ b)),
    uniform("BitShift", 2..=2).since(11).takes(&[DTypes::of(&[U64, U32, U16, U8]).since(28, &[I64, I32, I16, I8])]).attrs(&[("direction", Text)]).formula(shift),
    OpDef::new("Where", 3..=3, where_rule).since(9).takes(&[BOOL, TENSORS.since(16, &[BF16])])
        .formula(|site| formula!(site.input(1)?.dtype; f32, f64, i64, u64 => |[is, a, b]| if is == L::ONE { a } else { b }))
        .on_dims(chosen)
        .flops(per_output::<1>),

    OpDef::new("Cast", 1..=1, cast_rule).takes(&[with_narrow(NUMBERS_13.and(&[Bool]).since(19, FLOAT8))]).gives(with_narrow(NUMBERS_13.and(&[Bool]).since(19, FLOAT8)))
        .attrs(&[("to", Any), ("saturate", Int), ("round_mode", Text)])
        .copy_if(|_| true)
        .formula(each!(f32, f64, i64, u64 => |[x]| x))
        .on_dims(cast_dim),
    OpDef::new("CastLike", 2..=2, |site| one(site.input(1)?.dtype, site.input(0)?.shape.iter())).since(15).takes(&[with_narrow(NUMBERS.and(&[BF16, Bool]).since(19, FLOAT8))])
        .attrs(&[("saturate", Int), ("round_mode", Text)])
        .copy_if(|_| true)
        .samples(&[1])
        .axes(|site| untouched(site, 1, |_| true))
        .kernel(|site| converting(site, cast_like)),
);

/// The rule of an op whose operands broadcast, and whose output has these elements.
pub(crate) fn spread(site: &Site, dtype: DType) -> Facts {
    if let Ok(first) = site.input(0)
        && (0..site.node().inputs.len()).all(|slot| site.input(slot).is_ok_and(|ty| ty.shape == first.shape))
    {
        return Ok(vec![first.with_dtype(dtype).into()]);
    }
    one(
        dtype,
        broadcast(site, &site.inputs().iter().map(|ty| &*ty.shape).collect::<Vec<_>>())?,
    )
}

fn alike(site: &Site) -> Facts {
    spread(site, common_dtype(site, 0..site.node().inputs.len())?)
}

fn unchanged(_: &Site, x: &[Dim]) -> Dim {
    x[0].clone()
}

fn not(truth: Dim) -> Dim {
    Dim::from(1) - truth
}

/// A quotient of integers is cut towards zero. One of floats is a size only if it is exact.
fn quotient(site: &Site, x: &[Dim]) -> Dim {
    match (&x[0], &x[1]) {
        (a, b) if a / b * b == *a => a / b,
        (_, b) if !site.is_nonnegative(b) || site.input(0).is_ok_and(|ty| ty.dtype.is_float()) => Dim::UNKNOWN,
        (a, b) if site.is_nonnegative(a) => a / b,
        (a, b) => a.maximum(&0.into()) / b - (-a).maximum(&0.into()) / b,
    }
}

fn remainder(site: &Site, x: &[Dim]) -> Dim {
    if site.flag("fmod", false) && !x.iter().all(|dim| site.is_nonnegative(dim)) {
        return Dim::UNKNOWN;
    }
    &x[0] - &x[0] / &x[1] * &x[1]
}

/// The remainder with the sign of the divisor, or under `fmod` with that of the dividend.
fn modulo(site: &Site) -> Result<Formula> {
    let is_floored = !site.flag("fmod", false);
    formula!(site.input(0)?.dtype;
        f32, f64 => move |[a, b]| match a % b {
            0.0 if is_floored => L::copysign(0.0, b),
            rest if is_floored && (rest < 0.0) != (b < 0.0) => rest + b,
            rest => rest,
        };
        i64 => move |[a, b]| match a.checked_rem(b).unwrap_or(0) {
            rest if is_floored && rest != 0 && (rest < 0) != (b < 0) => rest + b,
            rest => rest,
        };
        u64 => |[a, b]| a.checked_rem(b).unwrap_or(0)
    )
}

fn power(site: &Site) -> Result<Formula> {
    let base = site.input(0)?.dtype;
    let exponent = site.input(1)?.dtype;
    // Squares and cubes are what models use, and far cheaper than the general function.
    formula!(if exponent.is_float() && !base.is_float() { DType::F64 } else { base };
        f32, f64 => |[x, n]| if n == 2.0 { x * x } else if n == 3.0 { x * x * x } else { x.powf(n) };
        i64 => |[x, n]| u32::try_from(n).map_or_else(|_| (x as f64).powf(n as f64) as L, |n| x.wrapping_pow(n))
    )
}

fn clip(site: &Site) -> Result<Formula> {
    let low = site.float("min").unwrap_or(f64::NEG_INFINITY);
    let high = site.float("max").unwrap_or(f64::INFINITY);
    Ok(
        by_lane!(site.input(0)?.dtype; f32, f64, i64, u64 => match [1, 2].map(|slot| site.operand(slot).is_some()) {
            [true, true] => Formula::new(|[x, low, high]: [L; 3]| x.larger(low).smaller(high)),
            [true, false] => Formula::new(move |[x, low]: [L; 2]| x.larger(low).smaller(high as L)),
            [false, true] => Formula::new(move |[x, high]: [L; 2]| x.larger(low as L).smaller(high)),
            [false, false] => Formula::new(move |[x]: [L; 1]| x.larger(low as L).smaller(high as L)),
        }),
    )
}

fn clipped(site: &Site, x: &[Dim]) -> Dim {
    match x {
        _ if !site.node().attrs.is_empty() => Dim::UNKNOWN,
        [x, low, high] => x.maximum(low).minimum(high),
        [x, low] if site.operand(1).is_some() => x.maximum(low),
        [x, high] => x.minimum(high),
        _ => x[0].clone(),
    }
}

/// A shift by a negative amount, or by the width or more, leaves only what the sign fills in.
fn shift(site: &Site) -> Result<Formula> {
    let is_left = site.choice("direction", &["LEFT", "RIGHT"])? == "LEFT";
    formula!(site.input(0)?.dtype; i64, u64 => move |[x, by]| {
        let by = u32::try_from(by).unwrap_or(u32::MAX);
        if is_left { x.unbounded_shl(by) } else { x.unbounded_shr(by) }
    })
}

fn where_rule(site: &Site) -> Facts {
    let condition = site.input(0)?;
    ensure!(
        condition.dtype == DType::Bool,
        "type mismatch: the condition must be bool, but is {condition}"
    );
    spread(site, common_dtype(site, [1, 2])?)
}

fn chosen(_: &Site, x: &[Dim]) -> Dim {
    match x[0].fixed() {
        Some(0) => x[2].clone(),
        Some(_) => x[1].clone(),
        None => &x[2] + &x[0] * (&x[1] - &x[2]),
    }
}

fn cast_target(site: &Site) -> Result<DType> {
    let declared = site.output(0).map(|ty| ty.dtype);
    site.dtype("to")?
        .or(declared)
        .ok_or_else(|| Error::new("it needs the attribute `to`"))
}

fn cast_rule(site: &Site) -> Facts {
    spread(site, cast_target(site)?)
}

fn cast_dim(site: &Site, x: &[Dim]) -> Dim {
    match cast_target(site) {
        Ok(DType::Bool) => less(site, &x[0], &0.into()) + less(site, &0.into(), &x[0]),
        _ => x[0].clone(),
    }
}

fn cast_like(call: &mut Call) -> Result<()> {
    convert(
        call.input(0)?.dtype(),
        call.elements(0),
        call.input(1)?.dtype(),
        call.output(0)?,
    );
    Ok(())
}
