//! Holds every op's axes to its kernel. Chunking and its proof both take them on trust.

use std::ops::Range;

use lowtide::ir::{DType, Graph, Tensor};
use lowtide::op::{Axis, Halo, OpDef, Padding, Part, Site, UNPADDED};

use crate::axis_cases::{Case, Dice};
use crate::common::{graph, seeds};

/// The ops that have axes and no kernel. `tests/runtimes/test_axes.py` holds them to ONNX Runtime, but for
/// `BiasSplitGelu`, `GemmFastGelu` and the two group norms, which it cannot run on a CPU either.
const WITHOUT_KERNEL: [&str; 11] = [
    "MeanVarianceNormalization",
    "com.microsoft.BiasSplitGelu",
    "com.microsoft.GemmFastGelu",
    "com.microsoft.GroupNorm",
    "com.microsoft.MatMulBnb4",
    "com.microsoft.QAttention",
    "com.microsoft.QLinearAveragePool",
    "com.microsoft.QLinearConcat",
    "com.microsoft.QLinearSoftmax",
    "com.microsoft.QLinearWhere",
    "com.microsoft.SkipGroupNorm",
];

/// The standard ops that have axes. Other tests register ops of their own.
fn ops_with_axes() -> impl Iterator<Item = &'static OpDef> {
    let is_standard = |name: &str| !name.contains('.') || name.starts_with("com.microsoft.");
    OpDef::all().filter(move |def| def.has_axes() && is_standard(def.name()))
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor
        .floats()
        .unwrap_or_else(|| tensor.ints().unwrap().into_iter().map(|number| number as f64).collect())
}

/// The tensor with these of its places along an axis.
fn picked(tensor: &Tensor, axis: usize, places: &[usize]) -> Tensor {
    let mut shape = tensor.shape().to_vec();
    let place_bytes = shape[axis + 1..].iter().product::<usize>() * tensor.dtype().bits() as usize / 8;
    let mut bytes = Vec::new();
    for row in tensor.bytes().chunks(shape[axis] * place_bytes) {
        for place in places {
            bytes.extend_from_slice(&row[place * place_bytes..][..place_bytes]);
        }
    }
    shape[axis] = places.len();
    Tensor::new(tensor.dtype(), shape, bytes).unwrap()
}

fn stretch(tensor: &Tensor, axis: usize, range: Range<usize>) -> Tensor {
    picked(tensor, axis, &Vec::from_iter(range))
}

fn compare(found: &[f64], expected: &[f64]) -> Result<(), String> {
    let agree = |a: f64, b: f64| a == b || (a - b).abs() <= 1e-4 * b.abs().max(1.0) || (a.is_nan() && b.is_nan());
    match found.iter().zip(expected).position(|(&a, &b)| !agree(a, b)) {
        Some(at) => Err(format!("element {at} is {}, not {}", found[at], expected[at])),
        None if found.len() != expected.len() => Err(format!("{} elements, not {}", found.len(), expected.len())),
        None => Ok(()),
    }
}

/// A node with its operands and its whole results, and one of its axes.
struct Trial<'a> {
    site: Site<'a>,
    operands: &'a [Option<Tensor>],
    results: &'a [Tensor],
    axis: &'a Axis,
}

