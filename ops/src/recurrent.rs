//! Recurrent layers.

use crate::activation::{Activation, named};
use crate::gemm::{Blend, Matrix, Multiply};
use crate::math::dot;
use crate::prelude::*;
use crate::quantize::Scale;

macro_rules! layer {
    ($name:literal, $most_operands:literal, $cell:expr $(, $own_attr:expr)?) => {
        OpDef::new($name, 3..=$most_operands, |site| $cell.rule(site))
            .flops(|site| $cell.flops(site))
            .kernel(|site| $cell.kernel(site))
            .attrs(&[
                ("activation_alpha", Floats),
                ("activation_beta", Floats),
                ("activations", Texts),
                ("clip", Float),
                ("direction", Text),
                ("hidden_size", Int),
                ("layout", Int),
                $($own_attr)?
            ])
    };
}

register_op!(
    layer!("RNN", 6, Cell::Plain).takes(&[FLOATS_22, FLOATS_22, FLOATS_22, FLOATS_22, INT32, FLOATS_22]),
    layer!("GRU", 6, Cell::Gated, ("linear_before_reset", Int))
        .takes(&[FLOATS_22, FLOATS_22, FLOATS_22, FLOATS_22, INT32, FLOATS_22]),
    layer!("LSTM", 8, Cell::Memory, ("input_forget", Int))
        .takes(&[FLOATS_22, FLOATS_22, FLOATS_22, FLOATS_22, INT32, FLOATS_22]),
    layer!(
        "com.microsoft.DynamicQuantizeLSTM",
        12,
        Cell::Memory,
        ("input_forget", Int)
    ),
);

/// The slots after the input and its two kinds of weights.
const BIAS: usize = 3;
const LENGTHS: usize = 4;
const FIRST_STATES: usize = 5;
const PEEPHOLES: usize = 7;
/// The scale and the zero point of each kind of weights, where those are levels. They are then stored transposed.
const SCALES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    Gated,
    Memory,
}

struct Sizes<T> {
    steps: T,
    batch: T,
    input: T,
    hidden: T,
    directions: T,
}

fn is_quantized(site: &Site) -> bool {
    site.operand(SCALES).is_some()
}

fn direction(site: &Site) -> Result<&'static str> {
    site.choice("direction", &["forward", "reverse", "bidirectional"])
}

fn dimensions(site: &Site) -> Result<Sizes<Dim>> {
    let [mut steps, mut batch, input] = site.ranked(0)?.clone();
    let recurrence = site.ranked::<3>(2)?;
    if site.flag("layout", false) {
        std::mem::swap(&mut steps, &mut batch);
    }
    let hidden = site
        .int("hidden_size")
        .map_or(recurrence[if is_quantized(site) { 1 } else { 2 }].clone(), Dim::from);
    Ok(Sizes {
        steps,
        batch,
        input,
        hidden,
        directions: (1 + i64::from(direction(site)? == "bidirectional")).into(),
    })
}

impl Cell {
    fn gates(self) -> usize {
        [1, 3, 4][self as usize]
    }

