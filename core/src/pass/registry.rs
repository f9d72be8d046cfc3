//! The passes that a pipeline can name.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Decision, Options, Pass, Pipeline, Step, options};
use crate::registry::{Registered, Table};
use crate::{Result, Target, ensure};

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
    /// The kind of decision that it makes, if it says.
    pub decision: Option<Decision>,
    /// What it does, as the subject of a sentence of advice, if `report` is to try it.
    pub advice: Option<Cow<'static, str>>,
    pub(super) keeps_arithmetic: bool,
    pub(super) keeps_results: bool,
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
    /// In the place of this pass.
    InsteadOf(String),
}

impl Position {
    /// The pass or group that it goes by.
    pub(super) fn anchor(&self) -> &str {
        let (Self::Before(anchor) | Self::After(anchor) | Self::InsteadOf(anchor)) = self;
        anchor
    }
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
            decision: None,
            advice: None,
            keeps_arithmetic: false,
            keeps_results: false,
            build: Arc::new(build),
        }
    }

    /// A pass whose fields are its options.
    pub fn of<P: Pass + Default + Serialize + DeserializeOwned + 'static>(name: &str, origin: &str) -> Self {
        let def = Self::new(name, origin, |given| Ok(Box::new(options::configure::<P>(given)?)));
        Self {
            options: options::defaults::<P>(),
            ..def
        }
    }

    /// Says in one line what it does.
    #[must_use]
    pub fn about(self, about: impl Into<Cow<'static, str>>) -> Self {
        Self {
            about: about.into(),
            ..self
        }
    }

    /// Asks for a place in the default pipeline, just before the named pass or group.
    #[must_use]
    pub fn before(self, pass: &str) -> Self {
        Self {
            position: Some(Position::Before(pass.into())),
            ..self
        }
    }

    /// Asks for a place in the default pipeline, just after the named pass or group.
    #[must_use]
    pub fn after(self, pass: &str) -> Self {
        Self {
            position: Some(Position::After(pass.into())),
            ..self
        }
    }

    /// Asks for the place of the named pass in the default pipeline.
    #[must_use]
    pub fn instead_of(self, pass: &str) -> Self {
        Self {
            position: Some(Position::InsteadOf(pass.into())),
            ..self
        }
    }

    /// Says which kind of decision it makes. Earlier passes then count on it, and a target may leave it out.
    #[must_use]
    pub fn decides(self, decision: Decision) -> Self {
        Self {
            decision: Some(decision),
            ..self
        }
    }

    /// Has reports try it, and say what it would save, in a sentence that starts with these words.
    #[must_use]
    pub fn advised_as(self, words: impl Into<Cow<'static, str>>) -> Self {
        Self {
            advice: Some(words.into()),
            ..self
        }
    }

    /// Promises that the checker can prove its results the same. A run where it cannot is then the pass's failure.
    #[must_use]
    pub fn keeps_arithmetic(self) -> Self {
        Self {
            keeps_arithmetic: true,
            ..self
        }
    }

    /// Promises that its results are the same but for rounding. A test that finds others is then the pass's failure.
    #[must_use]
    pub fn keeps_results(self) -> Self {
        Self {
            keeps_results: true,
            ..self
        }
    }

    fn require_spellable(&self) -> Result<()> {
        let Self { name, origin, .. } = self;
        let is_spellable = matches!(name.parse::<Pipeline>().as_deref(), Ok([Step::Pass(parsed, _)]) if parsed == name);
        ensure!(
            is_spellable,
            "`{name}`, from {origin}, cannot name a pass: use letters, digits, `-`, `_` and `.`"
        );
        Ok(())
    }

    pub(super) fn build(&self, options: &Options) -> Result<Box<dyn Pass>> {
        (self.build)(options).map_err(|error| error.within(format!("pass `{}`", self.name)))
    }
}

impl Registered for PassDef {
    const KIND: [&str; 2] = ["pass", "passes"];

    fn name(&self) -> &str {
        &self.name
    }

    fn origin(&self) -> Option<&str> {
        Some(&self.origin)
    }
}

