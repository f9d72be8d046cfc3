//! Curves: the transcendental functions, and the activations built from them.

use crate::elementwise::{each, uniform};
use crate::math::Real;
use crate::prelude::*;

/// An op that applies a function to each element, with numeric attributes and their defaults.
macro_rules! curve {
    ($name:literal, $($attr:ident = $default:expr,)* |$x:ident| $value:expr) => {
        uniform($name, 1..=1).attrs(&[$((stringify!($attr), Float)),*]).flops(per_output::<10>).formula(|site| {
            Ok(by_lane!(site.input(0)?.dtype; f32, f64 => {
                $(let $attr = site.float(stringify!($attr)).unwrap_or($default) as L;)*
                Formula::new(#[inline(always)] move |[$x]: [L; 1]| $value)
            }))
        })
    };
}

macro_rules! gelu {
    (exact $x:expr) => {
        0.5 * $x * (1.0 + ($x * std::f64::consts::FRAC_1_SQRT_2 as L).error_function())
    };
    // `(1 + tanh u) / 2` is the sigmoid of `2u`.
    (tanh $x:expr) => {
        $x * ((8.0 / std::f64::consts::PI).sqrt() as L * ($x + 0.044715 * $x * $x * $x)).sigmoid()
    };
}

macro_rules! softplus {
    ($x:expr) => {
        $x.larger(0.0) + (-$x.abs()).exponential().ln_1p()
    };
}

register_op!(
    curve!("Exp", |x| x.exponential()).takes(&[FLOATS_13]),
    curve!("Expm1", |x| x.exp_m1()).since(29).takes(&[ALL_FLOATS]),
    curve!("Log", |x| x.ln()).takes(&[FLOATS_13]),
    curve!("Log1p", |x| x.ln_1p()).since(29).takes(&[ALL_FLOATS]),
    curve!("Sqrt", |x| x.sqrt()).takes(&[FLOATS_13]),
    curve!("Erf", |x| x.error_function())
        .since(9)
        .takes(&[FLOATS_13.before(13, INTEGERS)]),
    curve!("Sin", |x| x.sin()).takes(&[FLOATS_22]),
    curve!("Cos", |x| x.cos()).takes(&[FLOATS_22]),
    curve!("Tan", |x| x.tan()).takes(&[FLOATS_22]),
    curve!("Asin", |x| x.asin()).takes(&[FLOATS_22]),
    curve!("Acos", |x| x.acos()).takes(&[FLOATS_22]),
    curve!("Atan", |x| x.atan()).takes(&[FLOATS_22]),
    curve!("Sinh", |x| x.sinh()).since(9).takes(&[FLOATS_22]),
    curve!("Cosh", |x| x.cosh()).since(9).takes(&[FLOATS_22]),
    curve!("Tanh", |x| x.hyperbolic_tangent()).takes(&[FLOATS_13]),
    curve!("Asinh", |x| x.asinh()).since(9).takes(&[FLOATS_22]),
    curve!("Acosh", |x| x.acosh()).since(9).takes(&[FLOATS_22]),
    curve!("Atanh", |x| x.atanh()).since(9).takes(&[FLOATS_22]),
    uniform("Relu", 1..=1)
        .takes(&[FLOATS_13.since(14, &[I64, I32, I16, I8])])
        .formula(each!(f32, f64, i64 => |[x]| x.larger(L::default())))
        .on_dims(|site, x| positive_part(site, x[0].clone())),
    uniform("PRelu", 2..=2)
        .takes(&[FLOATS.since(9, WIDE_INTEGERS).since(16, &[BF16])])
        .formula(each!(f32, f64, i64 => |[x, slope]| if x < L::default() { x.times(slope) } else { x })),
    curve!("LeakyRelu", alpha = 0.01, |x| if x < 0.0 { alpha * x } else { x })
        .takes(&[FLOATS.since(16, &[BF16])])
        .flops(per_output::<2>),
    curve!("ThresholdedRelu", alpha = 1.0, |x| if x > alpha { x } else { 0.0 })
        .since(10)
        .takes(&[FLOATS_22])
        .flops(per_output::<1>),
    curve!("Elu", alpha = 1.0, |x| if x < 0.0 { alpha * x.exp_m1() } else { x }).takes(&[FLOATS_22]),
    curve!("Celu", alpha = 1.0, |x| if x < 0.0 {
        alpha * (x / alpha).exp_m1()
    } else {
        x
    })
    .since(12)
    .takes(&[FLOAT32.since(28, &[F64, F16, BF16])]),
    curve!("Selu", alpha = 1.673_263_2, gamma = 1.050_701, |x| gamma
        * if x < 0.0 { alpha * x.exp_m1() } else { x })
    .takes(&[FLOATS_22]),
    curve!("Sigmoid", |x| x.sigmoid()).takes(&[FLOATS_13]),
    curve!("HardSigmoid", alpha = 0.2, beta = 0.5, |x| (alpha * x + beta)
        .clamp(0.0, 1.0))
    .takes(&[FLOATS_22]),
    curve!("HardSwish", |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0))
        .since(14)
        .takes(&[FLOATS_22]),
    curve!("Swish", alpha = 1.0, |x| x * (alpha * x).sigmoid())
        .since(24)
        .takes(&[ALL_FLOATS]),
    curve!("Softplus", |x| softplus!(x)).takes(&[FLOATS_22]),
    curve!("Softsign", |x| x / (1.0 + x.abs())).takes(&[FLOATS_22]),
    curve!("Mish", |x| x * softplus!(x).hyperbolic_tangent())
        .since(18)
        .takes(&[FLOATS_22]),
    curve!("Shrink", bias = 0.0, lambd = 0.5, |x| if x < -lambd {
        x + bias
    } else if x > lambd {
        x - bias
    } else {
        0.0
    })
    .since(9)
    .takes(&[NUMBERS]),
    uniform("Gelu", 1..=1)
        .since(20)
        .takes(&[ALL_FLOATS])
        .attrs(&[("approximate", Text)])
        .flops(per_output::<15>)
        .formula(|site| { gelu(site, site.choice("approximate", &["none", "tanh"])? == "tanh") }),
    uniform("GeGLU", 2..=2)
        .since(29)
        .takes(&[ALL_FLOATS])
        .attrs(&[("approximate", Text)])
        .flops(per_output::<16>)
        .formula(gated_gelu),
    uniform("SwiGLU", 2..=2)
        .since(28)
        .takes(&[ALL_FLOATS])
        .attrs(&[("alpha", Float)])
        .flops(per_output::<12>)
        .formula(|site| {
            let alpha = site.float("alpha").unwrap_or(1.0);
            formula!(site.input(0)?.dtype; f32, f64 => move |[gate, x]| gate * (alpha as L * gate).sigmoid() * x)
        }),
    uniform("com.microsoft.Gelu", 1..=1)
        .flops(per_output::<15>)
        .formula(|site| gelu(site, false)),
    uniform("com.microsoft.BiasGelu", 2..=2)
        .flops(per_output::<15>)
        .formula(|site| gelu(site, false)),
    uniform("com.microsoft.FastGelu", 1..=2)
        .flops(per_output::<15>)
        .formula(|site| gelu(site, true)),
    curve!("com.microsoft.QuickGelu", alpha = 1.702, |x| x * (alpha * x).sigmoid()),
    uniform("com.microsoft.BiasAdd", 3..=3).formula(each!(f32 => |[x, bias, skip]| x + bias + skip)),
);