    fn activations(self) -> &'static [&'static str] {
        [&["Tanh"][..], &["Sigmoid", "Tanh"], &["Sigmoid", "Tanh", "Tanh"]][self as usize]
    }

    fn rule(self, site: &Site) -> Facts {
        let Sizes {
            steps,
            batch,
            input,
            hidden,
            directions,
        } = dimensions(site)?;
        let gates = &hidden * self.gates() as i64;
        let is_batch_first = site.flag("layout", false);
        for (slot, depth) in [(1, input), (2, hidden.clone())] {
            let mut shape = [directions.clone(), gates.clone(), depth];
            shape[1..].rotate_left(is_quantized(site).into());
            expect_shape(site, slot, &shape)?;
        }
        expect_shape(site, BIAS, &[directions.clone(), &gates * 2])?;
        expect_shape(site, LENGTHS, std::slice::from_ref(&batch))?;
        expect_shape(site, PEEPHOLES, &[directions.clone(), &hidden * 3])?;
        let (all, last) = if is_batch_first {
            (
                [&batch, &steps, &directions, &hidden],
                [&batch, &directions, &hidden].map(Dim::clone),
            )
        } else {
            (
                [&steps, &directions, &batch, &hidden],
                [&directions, &batch, &hidden].map(Dim::clone),
            )
        };
        for slot in FIRST_STATES..PEEPHOLES {
            expect_shape(site, slot, &last)?;
        }
        let dtype = common_dtype(site, [0, BIAS, FIRST_STATES, FIRST_STATES + 1, PEEPHOLES])?;
        if !is_quantized(site) {
            common_dtype(site, 0..3)?;
        }
        Ok([
            vec![tensor(dtype, all)],
            vec![tensor(dtype, last); 1 + usize::from(self == Self::Memory)],
        ]
        .concat())
    }

    fn flops(self, site: &Site) -> Option<f64> {
        let Sizes {
            steps,
            batch,
            input,
            hidden,
            directions,
        } = dimensions(site).ok()?;
        Some(2.0 * self.gates() as f64 * work(site, &[steps, batch, directions, input + &hidden, hidden])?)
    }

    fn kernel(self, site: &Site) -> Result<Kernel> {
        let listed = site
            .attr("activations")
            .and_then(Attr::as_list)
            .unwrap_or(&[])
            .iter()
            .filter_map(Attr::as_text);
        let mut names: Vec<_> = listed.collect();
        if names.is_empty() {
            names.extend(self.activations());
        }
        let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"].map(|name| {
            site.attr(name)
                .and_then(Attr::as_floats)
                .unwrap_or_default()
                .into_iter()
        });
        let activations = names
            .iter()
            .map(|name| named(name, || alphas.next(), || betas.next()))
            .collect::<Result<Vec<_>>>()?;
        ensure!(
            activations.len().is_multiple_of(self.activations().len()),
            "`activations` has the wrong length: {names:?}"
        );
        let Sizes {
            steps,
            batch,
            input,
            hidden,
            ..
        } = dimensions(site)?;
        let gates = &hidden * self.gates() as i64;
        let mut pieces = vec![&steps * &batch * &gates, &gates + &hidden * 3];
        if is_quantized(site) {
            pieces.extend([steps * batch * &input, input * &gates, hidden * gates]);
        }
        let kernel = in_floats(site, move |call| self.run(call, &activations))?;
        Ok(pieces.into_iter().fold(kernel, |kernel, count| {
            kernel.with_scratch(site, &Type::new(DType::F32, [count]))
        }))
    }

    fn run(self, call: &mut Call, activations: &[Activation]) -> Result<()> {
        let site = call.site();
        let all = dimensions(&call.site())?;
        let [steps, batch, input, hidden, directions] =
            [all.steps, all.batch, all.input, all.hidden, all.directions].map(|dim| planned(&site, &dim));
        let gates = hidden * self.gates();
        let is_batch_first = site.flag("layout", false);
        let mut x = call.elements::<f32>(0);
        let driven = call.scratch::<f32>(steps * batch * gates)?;
        let state = call.scratch::<f32>(gates + 3 * hidden)?;
        let [all, last, last_memory] = [call.output::<f32>(0)?, call.output(1)?, call.output(2)?];
        let mut unpacked = Vec::new();
        if is_quantized(&site) {
            x = rounded(x, call.scratch(x.len())?);
            unpacked = vec![call.scratch(input * gates)?, call.scratch(hidden * gates)?];
        }
        all.fill(0.0);
        for side in 0..directions {
            let part = |slot: usize| {
                let whole = call.elements::<f32>(slot);
                &whole[side * whole.len() / directions..(side + 1) * whole.len() / directions]
            };
            for (kind, weights) in unpacked.iter_mut().enumerate() {
                dequantize(call, kind, side, weights)?;
            }
            let [weights, recurrence] =
                [0, 1].map(|kind| unpacked.get(kind).map_or_else(|| part(1 + kind), |weights| &**weights));
            let (input_bias, state_bias) = part(BIAS).split_at(part(BIAS).len() / 2);
            let weights = Matrix::rows(weights, [gates, input], input).transposed();
            f32::multiply(
                Matrix::rows(x, [steps * batch, input], input),
                weights,
                Blend::replacing(),
                driven,
                gates,
            );
            for (sum, bias) in driven.iter_mut().zip(input_bias.iter().cycle()) {
                *sum += bias;
            }
            let activations = &activations[side * self.activations().len() % activations.len()..];
            let layer = Layer {
                cell: self,
                site,
                recurrence,
                bias: state_bias,
                peepholes: part(PEEPHOLES),
                activations,
            };
            let is_reversed = side == 1 || direction(&site)? == "reverse";
            for item in 0..batch {
                let at = hidden
                    * if is_batch_first {
                        item * directions + side
                    } else {
                        side * batch + item
                    };
                for (index, state) in state.chunks_mut(hidden).take(2).enumerate() {
                    state.fill(0.0);
                    copy_some(call.elements(FIRST_STATES + index).get(at..at + hidden), Some(state));
                }
                let length = call
                    .operand(LENGTHS)
                    .map_or(steps, |lengths| lengths.get::<u64>(item) as usize);
                ensure!(
                    length <= steps,
                    "the length of sequence {item} is not from 0 to {steps}"
                );
                for step in (0..length).map(|step| if is_reversed { length - 1 - step } else { step }) {
                    let (row, place) = if is_batch_first {
                        (item * steps + step, (item * steps + step) * directions + side)
                    } else {
                        (step * batch + item, (step * directions + side) * batch + item)
                    };
                    layer.advance(&mut driven[row * gates..][..gates], state);
                    copy_some(state.get(..hidden), all.get_mut(place * hidden..(place + 1) * hidden));
                }
                if length == 0 {
                    state.fill(0.0);
                }
                copy_some(state.get(..hidden), last.get_mut(at..at + hidden));
                copy_some(state.get(hidden..2 * hidden), last_memory.get_mut(at..at + hidden));
            }
        }
        Ok(())
    }
}

