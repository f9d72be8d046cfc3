//! From what the user asks for to a graph, settings and a pipeline that are ready to run.

use std::collections::BTreeSet;
use std::path::Path;

use bytes::Bytes;
use lowtide_core::check::{check_pins, check_storage};
use lowtide_core::ir::{Graph, Sizes, Space};
use lowtide_core::pass::{Decision, Manager, Outcome, Pipeline, Registry};
use lowtide_core::units::parse_bytes;
use lowtide_core::{Budget, Effort, Error, Result, Settings, Target, bail, ensure};
use lowtide_formats::files::read_bytes;
use lowtide_formats::{Format, GraphFile};

/// Far above any page size, and low enough that padding cannot overflow a sum of sizes.
const MAX_ALIGNMENT: u64 = 1 << 30;

/// Runs the default pipeline, with every linked pass that asks for a place in it.
///
/// [`Manager`] runs any other pipeline.
pub fn optimize(graph: &Graph, settings: &Settings) -> Result<Outcome> {
    graph.require_sizes().map_err(|(_, error)| error)?;
    check_storage(graph, settings)?;
    let registry = Registry::linked()?;
    let aims = Aims::default();
    let pipeline = aims.pipeline(&registry, settings.target)?;
    aims.manager(&registry, settings)
        .run(graph, &pipeline)
        .map_err(|failure| failure.error)
}

/// The pipeline that runs when the user names none.
///
/// It has every pass of `registry` that asks for a place in it, and none whose work `target` would undo. To run it as
/// [`optimize`] does, use a manager that is [never worse](Manager::never_worse).
pub fn default_pipeline(registry: &Registry, target: &Target) -> Result<Pipeline> {
    registry.default_pipeline(lowtide_passes::DEFAULT_PIPELINE.parse()?, target)
}

/// The names of the dimensions of some graphs.
pub type Names = BTreeSet<String>;

/// What memory is counted under.
#[derive(Clone, Default)]
pub struct Assumptions {
    pub dims: Vec<(String, u64)>,
    pub freeze: bool,
    pub target: Option<&'static Target>,
    pub keep_inputs: bool,
    pub align: Option<u64>,
    pub spaces: Vec<Space>,
}

/// What to run, and to what end.
#[derive(Clone, Default)]
pub struct Aims {
    pub passes: Option<Pipeline>,
    pub skip: Vec<String>,
    pub budget: Option<Budget>,
    pub process_budget: Option<u64>,
    pub max_overhead: Option<f64>,
    pub exact: bool,
    pub effort: Option<Effort>,
}

pub fn parse_alignment(text: &str) -> Result<u64> {
    let alignment = parse_bytes(text)?;
    ensure!(
        (1..=MAX_ALIGNMENT).contains(&alignment),
        "an alignment must be between 1 and {MAX_ALIGNMENT}"
    );
    Ok(alignment)
}

/// Besides misspellings, it knows `seq` for `sequence_length`, and `batch_size` for `batch`.
fn unknown_dimension(name: &str, known: &Names) -> Error {
    let error = Error::unknown("dimension", name, known.iter().map(String::as_str));
    let typed = name.to_lowercase();
    let is_akin = |other: &&String| {
        let other = other.to_lowercase();
        other.starts_with(&typed) || (other.len() > 2 && typed.starts_with(&other))
    };
    match known.iter().filter(is_akin).collect::<Vec<_>>()[..] {
        [meant] if error.suggestion().is_none() => error.with_help(format!("did you mean `{meant}`?")),
        _ => error,
    }
}