/// The GELU of the operand, or of the sum of two.
fn gelu(site: &Site, is_approximate: bool) -> Result<Formula> {
    Ok(
        by_lane!(site.input(0)?.dtype; f32, f64 => match (site.operand(1), is_approximate) {
            (None, true) => Formula::new(#[inline(always)] |[x]: [L; 1]| gelu!(tanh x)),
            (None, false) => Formula::new(#[inline(always)] |[x]: [L; 1]| gelu!(exact x)),
            (_, true) => Formula::new(#[inline(always)] |[x, bias]: [L; 2]| gelu!(tanh x + bias)),
            (_, false) => Formula::new(#[inline(always)] |[x, bias]: [L; 2]| gelu!(exact x + bias)),
        }),
    )
}

fn gated_gelu(site: &Site) -> Result<Formula> {
    match site.choice("approximate", &["none", "tanh"])? {
        "tanh" => formula!(site.input(0)?.dtype; f32, f64 => |[gate, x]| gelu!(tanh gate) * x),
        _ => formula!(site.input(0)?.dtype; f32, f64 => |[gate, x]| gelu!(exact gate) * x),
    }
}

/// An activation that another op names in an attribute, and applies in place.
pub(crate) type Activation = Box<dyn Fn(&mut [f32]) + Send + Sync>;

/// The activation of this name. It takes as many parameters from each list as it has: an alpha, then a beta.
pub(crate) fn named(
    name: &str,
    mut alpha: impl FnMut() -> Option<f64>,
    mut beta: impl FnMut() -> Option<f64>,
) -> Result<Activation> {
    macro_rules! all {
        ($($parameter:ident = $default:expr,)* |$x:ident| $value:expr) => {{
            $(let $parameter = $parameter().map_or($default, |given| given as f32);)*
            Box::new(move |numbers: &mut [f32]| numbers.iter_mut().for_each(|number| *number = { let $x = *number; $value }))
        }};
    }
    Ok(match name.to_lowercase().as_str() {
        "relu" => all!(|x| x.larger(0.0)),
        "tanh" => all!(|x| x.hyperbolic_tangent()),
        "sigmoid" => all!(|x| x.sigmoid()),
        "softsign" => all!(|x| x / (1.0 + x.abs())),
        "softplus" => all!(|x| softplus!(x)),
        "elu" => all!(alpha = 1.0, |x| if x < 0.0 { alpha * x.exp_m1() } else { x }),
        "leakyrelu" => all!(alpha = 0.01, |x| if x < 0.0 { alpha * x } else { x }),
        "thresholdedrelu" => all!(alpha = 1.0, |x| if x > alpha { x } else { 0.0 }),
        "affine" => all!(alpha = 1.0, beta = 0.0, |x| alpha * x + beta),
        "scaledtanh" => all!(alpha = 1.0, beta = 1.0, |x| alpha * (beta * x).hyperbolic_tangent()),
        "hardsigmoid" => all!(alpha = 0.2, beta = 0.5, |x| (alpha * x + beta).clamp(0.0, 1.0)),
        "clip" => all!(alpha = f32::MIN, beta = f32::MAX, |x| x.larger(alpha).smaller(beta)),
        _ => bail!("there is no kernel for the activation `{name}`"),
    })
}

/// The kernel that applies the activation which the node names to what `run` gives back.
pub(crate) fn followed_by_activation(
    site: &Site,
    run: for<'a> fn(&mut Call<'a>) -> Result<&'a mut [f32]>,
) -> Result<Kernel> {
    let listed = site
        .attr("activation_params")
        .and_then(Attr::as_floats)
        .unwrap_or_default();
    let parameter = |index: usize, name| listed.get(index).copied().or(site.float(name));
    let alpha = parameter(0, "activation_alpha");
    let beta = parameter(1, "activation_beta");
    let activation = site
        .text("activation")
        .map(|name| named(name, || alpha, || beta))
        .transpose()?;
    in_floats(site, move |call| {
        let result = run(call)?;
        if let Some(activation) = &activation {
            activation(result);
        }
        Ok(())
    })
}
