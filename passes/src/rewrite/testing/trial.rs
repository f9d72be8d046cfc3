//! The data that both sides of a rule are run on, and what their results are held to.

use lowtide_core::ir::{DType, Tensor, Type, ValueId};
use lowtide_core::{Error, Result, bail, ensure};

use super::dice::Dice;

/// What the floats of an input are multiplied by in a [`Trial::Large`].
///
/// In `f16`, a product of two may then overflow, and so may a sum of four, but a sum of three does not.
const SCALES: [f64; 5] = [1.0 / 1024.0, 1.0, 128.0, 128.0, 8192.0];

/// Likewise in a [`Trial::LongSums`], where a sum of two may overflow.
const LONG_SUM_SCALES: [f64; 2] = [1.0 / 1024.0, 28000.0];

const RANGE_HELP: &str = "if that is overflow, give the rule a condition such as `has_headroom(?x)`";

/// One run of a case, by its kind of data.
#[derive(PartialEq, Eq)]
pub enum Trial {
    /// Floats near 1, to see that the two sides compute the same.
    Plain,
    /// Each input on a scale of its own, to see that a narrow type does not overflow.
    Large,
    /// Numbers so large that an axis of a few elements stands for one of thousands.
    LongSums,
    /// These inputs hold the lowest float or -inf, and some others only 0 and 1.
    Masked(Vec<ValueId>),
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
    /// The data of one input.
    pub fn data(&self, input: ValueId, ty: &Type, dice: &mut Dice) -> Result<Tensor> {
        let Some(shape) = ty.fixed_shape() else {
            bail!("{ty} has no fixed size")
        };
        let count = shape.iter().product();
        if !ty.dtype.is_float() {
            return Tensor::from_ints(ty.dtype, shape, small_integers(ty.dtype, count, dice));
        }
        let mut numbers = floats_near_one(count, dice);
        match self {
            Self::Plain => {}
            Self::Large => scale(&mut numbers, dice.one_of(&SCALES)),
            Self::LongSums => scale(&mut numbers, dice.one_of(&LONG_SUM_SCALES)),
            Self::Masked(masks) if masks.contains(&input) => {
                let fill = dice.one_of(&[-greatest(ty.dtype), f64::NEG_INFINITY]);
                for number in &mut numbers {
                    *number = dice.one_of(&[*number, fill]);
                }
            }
            Self::Masked(_) => {
                if dice.one_in(2) {
                    numbers.fill_with(|| dice.one_of(&[0.0, 1.0]));
                }
            }
        }
        Tensor::from_floats(ty.dtype, shape, numbers)
    }

    /// Fails if the new result is not what a rule may make of the old.
    pub fn compare(&self, old: &Tensor, new: &Tensor, reorders: bool) -> Result<()> {
        ensure!(
            old.ty() == new.ty(),
            "the result is {} on one side and {} on the other",
            old.ty(),
            new.ty()
        );
        if old == new {
            return Ok(());
        }
        let (Some(olds), Some(news)) = (numbers(old), numbers(new)) else {
            bail!("the results differ")
        };
        let pairs: Vec<_> = olds.into_iter().zip(news).collect();
        let is_plain = *self == Self::Plain;

        // Close to the end of the range, rounding alone can cross it.
        let is_scaled = matches!(self, Self::Large | Self::LongSums);
        let limit = if is_scaled && reorders {
            greatest(old.dtype()) / 2.0
        } else {
            f64::MAX
        };
        if let Some((old, new)) = pairs.iter().find(|(old, new)| old.abs() <= limit && !new.is_finite()) {
            return Err(Error::new(format!("a finite element, {old:?}, became {new}")).with_help(RANGE_HELP));
        }
        // Among numbers of very different sizes, another order can change any digit.
        if !is_plain && reorders {
            return Ok(());
        }

        let difference = |(old, new)| Error::new(format!("an element is {old} on one side and {new} on the other"));
        let tolerance = tolerance(old.dtype(), &pairs);
        let is_close = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance;
        if let Some(&pair) = pairs.iter().find(|&&(old, new)| !is_close(old, new)) {
            return Err(difference(pair));
        }
        // Only the other trials have zeros, whose sign is let pass.
        let is_same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() || (!is_plain && a == b);
        if !reorders && let Some(&pair) = pairs.iter().find(|&&(old, new)| !is_same(old, new)) {
            return Err(difference(pair).with_help("if that is only rounding, give the rule `reorders: true`"));
        }
        Ok(())
    }
}

/// Of both signs, and clear of 0.
fn floats_near_one(count: usize, dice: &mut Dice) -> Vec<f64> {
    let mut numbers = Vec::new();
    for _ in 0..count {
        let size = 0.25 + 2.0 * dice.fraction();
        let sign = dice.one_of(&[1.0, -1.0]);
        numbers.push(size * sign);
    }
    numbers
}

fn scale(numbers: &mut [f64], factor: f64) {
    for number in numbers {
        *number *= factor;
    }
}

/// Small, so that they are often valid indices.
fn small_integers(dtype: DType, count: usize, dice: &mut Dice) -> Vec<i128> {
    let choices: &[i128] = match dtype {
        DType::Bool => &[0, 1],
        DType::U8 => &[1, 2, 3, 7],
        _ => dice.one_of(&[&[-1, 0, 1][..], &[-7, -2, 1, 2, 3, 5]]),
    };
    (0..count).map(|_| dice.one_of(choices)).collect()
}

fn numbers(tensor: &Tensor) -> Option<Vec<f64>> {
    tensor
        .floats()
        .or_else(|| Some(tensor.ints()?.into_iter().map(|number| number as f64).collect()))
}

/// Terms that cancel leave an error that goes by their size, which is at least 1, rather than by the result's.
fn tolerance(dtype: DType, pairs: &[(f64, f64)]) -> f64 {
    let largest = pairs
        .iter()
        .map(|(old, _)| old.abs())
        .filter(|size| size.is_finite())
        .fold(1.0, f64::max);
    let share = match dtype {
        DType::F64 => 1e-12,
        DType::F32 => 1e-4,
        DType::F16 => 0.1,
        DType::BF16 => 0.5,
        _ => 0.0,
    };
    largest * share
}
