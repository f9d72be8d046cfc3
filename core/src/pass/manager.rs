//! Runs pipelines: each pass in its [turn](super::turn), and then the lowering of the target.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::credit::{Ledger, charge_lowering};
use super::misfit::misfit;
use super::pipeline::{Invocation, passes};
use super::trial::Trial;
use super::{Decision, Figures, Pipeline, Record, Registry, Step};
use crate::analysis::{Analyses, Cache};
use crate::check::{Results, Trust, prove, trusted_claims};
use crate::ir::Graph;
use crate::{Error, Goal, Result, Settings};

/// The most rounds of a `fixpoint`.
const MAX_ROUNDS: usize = 25;

type Observer<'a> = &'a dyn Fn(&Record, &Graph);

/// Runs pipelines of a registry's passes.
pub struct Manager<'a> {
    pub(super) registry: &'a Registry,
    pub(super) settings: &'a Settings,
    pub(super) observer: Option<Observer<'a>>,
    is_guarded: bool,
    pub(super) rewrites_left: Cell<u64>,
    /// How many attempts of `fit` came before the one that is running.
    pub(super) retries: Cell<u32>,
    pub(super) times: RefCell<BTreeMap<String, Duration>>,
}

/// The result of a pipeline. Its storage has been checked and is sound.
#[non_exhaustive]
pub struct Outcome {
    /// The new graph.
    pub graph: Graph,
    /// The new graph before the target's lowering, if that changed it.
    pub unlowered: Option<Graph>,
    /// The figures of the graph that went in.
    pub before: Figures,
    /// The figures of the new graph.
    pub after: Figures,
    /// The goal that the settings came to.
    pub goal: Goal,
    /// The runs of passes that led to the new graph. Attempts that `fit` gave up are not among them.
    pub records: Vec<Record>,
    /// Whether the new graph computes what the old one did.
    pub results: Results,
    /// What that verdict takes on trust.
    pub trusted: Vec<Trust>,
    /// Why the new graph cannot run in its spaces, if it has several and cannot.
    pub misfit: Option<Error>,
    /// The time in each pass, over all attempts and with the checks after it.
    pub times: BTreeMap<String, Duration>,
}

impl Outcome {
    /// Whether the budgets are met, or there are none, and the graph can run in its spaces.
    pub fn fits(&self) -> bool {
        self.misfit.is_none()
            && self.goal.bytes.is_none_or(|budget| self.after.bytes() <= budget)
            && self.goal.admits_process(&self.after)
    }
}

/// A pass failed, panicked or broke the graph.
#[derive(Debug)]
#[non_exhaustive]
pub struct Failure {
    /// What happened, with the name of the pass.
    pub error: Error,
    /// The graph as the pass found it.
    pub graph: Graph,
    /// The pass with its options, and the passes that were to follow it.
    pub pipeline: Pipeline,
    /// The goal that the pass had.
    pub goal: Goal,
}

/// What a run was asked for.
struct Job<'a> {
    graph: &'a Graph,
    pipeline: &'a Pipeline,
    before: Figures,
    goal: Goal,
}

impl Job<'_> {
    /// One of the target's own pipelines.
    fn parse(&self, text: &str) -> Run<Pipeline> {
        text.parse().map_err(|error| {
            Box::new(Failure {
                error,
                graph: self.graph.clone(),
                pipeline: self.pipeline.clone(),
                goal: self.goal,
            })
        })
    }
}

/// A graph on its way through a pipeline.
pub(super) struct State {
    pub graph: Graph,
    pub cache: Cache,
    pub ledger: Ledger,
    pub figures: Figures,
    pub records: Vec<Record>,
    /// Whether the passes are those of the target's lowering, which the verdict takes on trust unless they are proved.
    pub is_lowering: bool,
}

impl State {
    fn new(graph: &Graph, settings: &Settings) -> Self {
        let mut graph = graph.clone();
        settings.declare_spaces(&mut graph);
        settings.target.settle(&mut graph);
        let cache = Rc::<Cache>::default();
        let figures = Figures::of(&Analyses::with_cache(&graph, settings, cache.clone()));
        Self {
            graph,
            cache: Rc::unwrap_or_clone(cache),
            ledger: Ledger::default(),
            figures,
            records: Vec::new(),
            is_lowering: false,
        }
    }

    /// A copy to make an attempt on. It takes the analyses along, so that they are freed once it outdates them.
    pub fn fork(&mut self) -> Self {
        Self {
            graph: self.graph.clone(),
            cache: Cache::new(self.cache.take()),
            ledger: self.ledger.clone(),
            figures: self.figures,
            records: self.records.clone(),
            is_lowering: self.is_lowering,
        }
    }

