//! What a running pass sees and can do.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::rc::Rc;

use super::pipeline::{Invocation, Pipeline, passes};
use super::trial::Trial;
use super::{Decision, Figures, Options, Pass, PassDef, Record, Registry, Remark, SharingToCome};
use crate::analysis::{Analyses, Analysis, Cache};
use crate::ir::{Editor, Graph, NodeId};
use crate::{Goal, Result, Settings, Work};

/// A pass's one door to the graph, its analyses and the report.
pub struct Context<'a> {
    pub(super) graph: &'a mut Graph,
    pub(super) cache: Rc<Cache>,
    pub(super) settings: &'a Settings,
    pub(super) registry: &'a Registry,
    pub(super) goal: Goal,
    pub(super) later: &'a [Invocation<'a>],
    pub(super) record: &'a RefCell<Record>,
    pub(super) rewrites_left: &'a Cell<u64>,
    pub(super) retries: u32,
}

impl Context<'_> {
    /// The graph as it stands.
    pub fn graph(&self) -> &Graph {
        self.graph
    }

    /// The assumptions that memory is counted under.
    pub fn settings(&self) -> &Settings {
        self.settings
    }

    /// What to aim for. Within `fit`, that may be less memory than the user's budget.
    pub fn goal(&self) -> Goal {
        self.goal
    }

    /// An analysis of the graph as it stands. It stays usable after an edit, but then describes the past.
    pub fn analysis<A: Analysis>(&self) -> Rc<A> {
        self.analyses().get()
    }

    /// All analyses of the graph as it stands.
    pub fn analyses(&self) -> Analyses<'_> {
        Analyses::with_cache(self.graph, self.settings, self.cache.clone())
    }

    /// Whether a later pass of the pipeline makes this decision, so that this one may count on it.
    pub fn will_decide(&self, decision: Decision) -> bool {
        self.later_pass(decision).is_some()
    }

    /// Whether a later pass is going to move values to another space, so that this one need not meet the budget alone.
    pub fn will_spill(&self) -> bool {
        self.graph.has_several_spaces() && self.will_decide(Decision::Spilling)
    }

    /// The later pass that decides on sharing, if there is one. Planning with its sharing makes a planner accurate.
    pub fn sharing_to_come(&self) -> Option<SharingToCome> {
        let (def, options) = self.later_pass(Decision::Sharing)?;
        SharingToCome::of(self.registry, &def.name, options).ok()
    }

    fn later_pass(&self, decision: Decision) -> Option<(&PassDef, &Options)> {
        let mut later = self
            .later
            .iter()
            .filter_map(|&(name, options)| Some((self.registry.get(name).ok()?, options)));
        later.find(|(def, _)| def.decision == Some(decision))
    }

    /// Whether the pipeline runs the named pass after this one. [`Self::will_decide`] also knows of its stand-ins.
    pub fn runs_later(&self, pass: &str) -> bool {
        self.later.iter().any(|(name, _)| *name == pass)
    }

    /// What `graph` would come to if it went on through the later passes and the target's lowering, so that a pass
    /// can compare plans.
    ///
    /// It is an estimate: they run at low effort and unchecked, and later passes that may change the arithmetic are left
    /// out.
    pub fn outlook(&self, graph: Graph) -> Result<Figures> {
        let mut trial = Trial::new(graph, self.registry, self.settings, self.goal);
        trial.retries = self.retries;
        for (index, &(name, options)) in self.later.iter().enumerate() {
            if self.registry.get(name)?.keeps_arithmetic {
                trial.run((name, options), &self.later[index + 1..])?;
            }
        }
        let lowering: Pipeline = self.settings.target.lowering().parse()?;
        for pass in passes(&lowering) {
            trial.run(pass, &[])?;
        }
        Ok(trial.figures())
    }

    /// The allowance for a search that takes `units` at default effort. It halves each time that `fit` tries again.
    pub fn work(&self, units: u64) -> Work {
        self.settings.work(&self.record.borrow().name, units >> self.retries)
    }

    /// Makes one rewrite, and counts it under `what`, such as `"nodes merged"`, if it changes anything.
    ///
    /// Past `--rewrite-limit` the edits are not made and the answer is `None`, so the graph must be valid after each
    /// rewrite.
    pub fn rewrite<T>(&mut self, what: &str, edits: impl FnOnce(&mut Editor) -> Result<T>) -> Result<Option<T>> {
        self.rewrite_many(what, 1, edits)
    }

    /// Makes one [rewrite](Self::rewrite) that counts as `count` of `what`, as fusing counts the nodes that it fuses.
    pub fn rewrite_many<T>(
        &mut self,
        what: &str,
        count: usize,
        edits: impl FnOnce(&mut Editor) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.rewrites_left.get() == 0 {
            return Ok(None);
        }
        let before = self.graph.revisions();
        let result = edits(&mut self.graph.edit())?;
        if self.graph.revisions() != before {
            self.rewrites_left.set(self.rewrites_left.get() - 1);
            self.count(what, count as u64);
            if self.rewrites_left.get() == 0 {
                let last = if what.is_empty() {
                    String::new()
                } else {
                    format!("; the last rewrite was one of: {what}")
                };
                self.note(format!("the rewrite limit is reached{last}"));
            }
        }
        Ok(Some(result))
    }

    /// Says that this pass's changes are needed, as when it legalizes ops. Neither `fit` nor the default pipeline will
    /// then go back to the graph before them, even if that was smaller.
    pub fn insist(&self) {
        self.record.borrow_mut().insists = true;
    }

    /// Adds to one of the pass's statistics. An empty `what` is not shown.
    pub fn count(&self, what: &str, count: u64) {
        if !what.is_empty() && count > 0 {
            *self.record.borrow_mut().statistics.entry(what.into()).or_default() += count;
        }
    }

    /// Says something about a node, such as why it was left alone.
    pub fn remark(&self, node: NodeId, message: impl Display) {
        let remark = Remark {
            node: Some(self.graph.label(node).into()),
            message: message.to_string(),
        };
        self.record.borrow_mut().remarks.push(remark);
    }

    /// Says something about the whole graph.
    pub fn note(&self, message: impl Display) {
        self.record.borrow_mut().remarks.push(Remark {
            node: None,
            message: message.to_string(),
        });
    }

    /// Runs the pass that [makes a kind of decision](Registry::decider), if there is one, as a part of this pass.
    ///
    /// A lowering needs that, since its edits drop the decisions on storage.
    pub fn decide(&mut self, decision: Decision) -> Result<()> {
        match self.registry.decider(decision) {
            Some(def) => def.build(&Options::new())?.run(self),
            None => Ok(()),
        }
    }

    /// Runs `pass` on each subgraph of this graph, except those of groups, which run as one sweep.
    ///
    /// A pass calls this with itself in order to work at every depth. Subgraphs have no budget of their own.
    pub fn run_on_bodies(&mut self, pass: &dyn Pass) -> Result<()> {
        let is_nested = |&id: &NodeId| !self.graph.node(id).bodies.is_empty() && self.graph.site(id).group().is_none();
        let nested: Vec<_> = self.graph.nodes().map(|(id, _)| id).filter(is_nested).collect();
        let settings = self.settings.for_body();
        for id in nested {
            for (name, body) in self.graph.node(id).bodies.clone() {
                let mut body = Graph::clone(&body);
                let earlier = self.record.borrow().remarks.len();
                pass.run(&mut Context {
                    graph: &mut body,
                    cache: Rc::default(),
                    settings: &settings,
                    goal: Goal::NONE,
                    ..*self
                })?;
                for remark in &mut self.record.borrow_mut().remarks[earlier..] {
                    remark
                        .node
                        .get_or_insert_with(|| format!("{name} of {}", self.graph.label(id)));
                }
                body.edit().finish()?;
                self.graph.edit().set_body(id, &name, body);
            }
        }
        Ok(())
    }
}
