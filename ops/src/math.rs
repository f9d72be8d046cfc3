//! The functions that models spend their time in, in a form that the compiler can vectorise: no calls and no branches.

/// The functions behind the activations. In `f32` they are within a few units of the last place.
pub(crate) trait Real: Sized {
    fn exponential(self) -> Self;
    fn hyperbolic_tangent(self) -> Self;
    fn error_function(self) -> Self;
    fn sigmoid(self) -> Self;
}

impl Real for f64 {
    fn exponential(self) -> Self {
        self.exp()
    }

    fn hyperbolic_tangent(self) -> Self {
        self.tanh()
    }

    fn error_function(self) -> Self {
        libm::erf(self)
    }

    fn sigmoid(self) -> Self {
        1.0 / (1.0 + (-self).exp())
    }
}

/// The polynomial with these coefficients, lowest degree first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    coefficients[..N - 1]
        .iter()
        .rev()
        .fold(coefficients[N - 1], |sum, coefficient| sum * x + coefficient)
}

impl Real for f32 {
    /// Writes `x` as `n ln 2 + r`, and takes `2^n e^r`. Results too small to be normal numbers are 0.
    #[inline(always)]
    fn exponential(self) -> Self {
        const LEAST: f32 = -87.3;
        // Adding this rounds to an integer, and leaves that integer in the low bits.
        const ROUNDER: f32 = (3 << 22) as f32;
        // The first part is short, so that its product with `n` is exact.
        const LN_2: [f32; 2] = [355.0 / 512.0, (std::f64::consts::LN_2 - 355.0 / 512.0) as f32];
        let x = self.clamp(LEAST, 89.0);
        let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
        let n = shifted - ROUNDER;
        let exponent = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
        let r = x - n * LN_2[0] - n * LN_2[1];
        let series = polynomial(
            r,
            [
                1.0,
                1.0,
                0.5,
                1.0 / 6.0,
                1.0 / 24.0,
                1.0 / 120.0,
                1.0 / 720.0,
                1.0 / 5040.0,
            ],
        );
        let power = |exponent: i32| Self::from_bits((exponent.wrapping_add(127) as u32) << 23);
        let result = series * power(exponent >> 1) * power(exponent.wrapping_sub(exponent >> 1));
        if self < LEAST { 0.0 } else { result }
    }

    #[inline(always)]
    fn hyperbolic_tangent(self) -> Self {
        // Near 0 the closed form cancels, so the series takes over.
        let near = self * polynomial(self * self, [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0]);
        let far = (1.0 - 2.0 / ((2.0 * self.abs()).exponential() + 1.0)).copysign(self);
        if self.abs() < 0.3 { near } else { far }
    }

    /// The series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
    #[inline(always)]
    fn error_function(self) -> Self {
        let series = polynomial(
            self * self,
            [1.0, -1.0 / 3.0, 0.1, -1.0 / 42.0, 1.0 / 216.0, -1.0 / 1320.0],
        );
        let t = 1.0 / (1.0 + 0.327_591_1 * self.abs());
        let tail = t * polynomial(t, [0.254_829_6, -0.284_496_72, 1.421_413_8, -1.453_152_1, 1.061_405_4]);
        let far = (1.0 - tail * (-self * self).exponential()).copysign(self);
        if self.abs() < 0.5 {
            std::f32::consts::FRAC_2_SQRT_PI * self * series
        } else {
            far
        }
    }

    #[inline(always)]
    fn sigmoid(self) -> Self {
        1.0 / (1.0 + (-self).exponential())
    }
}

/// How many partial results a fold keeps. They run side by side, and keep rounding errors small.
const STRANDS: usize = 32;

/// Folds `f(x)` over a slice, from a `start` that `combine` ignores.
#[inline(always)]
pub(crate) fn fold<L: Copy>(numbers: &[L], start: L, f: impl Fn(L) -> L, combine: impl Fn(L, L) -> L) -> L {
    let (chunks, rest) = numbers.as_chunks::<STRANDS>();
    let mut strands = [start; STRANDS];
    for chunk in chunks {
        for strand in 0..STRANDS {
            strands[strand] = combine(strands[strand], f(chunk[strand]));
        }
    }
    let mut result = if chunks.is_empty() {
        start
    } else {
        merged(strands, &combine)
    };
    for &number in rest {
        result = combine(result, f(number));
    }
    result
}

#[inline(always)]
fn merged<L: Copy>(mut strands: [L; STRANDS], combine: impl Fn(L, L) -> L) -> L {
    for half in [16, 8, 4, 2, 1] {
        for strand in 0..half {
            strands[strand] = combine(strands[strand], strands[half + strand]);
        }
    }
    strands[0]
}

/// The sum of `f(x)` over a slice.
#[inline(always)]
pub(crate) fn sum(numbers: &[f32], f: impl Fn(f32) -> f32) -> f32 {
    let mut total = 0.0;
    for piece in numbers.chunks(4096) {
        total += f64::from(fold(piece, 0.0, &f, |a, b| a + b));
    }
    total as f32
}

/// The sum of the products of two slices of one length.
#[inline(always)]
pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a, a_rest) = a.as_chunks::<STRANDS>();
    let (b, b_rest) = b.as_chunks::<STRANDS>();
    let mut strands = [0.0; STRANDS];
    for (a, b) in a.iter().zip(b) {
        for strand in 0..STRANDS {
            strands[strand] += a[strand] * b[strand];
        }
    }
    merged(strands, |a, b| a + b) + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn single_precision_follows_double() {
        type Pair = (fn(f32) -> f32, fn(f64) -> f64);
        let pairs: [Pair; 4] = [
            (Real::exponential, Real::exponential),
            (Real::hyperbolic_tangent, Real::hyperbolic_tangent),
            (Real::error_function, Real::error_function),
            (Real::sigmoid, Real::sigmoid),
        ];
        for (fast, exact) in pairs {
            for x in (-87_000..88_700).map(|step| step as f32 / 1000.0) {
                let expected = exact(x.into());
                assert!((f64::from(fast(x)) - expected).abs() <= 1e-6 * expected.abs(), "at {x}");
            }
            for x in [f32::NEG_INFINITY, -1e30, 1e30, f32::INFINITY] {
                assert_eq!(fast(x), exact(x.into()) as f32, "at {x}");
            }
            assert!(fast(f32::NAN).is_nan());
        }
    }
}
