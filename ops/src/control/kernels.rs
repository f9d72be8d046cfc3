//! The kernels of conditions and loops. They steer, and leave the running of subgraphs to their caller.

use super::{BRANCHES, Scanned, entry, loop_body, loop_slots, never_breaks};
use crate::prelude::*;

/// Refuses to run a loop that would seem to hang. Planning takes any number of trips.
fn require_trips(trips: u64) -> Result<()> {
    const MAX_TRIPS: u64 = 10_000_000;
    ensure!(
        trips <= MAX_TRIPS,
        "the loop makes more than the limit of {MAX_TRIPS} trips"
    );
    Ok(())
}

fn holds(condition: &Operand) -> bool {
    condition.numbers::<i64>().all(|truth| truth != 0)
}

pub(super) fn run_if(call: &mut Call) -> Result<()> {
    let results = call.bodies()?.run(BRANCHES[usize::from(holds(call.input(0)?))], &[])?;
    results
        .iter()
        .enumerate()
        .try_for_each(|(index, result)| call.set_output(index, result))
}

/// A value that is carried from step to step. In between, it waits in the output that it ends up as.
struct State<'a> {
    ty: (DType, Vec<usize>),
    room: &'a mut [u8],
    /// The value, while it is larger than that output: one that shrinks later, or that the node omits.
    spilled: Option<Tensor>,
}

impl<'a> State<'a> {
    /// The states that start as the operands in these slots.
    fn all(call: &mut Call<'a>, slots: std::ops::Range<usize>) -> Result<Vec<Self>> {
        let state = |(output, slot)| {
            let mut state = Self {
                ty: (DType::Bool, Vec::new()),
                room: call.room(output),
                spilled: None,
            };
            state.put(call.input(slot)?).map(|()| state)
        };
        slots.enumerate().map(state).collect()
    }

    fn put(&mut self, value: &Operand) -> Result<()> {
        self.ty = (value.dtype(), value.shape().to_vec());
        let copied = self
            .room
            .get_mut(..value.count() * width(value))
            .map(|room| value.copy_to(room));
        self.spilled = copied.is_none().then(|| value.to_tensor()).transpose()?;
        Ok(())
    }

    fn get(&self) -> Operand<'_> {
        self.spilled.as_ref().map_or_else(
            || Operand::dense(self.ty.0, self.ty.1.clone(), self.room),
            Operand::from,
        )
    }

    fn finish(self, call: &mut Call, output: usize) -> Result<()> {
        let fits = self.spilled.is_none() || !call.site().has_output(output);
        ensure!(
            fits,
            "output {} comes out as {}, which is larger than planned for",
            output + 1,
            self.get().ty()
        );
        call.set_shape(output, self.ty.1);
        Ok(())
    }
}

/// An output that is built from one slice for each step.
struct Stack<'a> {
    output: usize,
    axis: usize,
    /// The shape of the slices, once there is one.
    slice: Option<Vec<usize>>,
    room: &'a mut [u8],
}

impl<'a> Stack<'a> {
    fn new(call: &mut Call<'a>, output: usize, axis: usize) -> Self {
        Self {
            output,
            axis,
            slice: None,
            room: call.room(output),
        }
    }

    /// Writes the slice at `index` of `steps`. On the first axis, the number of steps does not matter.
    fn put(&mut self, call: &Call, index: usize, steps: usize, slice: &Operand) -> Result<()> {
        let shape = self.slice.get_or_insert_with(|| slice.shape().to_vec());
        ensure!(
            shape == slice.shape(),
            "a slice of output {} changes from {shape:?} to {:?}",
            self.output + 1,
            slice.shape()
        );
        if slice.count() == 0 || !call.site().has_output(self.output) {
            return Ok(());
        }
        let mut reader = slice.reader();
        let length = count(&shape[self.axis..]) * width(slice);
        for outer in 0..count(&shape[..self.axis]) {
            let start = (outer * steps + index) * length;
            let Some(target) = self.room.get_mut(start..start + length) else {
                bail!(
                    "output {} has no room for step {}: it is larger than planned for",
                    self.output + 1,
                    index + 1
                );
            };
            reader.fill(target);
        }
        Ok(())
    }

