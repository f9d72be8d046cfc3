//! What the manager notes about each run of a pass.

use std::collections::BTreeMap;

use crate::analysis::{Analyses, Cost, Timeline};
use crate::check::Results;
use crate::ir::Layer;

/// The figures by which plans are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Figures {
    /// The most bytes live at once.
    pub peak: u64,
    /// The size of the arena, once there is one.
    pub arena: Option<u64>,
    /// The total [`Cost`].
    pub cost: Option<f64>,
    /// What the target's runtime is [predicted](crate::Runtime::resident) to take, beyond the loaded model.
    pub resident: Option<u64>,
    /// What a whole [process](crate::Runtime::process) should stay within.
    pub process: Option<u64>,
    /// What the runtime takes, where that is [what a budget is on](crate::Runtime::budgets_resident).
    pub(super) budgeted: Option<u64>,
}

impl Figures {
    /// Measures a graph.
    pub fn of(analyses: &Analyses) -> Self {
        let target = analyses.settings().target;
        let resident = target.resident(analyses);
        let arena = analyses.graph().arena().map(|arena| arena.bytes);
        Self {
            peak: analyses.get::<Timeline>().peak(),
            arena,
            cost: analyses.get::<Cost>().total(),
            resident,
            process: resident.and_then(|resident| target.process(analyses.graph(), resident)),
            budgeted: resident.filter(|_| target.budgets_resident()),
        }
    }

    /// What a budget applies to: what the runtime really takes if it says so, or else the arena, or else the peak.
    pub fn bytes(&self) -> u64 {
        self.budgeted.or(self.arena).unwrap_or(self.peak)
    }
}

/// Something that a pass has to say, most often why it left something undone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remark {
    /// The label of the node that it is about, unless it is about the whole graph.
    pub node: Option<String>,
    /// The words.
    pub message: String,
}

/// One run of one pass.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// The pass.
    pub name: String,
    /// The graph as the pass found it.
    pub before: Figures,
    /// The graph as the pass left it.
    pub after: Figures,
    /// The bytes by which it lowers the peak, once later passes have decided the sharing and the target has lowered
    /// the graph. It is negative where the pass raises the peak.
    pub saved_bytes: i64,
    /// The lowest layer that it changed, if any.
    pub changed: Option<Layer>,
    /// Its counts, by what they count.
    pub statistics: BTreeMap<String, u64>,
    /// What it had to say.
    pub remarks: Vec<Remark>,
    /// Whether it changed the computation in a way that the checker cannot follow.
    pub changed_arithmetic: bool,
    /// What is known of whether it kept the results.
    pub results: Results,
    /// Whether it ran as a part of the target's lowering.
    pub is_lowering: bool,
    /// Whether its changes must stay even if the plan comes out worse.
    pub(super) insists: bool,
}

impl Record {
    pub(super) fn new(name: &str, figures: Figures) -> Self {
        Self {
            name: name.into(),
            before: figures,
            after: figures,
            saved_bytes: 0,
            changed: None,
            statistics: BTreeMap::new(),
            remarks: Vec::new(),
            changed_arithmetic: false,
            results: Results::Proved,
            is_lowering: false,
            insists: false,
        }
    }

    /// That of a group of passes which only has something to say.
    pub(super) fn remarking(group: &str, figures: Figures, message: String) -> Self {
        Self {
            remarks: vec![Remark { node: None, message }],
            ..Self::new(group, figures)
        }
    }
}
