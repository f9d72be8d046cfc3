//! One run of one graph, step by step.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use lowtide_core::ir::{Graph, Node, Share, Space, Tensor, ValueId};
use lowtide_core::op::{Instance, Operand, RunBody};
use lowtide_core::{Error, Result, ensure};
use rustc_hash::FxHashMap;

use super::memory::{Block, Memory, Readable};
use super::program::{Program, Step, blame};
use super::values::{Slot, Values, byte_count, copy, width};
use crate::pool::Turn;

pub(super) struct Frame<'a> {
    memory: Memory<'a>,
    values: Values<'a>,
    /// The seed for the next impure node. Those keep their order under every pass, and so draw the same numbers.
    seed: &'a mut u64,
}

impl<'a> Frame<'a> {
    /// Starts a run. The inputs are copied into their buffers, and the captures stay where they are.
    pub fn enter(
        program: &'a Program,
        memory: Memory<'a>,
        inputs: &[Operand],
        captures: &'a [Operand],
        seed: &'a mut u64,
    ) -> Result<Self> {
        let graph = &*program.graph;
        let wanted = program.graph.inputs().len();
        ensure!(
            inputs.len() == wanted,
            "the graph takes {wanted} inputs, but got {}",
            inputs.len()
        );
        let mut this = Self {
            memory,
            values: Values {
                program,
                captures,
                slots: FxHashMap::default(),
            },
            seed,
        };
        this.memory.prepare();
        this.memory.poisons &= program.can_poison;
        this.open(&program.traffic.whole)?;
        let placed_weights = graph
            .weights()
            .iter()
            .filter(|&&weight| graph.space_of(weight) != Space::WEIGHTS);
        let placed_weights = placed_weights.filter_map(|weight| Some((weight, program.stored.get(weight)?.into())));
        for (&value, input) in graph.inputs().iter().zip(inputs.iter().cloned()).chain(placed_weights) {
            // A window on an operand has no buffer here.
            if program.starts[value].is_none() {
                continue;
            }
            let slot = this.values.claim(value, input.dtype(), input.shape().to_vec())?;
            input.copy_to(this.memory.bytes_mut(slot.extent())?);
        }
        for (&state, data) in program.stored.iter().filter(|(weight, _)| graph.is_state(**weight)) {
            let slot = this.values.claim(state, data.dtype(), data.shape().to_vec())?;
            if let Entry::Vacant(entry) = this.memory.blocks.entry(slot.start) {
                entry
                    .insert(Block::new(data.bytes().len())?)
                    .bytes()
                    .copy_from_slice(data.bytes());
            }
        }
        Ok(this)
    }

    /// Gives a step its buffers.
    pub fn open(&mut self, turn: &Turn) -> Result<()> {
        for &buffer in &turn.opens {
            self.memory.open(self.values.program.buffers[buffer].clone())?;
        }
        Ok(())
    }

    /// Takes the buffers that are dead after a step.
    pub fn close(&mut self, turn: &Turn) -> Result<()> {
        for &buffer in &turn.closes {
            self.memory.close(self.values.program.buffers[buffer].clone())?;
        }
        Ok(())
    }

    /// Copies of the outputs, once the last step has run.
    pub fn outputs(&mut self) -> Result<Vec<Tensor>> {
        self.values.outputs(&self.memory.readable())?.iter().map(copy).collect()
    }

    /// Ends a run that gave these outputs, and leaves the new state where the next run will find it.
    pub fn leave(mut self, outputs: &[Tensor]) -> Result<()> {
        let program = self.values.program;
        for (output, data) in program.graph.outputs().iter().zip(outputs) {
            let Some(&state) = program.graph.updates().get(output) else {
                continue;
            };
            let slot = self.values.claim(state, data.dtype(), data.shape().to_vec())?;
            self.memory.bytes_mut(slot.extent())?.copy_from_slice(data.bytes());
        }
        self.close(&program.traffic.whole)
    }

