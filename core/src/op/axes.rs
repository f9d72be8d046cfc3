//! The axes along which a node can be computed piece by piece.

use super::Site;
use super::def::Role;
use crate::ir::{Dim, Type};
use crate::{Result, bail, ensure};

/// The multiples that a length may have been rounded down to.
const ROUNDINGS: [i64; 7] = [1, 2, 4, 8, 16, 32, 64];

/// One way to compute a node in pieces: run on a stretch of some operands, it gives its part of every output.
///
/// The axes that it ties together may differ in length by a whole factor, as they do across a reshape. Operands of one
/// planned length are tied only if, wherever their lengths differ, the node cannot run or its result is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Axis {
    /// The axis along which each operand is cut. `None`, or no entry, leaves it whole.
    pub operands: Vec<Option<usize>>,
    /// What a piece gives of each output.
    pub outputs: Vec<Part>,
    /// Set where a window slides along the axis.
    pub halo: Option<Halo>,
    /// Set where the node can be told to leave out its padding along the axis, so that halos can be kept.
    pub padding: Option<Padding>,
    /// The slot and the attribute that may list the first output's shape, for which a piece needs a list of its own.
    pub shape_list: Option<(usize, &'static str)>,
}

/// What a piece gives of an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// A stretch along this axis.
    Along(usize),
    /// A term of the sum.
    Sum,
    /// The mean of the piece, which counts by the piece's length.
    Mean,
    /// The maximum of the piece.
    Max,
    /// The minimum of the piece.
    Min,
}

/// How a sliding window ties the output to the operand.
///
/// A piece is the operand less some whole strides at either end, and the node runs on it with its own padding. At an
/// end that is not the operand's own, `reach` elements are missing, and the outputs of the strides that they span are
/// wrong. A piece is long enough that some output would be right even if neither end were the operand's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Halo {
    /// Moving this many elements along the operand...
    pub stride: u64,
    /// ...moves this many along the output.
    pub growth: u64,
    /// How many elements the window reaches past the start and past the end of the operand.
    pub reach: [u64; 2],
}

/// The integer attribute that names the axis of its first operand along which a node pads nothing. See [`Padding`].
pub const UNPADDED: &str = "unpadded";

/// What a sliding window finds beyond the ends of its operand.
///
/// Put the [reach](Halo::reach) of `fill` before the operand, and enough after it. With the attribute [`UNPADDED`], the
/// node then gives the same: each output from `span` elements, one stride after another.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Padding {
    /// The number, which is never NaN. An infinity stands for the end of an integer type's range.
    pub fill: f64,
    /// The elements from the first to the last that one output reads.
    pub span: u64,
}

impl Eq for Padding {}

impl Axis {
    /// Cuts the operands along these axes, for these parts of the outputs.
    pub fn new(operands: impl IntoIterator<Item = Option<usize>>, outputs: impl IntoIterator<Item = Part>) -> Self {
        Self {
            operands: operands.into_iter().collect(),
            outputs: outputs.into_iter().collect(),
            halo: None,
            padding: None,
            shape_list: None,
        }
    }

    /// Says that a window slides along it. See [`Halo`].
    #[must_use]
    pub fn with_halo(self, stride: u64, growth: u64, reach: [u64; 2]) -> Self {
        Self {
            halo: Some(Halo { stride, growth, reach }),
            ..self
        }
    }

    /// Says what the window that slides along it is padded with. See [`Padding`].
    #[must_use]
    pub fn with_padding(self, fill: f64, span: u64) -> Self {
        Self {
            padding: self.halo.filter(|_| !fill.is_nan()).map(|_| Padding { fill, span }),
            ..self
        }
    }

    /// Says that the first output's shape is listed in this slot or attribute.
    #[must_use]
    pub fn with_shape_list(self, slot: usize, attr: &'static str) -> Self {
        Self {
            shape_list: Some((slot, attr)),
            ..self
        }
    }

    /// The cut of an operand of this shape that broadcasts to `to`, when that is cut along `axis`.
    ///
    /// It is `Some(None)` where the operand is repeated along the axis, and `None` where that depends on the sizes.
    pub fn broadcast(shape: &[Dim], to: &[Dim], axis: usize) -> Option<Option<usize>> {
        let Some(own) = (axis + shape.len()).checked_sub(to.len()) else {
            return Some(None);
        };
        let length = &shape[own];
        if *length == 1 && to[axis] != 1 {
            return Some(None);
        }
        // An operand is repeated only where its length is 1 and the result's is more. That rules out an even length,
        // and one that the result's is rounded down from, as striding and upsampling leave it.
        let rounded = |step: i64| length / step * step;
        let is_never_repeated = rounded(2) == *length || ROUNDINGS.iter().any(|&step| rounded(step) == to[axis]);
        if is_never_repeated && !length.is_unnamed() {
            Some(Some(own))
        } else {
            None
        }
    }
}

