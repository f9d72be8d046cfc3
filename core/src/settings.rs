//! What the user asks of a run, and how plans rank against it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::ir::{Graph, Space};
use crate::pass::Figures;
use crate::units::{parse_bytes, parse_percent};
use crate::{Error, Result, Target, Watcher, Work};

/// The extra cost allowed, in percent, when the user names neither a budget nor an overhead.
const DEFAULT_OVERHEAD: f64 = 5.0;

/// The assumptions and aims that analyses and passes work under.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// The runtime whose rules apply.
    pub target: &'static Target,
    /// Whether inputs must stay intact to the end, rather than be reused after their last reader.
    pub keep_inputs: bool,
    /// What offsets in the arena are multiples of.
    pub alignment: u64,
    /// The memory to fit into.
    pub budget: Option<Budget>,
    /// The memory that a whole process in the target's runtime must fit into, with weights, loading and allocator.
    pub process_budget: Option<u64>,
    /// The extra cost allowed, in percent.
    pub max_overhead: Option<f64>,
    /// Whether passes must leave the order of floating-point arithmetic as it is.
    pub exact: bool,
    /// How long searches go on.
    pub effort: Effort,
    /// Follows searches, and may cut them short.
    pub watcher: Option<Watcher>,
    /// The spaces that the user declares. They go before the target's, and those before a graph's own.
    pub spaces: Vec<Space>,
    /// The space that analyses count, unless it is the main one.
    space: Option<Arc<str>>,
    is_for_body: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            target: Target::arena(),
            keep_inputs: false,
            alignment: 64,
            budget: None,
            process_budget: None,
            max_overhead: None,
            exact: false,
            effort: Effort::Default,
            watcher: None,
            spaces: Vec::new(),
            space: None,
            is_for_body: false,
        }
    }
}

impl Settings {
    /// The default settings for a target, with its alignment and its budget.
    pub fn for_target(target: &'static Target) -> Self {
        Self {
            target,
            alignment: target.alignment(),
            budget: target.budget().map(Budget::Bytes),
            ..Self::default()
        }
    }

    /// The goal for a graph with this peak and cost.
    pub fn goal(&self, peak: u64, cost: f64) -> Goal {
        let is_unbounded = self.budget.is_none() && self.process_budget.is_none();
        let overhead = self.max_overhead.or(is_unbounded.then_some(DEFAULT_OVERHEAD));
        Goal {
            bytes: self.budget.map(|budget| budget.bytes(peak)),
            cost: overhead.map(|percent| cost + cost * percent / 100.0),
            process: self.process_budget,
        }
    }

    /// Likewise, but within the capacity that the graph declares for its main space.
    pub(crate) fn goal_for(&self, graph: &Graph, peak: u64, cost: f64) -> Goal {
        let mut settings = self.clone();
        if let Some(capacity) = graph.space(Space::MAIN).and_then(|main| main.capacity) {
            let budget = self.budget.map_or(capacity, |budget| budget.bytes(peak));
            settings.budget = Some(Budget::Bytes(budget.min(capacity)));
        }
        settings.goal(peak, cost)
    }

    /// Declares the target's spaces and the user's in a graph. All else reads them from there.
    pub fn declare_spaces(&self, graph: &mut Graph) {
        let mut of_target = self.target.spaces();
        of_target.retain(|space| self.spaces.iter().all(|other| other.name != space.name));
        for space in of_target.into_iter().chain(self.spaces.iter().cloned()) {
            graph.edit().declare_space(space);
        }
    }

    /// The settings under which analyses count another space. Whatever lies elsewhere is then apart.
    pub fn in_space(&self, space: &str) -> Self {
        Self {
            space: Some(space.into()),
            ..self.clone()
        }
    }

    /// The space that analyses count.
    pub fn space(&self) -> &str {
        self.space.as_deref().unwrap_or(Space::MAIN)
    }

    /// Whether these are the settings [within a subgraph](Self::for_body).
    pub fn is_for_body(&self) -> bool {
        self.is_for_body
    }

    /// The settings within a subgraph, whose inputs belong to its node.
    pub fn for_body(&self) -> Self {
        Self {
            keep_inputs: false,
            is_for_body: true,
            ..self.clone()
        }
    }

    /// Whether outputs are live from the first step, as they are where the target [sets them apart].
    ///
    /// [sets them apart]: crate::Runtime::reserves_outputs
    pub fn reserves_outputs(&self) -> bool {
        self.target.reserves_outputs() && !self.is_for_body
    }

    /// The allowance for the search called `name`, which takes `units` at default effort.
    pub fn work(&self, name: &str, units: u64) -> Work {
        let units = match self.effort {
            Effort::Low => units / 30,
            Effort::Default => units,
            Effort::High => units.saturating_mul(10),
        };
        Work::watched(units, name, self.watcher.as_ref())
    }
}

/// A limit on memory.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Budget {
    /// This many bytes.
    Bytes(u64),
    /// This percentage of the peak before any pass ran.
    Percent(f64),
}

impl Budget {
    /// The limit in bytes, where a percentage is of `peak`.
    pub fn bytes(self, peak: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            // In integers, so that 100% is the peak itself however large that is.
            Self::Percent(percent) => {
                let bytes = u128::from(peak).saturating_mul((percent * 1e7).round() as u128) / 1_000_000_000;
                bytes.try_into().unwrap_or(u64::MAX)
            }
        }
    }
}

impl FromStr for Budget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('%') {
            return parse_percent(text).map(Self::Percent);
        }
        let bytes = parse_bytes(text).map_err(|error| error.with_help("write 512MiB, 0.5GB, 1048576 or 60%"))?;
        Ok(Self::Bytes(bytes))
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, "{bytes}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// How much work searches may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effort {
    /// A thirtieth of the default.
    Low,
    /// Enough for the figures in the manual.
    #[default]
    Default,
    /// Ten times the default.
    High,
}

impl Effort {
    const NAMES: [(&str, Self); 3] = [("low", Self::Low), ("default", Self::Default), ("high", Self::High)];
}

impl FromStr for Effort {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::NAMES.iter().find(|(name, _)| *name == text);
        found
            .map(|(_, effort)| *effort)
            .ok_or_else(|| Error::unknown("effort", text, Self::NAMES.map(|(name, _)| name)))
    }
}

impl fmt::Display for Effort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(Self::NAMES[*self as usize].0)
    }
}

/// The limits that a plan should keep, in absolute terms.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Goal {
    /// The most memory. With it the cheapest plan wins, and without it the smallest.
    pub bytes: Option<u64>,
    /// The highest total cost.
    pub cost: Option<f64>,
    /// The most memory of a whole process in the target's runtime. With it, too, the cheapest plan wins.
    pub process: Option<u64>,
}

impl Goal {
    /// No limits.
    pub(crate) const NONE: Self = Self {
        bytes: None,
        cost: None,
        process: None,
    };

    /// Whether a plan keeps to the limit on the whole process, or there is none.
    pub fn admits_process(&self, figures: &Figures) -> bool {
        self.process
            .is_none_or(|limit| figures.process.is_some_and(|process| process <= limit))
    }

    /// A key by which better plans sort first.
    pub fn rank(&self, bytes: u64, cost: f64) -> impl PartialOrd + use<> {
        // Sums of fractional costs differ in their last bits with the order of the steps.
        let cost_over = self.cost.map_or(0.0, |limit| (cost - limit * (1.0 + 1e-12)).max(0.0));
        let bytes_over = bytes.saturating_sub(self.bytes.unwrap_or(0));
        (cost_over, bytes_over, cost, bytes)
    }
}