    /// Runs a step whose buffers are open.
    pub fn step(&mut self, step: &'a Step) -> Result<()> {
        let graph: &'a Graph = &self.values.program.graph;
        if !graph.site(step.id).is_constant() {
            self.compute(graph, step).map_err(blame(graph, step.id))?;
        }
        for value in &step.dying {
            self.values.slots.remove(value);
        }
        for buffer in &step.freed {
            self.memory.poison(buffer.clone())?;
        }
        Ok(())
    }

    fn compute(&mut self, graph: &'a Graph, step: &'a Step) -> Result<()> {
        let site = graph.site(step.id);
        let node = graph.node(step.id);
        let memory = self.memory.readable();
        let operands = self.values.operands(node, &memory, &BTreeMap::new())?;
        *self.seed = self.seed.wrapping_add(u64::from(!step.is_pure));
        let instance = Instance::new(&site, &operands)?.seeded(*self.seed);
        let mut rooms = vec![None; node.outputs().len()];
        let mut overwritten = BTreeMap::new();
        for (index, value) in node.results() {
            let source = |slot| {
                node.operand(slot)
                    .ok_or_else(|| Error::new("it shares an omitted operand's bytes"))
            };
            match node.share(index) {
                Some(Share::View(slot)) => {
                    let source = self.values.slot(source(slot)?)?;
                    let view = instance.view(index, &source.operand(&memory)?);
                    let view = view.ok_or_else(|| Error::new("it cannot be a view of its operand as that lies"))?;
                    self.values.slots.insert(value, source.window(&view));
                }
                Some(Share::Overwrite(slot)) => {
                    overwritten.insert(source(slot)?, index);
                    rooms[index] = Some(self.values.slot(source(slot)?)?.extent());
                }
                _ => {
                    rooms[index] = Some(
                        self.memory
                            .clip(self.values.program.room(value), &self.values.program.slices),
                    )
                }
            }
        }
        match node.output(0) {
            Some(whole) if !node.assembled().is_empty() => self.assemble(node, whole, &instance),
            _ if rooms.iter().all(Option::is_none) && step.is_pure => Ok(()),
            _ => self.run_kernel(node, step, &instance, &rooms, &overwritten),
        }
    }

    fn run_kernel(
        &mut self,
        node: &Node,
        step: &Step,
        instance: &Instance,
        rooms: &[Option<Range<usize>>],
        overwritten: &BTreeMap<ValueId, usize>,
    ) -> Result<()> {
        let ranges = rooms.iter().map(|room| room.clone().unwrap_or_default());
        let poisons = self.memory.poisons;
        let ranges = ranges.chain(step.workspaces.iter().cloned()).collect::<Vec<_>>();
        let (mut written, memory) = self.memory.carve(&ranges)?;
        let mut arenas = written.split_off(rooms.len());
        let (arena, scratch) = std::mem::take(&mut arenas[0]).split_at_mut(step.body_bytes());
        arenas[0] = arena;
        let outputs = written
            .into_iter()
            .zip(rooms)
            .map(|(bytes, room)| room.as_ref().map(|_| bytes))
            .collect();
        let operands = self.values.operands(node, &memory, overwritten)?;
        let captures = operands[node.inputs.len()..].iter().flatten().cloned().collect();
        let mut bodies = Bodies {
            step,
            captures,
            arenas,
            blocks: BTreeMap::new(),
            poisons,
            seed: self.seed,
        };
        let shapes = step.kernel.run(instance, &operands, outputs, scratch, &mut bodies)?;
        for (index, value) in node.results() {
            if let (Some(room), Some(shape)) = (&rooms[index], &shapes[index]) {
                let dtype = self.values.program.graph.type_of(value).dtype;
                self.values
                    .slots
                    .insert(value, Slot::dense(room.start, dtype, shape.clone()));
            }
        }
        Ok(())
    }

