//! The one matrix product that every kernel uses. Its bits do not depend on the strides of the factors.

use crate::prelude::*;

/// How much of a row is multiplied at a time. The library packs 256 such rows on the heap, outside any plan.
const PANEL_BYTES: usize = 4096;

/// A window on some numbers, whose every element lies within them.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a, L> {
    numbers: &'a [L],
    first: usize,
    shape: [usize; 2],
    strides: [isize; 2],
}

impl<'a, L> Matrix<'a, L> {
    pub fn new(numbers: &'a [L], first: usize, shape: [usize; 2], strides: [isize; 2]) -> Self {
        let reach = [0, 1].map(|axis| (shape[axis] as i128 - 1) * strides[axis] as i128);
        let corners = [0, reach[0], reach[1], reach[0] + reach[1]].map(|corner| first as i128 + corner);
        assert!(shape.contains(&0) || corners.iter().all(|corner| (0..numbers.len() as i128).contains(corner)));
        Self {
            numbers,
            first,
            shape,
            strides,
        }
    }

    /// The matrix whose rows are unbroken and start `stride` apart.
    pub fn rows(numbers: &'a [L], shape: [usize; 2], stride: usize) -> Self {
        Self::new(numbers, 0, shape, [stride as isize, 1])
    }

    pub fn transposed(self) -> Self {
        Self {
            shape: [self.shape[1], self.shape[0]],
            strides: [self.strides[1], self.strides[0]],
            ..self
        }
    }

    pub fn some_rows(self, start: usize, count: usize) -> Self {
        let first = self.first.wrapping_add_signed(start as isize * self.strides[0]);
        Self::new(self.numbers, first, [count, self.shape[1]], self.strides)
    }

    fn get(&self, row: usize, column: usize) -> &L {
        let offset = row as isize * self.strides[0] + column as isize * self.strides[1];
        &self.numbers[self.first.wrapping_add_signed(offset)]
    }
}

/// The weights of the product and of what the target held. With an `old` of 0, the target is not read.
#[derive(Clone, Copy)]
pub(crate) struct Blend<L> {
    pub new: L,
    pub old: L,
}

impl<L: Number> Blend<L> {
    pub fn replacing() -> Self {
        Self {
            new: L::ONE,
            old: L::default(),
        }
    }

    pub fn adding() -> Self {
        Self {
            new: L::ONE,
            old: L::ONE,
        }
    }
}

/// A lane with a matrix product.
pub(crate) trait Multiply: Number {
    /// Blends `a b` into the matrix in `target` whose rows are unbroken and start `stride` apart.
    fn multiply(a: Matrix<Self>, b: Matrix<Self>, blend: Blend<Self>, target: &mut [Self], stride: usize);
}

macro_rules! floats {
    ($($lane:ty => $gemm:ident),+) => {$(
        impl Multiply for $lane {
            fn multiply(a: Matrix<Self>, b: Matrix<Self>, blend: Blend<Self>, target: &mut [Self], stride: usize) {
                let [rows, depth] = a.shape;
let columns = b.shape[1];
                assert!(depth == b.shape[0] && (rows <= 1 || stride >= columns));
                Matrix::rows(target, [rows, columns], stride);
                let start = |matrix: &Matrix<Self>| matrix.numbers.as_ptr().wrapping_add(matrix.first);
                let width = PANEL_BYTES / size_of::<Self>();
                for first in (0..columns).step_by(width) {
                    let b = b.transposed().some_rows(first, width.min(columns - first)).transposed();
                    // SAFETY: `Matrix::new` has checked that all three matrices lie within their slices. The target
                    // is borrowed exclusively, and its rows do not overlap.
                    #[allow(unsafe_code)]
                    unsafe {
                        matrixmultiply::$gemm(
                            rows, depth, b.shape[1],
                            blend.new, start(&a), a.strides[0], a.strides[1], start(&b), b.strides[0], b.strides[1],
                            blend.old, target.as_mut_ptr().wrapping_add(first), stride.max(columns) as isize, 1,
                        );
                    }
                }
            }
        }
    )+};
}

floats!(f32 => sgemm, f64 => dgemm);

impl Multiply for i64 {
    fn multiply(a: Matrix<Self>, b: Matrix<Self>, blend: Blend<Self>, target: &mut [Self], stride: usize) {
        for row in 0..a.shape[0] {
            for (column, element) in target[row * stride..][..b.shape[1]].iter_mut().enumerate() {
                let sum = (0..a.shape[1]).fold(0, |sum, at| a.get(row, at).times(*b.get(at, column)).plus(sum));
                *element = sum.times(blend.new).plus(element.times(blend.old));
            }
        }
    }
}

/// The matrices in the last two axes of an operand, once the axes before them are broadcast to `batch`.
pub(crate) fn matrices<'a, L: Lane>(
    x: &Operand<'a>,
    batch: &[usize],
) -> impl Iterator<Item = Matrix<'a, L>> + use<'a, L> {
    let numbers = x.storage();
    let outer = x.shape().len() - 2;
    let shape = [0, 1].map(|axis| x.shape()[outer + axis]);
    let strides = [0, 1].map(|axis| x.strides()[outer + axis]);
    x.along(0..outer)
        .broadcast(batch)
        .offsets()
        .map(move |first| Matrix::new(numbers, first, shape, strides))
}

/// Blends the products of two stacks of matrices into a `target` that is not empty, as MatMul pairs them.
pub(crate) fn multiply_stacks<L: Multiply>(a: &Operand, b: &Operand, blend: Blend<L>, target: &mut [L]) {
    let depth = a.shape()[a.shape().len() - 1];
    let b = if let [stride] = *b.strides() {
        b.window(0, vec![depth, 1], vec![stride, 0])
    } else {
        b.clone()
    };
    let b_batch = &b.shape()[..b.shape().len() - 2];
    let columns = b.shape()[b.shape().len() - 1];
    let a = match *a.strides() {
        [stride] => a.window(0, vec![1, depth], vec![0, stride]),
        // One tall product is faster than many short ones.
        _ if count(b_batch) == 1 && a.is_dense() => {
            a.window(0, vec![target.len() / columns, depth], vec![depth as isize, 1])
        }
        _ => a.clone(),
    };
    let a_batch = &a.shape()[..a.shape().len() - 2];
    let rows = a.shape()[a.shape().len() - 2];
    let from_back = |shape: &[usize], back: usize| shape.iter().rev().nth(back).copied().unwrap_or(1);
    let axes = (0..a_batch.len().max(b_batch.len())).rev();
    let batch: Vec<_> = axes
        .map(|back| from_back(a_batch, back).max(from_back(b_batch, back)))
        .collect();
    for ((a, b), target) in matrices(&a, &batch)
        .zip(matrices(&b, &batch))
        .zip(target.chunks_mut(rows * columns))
    {
        L::multiply(a, b, blend, target, columns);
    }
}
