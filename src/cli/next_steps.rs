//! Looks for other settings that give a much smaller plan, by running the whole pipeline under them.

use lowtide_core::pass::{Decision, Outcome, Pipeline, Registry};
use lowtide_core::{Effort, Result, Watcher};
use lowtide_formats::GraphFile;
use lowtide_report::NextStep;

use crate::job::{Aims, Assumptions};

/// No setting is tried on a larger graph. With at most four runs, none at high effort, that bounds the work.
const MAX_NODES: usize = 5_000;

/// The overheads that are tried, in percent: one that most would pay, and one at which little more is to be had.
const MODERATE_OVERHEAD: f64 = 30.0;
const AMPLE_OVERHEAD: f64 = 200.0;
/// The one that stands for any.
const ENDLESS_OVERHEAD: f64 = 1000.0;

/// A run of `opt`, which is to be repeated with other settings.
pub struct Rerun<'a> {
    pub registry: &'a Registry,
    pub pipeline: &'a Pipeline,
    pub aims: &'a Aims,
    pub assumptions: &'a Assumptions,
    /// Shows progress, and keeps the time limit.
    pub watcher: Option<Watcher>,
    /// The other flags that bear on the plan.
    pub flags: Vec<String>,
    /// The graph, and a way to read it again under other assumptions.
    pub file: &'a GraphFile,
    pub read: &'a dyn Fn(&Assumptions) -> Result<GraphFile>,
}

/// A plan that was tried.
struct Attempt {
    bytes: u64,
    step: NextStep,
}

impl Rerun<'_> {
    /// The settings that did better than `outcome`, if that left reason to look; and if none did, a note on why.
    pub fn next_steps(&self, outcome: &Outcome) -> (Vec<NextStep>, Option<String>) {
        if !NextStep::is_called_for(outcome) || outcome.goal.process.is_some() || !self.trades_cost_for_memory() {
            return (Vec::new(), None);
        }
        if self.file.graph.node_count() > MAX_NODES {
            let note = format!("with over {MAX_NODES} nodes, no other settings were tried; `lowtide sweep` tries them");
            return (Vec::new(), Some(note));
        }
        let steps = self.search(outcome);
        let note = "other settings were tried, and none gave a much smaller plan";
        let note = steps.is_empty().then(|| note.into());
        (steps, note)
    }

    fn search(&self, outcome: &Outcome) -> Vec<NextStep> {
        let now = outcome.after.bytes();
        // Beside a missed budget, any plan that comes nearer is news.
        let margin = if outcome.goal.bytes.is_some() { 100 } else { 5 };
        let beats = |attempt: &Attempt, bytes: u64| attempt.bytes < bytes - bytes / margin;
        let is_better = |attempt: &Attempt| beats(attempt, now) || Some(attempt.bytes) <= outcome.goal.bytes;

        let mut found = Vec::new();
        let (costlier, change) = self.costlier_aims(outcome);
        let smallest = self.attempt(&costlier, false, &change).filter(is_better);
        if smallest.is_some() && outcome.goal.bytes.is_none() && self.aims.max_overhead < Some(MODERATE_OVERHEAD) {
            let (aims, change) = self.with_overhead(MODERATE_OVERHEAD);
            found.extend(self.attempt(&aims, false, &change).filter(is_better));
        }
        found.extend(smallest.filter(|smallest| found.iter().all(|cheaper| beats(smallest, cheaper.bytes))));

        if !self.assumptions.freeze && !self.file.graph.free_dimensions().is_empty() {
            const FOR_ONE_SIZE: &str = ", which pins the model to these sizes,";
            let mut frozen = self.attempt(self.aims, true, &format!("`--freeze`{FOR_ONE_SIZE}"));
            frozen = frozen.filter(is_better);
            if frozen.is_none() && found.is_empty() {
                frozen = self.attempt(&costlier, true, &format!("{change} and `--freeze`{FOR_ONE_SIZE}"));
            }
            found.extend(frozen.filter(is_better));
        }
        found.into_iter().map(|attempt| attempt.step).collect()
    }

    fn trades_cost_for_memory(&self) -> bool {
        let decision = |name| self.registry.get(name).ok()?.decision;
        let passes = self.pipeline.passes();
        passes
            .into_iter()
            .any(|(name, _)| matches!(decision(name), Some(Decision::Tiling | Decision::Recomputation)))
    }

    /// The aims that ask for less memory at more cost, with the words for that.
    fn costlier_aims(&self, outcome: &Outcome) -> (Aims, String) {
        match (outcome.goal.bytes, outcome.goal.cost) {
            (Some(_), Some(_)) => {
                let aims = Aims {
                    max_overhead: None,
                    ..self.aims.clone()
                };
                (aims, "Leaving out `--max-overhead`".into())
            }
            (Some(_), None) => {
                let (aims, change) = self.with_overhead(ENDLESS_OVERHEAD);
                (Aims { budget: None, ..aims }, change + " without a budget")
            }
            (None, _) => self.with_overhead(AMPLE_OVERHEAD.max(2.0 * self.aims.max_overhead.unwrap_or(0.0))),
        }
    }

    fn with_overhead(&self, percent: f64) -> (Aims, String) {
        let aims = Aims {
            max_overhead: Some(percent),
            ..self.aims.clone()
        };
        (aims, format!("`--max-overhead {percent}%`"))
    }

    /// A run that fails is no advice, and no fault of the run that the user asked for.
    fn attempt(&self, aims: &Aims, freezes: bool, change: &str) -> Option<Attempt> {
        let aims = Aims {
            effort: aims.effort.filter(|&effort| effort != Effort::High),
            ..aims.clone()
        };
        let assumptions = Assumptions {
            freeze: self.assumptions.freeze || freezes,
            ..self.assumptions.clone()
        };
        let frozen = freezes.then(|| (self.read)(&assumptions)).transpose().ok()?;
        let graph = &frozen.as_ref().unwrap_or(self.file).graph;
        let mut settings = aims.settings(&assumptions);
        settings.watcher.clone_from(&self.watcher);
        let outcome = aims.manager(self.registry, &settings).run(graph, self.pipeline).ok()?;
        let flags = [aims.flags(), assumptions.flags(), self.flags.clone()].concat();
        Some(Attempt {
            bytes: outcome.after.bytes(),
            step: NextStep::of(&outcome, &flags, change),
        })
    }
}
