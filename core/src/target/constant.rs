//! Targets without options or a cost model, which are described by constants alone.

use super::{Rules, Runtime, Target};
use crate::ir::Editor;
use crate::op::Site;
use crate::pass::{Decision, Registry};

#[derive(Clone, Copy)]
pub(super) struct Constants {
    scratch: fn(&Site) -> u64,
    skipped: &'static [&'static str],
    lowering: &'static str,
    joins_chunks: bool,
    reserves_outputs: bool,
    least_gain: f64,
    planner: Option<fn(&mut Editor)>,
    notes: &'static [&'static str],
}

impl Constants {
    const ARENA: Self = Self {
        scratch: |_| 0,
        skipped: &[],
        lowering: "",
        joins_chunks: false,
        reserves_outputs: false,
        least_gain: 0.1,
        planner: None,
        notes: &[],
    };
}

impl Runtime for Constants {
    fn honours(&self, decision: Decision) -> bool {
        !self.skipped.iter().any(|name| decision_of(name) == Some(decision))
    }

    fn scratch(&self, site: &Site) -> u64 {
        (self.scratch)(site)
    }

    fn settle(&self, edit: &mut Editor) {
        if let Some(planner) = self.planner {
            planner(edit);
        }
    }

    fn reserves_outputs(&self) -> bool {
        self.reserves_outputs
    }

    fn joins_chunks(&self) -> bool {
        self.joins_chunks
    }

    fn least_gain(&self) -> f64 {
        self.least_gain
    }

    fn lowering(&self) -> &'static str {
        self.lowering
    }

    fn notes(&self) -> &'static [&'static str] {
        self.notes
    }
}

fn decision_of(linked_pass: &str) -> Option<Decision> {
    Registry::linked().ok()?.get(linked_pass).ok()?.decision
}

/// A target from constants. Each setter stands for the method of [`Runtime`] that it names.
impl Target {
    /// A target that honours every decision and needs no scratch.
    pub const fn new(name: &'static str, about: &'static str) -> Self {
        Self {
            name,
            about,
            spelling: name,
            rules: Rules::Constant(Constants::ARENA),
        }
    }

    const fn constants(&self) -> Constants {
        match self.rules {
            Rules::Constant(constants) => constants,
            Rules::Configurable(_) | Rules::Configured(..) => Constants::ARENA,
        }
    }

    const fn with(self, constants: Constants) -> Self {
        assert!(
            matches!(self.rules, Rules::Constant(_)),
            "a target with a `Runtime` says all through that"
        );
        Self {
            rules: Rules::Constant(constants),
            ..self
        }
    }

    /// Sets [`Runtime::scratch`].
    pub const fn with_scratch(self, scratch: fn(&Site) -> u64) -> Self {
        let constants = self.constants();
        self.with(Constants { scratch, ..constants })
    }

    /// Names the passes whose work this runtime would undo. It then [honours](Runtime::honours) none of their decisions.
    pub const fn skipping(self, skipped: &'static [&'static str]) -> Self {
        let constants = self.constants();
        self.with(Constants { skipped, ..constants })
    }

    /// Sets [`Runtime::lowering`].
    pub const fn with_lowering(self, lowering: &'static str) -> Self {
        let constants = self.constants();
        self.with(Constants { lowering, ..constants })
    }

    /// Sets [`Runtime::settle`].
    pub const fn with_planner(self, planner: fn(&mut Editor)) -> Self {
        let constants = self.constants();
        self.with(Constants {
            planner: Some(planner),
            ..constants
        })
    }

    /// Whether the runtime's [own decisions](Runtime::settle) on storage replace those of the passes.
    pub fn has_planner(&self) -> bool {
        match self.rules {
            Rules::Constant(constants) => constants.planner.is_some(),
            _ => !self.honours(Decision::Sharing),
        }
    }

    /// Sets [`Runtime::notes`].
    pub const fn with_notes(self, notes: &'static [&'static str]) -> Self {
        let constants = self.constants();
        self.with(Constants { notes, ..constants })
    }

    /// Sets [`Runtime::reserves_outputs`].
    pub const fn reserving_outputs(self) -> Self {
        let constants = self.constants();
        self.with(Constants {
            reserves_outputs: true,
            ..constants
        })
    }

    /// Sets [`Runtime::least_gain`].
    pub const fn with_least_gain(self, least_gain: f64) -> Self {
        let constants = self.constants();
        self.with(Constants {
            least_gain,
            ..constants
        })
    }

    /// Says that this runtime keeps a result's chunks and joins them at the end, so that it holds the result twice.
    pub const fn joining_chunks(self) -> Self {
        let constants = self.constants();
        self.with(Constants {
            joins_chunks: true,
            ..constants
        })
    }

    /// Whether it [joins chunks](Self::joining_chunks), rather than write each into its place.
    pub fn joins_chunks(&self) -> bool {
        self.runtime().joins_chunks()
    }

    /// Whether this runtime would undo the work of the named pass.
    pub fn skips(&self, pass: &str) -> bool {
        self.names_as_skipped(pass) || decision_of(pass).is_some_and(|decision| !self.honours(decision))
    }

    pub(crate) fn names_as_skipped(&self, pass: &str) -> bool {
        self.constants().skipped.contains(&pass)
    }
}
