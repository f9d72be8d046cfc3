//! Passes that come from files: rule files and executables.
//!
//! Only `--plugin` and [`load_plugin`] load them. Neither a graph nor a `lowtide.ron` can, so opening someone's files
//! never runs a program.

mod executable;
mod request;
mod rule_file;

use std::path::{Path, PathBuf};

use lowtide_core::pass::{Decision, Options, Pass, PassDef, Pipeline, Registry};
use lowtide_core::{Error, Result, bail};
use lowtide_formats::document::Map;
pub use rule_file::RuleFile;
use serde::Deserialize;

use crate::job::Aims;

/// Adds a file to `registry` as a pass, named by the file's stem, as `--plugin` does.
///
/// A `.ron` file holds rewrite rules, and any other is a program. Loading does not run it, but a pipeline or a report's
/// advice will, so load only what you trust.
pub fn load_plugin(registry: &mut Registry, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    let is_rule_file = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("ron"));
    let def = if is_rule_file {
        RuleFile::read(path)?.define(path)?
    } else {
        executable::define(path)?
    };
    registry.add(def)
}

/// The rule files and executables to load.
#[derive(Clone, Default)]
pub struct Plugins {
    pub paths: Vec<PathBuf>,
}

impl Plugins {
    /// The linked passes, and these.
    pub fn registry(&self) -> Result<Registry> {
        let mut registry = Registry::linked()?;
        for path in &self.paths {
            load_plugin(&mut registry, path)?;
        }
        Ok(registry)
    }

    /// A note for each plugin that a default pipeline does not run, which would otherwise pass for one that found nothing.
    pub fn idle_notes(&self, aims: &Aims, pipeline: &Pipeline) -> Vec<String> {
        let runs = |name: &String| pipeline.passes().iter().any(|(pass, _)| pass == name) || aims.skip.contains(name);
        let idle = self
            .paths
            .iter()
            .map(|path| name_of(path))
            .filter(|name| aims.passes.is_none() && !runs(name));
        idle.map(|name| format!("`{name}` asks for no place in the default pipeline, so it runs only if -p names it"))
            .collect()
    }
}

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into()
}

/// What a plugin says of itself.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Manifest {
    about: String,
    before: Option<String>,
    after: Option<String>,
    instead_of: Option<String>,
    decides: Option<Decision>,
    advised_as: Option<String>,
    /// What a program wants to know. With this, even if it is empty, it gets more than the bare graph.
    analyses: Option<Vec<String>>,
    options: Map<DefaultValue>,
}

/// An option's default, which is kept as a pipeline would spell it.
#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "the default of an option must be a string, a number or a truth value"
)]
enum DefaultValue {
    Text(String),
    Truth(bool),
    Integer(i64),
    Float(f64),
}

impl Manifest {
    fn defaults(&self) -> Options {
        let text = |default: &DefaultValue| match default {
            DefaultValue::Text(text) => text.clone(),
            DefaultValue::Truth(truth) => truth.to_string(),
            DefaultValue::Integer(number) => number.to_string(),
            DefaultValue::Float(number) => format!("{number:?}"),
        };
        self.options
            .0
            .iter()
            .map(|(name, default)| (name.clone(), text(default)))
            .collect()
    }

    /// The pass of the file at `path`. `standard` is the option that every plugin of its kind has, with its default.
    ///
    /// `build` gets the given options over the defaults. Those that are not declared are refused unless `takes_any`.
    fn define(
        &self,
        path: &Path,
        standard: (&str, &str),
        takes_any: bool,
        build: impl Fn(Options) -> Result<Box<dyn Pass>> + 'static,
    ) -> Result<PassDef> {
        let mut defaults = self.defaults();
        defaults.entry(standard.0.into()).or_insert(standard.1.into());
        let listed = defaults.clone();
        let mut def = PassDef::new(&name_of(path), &path.display().to_string(), move |given| {
            let mut options = defaults.clone();
            for (key, value) in given {
                let declared = defaults
                    .keys()
                    .find(|name| name.replace('-', "_") == key.replace('-', "_"));
                if declared.is_none() && !takes_any {
                    return Err(Error::unknown("option", key, defaults.keys().map(String::as_str)));
                }
                options.insert(declared.unwrap_or(key).clone(), value.clone());
            }
            build(options)
        });
        def.options = listed;
        def.about = self.about.clone().into();
        def.decision = self.decides;
        def.advice = self.advised_as.clone().map(Into::into);
        Ok(match (&self.before, &self.after, &self.instead_of) {
            (None, None, None) => def,
            (Some(pass), None, None) => def.before(pass),
            (None, Some(pass), None) => def.after(pass),
            (None, None, Some(pass)) => def.instead_of(pass),
            _ => bail!(
                "{}: a pass can ask for only one place: `before`, `after` or `instead_of`",
                path.display()
            ),
        })
    }
}