impl Assumptions {
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::for_target(self.target.unwrap_or(Target::arena()));
        settings.alignment = self.align.unwrap_or(settings.alignment);
        settings.keep_inputs = self.keep_inputs;
        settings.spaces.clone_from(&self.spaces);
        settings
    }

    /// Takes the target that the file at `path` is made for, unless one is named.
    pub fn adopt_target_of(&mut self, path: &Path) -> Result<()> {
        if let Ok(Some(format)) = Format::of(path)
            && let Some(name) = format.def()?.own_target()
        {
            self.target.get_or_insert(Target::named(name)?);
        }
        Ok(())
    }

    /// Reads a graph at these sizes. It is not yet known to have sizes, or to be sound.
    pub fn read(&self, path: &Path) -> Result<GraphFile> {
        Format::of(path)?;
        self.parse(path, &read_bytes(path)?)
    }

    /// Likewise, from the bytes that were at `path`.
    pub fn parse(&self, path: &Path, bytes: &Bytes) -> Result<GraphFile> {
        let mut names = Names::new();
        let file = self.parse_among(path, bytes, &mut names)?;
        self.require_dims(&names)
            .map_err(|error| error.within(path.display()))?;
        Ok(file)
    }

    /// Likewise for one of several graphs, which takes only the sizes that it has dimensions for.
    ///
    /// It adds those to `names`, for [`require_dims`](Self::require_dims).
    pub fn read_among(&self, path: &Path, names: &mut Names) -> Result<GraphFile> {
        Format::of(path)?;
        self.parse_among(path, &read_bytes(path)?, names)
    }

    /// Likewise, from the bytes that were at `path`.
    pub fn parse_among(&self, path: &Path, bytes: &Bytes, names: &mut Names) -> Result<GraphFile> {
        let mut sizes: Sizes = self.dims.iter().cloned().collect();
        let mut file = GraphFile::from_bytes(path, bytes, &sizes)?;
        if !sizes.is_empty() {
            let (mut own, bounded) = file.graph.dimension_names();
            own.extend(bounded);
            if sizes.keys().any(|name| !own.contains(name)) {
                sizes.retain(|name, _| own.contains(name));
                drop(file);
                file = GraphFile::from_bytes(path, bytes, &sizes)?;
            }
            names.extend(own);
        }
        self.declare_spaces(&mut file.graph)
            .map_err(|error| error.within(path.display()))?;
        if self.freeze {
            file.freeze().map_err(|error| error.within(path.display()))?;
        }
        Ok(file)
    }

    fn declare_spaces(&self, graph: &mut Graph) -> Result<()> {
        let settings = self.settings();
        settings.declare_spaces(graph);
        ensure!(
            !graph.has_several_spaces() || settings.target.honours(Decision::Spilling),
            "the target `{}` has one memory, but there are further spaces",
            settings.target.name()
        );
        Ok(())
    }

    /// Checks that each size is for a dimension that some graph has.
    pub fn require_dims(&self, names: &Names) -> Result<()> {
        match self.dims.iter().find(|(name, _)| !names.contains(name)) {
            Some((name, _)) if names.is_empty() => bail!("unknown dimension `{name}`: every size is fixed"),
            Some((name, _)) => Err(unknown_dimension(name, names)),
            None => Ok(()),
        }
    }

    /// Makes sure that passes and analyses can run on a graph that was read from `path`.
    pub fn admit(&self, file: &mut GraphFile, path: &Path) -> Result<()> {
        file.require_sizes()?;
        self.settings().target.settle(&mut file.graph);
        if file.graph.arena().is_none() {
            check_pins(&file.graph, &self.settings()).map_err(|error| error.within(path.display()))?;
        }
        let Err(error) = check_storage(&file.graph, &self.settings()) else {
            return Ok(());
        };
        if let Err(fault) = check_storage(&file.graph, &Settings::for_target(Target::named("arena-by-range")?)) {
            return Err(fault.within("the storage is not sound").within(path.display()));
        }
        file.notes.push(format!(
            "the file's plan does not hold under these assumptions, and has been dropped: {error}"
        ));
        file.graph.edit().clear_storage();
        Ok(())
    }
}

impl Aims {
    pub fn settings(&self, assumptions: &Assumptions) -> Settings {
        let mut settings = assumptions.settings();
        // The target's own budget stands only where the user sets no goal.
        if self.budget.is_some() || self.max_overhead.is_some() {
            settings.budget = self.budget;
            settings.max_overhead = self.max_overhead;
        }
        settings.process_budget = self.process_budget;
        settings.exact = self.exact;
        settings.effort = self.effort.unwrap_or_default();
        settings
    }

    pub fn pipeline(&self, registry: &Registry, target: &Target) -> Result<Pipeline> {
        if self.process_budget.is_some()
            && target
                .process(&Graph::new("", Graph::DEFAULT_OPSET, Sizes::new()), 0)
                .is_none()
        {
            let error = Error::new(format!(
                "the target `{}` has no process for --process-budget to limit",
                target.name()
            ));
            return Err(error.with_help("write an .onnx file, or give --target onnxruntime"));
        }
        let mut pipeline = match &self.passes {
            Some(pipeline) => pipeline.clone(),
            None => default_pipeline(registry, target)?,
        };
        for name in &self.skip {
            registry.get(name)?;
        }
        pipeline.retain(&|name| !self.skip.iter().any(|skipped| skipped == name));
        registry.check(&pipeline)?;
        Ok(pipeline)
    }

    /// A pipeline that the user wrote runs as written. The default one must not make a graph worse.
    pub fn manager<'a>(&self, registry: &'a Registry, settings: &'a Settings) -> Manager<'a> {
        let manager = Manager::new(registry, settings);
        if self.passes.is_none() {
            manager.never_worse()
        } else {
            manager
        }
    }
}
