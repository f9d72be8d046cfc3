//! Checks by simulation what patches do to the peak and the cost: each on an excerpt, and then all on the whole graph.

use lowtide_core::analysis::{Analyses, Cost, Timeline};
use lowtide_core::check::check_storage;
use lowtide_core::ir::Graph;
use lowtide_core::pass::{Change, SharingToCome};
use lowtide_core::{Result, Settings, Work};

use super::base::BaseGraph;
use super::excerpt::Excerpt;
use super::measurement::Measurement;
use crate::rewrite::egraph::OperatorTable;
use crate::rewrite::patch::{Patch, Patcher, Proposal};

/// The work of simulating a graph, for each of its nodes.
const WORK_PER_NODE: u64 = 3_000;

pub struct CostCheck<'a> {
    pub settings: &'a Settings,
    /// If a later pass decides on sharing, a graph is worth what that pass will make of it.
    pub sharing: Option<SharingToCome>,
}

pub struct MeasuredGraph {
    pub graph: Graph,
    pub measurement: Measurement,
}

/// A copy of the base with some patches applied. It still has their orphans, which a later patch may read.
#[derive(Clone)]
struct PatchedGraph<'a> {
    graph: Graph,
    patcher: Patcher<'a>,
}

impl CostCheck<'_> {
    pub fn measure(&self, graph: &Graph) -> Measurement {
        let shared = self
            .sharing
            .as_ref()
            .map(|sharing| sharing.applied_to(graph, self.settings, Change::Nothing));
        let with_sharing = shared.as_ref().map(|shared| Analyses::new(shared, self.settings));
        let before_sharing = Analyses::new(graph, self.settings);
        let in_the_end = with_sharing.as_ref().unwrap_or(&before_sharing);
        let cost = in_the_end.get::<Cost>();
        Measurement {
            peak: in_the_end.get::<Timeline>().peak(),
            peak_before_sharing: before_sharing.get::<Timeline>().peak(),
            cost: cost.total().unwrap_or(0.0),
            nodes_of_unknown_cost: cost.unknown_nodes(),
            nodes: graph.nodes().filter(|&(id, _)| !graph.site(id).is_constant()).count(),
        }
    }

    /// Measures the excerpt around a patch, before and after it.
    pub fn measure_on_excerpt(
        &self,
        base: BaseGraph,
        patch: &Patch,
        operators: &OperatorTable,
    ) -> Result<(Measurement, Measurement)> {
        let Excerpt { mut graph, values } = Excerpt::around(patch, base)?;
        let before = self.measure(&graph);
        let mut patcher = Patcher::for_excerpt(base.graph, operators, &graph, &values);
        patcher.apply(&mut graph.edit(), patch)?;
        patcher.remove_orphans(&mut graph.edit());
        graph.require_sizes().map_err(|(_, error)| error)?;
        Ok((before, self.measure(&graph)))
    }

    /// Applies to `current`, which is equal to `base`, as many proposals as leave it no worse, and says which those were.
    ///
    /// They are tried all at once, since it may take many to lower a peak that every layer reaches. A batch that fails is
    /// halved, for as long as there is work left.
    pub fn apply_harmless(
        &self,
        proposals: &[Proposal],
        base: &Graph,
        current: &mut MeasuredGraph,
        operators: &OperatorTable,
        work: &mut Work,
    ) -> Vec<bool> {
        let mut is_applied = vec![false; proposals.len()];
        let mut accepted = PatchedGraph {
            graph: base.clone(),
            patcher: Patcher::new(base, operators),
        };
        let everything = 0..proposals.len();
        let mut batches = vec![everything];
        while let Some(batch) = batches.pop() {
            let mut trial = accepted.clone();
            match self.apply_and_measure(&mut trial, &proposals[batch.clone()]) {
                Some(measured) if is_no_worse(&measured.measurement, &current.measurement) => {
                    accepted = trial;
                    *current = measured;
                    is_applied[batch].fill(true);
                }
                _ if batch.len() > 1 => {
                    // The first half comes off the stack first.
                    let middle = batch.start.midpoint(batch.end);
                    batches.push(middle..batch.end);
                    batches.push(batch.start..middle);
                }
                _ => {}
            }
            work.spend(WORK_PER_NODE * current.measurement.nodes as u64);
            if work.is_spent() {
                break;
            }
        }
        is_applied
    }

    /// Applies a batch to `trial`, and measures a copy without the orphans, provided that this is valid.
    fn apply_and_measure(&self, trial: &mut PatchedGraph, batch: &[Proposal]) -> Option<MeasuredGraph> {
        for proposal in batch {
            trial.patcher.apply(&mut trial.graph.edit(), &proposal.patch).ok()?;
        }
        let mut graph = trial.graph.clone();
        trial.patcher.remove_orphans(&mut graph.edit());
        graph.require_sizes().ok()?;
        check_storage(&graph, self.settings).ok()?;
        let measurement = self.measure(&graph);
        Some(MeasuredGraph { graph, measurement })
    }
}

/// The peak must not rise before sharing either, since the sharing that is counted on is only an estimate.
fn is_no_worse(new: &Measurement, old: &Measurement) -> bool {
    new.objection_against(old).is_none() && new.peak_before_sharing <= old.peak_before_sharing
}