/// Copies unless an end is omitted.
fn copy_some(source: Option<&[f32]>, target: Option<&mut [f32]>) {
    if let Some((source, target)) = source.zip(target) {
        target.copy_from_slice(source);
    }
}

/// The numbers, each rounded to the nearest of 256 levels.
fn rounded<'a>(numbers: &[f32], target: &'a mut [f32]) -> &'a [f32] {
    let scale = Scale::fitting(numbers);
    let range = limits(DType::U8);
    target
        .iter_mut()
        .zip(numbers)
        .for_each(|(target, &x)| *target = scale.number(scale.level(x, range)));
    target
}

/// Unpacks one kind of weights for one direction, with a row for each gate.
fn dequantize(call: &Call, kind: usize, side: usize, weights: &mut [f32]) -> Result<()> {
    let levels = call.input(1 + kind)?;
    let steps = call.input(SCALES + 2 * kind)?;
    let zeros = call.input(SCALES + 2 * kind + 1)?;
    let [directions, depth, gates] = sizes(levels);
    ensure!(
        [directions, directions * gates].contains(&steps.count()) && zeros.count() == steps.count(),
        "shape mismatch: the scale is {}",
        steps.ty()
    );
    levels
        .window(
            (side * depth * gates) as isize,
            vec![gates, depth],
            vec![1, gates as isize],
        )
        .reader()
        .read(weights);
    for (gate, row) in weights.chunks_mut(depth.max(1)).enumerate() {
        let at = if steps.count() == directions {
            side
        } else {
            side * gates + gate
        };
        let scale = Scale {
            step: steps.get(at),
            zero: zeros.get(at),
        };
        for level in row.iter_mut() {
            *level = scale.number(*level);
        }
    }
    Ok(())
}

