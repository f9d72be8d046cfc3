//! Targets: the runtimes that a plan can be made for.

mod constant;
mod runtime;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::sync::{Mutex, PoisonError};

use constant::Constants;
pub use runtime::{Runtime, Upkeep};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::ir::Graph;
use crate::pass::{Options, Pipeline, Step, options};
use crate::registry::{Registered, Table};
use crate::{Result, bail, ensure};

/// A [`Runtime`] under a name, with its options. Its rules apply to the graph before and after alike.
///
/// ```
/// use lowtide_core::op::Prices;
/// use lowtide_core::{Runtime, Target, register_target};
///
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Dsp {
///     sram: Option<u64>,
/// }
///
/// impl Runtime for Dsp {
///     fn prices(&self) -> Prices {
///         Prices::new("cycles", 1.0 / 64.0, 1.0 / 16.0, 500.0)
///     }
///
///     fn budget(&self) -> Option<u64> {
///         self.sram
///     }
/// }
///
/// register_target!(Target::of::<Dsp>("dsp", "a signal processor"));
///
/// assert_eq!(Target::named("dsp{sram=512KiB}")?.budget(), Some(512 << 10));
/// # Ok::<(), lowtide_core::Error>(())
/// ```
pub struct Target {
    name: &'static str,
    about: &'static str,
    /// The name with the options that were given.
    spelling: &'static str,
    rules: Rules,
}

#[derive(Clone, Copy)]
enum Rules {
    Constant(Constants),
    /// As it is registered.
    Configurable(Factory),
    Configured(Factory, &'static dyn Runtime),
}

#[derive(Clone, Copy)]
struct Factory {
    defaults: fn() -> Options,
    build: fn(&Options) -> Result<Box<dyn Runtime>>,
    plain: fn() -> Box<dyn Runtime>,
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

#[derive(Default, Serialize, serde::Deserialize)]
struct ByRange;

impl Runtime for ByRange {
    fn frees_by_range(&self) -> bool {
        true
    }
}

register_target!(Target::of::<ByRange>(
    "arena-by-range",
    "an arena in which bytes are free from their last use, even while the rest of their buffer lives"
));

/// Settings refer to their target for as long as the program runs, so each is made once and kept, by its spelling.
static CONFIGURED: Mutex<BTreeMap<String, &'static Target>> = Mutex::new(BTreeMap::new());

impl Registered for Target {
    const KIND: [&str; 2] = ["target", "targets"];

    fn name(&self) -> &str {
        self.name
    }
}

impl Target {
    /// The target for a runtime whose fields are its options.
    pub const fn of<R: Runtime + Default + Serialize + DeserializeOwned>(
        name: &'static str,
        about: &'static str,
    ) -> Self {
        let factory = Factory {
            defaults: options::defaults::<R>,
            build: |given| Ok(Box::new(options::configure::<R>(given)?)),
            plain: || Box::new(R::default()),
        };
        Self {
            name,
            about,
            spelling: name,
            rules: Rules::Configurable(factory),
        }
    }

    /// The default target.
    pub fn arena() -> &'static Self {
        &ARENA
    }

    /// Every registered target, by name.
    pub fn all() -> Vec<&'static Self> {
        Self::table().iter().copied().collect()
    }

    /// The registered target of this name, which options may follow as they do a pass's: `name{key=value}`.
    pub fn named(text: &str) -> Result<&'static Self> {
        let parsed: Pipeline = text.parse()?;
        let [Step::Pass(name, options)] = &parsed[..] else {
            bail!("`{text}` is not one name with its options")
        };
        let target = *Self::table().get(name)?;
        let (Rules::Configurable(factory) | Rules::Configured(factory, _)) = target.rules else {
            ensure!(options.is_empty(), "the target `{name}` has no options");
            return Ok(target);
        };
        let runtime = (factory.build)(options).map_err(|error| error.within(format!("target `{name}`")))?;
        Ok(target.configured(parsed.to_string(), factory, || runtime))
    }

    fn table() -> Table<&'static Self> {
        inventory::iter::<&'static Self>().copied().collect()
    }

    fn configured(&self, spelling: String, factory: Factory, make: impl FnOnce() -> Box<dyn Runtime>) -> &'static Self {
        let mut configured = CONFIGURED.lock().unwrap_or_else(PoisonError::into_inner);
        configured.entry(spelling).or_insert_with_key(|spelling| {
            let rules = Rules::Configured(factory, Box::leak(make()));
            Box::leak(Box::new(Self {
                spelling: spelling.clone().leak(),
                rules,
                ..*self
            }))
        })
    }

    fn runtime(&self) -> &dyn Runtime {
        match &self.rules {
            Rules::Constant(constants) => constants,
            Rules::Configurable(factory) => self.configured(self.name.into(), *factory, factory.plain).runtime(),
            Rules::Configured(_, runtime) => *runtime,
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

    /// Its options, with their defaults.
    pub fn options(&self) -> Options {
        match self.rules {
            Rules::Constant(_) => Options::new(),
            Rules::Configurable(factory) | Rules::Configured(factory, _) => (factory.defaults)(),
        }
    }

    /// [Settles](Runtime::settle) a graph.
    pub fn settle(&self, graph: &mut Graph) {
        self.runtime().settle(&mut graph.edit());
    }

    /// See [`Runtime::lowering`].
    pub fn lowering(&self) -> &'static str {
        self.runtime().lowering()
    }

    /// See [`Runtime::notes`].
    pub fn notes(&self) -> &'static [&'static str] {
        self.runtime().notes()
    }

    /// See [`Runtime::least_gain`].
    pub fn least_gain(&self) -> f64 {
        self.runtime().least_gain()
    }
}

/// Every question to the runtime can be put to the target.
impl Deref for Target {
    type Target = dyn Runtime;

    fn deref(&self) -> &dyn Runtime {
        self.runtime()
    }
}

/// The name with the options that were given, as `--target` takes it.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.spelling)
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Target({self})")
    }
}
