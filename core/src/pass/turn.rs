//! One pass's turn. Passes do not vouch for themselves: after each one the graph is verified, checked and measured.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Instant;

use super::manager::{Failure, Manager, Run, State};
use super::pipeline::Invocation;
use super::{Context, Figures, Options, PassDef, Record, Step};
use crate::analysis::{Analyses, Cache};
use crate::check::{Proof, Results, check_storage, prove, same_interface, test_changes};
use crate::ir::{Graph, Layer};
use crate::op::Repertoire;
use crate::{Error, Goal, Result, bail};

impl Manager<'_> {
    pub(super) fn run_pass(
        &self,
        state: &mut State,
        name: &str,
        options: &Options,
        goal: Goal,
        later: &[Invocation],
    ) -> Run {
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
