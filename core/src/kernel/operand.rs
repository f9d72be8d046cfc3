//! Operands as kernels see them: bytes, with the shape and strides of the elements in them.

use std::any::TypeId;

use bytemuck::Pod;

use super::Lane;
use crate::ir::{DType, Tensor, Type};
use crate::{Result, ensure};

/// How many elements are converted at a time.
pub(crate) const PIECE: usize = 128;

/// The data of an operand while a graph runs. Kernels need its bytes aligned to its elements.
#[derive(Clone, Debug)]
pub struct Operand<'a> {
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<isize>,
    first: usize,
    bytes: &'a [u8],
    output: Option<usize>,
}

impl<'a> Operand<'a> {
    /// An operand whose elements fill the start of `bytes` in row-major order.
    pub fn dense(dtype: DType, shape: Vec<usize>, bytes: &'a [u8]) -> Self {
        let mut strides = vec![1_isize; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].wrapping_mul(shape[axis] as isize);
        }
        Self {
            dtype,
            shape,
            strides,
            first: 0,
            bytes,
            output: None,
        }
    }

    /// An operand that starts at element `first` of `bytes`, with strides counted in elements.
    pub fn strided(dtype: DType, shape: Vec<usize>, strides: Vec<isize>, first: usize, bytes: &'a [u8]) -> Self {
        Self {
            dtype,
            shape,
            strides,
            first,
            bytes,
            output: None,
        }
    }

    /// A dense operand that already lies in the bytes of an output: one that overwrites it, or that it is a part of.
    #[doc(hidden)]
    pub fn in_output(dtype: DType, shape: Vec<usize>, output: usize) -> Self {
        Self {
            output: Some(output),
            ..Self::dense(dtype, shape, &[])
        }
    }

    /// Another window on the same bytes, `offset` elements further on.
    pub fn window(&self, offset: isize, shape: Vec<usize>, strides: Vec<isize>) -> Self {
        Self {
            shape,
            strides,
            first: self.first.wrapping_add_signed(offset),
            ..*self
        }
    }

    /// The operand repeated to fill a shape that it broadcasts to.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let mut strides = vec![0; shape.len()];
        for (stride, (&size, &own)) in strides.iter_mut().rev().zip(self.shape.iter().zip(&self.strides).rev()) {
            *stride = if size == 1 { 0 } else { own };
        }
        self.window(0, shape.to_vec(), strides)
    }

    /// The operand with only these of its axes, in this order. The others stay at index 0.
    pub fn along(&self, axes: impl IntoIterator<Item = usize>) -> Self {
        let (shape, strides) = axes
            .into_iter()
            .map(|axis| (self.shape[axis], self.strides[axis]))
            .unzip();
        self.window(0, shape, strides)
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements between neighbours along each axis.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The elements and the shape as a [`Type`].
    pub fn ty(&self) -> Type {
        Type::new(self.dtype, self.shape.iter().map(|&size| size as i64))
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        count(&self.shape)
    }

    /// The output that it already lies in. Such an operand has no bytes of its own to read.
    pub fn output(&self) -> Option<usize> {
        self.output
    }

    /// Whether its elements lie in row-major order without gaps.
    pub fn is_dense(&self) -> bool {
        self.count() == 0 || matches!(self.runs()[..], [] | [(_, 1)])
    }

    /// The elements of a dense operand, or its bytes if `T` is `u8`.
    pub fn elements<T: Pod>(&self) -> &'a [T] {
        debug_assert!(
            TypeId::of::<T>() != TypeId::of::<f32>() || self.dtype == DType::F32,
            "{} is not f32",
            self.dtype
        );
        match byte_count(self.dtype, &self.shape) {
            0 => &[],
            size => bytemuck::cast_slice(&self.bytes[self.first * self.width()..][..size]),
        }
    }

    /// All that it is a window on, which [`Self::offsets`] count in.
    pub fn storage<T: Pod>(&self) -> &'a [T] {
        bytemuck::try_cast_slice(&self.bytes[..self.bytes.len() / size_of::<T>() * size_of::<T>()]).unwrap_or(&[])
    }

    /// The element at a row-major position of a dense operand, converted.
    pub fn get<L: Lane>(&self, position: usize) -> L {
        let mut number = [L::default()];
        L::load(
            self.dtype,
            &self.bytes[(self.first + position) * self.width()..][..self.width()],
            &mut number,
        );
        number[0]
    }

    /// Its elements in row-major order, converted.
    pub fn numbers<L: Lane>(&self) -> impl Iterator<Item = L> + use<'a, L> {
        let mut reader = self.reader();
        let mut piece = [L::default(); PIECE];
        let count = self.count();
        (0..count).map(move |index| {
            if index % PIECE == 0 {
                reader.read(&mut piece[..PIECE.min(count - index)]);
            }
            piece[index % PIECE]
        })
    }

    /// Where each element lies in its storage, in row-major order.
    pub fn offsets(&self) -> Offsets {
        Offsets::new(self.runs(), self.first, self.count())
    }

    /// Copies its elements out in row-major order, a piece at a time.
    pub fn reader(&self) -> Reader<'a> {
        let mut runs = self.runs();
        let (length, stride) = runs.pop().unwrap_or((1, 0));
        let rows = Offsets::new(runs, self.first, self.count() / length.max(1));
        Reader {
            bytes: self.bytes,
            dtype: self.dtype,
            rows,
            length,
            stride,
            next: 0,
            left: 0,
        }
    }

    /// A dense copy.
    pub fn to_tensor(&self) -> Result<Tensor> {
        ensure!(
            self.output.is_none(),
            "an operand that lies in an output cannot be copied"
        );
        let mut bytes = vec![0; byte_count(self.dtype, &self.shape)];
        self.copy_to(&mut bytes);
        Tensor::new(self.dtype, self.shape.clone(), bytes)
    }

    /// Copies its elements to `target`, which is just large enough.
    pub fn copy_to(&self, target: &mut [u8]) {
        if self.is_dense() {
            target.copy_from_slice(self.elements())
        } else {
            self.reader().fill(target)
        }
    }

    pub(crate) fn is_aligned(&self) -> bool {
        self.count() == 0 || self.output.is_some() || self.bytes.as_ptr().addr().is_multiple_of(self.width().min(8))
    }

    fn width(&self) -> usize {
        self.dtype.bits().div_ceil(8) as usize
    }

    /// The length and stride of each axis, with neighbours merged where they are evenly spaced.
    fn runs(&self) -> Vec<(usize, isize)> {
        let mut runs: Vec<(usize, isize)> = Vec::new();
        for (&length, &stride) in self.shape.iter().zip(&self.strides).filter(|(length, _)| **length != 1) {
            match runs.last_mut() {
                Some(run) if run.1 == stride.wrapping_mul(length as isize) => {
                    *run = (run.0.wrapping_mul(length), stride)
                }
                _ => runs.push((length, stride)),
            }
        }
        runs
    }
}

