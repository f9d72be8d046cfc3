//! Targets: the rules of the runtime that a plan is made for.

use crate::ir::{DType, Editor, Graph};
use crate::op::Site;
use crate::{Error, Result};

/// A runtime's rules. They apply to the graph before and after alike.
#[derive(Debug)]
pub struct Target {
    name: &'static str,
    about: &'static str,
    scratch: fn(&Site) -> u64,
    kernels: fn(&str, usize, DType) -> bool,
    skipped: &'static [&'static str],
    lowering: &'static str,
    joins_chunks: bool,
    pub(crate) reserves_outputs: bool,
    least_gain: f64,
    planner: Option<fn(&mut Editor)>,
    notes: &'static [&'static str],
}

inventory::collect!(&'static Target);

/// Registers a [`Target`], which `--target` then selects by name.
#[macro_export]
macro_rules! register_target {
    ($target:expr) => {
        $crate::inventory::submit!(&const { $target } as &'static $crate::Target);
    };
}

static ARENA: Target = Target::new("arena", "one block of memory, with every decision of the plan honoured");

inventory::submit!(&ARENA);

impl Target {
    /// A target that honours every decision and needs no scratch.
    pub const fn new(name: &'static str, about: &'static str) -> Self {
        Self {
            name,
            about,
            scratch: |_| 0,
            kernels: |_, _, _| true,
            skipped: &[],
            lowering: "",
            joins_chunks: false,
            reserves_outputs: false,
            least_gain: 0.1,
            planner: None,
            notes: &[],
        }
    }

    /// Sets the bytes that this runtime's kernel for a node needs besides the node's own workspace.
    pub const fn with_scratch(self, scratch: fn(&Site) -> u64) -> Self {
        Self { scratch, ..self }
    }

    /// Says whether this runtime has a kernel for an op whose operand in a slot has an element type.
    ///
    /// No pass may add a node that it has none for.
    pub const fn with_kernels(self, has_kernel: fn(&str, usize, DType) -> bool) -> Self {
        Self { kernels: has_kernel, ..self }
    }

    /// See [`Self::with_kernels`].
    pub fn has_kernel(&self, op: &str, slot: usize, dtype: DType) -> bool {
        (self.kernels)(op, slot, dtype)
    }

    /// Names the passes whose work this runtime would undo. The default pipeline leaves them out.
    pub const fn skipping(self, skipped: &'static [&'static str]) -> Self {
        Self { skipped, ..self }
    }

    /// Sets the pipeline that runs last, before the checker, to put a graph into the form this runtime needs.
    pub const fn with_lowering(self, lowering: &'static str) -> Self {
        Self { lowering, ..self }
    }

    /// For a runtime that decides on storage by itself, sets the function that records what it would decide.
    pub const fn with_planner(self, planner: fn(&mut Editor)) -> Self {
        Self { planner: Some(planner), ..self }
    }

    /// Whether it has [a planner](Self::with_planner), whose decisions on storage replace those of the passes.
    pub fn has_planner(&self) -> bool {
        self.planner.is_some()
    }

    /// Sets what every report for this runtime should tell its reader.
    pub const fn with_notes(self, notes: &'static [&'static str]) -> Self {
        Self { notes, ..self }
    }

    /// What every report for this runtime should tell its reader.
    pub fn notes(&self) -> &'static [&'static str] {
        self.notes
    }

    /// Puts the runtime's own decisions on storage, if it makes any, in the place of a graph's.
    ///
    /// The manager does this before the first pass and after each, so no figure counts on anything else.
    pub fn settle(&self, graph: &mut Graph) {
        self.planner.iter().for_each(|planner| planner(&mut graph.edit()));
    }

    /// Says that no other value ever uses the memory of an output, so that outputs count from the first step.
    pub const fn reserving_outputs(self) -> Self {
        Self { reserves_outputs: true, ..self }
    }

    /// Sets the share of the temporaries that a change must save to show in this runtime's real memory.
    pub const fn with_least_gain(self, least_gain: f64) -> Self {
        Self { least_gain, ..self }
    }

    /// See [`Self::with_least_gain`]. It is a tenth by default.
    pub fn least_gain(&self) -> f64 {
        self.least_gain
    }

    /// Says that this runtime keeps a result's chunks and joins them at the end, so that it holds the result twice.
    pub const fn joining_chunks(self) -> Self {
        Self { joins_chunks: true, ..self }
    }

    /// Whether it [joins chunks](Self::joining_chunks), rather than write each into its place.
    pub fn joins_chunks(&self) -> bool {
        self.joins_chunks
    }

    /// The default target.
    pub fn arena() -> &'static Self {
        &ARENA
    }

    /// Every registered target, by name.
    pub fn all() -> Vec<&'static Self> {
        let mut all: Vec<_> = inventory::iter::<&'static Self>().copied().collect();
        all.sort_by_key(|target| target.name);
        all
    }

    /// The registered target of this name. Two of them are an error.
    pub fn named(name: &str) -> Result<&'static Self> {
        let all = Self::all();
        let found: Vec<_> = all.iter().copied().filter(|target| target.name == name).collect();
        match found[..] {
            [] => Err(Error::unknown("target", name, all.iter().map(|target| target.name))),
            [target] => Ok(target),
            _ => Err(Error::new(format!("the target `{name}` is registered {} times", found.len()))),
        }
    }

    /// What `--target` calls it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// One line on what it stands for.
    pub fn about(&self) -> &'static str {
        self.about
    }

    pub(crate) fn scratch(&self, site: &Site) -> u64 {
        (self.scratch)(site)
    }

    /// Whether this runtime would undo the work of the named pass.
    pub fn skips(&self, pass: &str) -> bool {
        self.skipped.contains(&pass)
    }

    /// The pipeline that runs last, which may be empty.
    pub fn lowering(&self) -> &'static str {
        self.lowering
    }
}
