//! The parts that kernels are made of: the choice of a lane, and arithmetic on shapes.

use std::ops::{Add, Mul, Sub};

use crate::prelude::*;

/// Evaluates the expression that is listed for the lane of an element type, with `L` as that lane.
///
/// It returns an error from the enclosing function if none is.
macro_rules! by_lane {
    ($dtype:expr; $($($lane:ty),+ => $chosen:expr);+) => {
        match ($dtype, $dtype.lane()) {
            $($((_, Some(<$lane>::DTYPE)) => {
                #[allow(dead_code)]
                type L = $lane;
                $chosen
            })+)+
            (dtype, _) => bail!("there is no kernel for {dtype}"),
        }
    };
}
pub(crate) use by_lane;

/// The [`Formula`] that is listed for the lane of an element type.
macro_rules! formula {
    ($dtype:expr; $($($lane:ty),+ => $function:expr);+) => {
        Ok(by_lane!($dtype; $($($lane),+ => Formula::new::<L, _>($function));+))
    };
}
pub(crate) use formula;

/// The kernel that runs a function written for `L`, which is the lane of the first operand and one of those listed.
///
/// It serves narrower types through scratch.
macro_rules! in_lanes {
    ($site:expr; $($lane:ty),+ => $run:expr) => {{
        let dtype = $site.input(0)?.dtype;
        by_lane!(dtype; $($lane),+ => converting($site, $run)?.in_lane::<L>($site, dtype))
    }};
}
pub(crate) use in_lanes;

/// Compiles a block a second time, for wider vectors. Only what is inlined into it gains, so write loops as `for`.
macro_rules! wide {
    ($($work:tt)+) => { lowtide_core::op::vectorized(#[inline(always)] || { $($work)+ }) };
}
pub(crate) use wide;

/// Arithmetic that wraps around on integers, and keeps a NaN on floats.
pub(crate) trait Number: Lane {
    const ONE: Self;

    /// The nearest number, or for integers the nearest towards zero.
    fn of(number: f64) -> Self;
    fn as_f64(self) -> f64;
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    fn larger(self, other: Self) -> Self {
        if other > self || other.is_unordered() {
            other
        } else {
            self
        }
    }

    fn smaller(self, other: Self) -> Self {
        if other < self || other.is_unordered() {
            other
        } else {
            self
        }
    }
}

macro_rules! numbers {
    ($($lane:ty),+: $add:ident, $sub:ident, $mul:ident) => {$(
        impl Number for $lane {
            const ONE: Self = 1 as Self;

            fn of(number: f64) -> Self {
                number as Self
            }

            fn as_f64(self) -> f64 {
                self as f64
            }

            fn plus(self, other: Self) -> Self {
                self.$add(other)
            }

            fn minus(self, other: Self) -> Self {
                self.$sub(other)
            }

            fn times(self, other: Self) -> Self {
                self.$mul(other)
            }
        }
    )+};
}

numbers!(f32, f64: add, sub, mul);
numbers!(i64, u64: wrapping_add, wrapping_sub, wrapping_mul);

/// Checks that every operand and output can be converted to and from a lane.
pub(crate) fn require_lanes(site: &Site) -> Result<()> {
    let outputs = (0..site.node().outputs().len()).filter_map(|index| site.output(index));
    match site
        .inputs()
        .into_iter()
        .chain(outputs)
        .find(|ty| ty.dtype.lane().is_none())
    {
        Some(ty) => bail!("there is no kernel for {}", ty.dtype),
        None => Ok(()),
    }
}

/// A kernel that converts as it reads and writes, and so serves every type with a lane and needs no scratch.
pub(crate) fn converting(site: &Site, run: impl Fn(&mut Call) -> Result<()> + Send + Sync + 'static) -> Result<Kernel> {
    require_lanes(site).map(|()| Kernel::new(run))
}

/// A kernel that is written for `f32`, and serves the narrower floats through scratch.
pub(crate) fn in_floats(site: &Site, run: impl Fn(&mut Call) -> Result<()> + Send + Sync + 'static) -> Result<Kernel> {
    in_lanes!(site; f32 => run)
}

/// The type of a piece of scratch with this many elements.
pub(crate) fn piece(dtype: DType, count: usize) -> Type {
    Type::new(
        dtype.lane().unwrap_or(dtype),
        [i64::try_from(count).unwrap_or(i64::MAX)],
    )
}

/// A dimension at the sizes to plan for, or 0 if it has none. While a node runs, every dimension has one.
pub(crate) fn planned(site: &Site, dim: &Dim) -> usize {
    dim.at(site.sizes()).and_then(|size| size.try_into().ok()).unwrap_or(0)
}

/// The least and the greatest value of an element type.
pub(crate) fn limits(dtype: DType) -> [f64; 2] {
    let values = f64::from(dtype.bits()).exp2();
    match dtype {
        DType::Bool => [0.0, 1.0],
        DType::I64 | DType::I32 | DType::I16 | DType::I8 | DType::I4 | DType::I2 => [-values / 2.0, values / 2.0 - 1.0],
        _ if dtype.is_integer() => [0.0, values - 1.0],
        _ => [f64::NEG_INFINITY, f64::INFINITY],
    }
}

/// Numbers in scratch, as an operand of this shape.
pub(crate) fn staged<'a, L: Lane>(numbers: &'a [L], shape: &[usize]) -> Operand<'a> {
    Operand::dense(L::DTYPE, shape.to_vec(), bytemuck::cast_slice(numbers))
}

/// The first element of an operand, unless it is omitted or empty.
pub(crate) fn first<L: Lane>(call: &Call, slot: usize) -> Option<L> {
    call.operand(slot)?.numbers().next()
}

/// The bytes of one element.
pub(crate) fn width(operand: &Operand) -> usize {
    operand.dtype().bits() as usize / 8
}

/// The shape of an operand whose rank the shape rule has checked.
pub(crate) fn sizes<const RANK: usize>(operand: &Operand) -> [usize; RANK] {
    std::array::from_fn(|axis| operand.shape()[axis])
}

/// The number of elements before an axis, along it, and after it.
pub(crate) fn around(shape: &[usize], axis: usize) -> (usize, usize, usize) {
    (count(&shape[..axis]), shape[axis], count(&shape[axis + 1..]))
}

/// Each axis with the index along it of the element at a row-major position, from the last axis to the first.
pub(crate) fn coordinates(mut position: usize, shape: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    shape.iter().enumerate().rev().map(move |(axis, &size)| {
        let index = position % size;
        position /= size;
        (axis, index)
    })
}
