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
                Formula::new(move |[$x]: [L; 1]| $value)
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

register_op! {
    curve!("Exp", |x| x.exponential()),
    curve!("Expm1", |x| x.exp_m1()),
    curve!("Log", |x| x.ln()),
    curve!("Log1p", |x| x.ln_1p()),
    curve!("Sqrt", |x| x.sqrt()),
    curve!("Erf", |x| x.error_function()),
    curve!("Sin", |x| x.sin()),
    curve!("Cos", |x| x.cos()),
    curve!("Tan", |x| x.tan()),
    curve!("Asin", |x| x.asin()),
    curve!("Acos", |x| x.acos()),
    curve!("Atan", |x| x.atan()),
    curve!("Sinh", |x| x.sinh()),
    curve!("Cosh", |x| x.cosh()),
    curve!("Tanh", |x| x.hyperbolic_tangent()),
    curve!("Asinh", |x| x.asinh()),
    curve!("Acosh", |x| x.acosh()),
    curve!("Atanh", |x| x.atanh()),

    uniform("Relu", 1..=1)
        .formula(each!(f32, f64, i64 => |[x]| x.larger(L::default())))
        .on_dims(|site, x| positive_part(site, x[0].clone())),
    uniform("PRelu", 2..=2).formula(each!(f32, f64, i64 => |[x, slope]| if x < L::default() { x.times(slope) } else { x })),
    curve!("LeakyRelu", alpha = 0.01, |x| if x < 0.0 { alpha * x } else { x }).flops(per_output::<2>),
    curve!("ThresholdedRelu", alpha = 1.0, |x| if x > alpha { x } else { 0.0 }).flops(per_output::<1>),
    curve!("Elu", alpha = 1.0, |x| if x < 0.0 { alpha * x.exp_m1() } else { x }),
    curve!("Celu", alpha = 1.0, |x| if x < 0.0 { alpha * (x / alpha).exp_m1() } else { x }),
    curve!("Selu", alpha = 1.673_263_2, gamma = 1.050_701, |x| gamma * if x < 0.0 { alpha * x.exp_m1() } else { x }),
    curve!("Sigmoid", |x| x.sigmoid()),
    curve!("HardSigmoid", alpha = 0.2, beta = 0.5, |x| (alpha * x + beta).clamp(0.0, 1.0)),
    curve!("HardSwish", |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
    curve!("Swish", alpha = 1.0, |x| x * (alpha * x).sigmoid()),
    curve!("Softplus", |x| softplus!(x)),
    curve!("Softsign", |x| x / (1.0 + x.abs())),
    curve!("Mish", |x| x * softplus!(x).hyperbolic_tangent()),
    curve!("Shrink", bias = 0.0, lambd = 0.5, |x| if x < -lambd { x + bias } else if x > lambd { x - bias } else { 0.0 }),
    uniform("Gelu", 1..=1).attrs(&[("approximate", Text)]).flops(per_output::<15>).formula(|site| {
        gelu(site, site.choice("approximate", &["none", "tanh"])? == "tanh")
    }),

    uniform("com.microsoft.Gelu", 1..=1).flops(per_output::<15>).formula(|site| gelu(site, false)),
    uniform("com.microsoft.BiasGelu", 2..=2).flops(per_output::<15>).formula(|site| gelu(site, false)),
    uniform("com.microsoft.FastGelu", 1..=2).flops(per_output::<15>).formula(|site| gelu(site, true)),
    curve!("com.microsoft.QuickGelu", alpha = 1.702, |x| x * (alpha * x).sigmoid()),
    uniform("com.microsoft.BiasAdd", 3..=3).formula(each!(f32 => |[x, bias, skip]| x + bias + skip)),
}

/// The GELU of the operand, or of the sum of two.
fn gelu(site: &Site, is_approximate: bool) -> Result<Formula> {
    Ok(by_lane!(site.input(0)?.dtype; f32, f64 => match is_approximate {
        true => Formula::fold(L::plus, |x| gelu!(tanh x)),
        false => Formula::fold(L::plus, |x| gelu!(exact x)),
    }))
}
