//! Sums of products in Einstein's notation.

use std::collections::BTreeMap;

use crate::gemm::{Blend, Matrix, Multiply};
use crate::prelude::*;

register_op!(
    OpDef::new("Einsum", 1..=MANY, rule)
        .since(12)
        .takes(&[NUMBERS.since(28, &[BF16])])
        .attrs(&[("equation", Text)])
        .reads_strided()
        .axes(einsum_axes)
        .flops(|site| Some(2.0 * work(site, &Equation::of(site).ok()?.sizes.into_values().collect::<Vec<_>>())?))
        .kernel(|site| in_lanes!(site; f32, f64, i64 => einsum::<L>)),
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis under `...`, counted from the last of them.
    Elided(usize),
    Letter(char),
}

struct Equation {
    operands: Vec<Vec<Label>>,
    result: Vec<Label>,
    sizes: BTreeMap<Label, Dim>,
}

/// The labels of one term, in which `...` stands for as many axes as `elided` says, given the number of letters.
fn labels(term: &str, elided: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    ensure!(
        before.chars().chain(after.chars()).all(|c| c.is_ascii_alphabetic()),
        "`{term}` is not a term of an equation"
    );
    let count = if term.contains("...") {
        elided(before.len() + after.len())
    } else {
        0
    };
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain((0..count).rev().map(Label::Elided))
        .chain(after.chars().map(Label::Letter))
        .collect())
}

impl Equation {
    fn of(site: &Site) -> Result<Self> {
        let Some(text) = site.text("equation").map(|text| text.replace(' ', "")) else {
            bail!("it needs the attribute `equation`")
        };
        let (left, right) = text
            .split_once("->")
            .map_or((&*text, None), |(left, right)| (left, Some(right)));
        let terms: Vec<_> = left.split(',').collect();
        ensure!(
            terms.len() == site.node().inputs.len(),
            "`{text}` takes {} operands",
            terms.len()
        );
        let mut operands = Vec::new();
        let mut sizes = BTreeMap::new();
        for (slot, term) in terms.into_iter().enumerate() {
            let x = site.input(slot)?;
            operands.push(labels(term, |letters| x.rank().saturating_sub(letters))?);
            ensure!(
                operands[slot].len() == x.rank(),
                "shape mismatch: `{term}` does not fit {x}"
            );
            for (label, size) in operands[slot].iter().zip(x.shape.chunks(1)) {
                let known = sizes.entry(*label).or_insert(Dim::from(1));
                *known = broadcast(site, &[std::slice::from_ref(known), size])?.remove(0);
            }
        }
        let elided = sizes.keys().filter(|label| matches!(label, Label::Elided(_))).count();
        let single: String = ('A'..='z')
            .filter(|c| c.is_ascii_alphabetic() && left.matches(*c).count() == 1)
            .collect();
        let result = labels(right.unwrap_or(&format!("...{single}")), |_| elided)?;
        let is_sound = |(at, label)| sizes.contains_key(label) && !result[..at].contains(label);
        ensure!(
            result.iter().enumerate().all(is_sound),
            "the result of `{text}` has a letter that is new or repeated"
        );
        Ok(Self {
            operands,
            result,
            sizes,
        })
    }
}

fn einsum_axes(site: &Site) -> Axes {
    let Equation {
        operands,
        result,
        sizes,
    } = Equation::of(site)?;
    let along = |(label, size): (&Label, &Dim)| {
        let cut = |(slot, labels): (usize, &Vec<Label>)| match labels.iter().position(|other| other == label) {
            Some(axis) if labels[axis + 1..].contains(label) => None,
            Some(axis) => site
                .broadcast_cut(
                    &site.input(slot).ok()?.shape[axis..=axis],
                    std::slice::from_ref(size),
                    0,
                )
                .map(|cut| cut.and(Some(axis))),
            None => Some(None),
        };
        let part = result.iter().position(|other| other == label).map(Part::Along);
        let operands: Option<Vec<_>> = operands.iter().enumerate().map(cut).collect();
        Some(Axis::new(
            operands?,
            [part.or(can_accumulate(site).then_some(Part::Sum))?],
        ))
    };
    Ok(sizes.iter().filter_map(along).collect())
}