    /// Completes an output that some of the operands already lie in.
    fn assemble(&mut self, node: &Node, whole: ValueId, instance: &Instance) -> Result<()> {
        let site = instance.site();
        let dtype = self.values.program.graph.type_of(whole).dtype;
        let whole = self.values.claim(whole, dtype, instance.shape(0).unwrap_or_default())?;
        let offsets = site.parts().unwrap_or_default();
        let mut parts: Vec<_> = node.reads().collect();
        // Parts that follow a short one move down first, with their views, and so make way for those that are copied.
        parts.sort_by_key(|(slot, _)| !node.assembled().contains(slot));
        for (slot, value) in parts {
            let offset = offsets.get(slot).and_then(|offset| offset.fixed());
            let offset = offset.ok_or_else(|| Error::new("its operands do not lie side by side"))?;
            let part = self.values.slot(value)?;
            let start = whole.start + offset as usize * width(dtype);
            let from = part.extent();
            let to = start..start + byte_count(dtype, &part.shape);
            if !node.assembled().contains(&slot) {
                let (mut written, memory) = self.memory.carve(&[to])?;
                part.operand(&memory)?.copy_to(written[0]);
            } else if from != to && !from.is_empty() {
                ensure!(to.start < from.start, "an operand is larger than was planned for");
                self.memory
                    .bytes_mut(to.start..from.end)?
                    .copy_within(from.start - to.start.., 0);
                let within = |slot: &&mut Slot| slot.stored.is_none() && from.contains(&slot.start);
                for slot in self.values.slots.values_mut().filter(within) {
                    slot.start -= from.start - to.start;
                }
            }
        }
        if let Some(value) = node.output(0) {
            self.values.slots.insert(value, whole.clone());
        }
        Ok(())
    }
}

/// The subgraphs of a node that is running, and the parts of its workspaces that are their arenas.
struct Bodies<'a> {
    step: &'a Step,
    captures: Vec<Operand<'a>>,
    arenas: Vec<&'a mut [u8]>,
    blocks: BTreeMap<usize, Block>,
    poisons: bool,
    seed: &'a mut u64,
}

impl Bodies<'_> {
    /// Runs a subgraph. `windows` are its inputs again, if they can be lent to it for as long as its outputs are used.
    fn run_lending<'s>(
        &'s mut self,
        name: &str,
        inputs: &[Operand],
        windows: &[Operand<'s>],
        mut slices: Vec<Option<&'s mut [u8]>>,
    ) -> Result<Vec<Operand<'s>>> {
        let program = self.step.bodies.get(name);
        let program = program.ok_or_else(|| Error::new(format!("there is no subgraph `{name}`")))?;
        let mut segments = Vec::new();
        for (addresses, workspace) in program.arenas.iter().zip(&mut self.arenas) {
            let length = addresses.len().min(workspace.len());
            segments.push((addresses.start, &mut workspace[..length]));
        }
        for &(position, start) in &program.slices {
            let slice = slices.get_mut(position).and_then(Option::take);
            segments.push((
                start,
                slice.ok_or_else(|| Error::new("an output has no slice to go into"))?,
            ));
        }
        let memory = Memory {
            segments,
            blocks: &mut self.blocks,
            pool: None,
            poisons: self.poisons,
        };
        let ran = Frame::enter(program, memory, inputs, &self.captures, self.seed).and_then(|mut frame| {
            for (&input, window) in program.graph.inputs().iter().zip(windows) {
                if program.starts[input].is_none() {
                    frame.values.slots.insert(input, Slot::stored(window));
                }
            }
            for (step, turn) in program.steps.iter().zip(&program.traffic.steps) {
                frame.step(step)?;
                frame.close(turn)?;
            }
            let segments = frame.memory.segments.into_iter().map(|(start, bytes)| (start, &*bytes));
            frame.values.outputs(&Readable::of(segments, frame.memory.blocks))
        });
        ran.map_err(|error| error.within(name))
    }
}

impl RunBody for Bodies<'_> {
    fn run(&mut self, name: &str, inputs: &[Operand]) -> Result<Vec<Operand<'_>>> {
        self.run_lending(name, inputs, &[], Vec::new())
    }

    fn run_into<'s>(
        &'s mut self,
        name: &str,
        windows: &[Operand<'s>],
        slices: Vec<Option<&'s mut [u8]>>,
    ) -> Result<Vec<Operand<'s>>> {
        self.run_lending(name, windows, windows, slices)
    }
}
