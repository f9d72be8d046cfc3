//! The one engine behind every element-wise op, alone or in a group.
//!
//! A node becomes a straight-line program over registers, each of which holds a block of one value's elements. The
//! sweep reads a block of every operand before it writes that block of any output, so it can run in place. Values
//! inside a group are rounded to their own types, so a group gives the same bits as its nodes one by one.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Call, Kernel, Lane, Operand, Reader, convert, count, vectorized};
use crate::ir::DType;
use crate::op::Site;
use crate::op::def::Implementation;
use crate::{Error, Result, bail, ensure};

/// What all registers together may take, so that they stay in the fastest cache.
const REGISTER_BYTES: usize = 24 << 10;

type Apply = dyn Fn(&[&[u8]], &mut [u8]) + Send + Sync;

/// What an element-wise op computes. Its operands are converted to one [`Lane`], and its result from it.
pub struct Formula {
    lane: DType,
    apply: Box<Apply>,
}

impl Formula {
    /// A function of one element of each of the `N` operands that are not omitted.
    pub fn new<L: Lane, const N: usize>(function: impl Fn([L; N]) -> L + Send + Sync + 'static) -> Self {
        let apply = move |blocks: &[&[u8]], target: &mut [u8]| {
            let blocks = std::array::from_fn(|slot| cast_slice(blocks[slot]));
            let target = cast_slice_mut(target);
            // Models spend no time in the other lanes, and a second copy of each formula takes time to compile.
            if const { matches!(L::DTYPE, DType::F32) } {
                vectorized(
                    #[inline(always)]
                    || map(&function, blocks, target),
                );
            } else {
                map(&function, blocks, target);
            }
        };
        Self {
            lane: L::DTYPE,
            apply: Box::new(apply),
        }
    }

    /// Combines any number of operands from left to right, and applies `finish` to the result.
    pub fn fold<L: Lane>(
        combine: impl Fn(L, L) -> L + Send + Sync + 'static,
        finish: impl Fn(L) -> L + Send + Sync + 'static,
    ) -> Self {
        let apply = move |blocks: &[&[u8]], target: &mut [u8]| {
            target.copy_from_slice(blocks[0]);
            let target: &mut [L] = cast_slice_mut(target);
            for block in &blocks[1..] {
                for (sum, next) in target.iter_mut().zip(cast_slice(block)) {
                    *sum = combine(*sum, *next);
                }
            }
            for sum in target.iter_mut() {
                *sum = finish(*sum);
            }
        };
        Self {
            lane: L::DTYPE,
            apply: Box::new(apply),
        }
    }
}

#[inline(always)]
fn map<L: Lane, const N: usize>(function: &impl Fn([L; N]) -> L, mut blocks: [&[L]; N], target: &mut [L]) {
    for block in &mut blocks {
        *block = &block[..target.len()];
    }
    for (index, element) in target.iter_mut().enumerate() {
        *element = function(std::array::from_fn(|slot| blocks[slot][index]));
    }
}

#[derive(Default)]
struct Program {
    /// Where each register's elements come from, and their type.
    registers: Vec<(Origin, DType)>,
    /// The register of each output.
    results: Vec<usize>,
}

enum Origin {
    Slot(usize),
    Step(Box<Apply>, Vec<usize>),
}

pub(crate) fn kernel(site: &Site) -> Result<Kernel> {
    let mut program = Program::default();
    let mut operands = Vec::new();
    for (slot, _) in site.node().reads() {
        operands.push(program.add(Origin::Slot(slot), site.input(slot)?.dtype));
    }
    program.results = program.compile(site, &operands)?;
    Ok(Kernel::new(move |call| program.run(call)))
}

impl Program {
    fn add(&mut self, origin: Origin, dtype: DType) -> usize {
        self.registers.push((origin, dtype));
        self.registers.len() - 1
    }

    fn converted(&mut self, register: usize, to: DType) -> Result<usize> {
        let from = self.registers[register].1;
        if let Some(dtype) = [from, to].into_iter().find(|dtype| dtype.lane().is_none()) {
            bail!("there is no kernel for {dtype}");
        }
        let apply = move |blocks: &[&[u8]], target: &mut [u8]| convert(from, blocks[0], to, target);
        Ok(if from == to {
            register
        } else {
            self.add(Origin::Step(Box::new(apply), vec![register]), to)
        })
    }

    /// Adds the steps of a node that reads these registers, and gives back those of its outputs.
    fn compile(&mut self, site: &Site, operands: &[usize]) -> Result<Vec<usize>> {
        let Some(body) = site.group() else {
            let Some(Implementation::Formula(choose)) = site.def().map(|def| def.implementation) else {
                bail!("there is no kernel for the op `{}`", site.node().op);
            };
            let Formula { lane, apply } = choose(site)?;
            let operands = operands
                .iter()
                .map(|&operand| self.converted(operand, lane))
                .collect::<Result<_>>()?;
            let result = self.add(Origin::Step(apply, operands), lane);
            return Ok(vec![
                self.converted(result, site.output(0).map_or(lane, |ty| ty.dtype))?,
            ]);
        };
        ensure!(
            body.weights().is_empty(),
            "there is no kernel for a group with weights of its own"
        );
        let mut registers = body.value_map(0);
        for (&value, &at) in body.inputs().iter().chain(body.captures()).zip(operands) {
            registers[value] = at;
        }
        for (id, node) in body.nodes() {
            let operands: Vec<_> = node.reads().map(|(_, value)| registers[value]).collect();
            let results = self
                .compile(&body.site(id), &operands)
                .map_err(|error| error.within(&node.op))?;
            for (index, value) in node.results() {
                registers[value] = results[index];
            }
        }
        Ok(body.outputs().iter().map(|&output| registers[output]).collect())
    }