impl Trial<'_> {
    fn cut_operands(&self) -> impl Iterator<Item = (usize, &Tensor, usize)> {
        let cuts = self.operands.iter().zip(&self.axis.operands).enumerate();
        cuts.filter_map(|(slot, (operand, &along))| Some((slot, operand.as_ref()?, along?)))
    }

    /// Runs the node on these operands. A shape list gets `length` for the axis.
    fn run(&self, mut operands: Vec<Option<Tensor>>, length: impl Fn(usize) -> usize) -> Result<Vec<Tensor>, String> {
        if let (Some((slot, _)), Part::Along(along)) = (self.axis.shape_list, self.axis.outputs[0]) {
            let mut shape = self.results[0].shape().to_vec();
            shape[along] = length(shape[along]);
            let list = shape.iter().map(|&size| size as i128);
            operands[slot] = Some(Tensor::from_ints(DType::I64, vec![shape.len()], list).unwrap());
        }
        let results = self.site.evaluate(&operands).map_err(|error| error.to_string())?;
        Ok(results.into_iter().flatten().collect())
    }

    /// Cuts the axis into pieces of each size, the last of which may be shorter. It gives the number of comparisons.
    fn in_pieces(&self) -> Result<usize, String> {
        let mut lengths: Vec<_> = self
            .cut_operands()
            .map(|(_, operand, along)| operand.shape()[along])
            .collect();
        for (result, part) in self.results.iter().zip(&self.axis.outputs) {
            if let Part::Along(along) = *part {
                lengths.push(result.shape()[along]);
            }
        }
        let divides_all = |units: &usize| lengths.iter().all(|length| length.is_multiple_of(*units));
        let units = (1..=lengths[0]).rfind(divides_all).unwrap();
        let sizes = 1..units.min(4);
        for size in sizes.clone() {
            self.in_pieces_of(size, units)
                .map_err(|error| format!("in pieces of {size} of {units}, {error}"))?;
        }
        Ok(sizes.len())
    }

    fn in_pieces_of(&self, size: usize, units: usize) -> Result<(), String> {
        let mut totals: Vec<Vec<f64>> = vec![Vec::new(); self.results.len()];
        for start in (0..units).step_by(size) {
            let end = units.min(start + size);
            let range = |length: usize| start * length / units..end * length / units;
            let mut operands = self.operands.to_vec();
            for (slot, operand, along) in self.cut_operands() {
                operands[slot] = Some(stretch(operand, along, range(operand.shape()[along])));
            }
            let pieces = self.run(operands, |length| range(length).len())?;
            for (index, (piece, whole)) in pieces.iter().zip(self.results).enumerate() {
                match self.axis.outputs[index] {
                    Part::Along(along) => same(piece, &stretch(whole, along, range(whole.shape()[along])))?,
                    part => accumulate(&mut totals[index], piece, part, (end - start) as f64 / units as f64),
                }
            }
        }
        for (total, whole) in totals.iter().zip(self.results).filter(|(total, _)| !total.is_empty()) {
            compare(total, &numbers(whole))?;
        }
        Ok(())
    }

    /// Drops some strides at either end, or none. It gives the number of comparisons.
    fn in_windows(&self, halo: Halo, dice: &mut Dice) -> Result<usize, String> {
        let (_, operand, along) = self.cut_operands().next().unwrap();
        let strides = operand.shape()[along] / halo.stride as usize;
        let mut compared = 0;
        for _ in 0..12 {
            let dropped = [0; 2].map(|_| {
                if dice.one_in(3) {
                    0
                } else {
                    dice.within(0..strides.max(1))
                }
            });
            let spoiled = dropped.map(|dropped| {
                if dropped > 0 && dice.one_in(2) {
                    dice.within(1..4)
                } else {
                    0
                }
            });
            let story = |error| format!("less {dropped:?} strides and with {spoiled:?} spoiled, {error}");
            compared += self.in_window(halo, dropped, spoiled).map_err(story)?;
        }
        Ok(compared)
    }

    /// The first and last elements of the window may be `spoiled`, as an earlier node of a region leaves them.
    fn in_window(&self, halo: Halo, dropped: [usize; 2], spoiled: [usize; 2]) -> Result<usize, String> {
        let Part::Along(to) = self.axis.outputs[0] else {
            return Err("a halo cannot accumulate".into());
        };
        let [stride, growth] = [halo.stride, halo.growth].map(|pace| pace as usize);
        let wrong = [0, 1].map(|side| (spoiled[side] + halo.reach[side] as usize).div_ceil(stride) * growth);
        let whole = &self.results[0];
        let length = whole.shape()[to].saturating_sub((dropped[0] + dropped[1]) * growth);
        if dropped == [0, 0] || length <= wrong[0] + wrong[1] {
            return Ok(0);
        }
        let mut operands = self.operands.to_vec();
        for (slot, operand, along) in self.cut_operands() {
            let size = operand.shape()[along];
            let window = dropped[0] * stride..size.saturating_sub(dropped[1] * stride);
            let right = window.start + spoiled[0]..window.end.saturating_sub(spoiled[1]);
            let place = |at: usize| {
                if right.contains(&at) {
                    at
                } else {
                    (at + size / 2) % size
                }
            };
            operands[slot] = Some(picked(operand, along, &Vec::from_iter(window.map(place))));
        }
        let piece = &self.run(operands, |_| length)?[0];
        if piece.shape()[to] != length {
            return Err(format!("the window gives {}, not a length of {length}", piece.ty()));
        }
        let [start, end] = [0, 1].map(|side| if dropped[side] == 0 { 0 } else { wrong[side] });
        let offset = dropped[0] * growth;
        same(
            &stretch(piece, to, start..length - end),
            &stretch(whole, to, offset + start..offset + length - end),
        )?;
        Ok(1)
    }
}

