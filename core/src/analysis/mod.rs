//! Analyses: read-only facts about a graph, computed on first use and kept until an edit outdates them.

mod aliasing;
mod cost;
mod dependencies;
mod flights;
mod levels;
mod liveness;
mod lower_bound;
mod needed;
mod spans;
mod timeline;
mod traffic;
mod uses;

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::rc::Rc;

pub use aliasing::{Address, Aliasing, Buffer, Storage};
pub use cost::Cost;
pub use dependencies::{Dependencies, Dependency, Vertex};
pub use flights::{Flight, Flights};
pub use levels::Levels;
pub use liveness::{LiveBuffer, Liveness, Owner};
pub use lower_bound::LowerBound;
pub use needed::Needed;
use rustc_hash::FxHashMap;
use serde_json::Value;
pub use spans::{Span, Spans};
pub use timeline::Timeline;
pub use traffic::{SpaceFigures, Traffic};
pub use uses::Uses;

use crate::ir::{Graph, Layer, NodeId, Revisions};
use crate::registry::{Registered, Table};
use crate::{Result, Settings};

/// A fact about a whole graph.
pub trait Analysis: Any {
    /// The highest layer that it reads, through other analyses too. Edits above that layer leave it valid.
    const READS: Layer = Layer::Offsets;

    /// Works it out.
    fn compute(analyses: &Analyses) -> Self;

    /// The result as text, for `lowtide report --analysis`.
    fn describe(&self, graph: &Graph) -> String;

    /// The result for programs, with nodes and values by name. Unless it has more to say, that is its text.
    fn to_json(&self, graph: &Graph) -> Value {
        self.describe(graph).into()
    }
}

/// A computed analysis, with the state of the graph that it saw.
#[derive(Clone)]
pub(crate) struct Cached {
    analysis: Rc<dyn Any>,
    reads: Layer,
    seen: Revisions,
}

impl Cached {
    fn holds_at(&self, now: Revisions) -> bool {
        now.lowest_change(self.seen).is_none_or(|layer| layer > self.reads)
    }
}

pub(crate) type Cache = RefCell<FxHashMap<TypeId, Cached>>;

/// The analyses of one graph under one set of assumptions.
pub struct Analyses<'a> {
    graph: &'a Graph,
    settings: &'a Settings,
    cache: Rc<Cache>,
}

impl<'a> Analyses<'a> {
    /// Analyses of a graph that has passed [`Graph::require_sizes`].
    pub fn new(graph: &'a Graph, settings: &'a Settings) -> Self {
        Self::with_cache(graph, settings, Rc::default())
    }

    pub(crate) fn with_cache(graph: &'a Graph, settings: &'a Settings, cache: Rc<Cache>) -> Self {
        Self { graph, settings, cache }
    }

    /// The analyses of an edited copy of the graph. What the edits have not outdated is not worked out again.
    pub fn of_copy<'b>(&self, copy: &'b Graph) -> Analyses<'b>
    where
        'a: 'b,
    {
        let cache = if copy.revisions() == self.graph.revisions() {
            self.cache.clone()
        } else {
            Rc::new(Cache::clone(&self.cache))
        };
        Analyses::with_cache(copy, self.settings, cache)
    }

    /// The graph.
    pub fn graph(&self) -> &'a Graph {
        self.graph
    }

    /// The assumptions.
    pub fn settings(&self) -> &'a Settings {
        self.settings
    }

    /// What a node costs on the target.
    pub fn cost(&self, id: NodeId) -> Option<f64> {
        self.graph.site(id).on(self.settings.target).cost()
    }

    /// An analysis, from the cache if no edit has reached the layers that it reads.
    pub fn get<A: Analysis>(&self) -> Rc<A> {
        let now = self.graph.revisions();
        let cached = self.cache.borrow().get(&TypeId::of::<A>()).cloned();
        if let Some(cached) = cached.filter(|cached| cached.holds_at(now))
            && let Ok(analysis) = cached.analysis.downcast()
        {
            return analysis;
        }
        self.forget_outdated();
        let analysis = Rc::new(A::compute(self));
        let cached = Cached {
            analysis: analysis.clone(),
            reads: A::READS,
            seen: now,
        };
        self.cache.borrow_mut().insert(TypeId::of::<A>(), cached);
        analysis
    }

    /// Frees the analyses that an edit has outdated.
    pub(crate) fn forget_outdated(&self) {
        let now = self.graph.revisions();
        self.cache.borrow_mut().retain(|_, cached| cached.holds_at(now));
    }
}

/// A registered analysis. [`register_analysis!`](crate::register_analysis) makes one.
pub struct AnalysisDef {
    name: &'static str,
    about: &'static str,
    origin: &'static str,
    describe: fn(&Analyses) -> String,
    to_json: fn(&Analyses) -> Value,
}

inventory::collect!(AnalysisDef);

/// Registers an [`Analysis`](crate::analysis::Analysis) under a name, with one line on what it finds.
#[macro_export]
macro_rules! register_analysis {
    ($name:literal, $analysis:ty, $about:literal) => {
        $crate::inventory::submit!($crate::analysis::AnalysisDef::new::<$analysis>(
            $name,
            $about,
            env!("CARGO_PKG_NAME")
        ));
    };
}

impl Registered for AnalysisDef {
    const KIND: [&str; 2] = ["analysis", "analyses"];

    fn name(&self) -> &str {
        self.name
    }

    fn origin(&self) -> Option<&str> {
        Some(self.origin)
    }
}

impl AnalysisDef {
    #[doc(hidden)]
    pub const fn new<A: Analysis>(name: &'static str, about: &'static str, origin: &'static str) -> Self {
        Self {
            name,
            about,
            origin,
            describe: |analyses| analyses.get::<A>().describe(analyses.graph),
            to_json: |analyses| analyses.get::<A>().to_json(analyses.graph),
        }
    }

    /// Every registered analysis, by name. Two with one name are an error.
    pub fn all() -> Result<Vec<&'static Self>> {
        let table = Self::table();
        table.require_distinct()?;
        Ok(table.iter().copied().collect())
    }

    /// The registered analysis of this name.
    pub fn named(name: &str) -> Result<&'static Self> {
        Self::table().get(name).copied()
    }

    fn table() -> Table<&'static Self> {
        inventory::iter::<Self>().collect()
    }

    /// What `--analysis` calls it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// One line on what it finds.
    pub fn about(&self) -> &'static str {
        self.about
    }

    /// The crate that registered it.
    pub fn origin(&self) -> &'static str {
        self.origin
    }

    /// Runs it, and gives the result as text.
    pub fn describe(&self, analyses: &Analyses) -> String {
        (self.describe)(analyses)
    }

    /// Runs it, and gives the result for programs.
    pub fn to_json(&self, analyses: &Analyses) -> Value {
        (self.to_json)(analyses)
    }
}
