//! Runs pipelines. Passes do not vouch for themselves: after each one the graph is verified, checked and measured.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::credit::{Ledger, charge_lowering};
use super::misfit::misfit;
use super::pipeline::{Invocation, passes};
use super::trial::Trial;
use super::{Context, Decision, Figures, Options, PassDef, Pipeline, Record, Registry, Step};
use crate::analysis::{Analyses, Cache};
use crate::check::{Proof, Results, Trust, check_storage, prove, same_interface, test_changes, trusted_claims};
use crate::ir::{Graph, Layer};
use crate::op::Repertoire;
use crate::{Error, Goal, Result, Settings, bail};

/// The most rounds of a `fixpoint`.
const MAX_ROUNDS: usize = 25;

type Observer<'a> = &'a dyn Fn(&Record, &Graph);

/// Runs pipelines of a registry's passes.
pub struct Manager<'a> {
    registry: &'a Registry,
    pub(super) settings: &'a Settings,
    observer: Option<Observer<'a>>,
    is_guarded: bool,
    pub(super) rewrites_left: Cell<u64>,
    /// How many attempts of `fit` came before the one that is running.
    pub(super) retries: Cell<u32>,
    times: RefCell<BTreeMap<String, Duration>>,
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
    cache: Cache,
    ledger: Ledger,
    pub figures: Figures,
    pub records: Vec<Record>,
    /// Whether the passes are those of the target's lowering, which the verdict takes on trust unless they are proved.
    is_lowering: bool,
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
    /// The graph must have passed [`Graph::require_sizes`] and [`check_storage`], and the pipeline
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

    fn run_pass(&self, state: &mut State, name: &str, options: &Options, goal: Goal, later: &[Invocation]) -> Run {
        let started = Instant::now();
        let before = state.graph.clone();
        let attempt = || {
            let def = self.registry.get(name)?;
            self.apply(state, &before, def, options, goal, later)
        };
        let result = catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|panic| Err(Error::of_panic(&*panic)));
        *self.times.borrow_mut().entry(name.into()).or_default() += started.elapsed();
        let record = result.map_err(|error| {
            let followers = later
                .iter()
                .map(|&(name, options)| Step::Pass(name.into(), options.clone()));
            let pipeline = [Step::Pass(name.into(), options.clone())]
                .into_iter()
                .chain(followers)
                .collect();
            let error = error.reworded(|cause| format!("the pass `{name}` {cause}"));

            Box::new(Failure {
                error,
                graph: before,
                pipeline,
                goal,
            })
        })?;
        if let Some(observer) = &self.observer {
            observer(&record, &state.graph);
        }
        state.figures = record.after;
        state.records.push(record);
        Ok(())
    }

    fn apply(
        &self,
        state: &mut State,
        before: &Graph,
        def: &PassDef,
        options: &Options,
        goal: Goal,
        later: &[Invocation],
    ) -> Result<Record> {
        let settings = self.settings;
        let rewrites_left = &self.rewrites_left;
        let record = RefCell::new(Record::new(&def.name, state.figures));
        let cache = Rc::new(Cache::new(state.cache.take()));
        let mut cx = Context {
            graph: &mut state.graph,
            cache: cache.clone(),
            settings,
            registry: self.registry,
            goal,
            later,
            record: &record,
            rewrites_left,
            retries: self.retries.get(),
        };
        def.build(options)
            .and_then(|pass| pass.run(&mut cx))
            .map_err(|error| error.within("failed"))?;
        let sharing = cx.sharing_to_come();

        let mut record = record.into_inner();
        record.is_lowering = state.is_lowering;
        record.changed = state.graph.revisions().lowest_change(before.revisions());
        if let Some(layer) = record.changed {
            Analyses::with_cache(&state.graph, settings, cache.clone()).forget_outdated();
            let proof = self
                .check(before, &mut state.graph, layer)
                .map_err(|error| error.within("broke the graph"))?;
            record.changed_arithmetic = proof.is_err();
            record.results = judge(def, before, state, proof)?;
            record.after = Figures::of(&Analyses::with_cache(&state.graph, settings, cache.clone()));
        }
        record.saved_bytes = state
            .ledger
            .credit(def, &record, [before, &state.graph], sharing, settings);
        state.cache = Rc::unwrap_or_clone(cache);
        Ok(record)
    }

    /// Fails if the graph is broken, and otherwise answers with the attempt to prove its results the same.
    fn check(&self, before: &Graph, after: &mut Graph, changed: Layer) -> Result<Result<Proof>> {
        if changed == Layer::Dataflow {
            after.edit().finish()?;
            after.edit().derive_sizes();
            after.require_sizes().map_err(|(_, error)| error)?;
            same_interface(before, after)?;
            Repertoire::of(before, self.settings.target).require_all(after)?;
        } else {
            after.verify()?;
        }
        self.settings.target.settle(after);
        check_storage(after, self.settings)?;
        Ok(if changed <= Layer::Order {
            prove(before, after)
        } else {
            Ok(Proof::Identical)
        })
    }
}

/// What is known of one pass's results. It fails where the pass has broken a promise.
fn judge(def: &PassDef, before: &Graph, after: &State, proof: Result<Proof>) -> Result<Results> {
    let gap = match proof {
        Ok(Proof::Reordered) if def.keeps_arithmetic => bail!("changed the results: sums are taken in another order"),
        Ok(proof) => return Ok(proof.into()),
        Err(gap) if def.keeps_arithmetic => return Err(gap.within("changed the results")),
        Err(gap) if after.is_lowering && !def.keeps_results => return Ok(Results::Unchecked(gap.message().into())),
        Err(gap) => gap,
    };
    let name = &def.name;
    match test_changes(before, &after.graph, &gap) {
        Ok(Results::Unchecked(why)) => Ok(Results::Unchecked(format!("{name} changed the arithmetic, and {why}"))),
        Ok(tested) => Ok(tested),
        Err(difference) if def.keeps_results => Err(difference.within("changed the results")),
        Err(difference) => Ok(Results::Unchecked(format!(
            "{name} changed the arithmetic, and the results: {}",
            difference.message()
        ))),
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