fn same(found: &Tensor, expected: &Tensor) -> Result<(), String> {
    if found.ty() != expected.ty() {
        return Err(format!("a piece is {}, not {}", found.ty(), expected.ty()));
    }
    compare(&numbers(found), &numbers(expected))
}

fn accumulate(totals: &mut Vec<f64>, piece: &Tensor, part: Part, share: f64) {
    let weight = if part == Part::Mean { share } else { 1.0 };
    let terms = numbers(piece).into_iter().map(|term| term * weight);
    if totals.is_empty() {
        totals.extend(terms);
        return;
    }
    for (total, term) in totals.iter_mut().zip(terms) {
        *total = match part {
            Part::Max => total.max(term),
            Part::Min => total.min(term),
            _ => *total + term,
        };
    }
}

/// Runs a graph's one node without its padding, on an operand that has just enough of the fill.
fn without_padding(graph: &Graph, trial: &Trial, halo: Halo, padding: Padding) -> Result<(), String> {
    let (slot, operand, along) = trial.cut_operands().next().unwrap();
    let dtype = operand.dtype();
    let fill = if dtype.is_float() {
        Tensor::from_floats(dtype, vec![], [padding.fill])
    } else {
        let least = if dtype.name().starts_with('i') {
            -(1 << (dtype.bits() - 1))
        } else {
            0
        };
        Tensor::from_ints(dtype, vec![], [(padding.fill as i128).max(least)])
    };
    let fill = fill.unwrap();
    let mut shape = operand.shape().to_vec();
    let inner: usize = shape[along + 1..].iter().product();
    let row = inner * fill.bytes().len();
    let length = (trial.results[0].shape()[along] - 1) * halo.stride as usize + padding.span as usize;
    let mut bytes = Vec::new();
    for plane in operand.bytes().chunks(shape[along] * row) {
        let mut padded = fill.bytes().repeat(halo.reach[0] as usize * inner);
        padded.extend_from_slice(plane);
        padded.extend(fill.bytes().repeat(length * inner));
        bytes.extend_from_slice(&padded[..length * row]);
    }
    shape[along] = length;
    let mut operands = trial.operands.to_vec();
    operands[slot] = Some(Tensor::new(dtype, shape, bytes).unwrap());

    let mut unpadded = graph.clone();
    let id = graph.order()[0];
    unpadded.edit().set_attr(id, UNPADDED, Some((along as i64).into()));
    let results = unpadded
        .site(id)
        .evaluate(&operands)
        .map_err(|error| error.to_string())?;
    same(results[0].as_ref().unwrap(), &trial.results[0])
}

/// Tries the axes that `axes` gives for a case, and counts the comparisons. A case that cannot run has none.
fn try_axes(case: &Case, dice: &mut Dice, axes: impl Fn(&Site) -> Vec<Axis>) -> Result<usize, String> {
    let Ok(graph) = case.graph() else { return Ok(0) };
    let site = graph.site(graph.order()[0]);
    let Ok(results) = site.evaluate(&case.operands) else {
        return Ok(0);
    };
    let results: Vec<_> = results.into_iter().flatten().collect();
    if results.iter().any(|result| result.bytes().is_empty()) {
        return Ok(0);
    }
    let mut compared = 0;
    for axis in &axes(&site) {
        let trial = Trial {
            site,
            operands: &case.operands,
            results: &results,
            axis,
        };
        if let (Some(halo), Some(padding)) = (axis.halo, axis.padding) {
            let outcome = without_padding(&graph, &trial, halo, padding);
            outcome.map_err(|error| format!("{case}\n  along {axis:?}\n  without its padding, {error}"))?;
        }
        let outcome = match axis.halo {
            Some(halo) => trial.in_windows(halo, dice),
            None => trial.in_pieces(),
        };
        compared += outcome.map_err(|error| format!("{case}\n  along {axis:?}\n  {error}"))?;
    }
    Ok(compared)
}

