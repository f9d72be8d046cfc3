//! The kinds of decision that passes make. Passes and targets speak of these, and never of each other's names.

use std::rc::Rc;

use super::trial::Trial;
use super::{Options, Pass, Registry};
use crate::ir::{Graph, Share};
use crate::{Goal, Result, Settings};

/// Something that a pass [decides](super::PassDef::decides), and that a target may or may not [honour](crate::Runtime::honours).
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// Which nodes that compute the same become one.
    Merging,
    /// The order of the steps.
    Order,
    /// Which regions are computed piece by piece.
    Tiling,
    /// Which nodes run as one kernel.
    Fusion,
    /// Which values are computed again rather than held.
    Recomputation,
    /// Which values share a buffer.
    Sharing,
    /// Where the buffers lie in the arena.
    Offsets,
    /// Which values are moved to another space, and when they come back.
    Spilling,
}

/// How much a planner is going to change a graph, which limits the sharing that it can count on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// Not at all.
    Nothing,
    /// It will lower the peak. So no operand is assembled in place, which pays only while a later step is high.
    Peak,
    /// It will reorder the steps. That leaves the views which are never worse than a copy, and all within subgraphs.
    Order,
}

/// The pass that is going to decide on sharing, as an earlier one sees it. [`Context::sharing_to_come`](super::Context::sharing_to_come) gives it.
#[derive(Clone)]
pub struct SharingToCome {
    pass: Rc<dyn Pass>,
    name: String,
    options: Options,
    registry: Registry,
}

impl SharingToCome {
    /// The sharing that a pass decides with these options.
    #[doc(hidden)]
    pub fn of(registry: &Registry, name: &str, options: &Options) -> Result<Self> {
        let pass = registry.get(name)?.build(options)?.into();
        Ok(Self {
            pass,
            name: name.into(),
            options: options.clone(),
            registry: registry.clone(),
        })
    }

    /// A copy of `graph` with the sharing that it will get, as far as that survives the `change`.
    pub fn applied_to(&self, graph: &Graph, settings: &Settings, change: Change) -> Graph {
        self.pass
            .foresee_sharing(graph, settings, change)
            .unwrap_or_else(|| self.tried_out(graph, settings, change))
    }

    fn tried_out(&self, graph: &Graph, settings: &Settings, change: Change) -> Graph {
        let mut trial = Trial::new(graph.clone(), &self.registry, settings, Goal::NONE);
        // Its failure is reported when it runs in its own turn.
        if trial.run((&self.name, &self.options), &[]).is_err() {
            return graph.clone();
        }
        let mut shared = trial.graph;
        if change != Change::Nothing {
            for id in shared.order() {
                let node = shared.node(id);
                let decided = node
                    .results()
                    .filter_map(|(index, _)| Some((index, node.decided_share(index)?)));
                let lasting = decided.filter(|(_, share)| change == Change::Peak || matches!(share, Share::View(_)));
                let shares = lasting.collect();
                shared.edit().set_sharing(id, shares, []);
            }
        }
        shared
    }
}
