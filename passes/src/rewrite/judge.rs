//! Decides by simulation which changes to keep: each first on an excerpt, and then all together on the whole graph.

use std::collections::BTreeSet;

use lowtide_core::analysis::{Analyses, Cost, Timeline};
use lowtide_core::check::check_storage;
use lowtide_core::ir::{Graph, NodeId, Origin, ValueId};
use lowtide_core::units::format_bytes;
use lowtide_core::{Result, Settings, Work};
use rustc_hash::FxHashMap;

use super::catalog::Catalog;
use super::change::{Change, Splicer, Unread};
use super::region::Surroundings;
use lowtide_core::pass::{Change as Coming, SharingToCome};

/// The most readers of a replaced value that an excerpt shows.
const MAX_READERS: usize = 4;

/// The work of simulating a graph, for each of its nodes.
const WORK_PER_NODE: u64 = 3_000;

/// The share by which sums of costs may differ with the order of their terms.
const ROUNDING: f64 = 1e-12;

/// The shares by one of which the peak or the cost must fall.
#[derive(Clone, Copy)]
pub struct Gain {
    pub peak: f64,
    pub cost: f64,
    /// Whether fewer nodes will do instead, as they do anyway where costs do not compare.
    pub nodes: bool,
}

impl Gain {
    pub const ANY: Self = Self { peak: 0.0, cost: 0.0, nodes: true };

    /// The same kinds of gain, however small.
    pub fn however_small(self) -> Self {
        Self { nodes: self.nodes, ..Self::ANY }
    }
}

#[derive(Clone, Copy)]
pub struct Measure {
    pub peak: u64,
    pub cost: f64,
    /// Constants do not count.
    nodes: usize,
    nodes_of_unknown_cost: usize,
    /// The peak as the pass leaves it, before any sharing that it counts on.
    bare_peak: u64,
}

impl Measure {
    /// How it is worse than `old`, if it is. Costs compare only while as many of them are unknown.
    pub fn objection(&self, old: &Self) -> Option<String> {
        if self.peak > old.peak {
            return Some(format!("it would need {} more", format_bytes(self.peak - old.peak)));
        }
        let is_comparable = self.nodes_of_unknown_cost == old.nodes_of_unknown_cost;
        (is_comparable && self.cost > old.cost * (1.0 + ROUNDING)).then(|| "the cost would rise".into())
    }

    /// Whether the peak or the cost is lower than in `old` by more than its share.
    pub fn gains(&self, old: &Self, gain: Gain) -> bool {
        let is_lower = |new: f64, old: f64, share: f64| new < old * (1.0 - share.max(ROUNDING));
        is_lower(self.peak as f64, old.peak as f64, gain.peak)
            || (gain.nodes && self.nodes < old.nodes)
            || match self.nodes_of_unknown_cost == old.nodes_of_unknown_cost {
                true => is_lower(self.cost, old.cost, gain.cost),
                false => self.nodes < old.nodes,
            }
    }
}

pub struct Judge {
    pub settings: Settings,
    /// Whether `in-place` is still to come, so that a graph is worth what that will make of it.
    pub sharing: Option<SharingToCome>,
}

impl Judge {
    pub fn measure(&self, graph: &Graph) -> Measure {
        let shared = self.sharing.as_ref().map(|sharing| sharing.applied_to(graph, &self.settings, Coming::Nothing));
        let bare = Analyses::new(graph, &self.settings);
        let shared = shared.as_ref().map(|graph| Analyses::new(graph, &self.settings));
        let analyses = shared.as_ref().unwrap_or(&bare);
        let cost = analyses.get::<Cost>();
        Measure {
            peak: analyses.get::<Timeline>().peak(),
            cost: cost.total().unwrap_or(0.0),
            nodes: graph.nodes().filter(|&(id, _)| !graph.site(id).is_constant()).count(),
            nodes_of_unknown_cost: cost.unknown_nodes(),
            bare_peak: bare.get::<Timeline>().peak(),
        }
    }

    /// The neighbourhood of a change before and after it.
    pub fn try_nearby(&self, around: Surroundings, change: &Change, catalog: &Catalog) -> Result<[Measure; 2]> {
        let (mut graph, moved) = excerpt(around, change)?;
        let (before, unread) = (self.measure(&graph), Unread::of(&graph));
        Splicer::through(around.graph, moved).apply(&mut graph.edit(), change, catalog)?;
        unread.sweep(&mut graph.edit());
        graph.require_sizes().map_err(|(_, error)| error)?;
        Ok([before, self.measure(&graph)])
    }