#[test]
fn every_axis_of_every_op_agrees_with_its_kernel() {
    let mut failures = Vec::new();
    let mut total = 0;
    for def in ops_with_axes().filter(|def| def.has_kernel()) {
        let outcomes = seeds(if def.is_elementwise() { 8 } else { 100 }).map(|seed| {
            let mut dice = Dice::new(seed);
            let case = Case::of(def, &mut dice).ok_or_else(|| format!("{} has no case", def.name()))?;
            try_axes(&case, &mut dice, |site| site.axes())
        });
        match outcomes.sum::<Result<usize, _>>() {
            Ok(compared @ ..10) => failures.push(format!("{} had only {compared} comparisons", def.name())),
            Ok(compared) => total += compared,
            Err(failure) => failures.push(failure),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(total > 200 * seeds(100).count(), "there were only {total} comparisons");
}

#[test]
fn wrong_axes_are_found_out() {
    let first = || Axis::new([Some(0)], [Part::Along(0)]);
    let claims = [
        ("Softmax", first()),
        ("ReduceMean", Axis::new([Some(0)], [Part::Sum])),
        ("Conv", Axis::new([Some(2)], [Part::Along(2)]).with_halo(1, 1, [0, 0])),
        ("Pad", first().with_halo(1, 1, [0, 0])),
        ("CumSum", first()),
    ];
    for (op, axis) in claims {
        let is_refused = |seed| {
            let mut dice = Dice::new(seed);
            let case = Case::of(OpDef::named(op).unwrap().unwrap(), &mut dice).unwrap();
            try_axes(&case, &mut dice, |_| vec![axis.clone()]).is_err_and(|error| error.contains(", element "))
        };
        assert!((0..100).any(is_refused), "{op}");
    }
}

#[test]
fn the_ops_whose_axes_no_kernel_bears_out_are_listed() {
    let mut names: Vec<_> = ops_with_axes()
        .filter(|def| !def.has_kernel())
        .map(OpDef::name)
        .collect();
    names.sort_unstable();
    assert_eq!(names, WITHOUT_KERNEL);
}

/// Whether `last` ties `x`, of length `h`, to what upsampling makes of `halving` it.
fn is_tied(halving: &str, last: &str) -> bool {
    let graph = graph(&format!(
        r#"(dims: {{"h": 16}}, inputs: [(name: "x", type: "f32[1, 1, h]"), (name: "w", type: "f32[1, 1, 2]")], nodes: [
            ({halving}, out: ["half"]),
            (op: "ConvTranspose", in: ["half", "w"], out: ["up"], attrs: {{"strides": [2]}}),
            ({last}, in: ["x", "up"], out: ["y"]),
        ], outputs: ["y"])"#
    ));
    let tie = Axis::new([Some(2), Some(2)], [Part::Along(2)]);
    graph.site(graph.order()[2]).axes().contains(&tie)
}

#[test]
fn lengths_are_tied_only_where_neither_can_be_repeated() {
    let strided = r#"op: "Conv", in: ["x", "w"], attrs: {"strides": [2]}"#;
    let pooled = r#"op: "MaxPool", in: ["x"], attrs: {"strides": [2], "kernel_shape": [2]}"#;
    assert!(is_tied(strided, r#"op: "Add""#));
    assert!(is_tied(pooled, r#"op: "Concat", attrs: {"axis": 1}"#));
    // Where `h` is 1, the pool still gives an element. So `up` has two, and `x` is added to both.
    assert!(!is_tied(pooled, r#"op: "Add""#));
}

#[test]
fn the_rows_of_a_matrix_keep_their_scales_in_a_product_with_a_vector() {
    let graph = graph(
        r#"(weights: [
            (name: "a", type: "u8[2, 3, 1]", data: [1, 2, 3, 4, 5, 6]),
            (name: "b", type: "u8[1]", data: [2]),
            (name: "by_row", type: "f32[3]", data: [1, 10, 100]),
            (name: "one", type: "f32[]", data: [1]),
        ], nodes: [(op: "com.microsoft.MatMulIntegerToFloat", in: ["a", "b", "by_row", "one"], out: ["y"])],
        outputs: ["y"])"#,
    );
    assert_eq!(
        numbers(&graph.evaluate(&[]).unwrap()[0]),
        [2.0, 40.0, 600.0, 8.0, 100.0, 1200.0]
    );
}
