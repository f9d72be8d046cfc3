//! Makes a graph follow a choice of gaps.
//!
//! A value is stored just after it is made, and loaded just before each of its later *stays* in the main space.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use lowtide_core::Result;
use lowtide_core::ir::{Editor, IdMap, Node, NodeId, Space, ValueId};
use lowtide_ops::MOVE;

use super::job::{Job, destination};
use super::problem::{Choice, Problem, VariableId};
use super::room::Room;
use super::survey::{Need, Survey};

pub fn emit(edit: &mut Editor, job: &Job, survey: &Survey, problem: &Problem, choice: &Choice) -> Result<()> {
    let mut emitter = Emitter {
        survey,
        copies: survey
            .variables
            .values()
            .map(|variable| Copies::of(variable.stay(), variable.home))
            .collect(),
        rooms: Room::all(job, survey.graph),
    };
    for (_, gap) in problem.gaps.iter().filter(|&(id, _)| choice[id]) {
        emitter.copies[gap.variable].leave(&gap.times);
    }
    let graph = survey.graph;
    let order = survey.liveness.order();
    for &value in graph.inputs().iter().chain(graph.weights()) {
        emitter.define(edit, value, order.first().copied())?;
    }
    for (step, &id) in order.iter().enumerate() {
        for (slot, value) in graph.node(id).reads() {
            let copy = emitter.copy_for(edit, value, step + 1, survey.needs[id][slot], Some(id))?;
            edit.set_operand(id, slot, copy);
        }
        for (_, value) in graph.node(id).results() {
            emitter.define(edit, value, order.get(step + 1).copied())?;
        }
    }
    let mut outputs = graph.outputs().to_vec();
    outputs.sort_unstable();
    outputs.dedup();
    for output in outputs.into_iter().filter(|&output| graph.producer(output).is_some()) {
        emitter.finish_output(edit, output)?;
    }
    Ok(())
}

/// Adds a move of `source` into a space, named after `original`.
pub fn add_move(
    edit: &mut Editor,
    original: ValueId,
    source: ValueId,
    space: &str,
    before: Option<NodeId>,
) -> Result<ValueId> {
    let graph = edit.graph();
    let mut node = Node::new(MOVE, [source]).standing_for(graph.producer(original).map(|id| graph.node(id)));
    node.space = Some(space.into());
    let name = format!("{}@{space}", graph.name_of(original));
    let id = edit.add(before, node, [name.as_str()])?;
    let copy = edit.graph().node(id).output(0).unwrap_or(source);
    for (key, text) in &edit.graph().metadata_of(original).clone() {
        edit.set_value_metadata(copy, key, text);
    }
    Ok(copy)
}

/// Where one variable is.
struct Copies {
    /// In order, each with its value once that exists.
    stays: Vec<(Range<usize>, Option<ValueId>)>,
    has_left: bool,
    stored: Option<ValueId>,
}

impl Copies {
    fn of(stay: Option<RangeInclusive<usize>>, stored: Option<ValueId>) -> Self {
        let stays = stay.map(|stay| (*stay.start()..*stay.end() + 1, None));
        Self {
            stays: Vec::from_iter(stays),
            has_left: false,
            stored,
        }
    }

    /// Takes a gap out of the last stay.
    fn leave(&mut self, gap: &Range<usize>) {
        self.has_left = true;
        let Some((stay, _)) = self.stays.pop() else { return };
        for rest in [stay.start..gap.start, gap.end..stay.end] {
            if !rest.is_empty() {
                self.stays.push((rest, None));
            }
        }
    }

    fn stay_at(&mut self, time: usize) -> Option<&mut Option<ValueId>> {
        let position = self.stays.partition_point(|(stay, _)| stay.end <= time);
        let (stay, copy) = self.stays.get_mut(position)?;
        stay.contains(&time).then_some(copy)
    }
}

struct Emitter<'a> {
    survey: &'a Survey<'a>,
    copies: IdMap<VariableId, Copies>,
    rooms: Vec<Room>,
}

impl Emitter<'_> {
    /// One space with room for all of these values, which are made at the same time.
    fn space_for(&mut self, values: &[ValueId]) -> Arc<str> {
        let graph = self.survey.graph;
        let mut times = 0..0;
        let mut bytes = 0;
        let mut demanded = None;
        for &value in values {
            let Some(id) = self.survey.variable_of[value] else {
                continue;
            };
            let uses = &self.survey.variables[id].uses;
            times = uses[0].0..times.end.max(uses[uses.len() - 1].0 + 1);
            bytes += graph.bytes(value);
            demanded = demanded.or(destination(graph, value).filter(|_| graph.is_output(value)));
        }
        Room::take(&mut self.rooms, bytes, times, demanded)
    }

    /// Puts a new value where it first lies, and stores it before `next` if it is going to be needed elsewhere.
    fn define(&mut self, edit: &mut Editor, value: ValueId, next: Option<NodeId>) -> Result<()> {
        let Some(id) = self.survey.variable_of[value] else {
            return Ok(());
        };
        let variable = &self.survey.variables[id];
        if variable.home == Some(value) {
            return Ok(());
        }
        let Some(copy) = self.copies[id].stay_at(variable.uses[0].0) else {
            // The results of one node lie in one space, which the first of them chooses.
            if edit.graph().space_of(value) == Space::MAIN {
                let graph = self.survey.graph;
                let together = match graph.producer(value) {
                    Some(producer) => graph.node(producer).results().map(|(_, result)| result).collect(),
                    None => vec![value],
                };
                edit.set_space(value, &self.space_for(&together));
            }
            self.copies[id].stored = Some(value);
            return Ok(());
        };
        *copy = Some(value);
        if variable.home.is_none() && (self.copies[id].has_left || variable.is_needed_elsewhere()) {
            let space = self.space_for(&[value]);
            self.copies[id].stored = Some(add_move(edit, value, value, &space, next)?);
        }
        Ok(())
    }

    /// The copy of a value that serves a use, which is loaded before `reader` if need be.
    fn copy_for(
        &mut self,
        edit: &mut Editor,
        value: ValueId,
        time: usize,
        need: Need,
        reader: Option<NodeId>,
    ) -> Result<ValueId> {
        let Some(id) = self.survey.variable_of[value] else {
            return Ok(value);
        };
        let stored = self.copies[id].stored.unwrap_or(value);
        match self.copies[id].stay_at(time).filter(|_| need != Need::Elsewhere) {
            Some(Some(copy)) => Ok(*copy),
            Some(copy) => Ok(*copy.insert(add_move(edit, value, stored, Space::MAIN, reader)?)),
            None => Ok(stored),
        }
    }

    fn finish_output(&mut self, edit: &mut Editor, output: ValueId) -> Result<()> {
        let graph = self.survey.graph;
        let mut copy = self.copy_for(edit, output, self.survey.end(), Need::Main, None)?;
        let demanded = graph.output_space().filter(|_| !graph.updates().contains_key(&output));
        let space = edit.graph().space_of(copy);
        if let Some(demanded) = demanded.filter(|&demanded| space != demanded && space != Space::WEIGHTS) {
            copy = add_move(edit, output, copy, demanded, None)?;
        }
        if copy != output {
            let name = format!("{}@{}", graph.name_of(output), edit.graph().space_of(output));
            edit.replace_output(output, copy)?;
            edit.rename(output, &name);
        }
        Ok(())
    }
}