    /// The actual shape of each register's value, since a group's rule knows only those that were planned for.
    fn shapes(&self, call: &Call) -> Result<Vec<Vec<usize>>> {
        let mut shapes: Vec<Vec<usize>> = Vec::new();
        for (origin, _) in &self.registers {
            shapes.push(match origin {
                Origin::Slot(slot) => call.input(*slot)?.shape().to_vec(),
                Origin::Step(_, from) => from
                    .iter()
                    .try_fold(Vec::new(), |shape, &at| broadcast(&shape, &shapes[at]))?,
            });
        }
        Ok(shapes)
    }

    fn run(&self, call: &mut Call) -> Result<()> {
        let (shapes, Some(&first)) = (self.shapes(call)?, self.results.first()) else {
            return Ok(());
        };
        let shape = &shapes[first];
        let total = count(&shapes[first]);
        for other in &shapes {
            ensure!(
                broadcast(other, shape)? == *shape,
                "a value of {other:?} is larger than the outputs, {shape:?}"
            );
        }
        let mut outputs = Vec::new();
        for index in 0..call.outputs.len() {
            call.set_shape(index, shape.clone());
            if let Some(output) = &call.outputs[index] {
                output.size()?;
            }
            outputs.push(call.room(index));
        }
        let widths: Vec<_> = self
            .registers
            .iter()
            .map(|(_, dtype)| dtype.bits() as usize / 8)
            .collect();
        let block = (REGISTER_BYTES / widths.iter().sum::<usize>().max(1))
            .max(1)
            .next_multiple_of(32);
        let mut registers = Vec::new();
        for ((origin, _), width) in self.registers.iter().zip(&widths) {
            let source = match origin {
                Origin::Slot(slot) => Source::of(call.input(*slot)?, shape),
                Origin::Step(apply, from) => Source::Step(&**apply, from),
            };
            registers.push(Register {
                source,
                width: *width,
                words: vec![0; (block.min(total) * width).div_ceil(8)],
            });
        }
        for start in (0..total).step_by(block) {
            let length = block.min(total - start);
            let mut blocks: Vec<&[u8]> = Vec::with_capacity(registers.len());
            for register in &mut registers {
                blocks.push(register.advance(start, length, &blocks, &outputs));
            }
            for (output, &result) in outputs
                .iter_mut()
                .zip(&self.results)
                .filter(|(output, _)| !output.is_empty())
            {
                output[start * widths[result]..][..blocks[result].len()].copy_from_slice(blocks[result]);
            }
        }
        Ok(())
    }
}

fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let mut shape = [&vec![1; b.len().saturating_sub(a.len())], a].concat();
    for (merged, &size) in shape
        .iter_mut()
        .rev()
        .zip(b.iter().rev())
        .filter(|(_, size)| **size != 1)
    {
        if ![1, size].contains(&std::mem::replace(merged, size)) {
            return Err(Error::new(format!("shape mismatch: {a:?} and {b:?} do not broadcast")));
        }
    }
    Ok(shape)
}

enum Source<'a> {
    /// An operand that can be read where it is.
    Dense(&'a [u8]),
    /// An operand with one element, whose block never changes.
    Scalar(Reader<'a>),
    Strided(Reader<'a>),
    /// An operand that this output overwrites.
    Output(usize),
    Step(&'a Apply, &'a [usize]),
}

impl<'a> Source<'a> {
    fn of(operand: &Operand<'a>, shape: &[usize]) -> Self {
        let spread = operand.broadcast(shape);
        match operand.output() {
            Some(output) => Self::Output(output),
            None if spread.is_dense() => Self::Dense(spread.elements()),
            None if operand.count() == 1 => Self::Scalar(spread.reader()),
            None => Self::Strided(spread.reader()),
        }
    }
}

struct Register<'a> {
    source: Source<'a>,
    width: usize,
    words: Vec<u64>,
}

impl Register<'_> {
    /// Its elements from `start` on, given those of the registers before it.
    fn advance(&mut self, start: usize, length: usize, earlier: &[&[u8]], outputs: &[&mut [u8]]) -> &[u8] {
        let range = start * self.width..(start + length) * self.width;
        let block = &mut cast_slice_mut(&mut self.words)[..range.len()];
        match &mut self.source {
            Source::Dense(bytes) => return &bytes[range],
            Source::Scalar(_) if start > 0 => {}
            Source::Scalar(reader) | Source::Strided(reader) => reader.fill(block),
            Source::Output(output) => block.copy_from_slice(&outputs[*output][range]),
            Source::Step(apply, from) => apply(&from.iter().map(|&at| earlier[at]).collect::<Vec<_>>(), block),
        }
        block
    }
}
