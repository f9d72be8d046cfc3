//! Runs passes on a copy of a graph to see what comes of them: at low effort, unchecked and off the record.

use std::cell::RefCell;
use std::rc::Rc;

use super::pipeline::Invocation;
use super::{Context, Figures, Record, Registry};
use crate::analysis::{Analyses, Cache};
use crate::ir::Graph;
use crate::{Effort, Goal, Result, Settings};

pub(super) struct Trial<'a> {
    pub graph: Graph,
    cache: Rc<Cache>,
    registry: &'a Registry,
    settings: Settings,
    goal: Goal,
    /// How many attempts of `fit` came before the one that asks.
    pub retries: u32,
}

impl<'a> Trial<'a> {
    pub fn new(mut graph: Graph, registry: &'a Registry, settings: &Settings, goal: Goal) -> Self {
        let mut settings = settings.clone();
        settings.effort = Effort::Low;
        settings.watcher = None;
        settings.target.settle(&mut graph);
        Self {
            graph,
            cache: Rc::default(),
            registry,
            settings,
            goal,
            retries: 0,
        }
    }

    /// Runs one pass, which may count on the `later` ones. Each finds the graph settled, as it would in its own turn.
    pub fn run(&mut self, (name, options): Invocation, later: &[Invocation]) -> Result<()> {
        let pass = self.registry.get(name)?.build(options)?;
        let before = self.graph.revisions();
        pass.run(&mut Context {
            graph: &mut self.graph,
            cache: self.cache.clone(),
            settings: &self.settings,
            registry: self.registry,
            goal: self.goal,
            later,
            record: &RefCell::new(Record::new(
                name,
                Figures {
                    peak: 0,
                    arena: None,
                    cost: None,
                    resident: None,
                    process: None,
                    budgeted: None,
                },
            )),
            rewrites_left: &u64::MAX.into(),
            retries: self.retries,
        })?;
        if self.graph.revisions() != before {
            self.settings.target.settle(&mut self.graph);
        }
        Ok(())
    }

    /// What the graph comes to on the target.
    pub fn figures(self) -> Figures {
        Figures::of(&Analyses::with_cache(&self.graph, &self.settings, self.cache))
    }
}
