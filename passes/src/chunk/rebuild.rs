//! Computes a large value again just before its later readers, rather than hold it in between.
//!
//! That saves nothing by itself, since the value is still whole where it is read. But a region can now take in the copy,
//! and rebuild a skip connection or a mask chunk by chunk.

use std::collections::{BTreeSet, BinaryHeap};

use lowtide_core::Result;
use lowtide_core::ir::{Editor, NodeId, ValueId, ValueMap};
use rustc_hash::FxHashSet;

use super::survey::Survey;
use super::variant::Variant;

/// The most nodes that are repeated for one value.
const MAX_NODES: usize = 48;
/// The values that one is rebuilt from take at most one part in this many of its bytes.
const SHRINKAGE: u64 = 2;
/// A value is worth rebuilding if it is at least one part in this many of the level that it stands in the way of.
const LEAST_SHARE: u64 = 6;

/// And if the steps that it waits through cost this many times as much as a copy.
const LEAST_WAIT: f64 = 1.5;

pub(super) struct Rebuild {
    value: ValueId,
    /// The steps that compute it from smaller values.
    recipe: BTreeSet<usize>,
    /// The steps that read it, in runs between which it idles. Each run gets a copy.
    runs: Vec<Vec<usize>>,
}

impl Rebuild {
    /// The largest values that stand in the way of `level` and can be rebuilt.
    ///
    /// They are all of one size, as those of a repeated layer are.
    pub fn find(variant: &Variant, level: u64) -> Vec<Self> {
        let survey = &variant.survey;
        let least_bytes = level.saturating_sub(survey.reserved) / LEAST_SHARE;
        let mut values: Vec<_> = survey.graph.values().collect();
        values.retain(|&value| survey.roots[survey.root_of[value]].bytes >= least_bytes);
        values.retain(|&value| !survey.graph.is_output(value));
        values.sort_by_key(|&value| std::cmp::Reverse(survey.bytes[value]));
        let of = |&value: &ValueId| {
            let recipe = recipe(survey, value)?;
            let cost = recipe.iter().map(|&step| survey.costs[step]).sum();
            let runs = later_runs(variant, value, level, cost)?;
            Some(Self { value, recipe, runs })
        };
        let by_size = values.chunk_by(|&a, &b| survey.bytes[a] == survey.bytes[b]);
        let mut rebuilds = by_size.map(|values| values.iter().filter_map(of).collect::<Vec<_>>());
        rebuilds.find(|rebuilds| !rebuilds.is_empty()).unwrap_or_default()
    }

    /// Makes the copies, and gives those whose results are large.
    pub fn apply(&self, survey: &Survey, edit: &mut Editor) -> Result<Vec<NodeId>> {
        let mut large = Vec::new();
        for run in &self.runs {
            let mut copies = ValueMap::default();
            for &step in &self.recipe {
                let copy = edit.repeat_node(&survey.graph, survey.id(step), &mut copies, Some(survey.id(run[0])))?;
                if self.runs.len() == 1 {
                    absorb_later_copy(edit, survey, run[0], copy);
                }
                let bytes: u64 = survey
                    .node(step)
                    .results()
                    .map(|(_, value)| survey.roots[value].bytes)
                    .sum();
                if bytes > survey.bytes[self.value] / SHRINKAGE {
                    large.push(copy);
                }
            }
            for &reader in run {
                edit.replace_operand(survey.id(reader), self.value, copies[self.value]);
            }
        }
        Ok(large)
    }
}

/// Lets a new copy serve for one that an earlier rebuild put further on, as where one skip connection comes of another.
fn absorb_later_copy(edit: &mut Editor, survey: &Survey, from: usize, copy: NodeId) {
    let graph = edit.graph();
    let node = graph.node(copy);
    let is_twin = |&id: &NodeId| {
        let other = graph.node(id);
        other.recomputed
            && (&other.op, &other.attrs, &other.inputs) == (&node.op, &node.attrs, &node.inputs)
            && other
                .results()
                .map(|(index, _)| index)
                .eq(node.results().map(|(index, _)| index))
            && other.results().all(|(_, value)| !graph.is_output(value))
    };
    let Some(twin) = survey.liveness.order()[from..].iter().copied().find(is_twin) else {
        return;
    };
    let pairs: Vec<_> = graph.node(twin).results().zip(node.results()).collect();
    for ((_, old), (_, new)) in pairs {
        edit.replace_uses(old, new);
    }
}

/// The readers of a value that need copies of it, which cost this much each, in runs that can share one.
fn later_runs(variant: &Variant, value: ValueId, level: u64, copy_cost: f64) -> Option<Vec<Vec<usize>>> {
    let survey = &variant.survey;
    let producer = survey.step_of(value)?;
    let mut runs: Vec<Vec<usize>> = Vec::new();
    let mut last_touch = producer;
    for reader in survey.readers(value) {
        let between = last_touch + 1..reader;
        let is_high = |step: usize| survey.levels[step] > level && !survey.node(step).recomputed;
        // Where little lies between two readers, it is cheaper for one region to span them.
        let idles = between.clone().any(is_high) && survey.costs[between].iter().sum::<f64>() > LEAST_WAIT * copy_cost;
        // None can where the second needs a total of the first, as in a norm. Other readers can share a copy.
        let is_second_pass = || {
            last_touch != producer
                && !survey.ways(reader).is_empty()
                && !variant.can_join(last_touch, reader)
                && (runs.is_empty() || depends_on(survey, reader, last_touch))
        };
        if idles || is_second_pass() {
            runs.push(Vec::new());
        }
        if let Some(run) = runs.last_mut() {
            run.push(reader);
        }
        last_touch = reader;
    }
    if runs.is_empty() { None } else { Some(runs) }
}

fn depends_on(survey: &Survey, later: usize, earlier: usize) -> bool {
    let mut pending = BTreeSet::from([later]);
    while let Some(step) = pending.pop_last().filter(|&step| step >= earlier) {
        if step == earlier {
            return true;
        }
        pending.extend(survey.node(step).reads().filter_map(|(_, value)| survey.step_of(value)));
    }
    false
}

/// Goes back from a value, across the largest operand first, until what must be held in its place is small.
fn recipe(survey: &Survey, value: ValueId) -> Option<BTreeSet<usize>> {
    let held_bytes = |value| survey.roots[survey.root_of[value]].bytes;
    let mut steps = BTreeSet::new();
    let mut seen = FxHashSet::default();
    let mut held = BinaryHeap::from([(held_bytes(value), value)]);
    while held.iter().map(|&(bytes, _)| bytes).sum::<u64>() > held_bytes(value) / SHRINKAGE {
        let (_, largest) = held.pop()?;
        let step = survey
            .step_of(largest)
            .filter(|&step| survey.is_repeatable(step) && !survey.ways(step).is_empty())?;
        steps.insert(step);
        if steps.len() > MAX_NODES {
            return None;
        }
        for (_, operand) in survey.node(step).reads() {
            let is_new = seen.insert(operand);
            if is_new {
                held.push((held_bytes(operand), operand));
            }
        }
    }
    if steps.is_empty() { None } else { Some(steps) }
}
