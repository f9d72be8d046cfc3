//! Replays a written model in the interpreter's layout, and demands that every read finds what it wants.
//!
//! It knows nothing of the graph that the file came from. Loops are run trip by trip, with the numbers in their counters
//! and tables, so that it sees which rows each trip reads and writes. Kernel scratch is written where the interpreter
//! will put it.

use std::ops::Range;
use std::rc::Rc;

use lowtide_core::check::Memory;
use lowtide_core::ir::DType;
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result, bail, ensure};

use super::planner::Layout;
use super::{Device, arena};
use crate::format::{Model, Operator, Tensor, table};
use crate::ops::PREFIX;

type Bytes = Range<i128>;
/// Each write has a number of its own.
type Write = u64;

/// Far more operators than a microcontroller would run for one result.
const MAX_WRITES: Write = 1 << 24;

pub fn replay(model: &Model) -> Result<()> {
    for device in Device::ALL {
        let mut replay = Replay {
            model,
            layout: arena::predict(model, device).layout,
            memory: Memory::new(),
            writes: 0,
            contents: model
                .subgraphs
                .iter()
                .map(|subgraph| vec![None; subgraph.tensors.len()])
                .collect(),
        };
        let main = &model.subgraphs[0];
        for &input in &main.inputs {
            replay.write((0, input), None);
        }
        replay.run(0)?;
        for &output in &main.outputs {
            replay.read_all((0, output))?;
        }
    }
    Ok(())
}

/// A subgraph, and a tensor in it.
type Id = (usize, usize);

/// What a tensor should hold.
#[derive(Clone)]
struct Contents {
    /// The write that each of its bytes must still show. Some may not have been written yet.
    writes: Rc<Memory<Write>>,
    numbers: Option<Vec<i64>>,
}

struct Replay<'a> {
    model: &'a Model,
    layout: Layout,
    memory: Memory<Write>,
    writes: Write,
    contents: Vec<Vec<Option<Contents>>>,
}

fn common(a: &Bytes, b: &Bytes) -> Bytes {
    a.start.max(b.start)..a.end.min(b.end)
}

/// The bytes of a tensor from the first to the last of a box in it.
fn hull(tensor: &Tensor, start: &[i64], shape: &[usize]) -> Result<Bytes> {
    let mut stride = i128::from(tensor.dtype().bits() / 8);
    let mut bytes = 0..stride;
    ensure!(
        start.len() == tensor.shape.len() && shape.len() == start.len(),
        "its ranks do not agree"
    );
    for ((&start, &length), &size) in start.iter().zip(shape).zip(&tensor.shape).rev() {
        let [start, length, size] = [start.into(), length as i128, size as i128];
        ensure!(start >= 0 && start + length <= size, "it reaches outside its operand");
        bytes = bytes.start + start * stride..bytes.end + (start + length - 1) * stride;
        stride *= size;
    }
    Ok(bytes)
}