/// The passes that a pipeline can name.
#[derive(Clone)]
pub struct Registry {
    passes: Table<PassDef>,
}

impl Registry {
    /// Every pass that a linked crate registers.
    pub fn linked() -> Result<Self> {
        let passes: Table<_> = inventory::iter::<Registration>()
            .map(|registration| registration.0())
            .collect();
        passes.require_distinct()?;
        for def in passes.iter() {
            def.require_spellable()?;
        }
        Ok(Self { passes })
    }

    /// Adds a pass, whose name must be free.
    pub fn add(&mut self, def: PassDef) -> Result<()> {
        def.require_spellable()?;
        self.passes.add(def)
    }

    /// All the passes, by name.
    pub fn passes(&self) -> impl Iterator<Item = &PassDef> {
        self.passes.iter()
    }

    /// The pass of this name.
    pub fn get(&self, name: &str) -> Result<&PassDef> {
        self.passes.get(name).map_err(|error| {
            if error.suggestion().is_none() {
                error.with_note(UNLINKED)
            } else {
                error
            }
        })
    }

    /// The pass that makes a kind of decision. One that stands in for another goes first, and then the first by name.
    ///
    /// One that asks for a place before or after another only adds to a pipeline, and does not count.
    pub fn decider(&self, decision: Decision) -> Option<&PassDef> {
        let deciders = || self.passes().filter(|def| def.decision == Some(decision));
        let stand_in = deciders().find(|def| matches!(def.position, Some(Position::InsteadOf(_))));
        stand_in.or_else(|| deciders().find(|def| def.position.is_none()))
    }

    /// Checks that every pass of a pipeline exists and takes the options given to it.
    pub fn check(&self, pipeline: &Pipeline) -> Result<()> {
        for (name, options) in pipeline.passes() {
            self.get(name)?.build(options)?;
        }
        Ok(())
    }

    /// `base` with every pass that asks for a place in it, and without those whose work `target` would undo.
    pub fn default_pipeline(&self, mut base: Pipeline, target: &Target) -> Result<Pipeline> {
        let mut waiting: Vec<_> = self
            .passes()
            .filter_map(|def| Some((def, def.position.as_ref()?)))
            .collect();
        // One may ask for a place beside another, so each round places those whose neighbour has arrived.
        while let Some(&(def, position)) = waiting.first() {
            let mut unplaced = Vec::new();
            for &(def, position) in &waiting {
                if !base.insert(&def.name, position) {
                    unplaced.push((def, position));
                }
            }
            ensure!(
                unplaced.len() < waiting.len(),
                "`{}` asks for a place beside `{}`, which is not in the default pipeline: {base}",
                def.name,
                position.anchor()
            );
            waiting = unplaced;
        }
        // A pass gives way only now, so that others could find their places beside it.
        base.retain(&|name| self.takes_effect(name, target));
        let own: Pipeline = target.passes().parse()?;
        Ok(base.iter().chain(own.iter()).cloned().collect())
    }

    /// The passes for advice to try: those that ask for it or for a place in the default pipeline, by what they decide.
    #[doc(hidden)]
    pub fn advised_for(&self, target: &Target) -> Vec<&PassDef> {
        let is_advised = |def: &&PassDef| def.advice.is_some() || def.position.is_some();
        let mut advised: Vec<_> = self
            .passes()
            .filter(is_advised)
            .filter(|def| self.takes_effect(&def.name, target))
            .collect();
        advised.sort_by_key(|def| def.decision.map(|decision| decision as u8));
        advised
    }

    /// Whether no pass stands in for this one, and the target would not undo its work.
    fn takes_effect(&self, name: &str, target: &Target) -> bool {
        let is_replaced = self
            .passes()
            .any(|def| matches!(&def.position, Some(Position::InsteadOf(other)) if other == name));
        let decision = self.get(name).ok().and_then(|def| def.decision);
        !is_replaced && !target.names_as_skipped(name) && decision.is_none_or(|decision| target.honours(decision))
    }
}