    fn finish(self, call: &mut Call, steps: usize) {
        let mut shape = call.shape(self.output);
        if let Some(slice) = self.slice {
            shape = [&slice[..self.axis], &[steps], &slice[self.axis..]].concat();
        }
        if let Some(size) = shape.get_mut(self.axis) {
            *size = steps;
        }
        call.set_shape(self.output, shape);
    }
}

pub(super) fn run_loop(call: &mut Call) -> Result<()> {
    let site = call.site();
    let most = first::<i64>(call, 0).unwrap_or(i64::MAX);
    let body = loop_body(&site)?;
    let bodies = call.bodies()?;
    let mut states = State::all(call, loop_slots(&site))?;
    let mut stacks: Vec<_> = (states.len()..site.node().outputs().len())
        .map(|output| Stack::new(call, output, 0))
        .collect();
    // Exporters give the counter and the condition either no axis or one.
    let shape = |input: usize| vec![1; body.type_of(body.inputs()[input]).rank()];
    let mut goes_on = call.operand(1).is_none_or(holds);
    let mut step = 0;
    let is_counted = never_breaks(body);
    while goes_on && step < most {
        require_trips(if is_counted { most } else { step + 1 } as u64)?;
        let counter = [step];
        let header = [staged(&counter, &shape(0)), Operand::dense(DType::Bool, shape(1), &[1])];
        let inputs: Vec<_> = header.into_iter().chain(states.iter().map(State::get)).collect();
        let results = bodies.run("body", &inputs)?;
        for (state, result) in states.iter_mut().zip(&results[1..]) {
            state.put(result)?;
        }
        for (stack, slice) in stacks.iter_mut().zip(&results[1 + states.len()..]) {
            stack.put(call, step as usize, 0, slice)?;
        }
        goes_on = holds(&results[0]);
        step += 1;
    }
    for stack in stacks {
        stack.finish(call, step as usize);
    }
    states
        .into_iter()
        .enumerate()
        .try_for_each(|(output, state)| state.finish(call, output))
}

pub(super) fn run_scan(call: &mut Call) -> Result<()> {
    let site = call.site();
    let scanned = Scanned::of(&site)?;
    let bodies = call.bodies()?;
    let steps = planned(&site, &scanned.steps);
    let mut states = State::all(call, 0..scanned.states)?;
    let mut stacks = Vec::new();
    for (index, output) in (scanned.states..site.node().outputs().len()).enumerate() {
        let rank = site.output(output).map_or(Type::MAX_RANK, Type::rank);
        stacks.push(Stack::new(
            call,
            output,
            axis(entry(&site, "scan_output_axes", index), rank)?,
        ));
    }
    require_trips(steps as u64)?;
    for step in 0..steps {
        let position = |directions, index| {
            if entry(&site, directions, index) == 0 {
                step
            } else {
                steps - 1 - step
            }
        };
        let mut inputs: Vec<_> = states.iter().map(State::get).collect();
        for (index, &axis) in scanned.axes.iter().enumerate() {
            let x = call.input(scanned.states + index)?;
            let offset = position("scan_input_directions", index) as isize * x.strides()[axis];
            let moved = x.window(offset, x.shape().to_vec(), x.strides().to_vec());
            inputs.push(moved.along((0..x.shape().len()).filter(|&other| other != axis)));
        }
        let results = bodies.run("body", &inputs)?;
        for (state, result) in states.iter_mut().zip(&results) {
            state.put(result)?;
        }
        for (index, (stack, slice)) in stacks.iter_mut().zip(&results[scanned.states..]).enumerate() {
            stack.put(call, position("scan_output_directions", index), steps, slice)?;
        }
    }
    for stack in stacks {
        stack.finish(call, steps);
    }
    states
        .into_iter()
        .enumerate()
        .try_for_each(|(output, state)| state.finish(call, output))
}