impl Site<'_> {
    /// The ways in which the node can be computed in pieces.
    pub fn axes(&self) -> Vec<Axis> {
        if !self.is_pure() || self.is_random() || !self.node().bodies.is_empty() {
            return Vec::new();
        }
        match (
            &self.node().claims.axes,
            self.def().and_then(|def| def.axes),
            self.role(),
        ) {
            (Some(text), ..) => self.spelled_axes(text, |index| self.output(index)).unwrap_or_default(),
            (_, Some(rule), _) => rule(self).unwrap_or_default(),
            (.., Role::Elementwise) => self.broadcast_axes(),
            _ => Vec::new(),
        }
    }

    /// Like [`Axis::broadcast`], but it also knows the sizes below which the graph cannot run.
    pub fn broadcast_cut(&self, shape: &[Dim], to: &[Dim], axis: usize) -> Option<Option<usize>> {
        Axis::broadcast(shape, to, axis).or_else(|| {
            let own = axis + shape.len() - to.len();
            self.is_nonnegative(&(&shape[own] - 2)).then_some(Some(own))
        })
    }

    /// The axes of a node whose outputs are all of one shape, to which its operands broadcast.
    fn broadcast_axes(&self) -> Vec<Axis> {
        let node = self.node();
        let to = self.output(0).map_or(&[][..], |ty| &ty.shape);
        let along = |axis| {
            let cut = |slot| {
                self.input(slot)
                    .map_or(Some(None), |ty| self.broadcast_cut(&ty.shape, to, axis))
            };
            let operands: Option<Vec<_>> = (0..node.inputs.len()).map(cut).collect();
            Some(Axis::new(operands?, node.outputs().iter().map(|_| Part::Along(axis))))
        };
        (0..to.len()).filter_map(along).collect()
    }

    /// Reads text such as `m k, k n -> m n`: a word for each axis of each operand and output.
    pub(crate) fn spelled_axes<'t>(&self, text: &str, output: impl Fn(usize) -> Option<&'t Type>) -> Result<Vec<Axis>> {
        let Some((left, right)) = text.split_once("->") else {
            bail!("it needs `->` before the outputs")
        };
        let node = self.node();
        let operands = words(
            left,
            "operand",
            (0..node.inputs.len()).map(|slot| self.input(slot).ok()).collect(),
        )?;
        let outputs = words(right, "output", (0..node.outputs().len()).map(output).collect())?;
        let mut labels: Vec<_> = operands
            .iter()
            .chain(&outputs)
            .flatten()
            .filter(|word| **word != "_")
            .collect();
        labels.sort_unstable();
        labels.dedup();
        let axis = |label: &&str| {
            let find = |words: &Vec<&str>| words.iter().position(|word| word == label);
            Axis::new(
                operands.iter().map(find),
                outputs.iter().map(|words| find(words).map_or(Part::Sum, Part::Along)),
            )
        };
        Ok(labels.into_iter().map(axis).collect())
    }
}

fn words<'a>(text: &'a str, what: &str, types: Vec<Option<&Type>>) -> Result<Vec<Vec<&'a str>>> {
    let mut entries: Vec<Vec<_>> = text
        .split(',')
        .map(|entry| entry.split_whitespace().collect())
        .collect();
    if types.is_empty() && text.trim().is_empty() {
        entries.clear();
    }
    ensure!(
        entries.len() == types.len(),
        "it has {} entries for {} {what}s",
        entries.len(),
        types.len()
    );
    for (position, (words, ty)) in entries.iter().zip(types).enumerate() {
        let rank = ty.map_or(0, Type::rank);
        ensure!(
            words.len() == rank,
            "{what} {} has {rank} axes, not {}",
            position + 1,
            words.len()
        );
        let repeated = (1..rank).find(|&axis| words[axis] != "_" && words[..axis].contains(&words[axis]));
        ensure!(
            repeated.is_none(),
            "{what} {} has two axes under one label",
            position + 1
        );
    }
    Ok(entries)
}
