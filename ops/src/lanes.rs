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

/// Arithmetic that wraps around on integers, and keeps a NaN on floats.
pub(crate) trait Number: Lane {
    const ONE: Self;

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    fn is_unordered(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    fn larger(self, other: Self) -> Self {
        if other > self || other.is_unordered() { other } else { self }
    }

    fn smaller(self, other: Self) -> Self {
        if other < self || other.is_unordered() { other } else { self }
    }
}

macro_rules! numbers {
    ($($lane:ty),+: $lowest:ident..=$highest:ident, $add:ident, $sub:ident, $mul:ident) => {$(
        impl Number for $lane {
            const ONE: Self = 1 as Self;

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

numbers!(f32, f64: NEG_INFINITY..=INFINITY, add, sub, mul);
numbers!(i64, u64: MIN..=MAX, wrapping_add, wrapping_sub, wrapping_mul);

/// Checks that every operand and output can be converted to and from a lane.
pub(crate) fn require_lanes(site: &Site) -> Result<()> {
    let outputs = (0..site.node().outputs().len()).filter_map(|index| site.output(index));
    match site.inputs().into_iter().chain(outputs).find(|ty| ty.dtype.lane().is_none()) {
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
    let dtype = site.input(0)?.dtype;
    by_lane!(dtype; f32 => converting(site, run)?.in_lane::<L>(site, dtype))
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