fn rule(site: &Site) -> Facts {
    let Equation { result, sizes, .. } = Equation::of(site)?;
    one(
        common_dtype(site, 0..site.node().inputs.len())?,
        result.iter().map(|label| &sizes[label]),
    )
}

/// Runs up to three labels as a product of matrices from two operands, and loops over the others.
fn einsum<L: Multiply>(call: &mut Call) -> Result<()> {
    let site = call.site();
    let equation = Equation::of(&call.site())?;
    let one = [L::ONE];
    let shape: Vec<_> = equation.sizes.values().map(|size| planned(&site, size)).collect();
    // A tensor with one axis for each label, in their order.
    let spread = |x: &Operand<'_>, labels: &[Label]| -> Vec<isize> {
        let stride = |label| {
            (0..labels.len())
                .filter(|&axis| labels[axis] == label && x.shape()[axis] > 1)
                .map(|axis| x.strides()[axis])
                .sum()
        };
        equation.sizes.keys().copied().map(stride).collect()
    };
    let mut factors = Vec::new();
    for (slot, labels) in equation.operands.iter().enumerate() {
        factors.push(
            call.input(slot)?
                .window(0, shape.clone(), spread(call.input(slot)?, labels)),
        );
    }
    if factors.len() == 1 {
        factors.push(staged(&one, &[]).broadcast(&shape));
    }
    let layout = staged::<L>(&[], &call.shape(0));
    let target = call.output::<L>(0)?;
    let result = layout.window(0, shape.clone(), spread(&layout, &equation.result));
    target.fill(L::default());
    if shape.contains(&0) {
        return Ok(());
    }
    // Which of the two factors serves as which depends on which has the result's last axis.
    let columns = result.strides().iter().position(|&stride| stride == 1);
    if columns.is_some_and(|axis| factors[1].strides()[axis] == 0) {
        factors.swap(0, 1);
    }
    let is_free = |axis: usize, absent: &Operand| factors[2..].iter().chain([absent]).all(|x| x.strides()[axis] == 0);
    let columns = columns.filter(|&axis| is_free(axis, &factors[0]));
    let longest = |fits: &dyn Fn(usize) -> bool| {
        (0..shape.len())
            .filter(|&axis| Some(axis) != columns && fits(axis))
            .max_by_key(|&axis| shape[axis])
    };
    let rows = longest(&|axis| is_free(axis, &factors[1]) && result.strides()[axis] != 0);
    let depth = longest(&|axis| is_free(axis, &result));
    let looped = |x: &Operand| {
        x.along((0..shape.len()).filter(|&axis| ![rows, depth, columns].contains(&Some(axis))))
            .offsets()
    };
    let stride = |x: &Operand, axis: Option<usize>| axis.map_or(0, |axis| x.strides()[axis]);
    let mut offsets: Vec<_> = factors.iter().map(looped).collect();
    for at in looped(&result) {
        let mut starts = factors
            .iter()
            .zip(&mut offsets)
            .map(|(x, offsets)| (x, offsets.next().unwrap_or(0)));
        let mut matrix = |axes: [Option<usize>; 2]| {
            starts.next().map(|(x, first)| {
                Matrix::new(
                    x.storage(),
                    first,
                    axes.map(|axis| axis.map_or(1, |axis| shape[axis])),
                    axes.map(|axis| stride(x, axis)),
                )
            })
        };
        if let (Some(a), Some(b)) = (matrix([rows, depth]), matrix([depth, columns])) {
            let weight = starts.fold(L::ONE, |weight, (x, at)| weight.times(x.storage()[at]));
            L::multiply(
                a,
                b,
                Blend {
                    new: weight,
                    old: L::ONE,
                },
                &mut target[at..],
                stride(&result, rows) as usize,
            );
        }
    }
    Ok(())
}