    pub fn note(&mut self, group: &str, message: String) {
        self.records.push(Record::remarking(group, self.figures, message));
    }
}

pub(super) type Run<T = ()> = Result<T, Box<Failure>>;

impl<'a> Manager<'a> {
    /// A manager for these passes and settings.
    pub fn new(registry: &'a Registry, settings: &'a Settings) -> Self {
        let rewrites_left = u64::MAX.into();
        let times = RefCell::default();
        Self {
            registry,
            settings,
            observer: None,
            is_guarded: false,
            rewrites_left,
            retries: 0.into(),
            times,
        }
    }

    /// Shows the graph to `observer` after every pass, in attempts that are given up too.
    #[must_use]
    pub fn observed_by(self, observer: &'a dyn Fn(&Record, &Graph)) -> Self {
        Self {
            observer: Some(observer),
            ..self
        }
    }

    /// Stops making rewrites after this many, so that a bad one can be found by bisection.
    #[must_use]
    pub fn with_rewrite_limit(self, limit: u64) -> Self {
        Self {
            rewrites_left: limit.into(),
            ..self
        }
    }

    /// Keeps the graph that went in if the whole pipeline comes out worse, as `fit` does for its own passes.
    #[must_use]
    pub fn never_worse(self) -> Self {
        Self {
            is_guarded: true,
            ..self
        }
    }

    /// Runs a pipeline, and then the target's lowering.
    ///
    /// The graph must have passed [`Graph::require_sizes`] and [`check_storage`](crate::check::check_storage), and the pipeline
    /// [`Registry::check`].
    pub fn run(&self, graph: &Graph, pipeline: &Pipeline) -> Result<Outcome, Box<Failure>> {
        let mut given = State::new(graph, self.settings);
        let job = Job {
            graph,
            pipeline,
            before: given.figures,
            goal: self.goal_for(&given.graph, given.figures),
        };
        let mut outcome = self.plan(given.fork(), &job)?;
        if self.is_guarded && self.gains_too_little(&outcome) {
            given.note(
                "fit",
                "the graph is kept as it came, since the runtime would gain too little".into(),
            );
            let kept = self.lower(given, graph, Vec::new(), &job)?;
            if kept.after.budgeted <= outcome.after.budgeted {
                outcome = kept;
            }
        }
        outcome.times = self.times.take();
        Ok(outcome)
    }

    fn goal_for(&self, graph: &Graph, figures: Figures) -> Goal {
        let bytes = figures.budgeted.unwrap_or(figures.peak);
        self.settings.goal_for(graph, bytes, figures.cost.unwrap_or(0.0))
    }

    /// Runs the target's preparation, the pipeline and the lowering.
    fn plan(&self, mut state: State, job: &Job) -> Run<Outcome> {
        if !job.pipeline.is_empty() {
            self.run_steps(
                &mut state,
                &job.parse(self.settings.target.preparation())?,
                job.goal,
                &[],
            )?;
        }
        let mut preparation = std::mem::take(&mut state.records);
        preparation.retain(|record| record.changed.is_some());
        let prepared = state.graph.clone();
        if self.is_guarded {
            let mut attempt = state.fork();
            self.run_steps(&mut attempt, job.pipeline, job.goal, &[])?;
            self.keep_better(&mut state, attempt, job.pipeline, job.goal)?;
        } else {
            self.run_steps(&mut state, job.pipeline, job.goal, &[])?;
        }
        self.lower(state, &prepared, preparation, job)
    }

    /// Gives the verdict on what the passes have made of the `prepared` graph, and runs the target's lowering.
    fn lower(&self, mut state: State, prepared: &Graph, preparation: Vec<Record>, job: &Job) -> Run<Outcome> {
        let results = verdict(prepared, &state);
        let claims = trusted_claims(&state.graph);

        let planned = state.records.len();
        let unlowered = state.graph.clone();
        state.is_lowering = true;
        self.run_steps(&mut state, &job.parse(self.settings.target.lowering())?, job.goal, &[])?;
        let (planning, lowering) = state.records.split_at_mut(planned);
        charge_lowering(planning, lowering, self.registry);
        let is_lowered = lowering.iter().any(|record| record.changed.is_some());
        let mut trusted = Vec::new();
        for record in preparation.iter().chain(&*lowering) {
            if record.results != Results::Proved {
                trusted.push(Trust::Lowering(record.name.clone()));
            }
        }
        trusted.extend(claims);

        Ok(Outcome {
            misfit: misfit(&state.graph, self.settings, state.figures, job.goal).err(),
            graph: state.graph,
            unlowered: is_lowered.then_some(unlowered),
            before: job.before,
            after: state.figures,
            goal: job.goal,
            records: preparation.into_iter().chain(state.records).collect(),
            results,
            trusted,
            times: BTreeMap::new(),
        })
    }