impl<'a> Replay<'a> {
    fn tensor(&self, (subgraph, index): Id) -> &'a Tensor {
        &self.model.subgraphs[subgraph].tensors[index]
    }

    /// Empty for a tensor that is not in the planned part of the arena.
    fn place(&self, (subgraph, index): Id) -> Bytes {
        let buffer = &self.layout.tensors[subgraph][index];
        buffer
            .offset
            .map_or(0..0, |offset| offset.into()..(offset + buffer.bytes).into())
    }

    fn part(&self, id: Id, bytes: &Bytes) -> Bytes {
        let place = self.place(id);
        common(&place, &(place.start + bytes.start..place.start + bytes.end))
    }

    fn name(&self, id: Id) -> String {
        match self.tensor(id).name() {
            "" => format!("tensor {} of subgraph {}", id.1, id.0),
            name => format!("`{name}`"),
        }
    }

    fn numbers(&self, id: Id) -> Option<Vec<i64>> {
        let tensor = self.tensor(id);
        if tensor.dtype() == DType::I32 && !tensor.data.is_empty() {
            let words = tensor.data.as_chunks().0.iter();
            return Some(words.map(|&word| i32::from_le_bytes(word).into()).collect());
        }
        self.contents[id.0][id.1].as_ref()?.numbers.clone()
    }

    fn stamp(&mut self, bytes: &Bytes) -> Write {
        self.writes += 1;
        self.memory.write(bytes, self.writes);
        self.writes
    }

    fn write(&mut self, id: Id, numbers: Option<Vec<i64>>) {
        let place = self.place(id);
        let mut writes = Memory::new();
        writes.write(&place, self.stamp(&place));
        let writes = writes.into();
        self.contents[id.0][id.1] = Some(Contents { writes, numbers });
    }

    /// Takes a tensor to be what lies in its place, after an op has copied each byte onto itself.
    fn adopt(&mut self, id: Id, numbers: Option<Vec<i64>>) {
        let mut writes = Memory::new();
        for (run, write) in self.memory.runs(&self.place(id)) {
            writes.write(&run, write);
        }
        let writes = writes.into();
        self.contents[id.0][id.1] = Some(Contents { writes, numbers });
    }

    fn read(&self, id: Id, bytes: &Bytes) -> Result<()> {
        let mut intact = 0;
        for (run, wanted) in self.contents[id.0][id.1]
            .iter()
            .flat_map(|contents| contents.writes.runs(bytes))
        {
            let run = common(&run, bytes);
            for (found, _) in self.memory.runs(&run).filter(|&(_, write)| write == wanted) {
                let found = common(&found, &run);
                intact += found.end - found.start;
            }
        }
        ensure!(
            intact >= bytes.end - bytes.start,
            "{} is not intact when it is read",
            self.name(id)
        );
        Ok(())
    }

    fn read_all(&self, id: Id) -> Result<()> {
        self.read(id, &self.place(id))
    }

    fn run(&mut self, subgraph: usize) -> Result<()> {
        let model = self.model;
        for (position, operator) in model.subgraphs[subgraph].operators.iter().enumerate() {
            ensure!(self.writes < MAX_WRITES, "a loop does not end");
            let place = |error: Error| error.within(format!("{} {position} of subgraph {subgraph}", operator.name));
            self.step(subgraph, position, operator).map_err(place)?;
        }
        Ok(())
    }

    fn step(&mut self, subgraph: usize, position: usize, operator: &Operator) -> Result<()> {
        let inputs: Vec<_> = operator
            .inputs
            .iter()
            .flatten()
            .map(|&index| (subgraph, index))
            .collect();
        let outputs: Vec<_> = operator.outputs.iter().map(|&index| (subgraph, index)).collect();
        let has_plan = |callee: usize| {
            self.model.subgraphs[callee]
                .tensors
                .iter()
                .any(|tensor| tensor.offset.is_some())
        };
        let known = |slot: usize| self.numbers(*inputs.get(slot)?);
        match (operator.name.as_str(), &inputs[..], &outputs[..]) {
            ("WHILE", ..) if subgraph == 0 && operator.callees().into_iter().all(has_plan) => {
                return self.repeat(&operator.callees(), &inputs, &outputs);
            }
            ("DYNAMIC_UPDATE_SLICE", &[whole, piece, start], &[output]) if self.place(whole) == self.place(output) => {
                if let Some(numbers) = known(2) {
                    self.read_all(start)?;
                    return self.update(whole, piece, &numbers, output);
                }
            }
            _ => {}
        }

        let mut taken = Vec::new();
        for buffer in self.layout.scratch[subgraph][position].clone() {
            taken.extend(
                buffer
                    .offset
                    .map(|offset| i128::from(offset)..(offset + buffer.bytes).into()),
            );
        }
        let reads = self.reads(operator, &inputs, &outputs)?;
        for (id, bytes) in &reads {
            self.read(*id, bytes)?;
        }
        let numbers = self.evaluate(operator, &inputs, &outputs);
        let in_place = outputs
            .first()
            .map_or(Vec::new(), |&output| self.in_place(operator, &reads, output));
        // All that the kernel writes must be apart from itself, and from all that it reads.
        for bytes in &taken {
            self.stamp(bytes);
        }
        taken.extend(outputs.iter().map(|&output| self.place(output)));
        for (index, bytes) in taken.iter().enumerate() {
            let meets = |other: &Bytes| !common(bytes, other).is_empty();
            ensure!(!taken[..index].iter().any(meets), "its outputs and its scratch overlap");
            for (slot, (id, read)) in reads.iter().enumerate() {
                // A part that stays where it lies is copied onto itself, so another slot may read it too.
                let is_within_part =
                    |&part: &usize| operator.name == "CONCATENATION" && common(read, &reads[part].1) == *read;
                let is_allowed =
                    index + 1 == taken.len() && (in_place.contains(&slot) || in_place.iter().any(is_within_part));
                ensure!(
                    is_allowed || !meets(read),
                    "it writes over its operand, {}",
                    self.name(*id)
                );
            }
        }
        match outputs[..] {
            [output] if !in_place.is_empty() && !is_elementwise(operator) => {
                let mut rest = Memory::new();
                rest.write(&self.place(output), true);
                for &slot in &in_place {
                    rest.write(&reads[slot].1, false);
                }
                for (bytes, _) in rest.runs(&self.place(output)).filter(|&(_, is_new)| is_new) {
                    self.stamp(&bytes);
                }
                self.adopt(output, numbers);
            }
            _ => {
                for output in outputs {
                    self.write(output, numbers.clone());
                }
            }
        }
        Ok(())
    }

    /// The bytes that an op reads of each operand, in their order. Of those that it picks from, that is a part.
    fn reads(&self, operator: &Operator, inputs: &[Id], outputs: &[Id]) -> Result<Vec<(Id, Bytes)>> {
        let mut reads: Vec<_> = inputs.iter().map(|&id| (id, self.place(id))).collect();
        let (&[source, positions, ..], &[output], "GATHER" | "SLICE") = (inputs, outputs, operator.name.as_str())
        else {
            return Ok(reads);
        };
        let tensor = self.tensor(source);
        let result = &self.tensor(output).shape;
        let Some(positions) = self.numbers(positions).filter(|_| result.len() == tensor.shape.len()) else {
            return Ok(reads);
        };
        let axis = table::int(&operator.options, "axis") as usize;
        let bytes = match (operator.name.as_str(), positions.iter().min(), positions.iter().max()) {
            ("SLICE", ..) => hull(tensor, &positions, result)?,
            (_, Some(&lowest), Some(&highest)) if axis < result.len() && result[axis] == positions.len() => {
                let mut start = vec![0; result.len()];
                let mut shape = tensor.shape.clone();
                start[axis] = lowest;
                shape[axis] = (highest - lowest + 1) as usize;
                hull(tensor, &start, &shape)?
            }
            _ => return Ok(reads),
        };
        reads[0].1 = self.part(source, &bytes);
        Ok(reads)
    }

    /// The slots of the operands that lie just where any kernel for the op can leave them, or write over them.
    fn in_place(&self, operator: &Operator, reads: &[(Id, Bytes)], output: Id) -> Vec<usize> {
        let place = self.place(output);
        let result = self.tensor(output);
        let mut slots = Vec::new();
        let mut next = place.start;
        for (slot, (id, bytes)) in reads.iter().enumerate() {
            let operand = self.tensor(*id);
            let is_safe = match operator.name.as_str() {
                "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" | "SLICE" => slot == 0 && *bytes == place,
                "GATHER" => {
                    let positions = reads.get(1).and_then(|&(positions, _)| self.numbers(positions));
                    slot == 0 && *bytes == place && positions.is_some_and(|list| list.is_sorted_by(|a, b| a + 1 == *b))
                }
                "CONCATENATION" => {
                    let axis = table::int(&operator.options, "axis").rem_euclid(result.shape.len().max(1) as i64);
                    bytes.start == next && result.shape.iter().take(axis as usize).all(|&size| size == 1)
                }
                _ => {
                    is_elementwise(operator)
                        && (bytes.start, &operand.shape) == (place.start, &result.shape)
                        && bytes.end >= place.end
                }
            };
            if is_safe && !bytes.is_empty() {
                slots.push(slot);
            }
            next += i128::from(operand.bytes());
        }
        slots
    }

    /// The numbers in an op's output, for the ops that loops count with.
    fn evaluate(&self, operator: &Operator, inputs: &[Id], outputs: &[Id]) -> Option<Vec<i64>> {
        let [first, second] = [0, 1].map(|slot| self.numbers(*inputs.get(slot)?));
        match (operator.name.as_str(), &first?[..], &second?[..]) {
            ("ADD", &[a], &[b]) => Some(vec![a + b]),
            ("LESS", &[a], &[b]) => Some(vec![(a < b).into()]),
            ("SLICE", list, &[start]) => {
                let length = self.tensor(*outputs.first()?).elements() as usize;
                Some(list.get(start as usize..)?.get(..length)?.to_vec())
            }
            _ => None,
        }
    }

    /// Writes a piece into a whole that stays where it is.
    fn update(&mut self, whole: Id, piece: Id, start: &[i64], output: Id) -> Result<()> {
        self.read_all(piece)?;
        let bytes = self.part(output, &hull(self.tensor(whole), start, &self.tensor(piece).shape)?);
        ensure!(
            common(&bytes, &self.place(piece)).is_empty(),
            "it writes over {}",
            self.name(piece)
        );
        let mut writes = match &self.contents[whole.0][whole.1] {
            Some(contents) => Memory::clone(&contents.writes),
            None => Memory::new(),
        };
        // A piece that has gaps leaves what lies in them, so that must be intact.
        if bytes.end - bytes.start > self.tensor(piece).bytes().into() {
            for (run, _) in writes.runs(&bytes) {
                self.read(whole, &common(&run, &bytes))?;
            }
        }
        writes.write(&bytes, self.stamp(&bytes));
        self.contents[output.0][output.1] = Some(Contents {
            writes: writes.into(),
            numbers: None,
        });
        Ok(())
    }

    /// Makes the copies of a `WHILE`, in the interpreter's order.
    fn repeat(&mut self, callees: &[usize], inputs: &[Id], outputs: &[Id]) -> Result<()> {
        let &[condition, body] = callees else { return Ok(()) };
        let ids = |subgraph: usize, indices: &[usize]| -> Vec<Id> {
            indices.iter().map(|&index| (subgraph, index)).collect()
        };
        let [tested, taken] = [condition, body].map(|callee| ids(callee, &self.model.subgraphs[callee].inputs));
        let [flags, given] = [condition, body].map(|callee| ids(callee, &self.model.subgraphs[callee].outputs));
        self.copy(inputs, &tested)?;
        self.copy(inputs, outputs)?;
        loop {
            // The first time, this stands for the copy above, which has written the same.
            self.copy(outputs, &tested)?;
            self.run(condition)?;
            match flags.first().and_then(|&flag| self.numbers(flag)).as_deref() {
                Some([0]) => return Ok(()),
                Some(_) => {}
                None => bail!("its condition is not known"),
            }
            self.copy(outputs, &taken)?;
            self.run(body)?;
            self.copy(&given, outputs)?;
        }
    }

    fn copy(&mut self, sources: &[Id], targets: &[Id]) -> Result<()> {
        for (&source, &target) in sources.iter().zip(targets) {
            let [from, to] = [source, target].map(|id| self.place(id));
            if from == to {
                self.contents[target.0][target.1] = self.contents[source.0][source.1].clone();
                continue;
            }
            ensure!(
                common(&from, &to).is_empty(),
                "it copies {} onto a part of itself",
                self.name(source)
            );
            self.read_all(source)?;
            self.write(target, self.numbers(source));
        }
        Ok(())
    }
}

fn is_elementwise(operator: &Operator) -> bool {
    let def = OpDef::named(&format!("{PREFIX}{}", operator.name));
    def.is_ok_and(|def| def.is_some_and(OpDef::is_elementwise))
}
