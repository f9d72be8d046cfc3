//! The passes that a pipeline can name.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Options, Pass, Pipeline, Step, options};
use crate::{Error, Result, Target, bail, ensure};

/// Registers a [`Pass`](crate::pass::Pass) under a name. Any of [`PassDef`](crate::pass::PassDef)'s builder calls may
/// follow:
///
/// ```
/// use lowtide_core::{Result, pass::{Context, Pass}, register_pass};
///
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct CountNodes;
///
/// impl Pass for CountNodes {
///     fn run(&self, cx: &mut Context) -> Result<()> {
///         cx.count("nodes seen", cx.graph().nodes().count() as u64);
///         Ok(())
///     }
/// }
///
/// register_pass!("count-nodes", CountNodes, about("counts the nodes"), after("cse"));
/// ```
///
/// **A crate that is only listed in `Cargo.toml` is not linked, and its passes are silently missing.** Name it in the
/// binary's source: `use my_passes as _;`.
#[macro_export]
macro_rules! register_pass {
    ($name:literal, $pass:ty $(, $call:ident($($argument:expr),*))* $(,)?) => {
        $crate::inventory::submit!($crate::pass::Registration(|| {
            $crate::pass::PassDef::of::<$pass>($name, env!("CARGO_PKG_NAME"))$(.$call($($argument),*))*
        }));
    };
}

#[doc(hidden)]
pub struct Registration(pub fn() -> PassDef);

inventory::collect!(Registration);

const UNLINKED: &str = "a pass from a file needs --plugin, and one from a crate needs `use that_crate as _;`";

type Build = dyn Fn(&Options) -> Result<Box<dyn Pass>>;

/// A pass as the registry knows it.
#[derive(Clone)]
#[non_exhaustive]
pub struct PassDef {
    /// What pipelines call it.
    pub name: String,
    /// The crate or file that it comes from.
    pub origin: String,
    /// One line on what it does.
    pub about: Cow<'static, str>,
    /// Its options, with their defaults.
    pub options: Options,
    /// The place that it asks for in the default pipeline.
    pub position: Option<Position>,
    pub(super) keeps_arithmetic: bool,
    build: Arc<Build>,
}

/// A place in the default pipeline.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// Just before this pass or group.
    Before(String),
    /// Just after this pass or group.
    After(String),
}

impl PassDef {
    /// A pass that `build` makes from the options given to it.
    pub fn new(name: &str, origin: &str, build: impl Fn(&Options) -> Result<Box<dyn Pass>> + 'static) -> Self {
        Self {
            name: name.into(),
            origin: origin.into(),
            about: "".into(),
            options: Options::new(),
            position: None,
            keeps_arithmetic: false,
            build: Arc::new(build),
        }
    }

    /// A pass whose fields are its options.
    pub fn of<P: Pass + Default + Serialize + DeserializeOwned + 'static>(name: &str, origin: &str) -> Self {
        let def = Self::new(name, origin, |given| Ok(Box::new(options::configure::<P>(given)?)));
        Self { options: options::defaults::<P>(), ..def }
    }

    /// Says in one line what it does.
    #[must_use]
    pub fn about(self, about: impl Into<Cow<'static, str>>) -> Self {
        Self { about: about.into(), ..self }
    }

    /// Asks for a place in the default pipeline, just before the named pass or group.
    #[must_use]
    pub fn before(self, pass: &str) -> Self {
        Self { position: Some(Position::Before(pass.into())), ..self }
    }

    /// Asks for a place in the default pipeline, just after the named pass or group.
    #[must_use]
    pub fn after(self, pass: &str) -> Self {
        Self { position: Some(Position::After(pass.into())), ..self }
    }

    /// Promises that the checker can prove its results the same. A run where it cannot is then the pass's failure.
    #[must_use]
    pub fn keeps_arithmetic(self) -> Self {
        Self { keeps_arithmetic: true, ..self }
    }

    pub(super) fn build(&self, options: &Options) -> Result<Box<dyn Pass>> {
        (self.build)(options).map_err(|error| error.within(format!("pass `{}`", self.name)))
    }
}

/// The passes that a pipeline can name.
#[derive(Clone)]
pub struct Registry {
    passes: BTreeMap<String, PassDef>,
}

impl Registry {
    /// Every pass that a linked crate registers.
    pub fn linked() -> Result<Self> {
        let mut defs: Vec<_> = inventory::iter::<Registration>().map(|registration| registration.0()).collect();
        // The linker decides the order in which they arrive.
        defs.sort_by(|a, b| a.origin.cmp(&b.origin));
        let mut registry = Self { passes: BTreeMap::new() };
        defs.into_iter().try_for_each(|def| registry.add(def))?;
        Ok(registry)
    }

    /// Adds a pass, whose name must be free.
    pub fn add(&mut self, def: PassDef) -> Result<()> {
        let PassDef { name, origin, .. } = &def;
        let is_spellable = matches!(name.parse::<Pipeline>().as_deref(), Ok([Step::Pass(parsed, _)]) if parsed == name);
        ensure!(is_spellable, "`{name}`, from {origin}, cannot name a pass: use letters, digits, `-`, `_` and `.`");
        if let Some(first) = self.passes.get(name) {
            bail!("two passes are named `{name}`: one from {} and one from {origin}", first.origin);
        }
        self.passes.insert(name.clone(), def);
        Ok(())
    }

    /// All the passes, by name.
    pub fn passes(&self) -> impl Iterator<Item = &PassDef> {
        self.passes.values()
    }

    /// The pass of this name.
    pub fn get(&self, name: &str) -> Result<&PassDef> {
        self.passes.get(name).ok_or_else(|| {
            let error = Error::unknown("pass", name, self.passes.keys().map(String::as_str));
            if error.suggestion().is_none() { error.with_note(UNLINKED) } else { error }
        })
    }

    /// Checks that every pass of a pipeline exists and takes the options given to it.
    pub fn check(&self, pipeline: &Pipeline) -> Result<()> {
        pipeline.passes().into_iter().try_for_each(|(name, options)| self.get(name)?.build(options).map(drop))
    }

    /// `base` with every pass that asks for a place in it, and without those whose work `target` would undo.
    pub fn default_pipeline(&self, mut base: Pipeline, target: &Target) -> Result<Pipeline> {
        let mut waiting: Vec<_> = self.passes().filter_map(|def| Some((def, def.position.as_ref()?))).collect();
        // One may ask for a place beside another, so each round places those whose neighbour has arrived.
        while let Some(&(def, Position::Before(anchor) | Position::After(anchor))) = waiting.first() {
            let count = waiting.len();
            waiting.retain(|(def, position)| !base.insert(&def.name, position));
            let stuck =
                format!("`{}` asks for a place beside `{anchor}`, which is not in the default pipeline", def.name);
            ensure!(waiting.len() < count, "{stuck}: {base}");
        }
        base.retain(&|name| !target.skips(name));
        Ok(base)
    }
}