impl<'a> From<&'a Tensor> for Operand<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::dense(tensor.dtype(), tensor.shape().to_vec(), tensor.bytes())
    }
}

/// The number of elements in a shape. It saturates, so that an empty shape is empty whatever its other sizes.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |product, &size| product.saturating_mul(size))
}

pub(crate) fn byte_count(dtype: DType, shape: &[usize]) -> usize {
    dtype
        .bytes(count(shape) as u64)
        .map_or(usize::MAX, |bytes| bytes as usize)
}

/// The offsets of an operand's elements.
#[derive(Clone, Debug)]
pub struct Offsets {
    /// The length, stride and current index of each axis.
    axes: Vec<(usize, isize, usize)>,
    next: usize,
    left: usize,
}

impl Offsets {
    fn new(runs: Vec<(usize, isize)>, first: usize, count: usize) -> Self {
        Self {
            axes: runs.into_iter().map(|(length, stride)| (length, stride, 0)).collect(),
            next: first,
            left: count,
        }
    }
}

impl Iterator for Offsets {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let offset = self.next;
        for (length, stride, index) in self.axes.iter_mut().rev() {
            if *index + 1 < *length {
                *index += 1;
                self.next = self.next.wrapping_add_signed(*stride);
                break;
            }
            (*index, self.next) = (0, self.next.wrapping_add_signed(-*stride * *index as isize));
        }
        Some(offset)
    }
}

/// Copies an operand's elements out in row-major order. They may be at any alignment, but must be whole bytes.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    bytes: &'a [u8],
    dtype: DType,
    rows: Offsets,
    length: usize,
    stride: isize,
    /// The offset of the next element, and how many its row has left.
    next: usize,
    left: usize,
}

impl Reader<'_> {
    /// Fills `target` with the next elements.
    pub fn fill(&mut self, target: &mut [u8]) {
        match self.dtype.bits() / 8 {
            1 => self.fill_as::<1>(target),
            2 => self.fill_as::<2>(target),
            4 => self.fill_as::<4>(target),
            8 => self.fill_as::<8>(target),
            _ => self.fill_as::<16>(target),
        }
    }

    /// Fills `numbers` with the next elements, converted.
    pub fn read<L: Lane>(&mut self, numbers: &mut [L]) {
        if self.dtype == L::DTYPE {
            return self.fill(bytemuck::cast_slice_mut(numbers));
        }
        let mut buffer = [0; PIECE * 8];
        for piece in numbers.chunks_mut(PIECE) {
            self.fill(&mut buffer[..piece.len() * self.dtype.bits() as usize / 8]);
            L::load(self.dtype, &buffer, piece);
        }
    }

    fn fill_as<const WIDTH: usize>(&mut self, target: &mut [u8]) {
        let source = self.bytes.as_chunks::<WIDTH>().0;
        let mut target = target.as_chunks_mut::<WIDTH>().0;
        while !target.is_empty() {
            if self.left == 0 {
                let Some(row) = self.rows.next() else { return };
                self.next = row;
                self.left = self.length;
            }
            let (piece, rest) = target.split_at_mut(self.left.min(target.len()));
            let offset = |index: usize| self.next.wrapping_add_signed(self.stride * index as isize);
            match self.stride {
                0 => piece.fill(source[self.next]),
                1 => piece.copy_from_slice(&source[self.next..][..piece.len()]),
                _ => {
                    for (index, element) in piece.iter_mut().enumerate() {
                        *element = source[offset(index)];
                    }
                }
            }
            self.next = offset(piece.len());
            self.left -= piece.len();
            target = rest;
        }
    }
}