    /// Makes as many of the changes as leave the whole graph no worse, and gives their positions.
    ///
    /// They are tried all at once, since it may take many to lower a peak that every layer reaches. A batch that fails is
    /// halved, for as long as there is work left.
    pub fn try_together(
        &self,
        (graph, measure): (&mut Graph, &mut Measure),
        changes: &[&Change],
        catalog: &Catalog,
        work: &mut Work,
    ) -> Vec<usize> {
        let original = graph.clone();
        let (unread, mut splicer) = (Unread::of(graph), Splicer::new(&original));
        let (mut kept, mut batches) =
            (Vec::new(), Vec::from_iter(Some(0..changes.len()).filter(|all| !all.is_empty())));
        // A change may read what another leaves dead, so that goes only from the copies that are measured.
        let mut unswept = graph.clone();
        while let Some(batch) = batches.pop() {
            let (mut trial, mut trial_splicer) = (unswept.clone(), splicer.clone());
            let made =
                changes[batch.clone()].iter().try_for_each(|it| trial_splicer.apply(&mut trial.edit(), it, catalog));
            let mut swept = trial.clone();
            unread.sweep(&mut swept.edit());
            let is_sound =
                made.is_ok() && swept.require_sizes().is_ok() && check_storage(&swept, &self.settings).is_ok();
            let is_no_worse = |new: &Measure| new.objection(measure).is_none() && new.bare_peak <= measure.bare_peak;
            if let Some(new) = is_sound.then(|| self.measure(&swept)).filter(is_no_worse) {
                (unswept, splicer, *graph, *measure) = (trial, trial_splicer, swept, new);
                kept.extend(batch);
            } else if batch.len() > 1 {
                let middle = batch.start.midpoint(batch.end);
                batches.extend([middle..batch.end, batch.start..middle]);
            }
            if !work.spend(WORK_PER_NODE * measure.nodes as u64) {
                break;
            }
        }
        kept
    }
}

/// A graph of the nodes that a change removes and of their neighbours, and what each value is in it.
///
/// The neighbours are there because they decide what can be a view, be overwritten or be assembled in place.
fn excerpt(around: Surroundings, change: &Change) -> Result<(Graph, FxHashMap<ValueId, ValueId>)> {
    let Surroundings { graph, uses, liveness, .. } = around;
    let sources = || change.replacements.iter().flat_map(|replacement| replacement.old_sources());
    let readers = change.replacements.iter().flat_map(|it| uses.readers(it.old).iter().take(MAX_READERS).copied());
    let producers = change.removed.iter().flat_map(|&id| around.producers(id));
    let neighbours = readers.chain(producers).chain(sources().filter_map(|value| graph.producer(value)));
    let is_plain = |&id: &NodeId| graph.node(id).bodies.is_empty() && !graph.site(id).is_constant();
    let inside: BTreeSet<_> = neighbours.filter(is_plain).chain(change.removed.iter().copied()).collect();
    let nodes = around.in_order(inside.iter().copied());
    let end = nodes.last().map_or(0, |&id| liveness.step(id));

    let mut small = Graph::new("", graph.opset(), graph.sizes().clone());
    let (mut edit, mut values) = (small.edit(), FxHashMap::default());
    let operands = nodes.iter().flat_map(|&id| graph.node(id).reads().map(|(_, value)| value));
    let is_outside = |&value: &ValueId| graph.producer(value).is_none_or(|id| !inside.contains(&id));
    for value in operands.chain(sources()).filter(is_outside).collect::<BTreeSet<_>>() {
        let is_apart = match graph.origin(value) {
            Origin::Result(id, _) => graph.site(*id).is_constant() || graph.fact(value).known.is_some(),
            origin => *origin != Origin::Input,
        };
        let (name, fact) = (graph.name_of(value), graph.fact(value).clone());
        let inner = if is_apart { edit.add_capture(name, fact) } else { edit.add_input(name, fact.ty) };
        values.insert(value, inner);
        if !is_apart && liveness.last_use(value) > end {
            edit.add_output(inner);
        }
    }
    for &id in &nodes {
        let (original, mut node) = (graph.node(id), graph.node(id).clone());
        original.reads().for_each(|(slot, value)| node.set_operand(slot, values[&value]));
        let copy = edit.push(node, graph.outputs_like(id))?;
        let results: Vec<_> = original.results().zip(edit.graph().node(copy).results()).collect();
        for ((_, value), (_, inner)) in results {
            values.insert(value, inner);
            if graph.is_output(value) || uses.readers(value).iter().any(|reader| !inside.contains(reader)) {
                edit.add_output(inner);
            }
        }
    }
    Ok((small, values))
}