/// One direction of a layer.
struct Layer<'a> {
    cell: Cell,
    site: Site<'a>,
    recurrence: &'a [f32],
    bias: &'a [f32],
    peepholes: &'a [f32],
    activations: &'a [Activation],
}

impl Layer<'_> {
    /// What a state adds to the gates from `first` on.
    fn feed_back(&self, state: &[f32], first: usize, sums: &mut [f32]) {
        wide! {
            for (gate, sum) in (first..).zip(sums) {
                *sum = dot(&self.recurrence[gate * state.len()..][..state.len()], state) + self.bias.get(gate).unwrap_or(&0.0);
            }
        }
    }

    fn activate(&self, activation: usize, gates: &mut [f32]) {
        if let Some(clip) = self.site.float("clip") {
            for gate in gates.iter_mut() {
                *gate = gate.larger(-clip as f32).smaller(clip as f32);
            }
        }
        self.activations[activation](gates);
    }

    /// Takes one step. `gates` holds what the input adds, and `state` the hidden state, the memory and spare room.
    fn advance(&self, gates: &mut [f32], state: &mut [f32]) {
        let size = gates.len() / self.cell.gates();
        let (hidden, rest) = state.split_at_mut(size);
        let (memory, rest) = rest.split_at_mut(size);
        let (spare, fed) = rest.split_at_mut(size);
        let add = |sums: &mut [f32], terms: &[f32]| {
            for (sum, term) in sums.iter_mut().zip(terms) {
                *sum += term;
            }
        };
        let add_product = |sums: &mut [f32], a: &[f32], b: &[f32]| {
            for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
                *sum += a * b;
            }
        };
        self.feed_back(
            if is_quantized(&self.site) {
                rounded(hidden, spare)
            } else {
                hidden
            },
            0,
            fed,
        );
        match self.cell {
            Cell::Plain => {
                add(gates, fed);
                self.activate(0, gates);
                hidden.copy_from_slice(gates);
            }
            Cell::Gated => {
                let (gates, candidate) = gates.split_at_mut(2 * size);
                let fed_candidate = 2 * size..;
                add(gates, fed);
                self.activate(0, gates);
                let (update, reset) = gates.split_at(size);
                if self.site.flag("linear_before_reset", false) {
                    add_product(candidate, reset, &fed[fed_candidate]);
                } else {
                    for at in 0..size {
                        spare[at] = reset[at] * hidden[at];
                    }
                    self.feed_back(spare, 2 * size, &mut fed[..size]);
                    add(candidate, fed);
                }
                self.activate(1, candidate);
                for at in 0..size {
                    hidden[at] = (1.0 - update[at]) * candidate[at] + update[at] * hidden[at];
                }
            }
            Cell::Memory => {
                add(gates, fed);
                let peephole = |gate: usize| self.peepholes.get(gate * size..).unwrap_or(&[]);
                let ((input, output), (forget, candidate)) = {
                    let (front, back) = gates.split_at_mut(2 * size);
                    (front.split_at_mut(size), back.split_at_mut(size))
                };
                for (gate, sums) in [(0, &mut *input), (2, &mut *forget)] {
                    add_product(sums, peephole(gate), memory);
                    self.activate(0, sums);
                }
                if self.site.flag("input_forget", false) {
                    for at in 0..size {
                        forget[at] = 1.0 - input[at];
                    }
                }
                self.activate(1, candidate);
                for at in 0..size {
                    memory[at] = forget[at] * memory[at] + input[at] * candidate[at];
                }
                add_product(output, peephole(1), memory);
                self.activate(0, output);
                hidden.copy_from_slice(memory);
                self.activations[2](hidden);
                for at in 0..size {
                    hidden[at] *= output[at];
                }
            }
        }
    }
}
