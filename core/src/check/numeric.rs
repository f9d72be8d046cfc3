//! Compares the results of two runs.

use crate::ir::{DType, Tensor};
use crate::op::Operand;
use crate::{Error, Result, bail};

/// The difference to allow where values of these types are computed in another way: that of the narrowest floats.
pub fn tolerance(computed: impl IntoIterator<Item = DType>) -> f64 {
    let of = |dtype: DType| match dtype {
        DType::F64 => 1e-10,
        DType::F32 => 1e-4,
        DType::F16 => 1e-2,
        _ if dtype.is_float() => 5e-2,
        _ => 0.0,
    };
    computed.into_iter().map(of).fold(0.0, f64::max)
}

fn numbers(tensor: &Tensor) -> impl Iterator<Item = f64> {
    Operand::from(tensor).numbers()
}

fn has_floats(tensor: &Tensor) -> bool {
    tensor.dtype().is_float() && tensor.dtype().lane().is_some()
}

/// Whether a tensor has elements, and all of them are NaN. Agreeing with it shows nothing.
pub fn is_all_nan(tensor: &Tensor) -> bool {
    has_floats(tensor) && !tensor.bytes().is_empty() && numbers(tensor).all(f64::is_nan)
}

/// The largest difference as a share of the largest expected magnitude, if that is allowed. All NaNs count as one.
pub fn difference(expected: &Tensor, found: &Tensor, tolerance: Option<f64>) -> Result<f64> {
    if expected == found {
        return Ok(0.0);
    } else if expected.shape() != found.shape() {
        bail!("it is {}, and was {}", found.ty(), expected.ty());
    } else if expected.dtype().lane().is_none() {
        bail!("its bits differ");
    }
    let pairs = || numbers(expected).zip(numbers(found)).enumerate();
    let differing = pairs().filter(|(_, (a, b))| a.to_bits() != b.to_bits() && !(a.is_nan() && b.is_nan()));
    let gaps = differing.map(|(index, (a, b))| {
        (
            index,
            a,
            b,
            if (a - b).is_nan() { f64::INFINITY } else { (a - b).abs() },
        )
    });
    let Some((index, was, is, gap)) = gaps.reduce(|worst, next| if next.3 > worst.3 { next } else { worst }) else {
        return if has_floats(expected) {
            Ok(0.0)
        } else {
            Err(Error::new("its bits differ"))
        };
    };
    let largest = numbers(expected)
        .map(f64::abs)
        .filter(|number| number.is_finite())
        .fold(f64::MIN_POSITIVE, f64::max);
    let demand = match tolerance.filter(|_| has_floats(expected)) {
        Some(tolerance) if gap / largest <= tolerance => return Ok(gap / largest),
        Some(tolerance) => format!(
            "{:.1e} of the largest magnitude, where {tolerance:e} is allowed",
            gap / largest
        ),
        None => "it must not change by a bit".into(),
    };
    bail!("element {index} is {is}, and was {was} ({demand})")
}
