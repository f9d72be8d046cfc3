//! The data that both sides of a rule are run on, and what their results are held to.

use lowtide_core::ir::{DType, Tensor, Type};
use lowtide_core::{Error, Result, bail, ensure};
use oorandom::Rand32;

/// What the floats of an input are multiplied by in a [`Trial::Large`].
///
/// In `f16`, a product of two may then overflow, and so may a sum of four, but a sum of three does not.
const SCALES: [f64; 5] = [1.0 / 1024.0, 1.0, 128.0, 128.0, 8192.0];

/// Likewise in a [`Trial::LongSums`], where a sum of two may overflow.
const LONG_SUM_SCALES: [f64; 2] = [1.0 / 1024.0, 28000.0];

const RANGE_HELP: &str = "if that is overflow, give the rule a condition such as `has_headroom(?x)`";

/// A kind of data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trial {
    /// Floats near 1, to see that the two sides compute the same.
    Plain,
    /// Each input on a scale of its own, to see that a narrow type does not overflow.
    Large,
    /// Numbers so large that an axis of a few elements stands for one of thousands.
    LongSums,
    /// Some inputs hold the lowest float or -inf, and some only 0 and 1.
    Masked,
}

fn one_of<T: Copy>(choices: &[T], random: &mut Rand32) -> T {
    choices[random.rand_range(0..choices.len() as u32) as usize]
}

fn is_heads(random: &mut Rand32) -> bool {
    one_of(&[true, false], random)
}

/// The greatest finite number of a floating-point type.
fn greatest(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 65504.0,
        DType::BF16 => f32::from_bits(0x7f7f_0000).into(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    }
}

impl Trial {
    fn scales(self) -> Option<&'static [f64]> {
        match self {
            Self::Large => Some(&SCALES),
            Self::LongSums => Some(&LONG_SUM_SCALES),
            Self::Plain | Self::Masked => None,
        }
    }

    /// The data of one input.
    pub fn tensor(self, ty: &Type, is_mask: bool, random: &mut Rand32) -> Result<Tensor> {
        let Some(shape) = ty.fixed_shape() else { bail!("{ty} has no fixed size") };
        let count = shape.iter().product();
        if !ty.dtype.is_float() {
            return Tensor::from_ints(ty.dtype, shape, small_integers(ty.dtype, count, random));
        }
        let mut numbers = floats_near_one(count, random);
        if let Some(scales) = self.scales() {
            let scale = one_of(scales, random);
            for number in &mut numbers {
                *number *= scale;
            }
        } else if is_mask {
            let fill = one_of(&[-greatest(ty.dtype), f64::NEG_INFINITY], random);
            for number in &mut numbers {
                *number = one_of(&[*number, fill], random);
            }
        } else if self == Self::Masked && is_heads(random) {
            for number in &mut numbers {
                *number = one_of(&[0.0, 1.0], random);
            }
        }
        Tensor::from_floats(ty.dtype, shape, numbers)
    }

    /// Fails if the new result is not what a rule may make of the old.
    pub fn compare(self, old: &Tensor, new: &Tensor, reorders: bool) -> Result<()> {
        ensure!(old.ty() == new.ty(), "the result is {} on one side and {} on the other", old.ty(), new.ty());
        if old == new {
            return Ok(());
        }
        let (Some(olds), Some(news)) = (numbers(old), numbers(new)) else { bail!("the results differ") };
        let pairs: Vec<_> = olds.into_iter().zip(news).collect();

        // Close to the end of the range, rounding alone can cross it.
        let limit = if self.scales().is_some() && reorders { greatest(old.dtype()) / 2.0 } else { f64::MAX };
        if let Some((old, new)) = pairs.iter().find(|(old, new)| old.abs() <= limit && !new.is_finite()) {
            return Err(Error::new(format!("a finite element, {old:?}, became {new}")).with_help(RANGE_HELP));
        }
        // Among numbers of very different sizes, another order can change any digit.
        if self != Self::Plain && reorders {
            return Ok(());
        }

        let difference = |(old, new)| Error::new(format!("an element is {old} on one side and {new} on the other"));
        let tolerance = tolerance(old.dtype(), &pairs);
        let is_close = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance;
        if let Some(&pair) = pairs.iter().find(|&&(old, new)| !is_close(old, new)) {
            return Err(difference(pair));
        }
        // Only the other trials have zeros, whose sign is let pass.
        let is_same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() || (self != Self::Plain && a == b);
        if !reorders && let Some(&pair) = pairs.iter().find(|&&(old, new)| !is_same(old, new)) {
            return Err(difference(pair).with_help("if that is only rounding, give the rule `reorders: true`"));
        }
        Ok(())
    }
}

/// Of both signs, and clear of 0.
fn floats_near_one(count: usize, random: &mut Rand32) -> Vec<f64> {
    (0..count).map(|_| (0.25 + 2.0 * f64::from(random.rand_float())) * one_of(&[1.0, -1.0], random)).collect()
}

/// Small, so that they are often valid indices.
fn small_integers(dtype: DType, count: usize, random: &mut Rand32) -> Vec<i128> {
    let choices: &[i128] = match dtype {
        DType::Bool => &[0, 1],
        DType::U8 => &[1, 2, 3, 7],
        _ if is_heads(random) => &[-1, 0, 1],
        _ => &[-7, -2, 1, 2, 3, 5],
    };
    (0..count).map(|_| one_of(choices, random)).collect()
}

fn numbers(tensor: &Tensor) -> Option<Vec<f64>> {
    tensor.floats().or_else(|| Some(tensor.ints()?.into_iter().map(|number| number as f64).collect()))
}

/// Terms that cancel leave an error that goes by their size, which is at least 1, rather than by the result's.
fn tolerance(dtype: DType, pairs: &[(f64, f64)]) -> f64 {
    let largest = pairs.iter().map(|(old, _)| old.abs()).filter(|size| size.is_finite()).fold(1.0, f64::max);
    let share = match dtype {
        DType::F64 => 1e-12,
        DType::F32 => 1e-4,
        DType::F16 => 0.1,
        DType::BF16 => 0.5,
        _ => 0.0,
    };
    largest * share
}