    /// Whether passes that are there only to save have changed the graph for less than would show in the runtime.
    ///
    /// That is known only after the lowering, when `fit` has long since chosen.
    fn gains_too_little(&self, outcome: &Outcome) -> bool {
        let Outcome {
            before, after, goal, ..
        } = outcome;
        let (Some(old), Some(new)) = (before.resident, after.resident) else {
            return false;
        };
        let is_change = |record: &&Record| record.changed.is_some() && !record.is_lowering;
        let changes: Vec<_> = outcome.records.iter().filter(is_change).collect();
        if changes.is_empty() || changes.iter().any(|record| record.insists) || self.rewrites_left.get() == 0 {
            return false;
        }
        if after.budgeted > before.budgeted {
            return true;
        }
        let asks_for_a_place =
            |record: &&Record| self.registry.get(&record.name).is_ok_and(|def| def.position.is_some());
        let has_budget = goal.bytes.is_some() || goal.process.is_some();
        let share = if has_budget {
            0.0
        } else {
            self.settings.target.least_gain()
        };
        let falls = |old: u64, new: u64| old.saturating_sub(new) as f64 > share * old as f64;
        !changes.iter().any(asks_for_a_place) && !falls(before.peak, after.peak) && !falls(old, new)
    }

    /// The figures that a graph would have after some passes, or `None` if the first changes nothing or one fails.
    ///
    /// This is for advice. They run at low effort and nothing is checked, which makes it quick, and so no graph comes of it.
    #[doc(hidden)]
    pub fn estimate(&self, graph: &Graph, pipeline: &Pipeline) -> Option<Figures> {
        let goal = self.goal_for(graph, Figures::of(&Analyses::new(graph, self.settings)));
        let mut trial = Trial::new(graph.clone(), self.registry, self.settings, goal);
        let passes = passes(pipeline);
        for (index, &pass) in passes.iter().enumerate() {
            trial.run(pass, &passes[index + 1..]).ok()?;
            trial.graph.revisions().lowest_change(graph.revisions())?;
        }
        Some(trial.figures())
    }

    pub(super) fn run_steps(&self, state: &mut State, steps: &[Step], goal: Goal, outer_later: &[Invocation]) -> Run {
        for (index, step) in steps.iter().enumerate() {
            let mut later = passes(&steps[index + 1..]);
            later.extend(outer_later);
            match step {
                Step::Pass(name, _) if self.is_idle(name, &state.graph) => {}
                Step::Pass(name, options) => self.run_pass(state, name, options, goal, &later)?,
                Step::Fixpoint(inner) => self.run_fixpoint(state, inner, goal, &later)?,
                Step::Fit(inner) => self.run_fit(state, inner, goal, &later)?,
            }
        }
        Ok(())
    }

    /// Whether a pass of the default pipeline is there only for graphs with several spaces, and this one has not.
    fn is_idle(&self, name: &str, graph: &Graph) -> bool {
        let decision = self.registry.get(name).ok().and_then(|def| def.decision);
        self.is_guarded && decision == Some(Decision::Spilling) && !graph.has_several_spaces()
    }

    fn run_fixpoint(&self, state: &mut State, steps: &[Step], goal: Goal, later: &[Invocation]) -> Run {
        for _ in 0..MAX_ROUNDS {
            let before = state.graph.clone();
            self.run_steps(state, steps, goal, later)?;
            if state.graph == before {
                return Ok(());
            }
        }
        state.note(
            "fixpoint",
            format!("stopped after {MAX_ROUNDS} rounds, with the graph still changing"),
        );
        Ok(())
    }
}

/// What is known of the results of all the passes that made `state` of `original`.
fn verdict(original: &Graph, state: &State) -> Results {
    let chain = state
        .records
        .iter()
        .map(|record| record.results.clone())
        .fold(Results::Proved, Results::and);
    // Each pass was held to the graph before it, so only a break in that chain calls for another look.
    if !state.records.iter().any(|record| record.changed_arithmetic) {
        return chain;
    }
    prove(original, &state.graph).map_or(chain, Results::from)
}
