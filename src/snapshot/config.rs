//! `lowtide.ron`: how the graphs of a folder are run.
//!
//! It cannot name plugins, so that checking out someone's folder never runs a program.

use std::path::Path;

use lowtide_core::ir::{Sizes, Space};
use lowtide_core::pass::Pipeline;
use lowtide_core::units::parse_percent;
use lowtide_core::{Budget, Effort, Error, Result, Target};
use lowtide_formats::Format;
use lowtide_formats::document::Map;
use lowtide_formats::files::read_bytes;
use lowtide_formats::text::{Text, serde_error};
use serde::{Deserialize, Deserializer};

use super::expect::Expect;
use super::is_graph;
use crate::job::{Aims, Assumptions, parse_alignment};

pub const CONFIG_FILE: &str = "lowtide.ron";

const EXAMPLE: &str = r#"the file looks like (budget: "60%", skip: ["cse"], exact: true, dims: {"batch": 8})"#;

/// The flags of `opt`, for a folder or for one graph in it.
#[derive(Clone, Default, Deserialize)]
#[serde(rename = "Snapshots", default, deny_unknown_fields)]
pub struct Case {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(deserialize_with = "parsed")]
    passes: Option<Pipeline>,
    skip: Option<Vec<String>>,
    #[serde(deserialize_with = "parsed")]
    budget: Option<Budget>,
    #[serde(deserialize_with = "percent")]
    max_overhead: Option<f64>,
    #[serde(deserialize_with = "parsed")]
    effort: Option<Effort>,
    exact: Option<bool>,
    dims: Map<u64>,
    /// The `dims` of the folders around a graph, which it need not have.
    #[serde(skip)]
    shared_dims: Sizes,
    #[serde(deserialize_with = "target")]
    target: Option<&'static Target>,
    keep_inputs: Option<bool>,
    freeze: Option<bool>,
    #[serde(deserialize_with = "alignment")]
    align: Option<u64>,
    #[serde(deserialize_with = "spaces")]
    spaces: Option<Vec<Space>>,
    /// Whether to store the remarks and the new graph too.
    pub details: Option<bool>,
    pub expect: Expect,
    graphs: Map<Case>,
}

fn through<'de, D: Deserializer<'de>, T>(deserializer: D, parse: fn(&str) -> Result<T>) -> Result<Option<T>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or a number")]
    enum Flag {
        Text(String),
        Number(u64),
        Fraction(f64),
    }
    let text = match Option::deserialize(deserializer)? {
        Some(Flag::Text(text)) => text,
        Some(Flag::Number(number)) => number.to_string(),
        Some(Flag::Fraction(number)) => format!("{number:?}"),
        None => return Ok(None),
    };
    parse(&text).map(Some).map_err(serde_error)
}

pub(super) fn parsed<'de, D: Deserializer<'de>, T: std::str::FromStr<Err = Error>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    through(from, str::parse)
}

fn percent<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    through(from, parse_percent)
}

fn target<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'static Target>, D::Error> {
    through(from, Target::named)
}

fn alignment<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    through(from, parse_alignment)
}

fn spaces<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<Space>>, D::Error> {
    let spaces: Result<_> = Vec::<String>::deserialize(from)?
        .iter()
        .map(|text| text.parse())
        .collect();
    spaces.map(Some).map_err(serde_error)
}

impl Case {
    /// This case, with whatever it leaves open taken from `outer`.
    fn over(self, outer: Self) -> Self {
        Self {
            passes: self.passes.or(outer.passes),
            skip: self.skip.or(outer.skip),
            budget: self.budget.or(outer.budget),
            max_overhead: self.max_overhead.or(outer.max_overhead),
            effort: self.effort.or(outer.effort),
            dims: self.dims,
            shared_dims: outer.shared_dims.into_iter().chain(outer.dims.0).collect(),
            exact: self.exact.or(outer.exact),
            target: self.target.or(outer.target),
            keep_inputs: self.keep_inputs.or(outer.keep_inputs),
            freeze: self.freeze.or(outer.freeze),
            align: self.align.or(outer.align),
            spaces: self.spaces.or(outer.spaces),
            details: self.details.or(outer.details),
            expect: self.expect.over(outer.expect),
            ..Self::default()
        }
    }

    /// What to read a graph with: these assumptions, and the sizes of the folders around it.
    pub fn reading(&self) -> Assumptions {
        let (mut assumptions, _) = self.job();
        assumptions.dims.splice(..0, self.shared_dims.clone());
        assumptions
    }

    pub fn job(&self) -> (Assumptions, Aims) {
        let Self {
            passes,
            skip,
            budget,
            max_overhead,
            effort,
            dims,
            target,
            keep_inputs,
            align,
            ..
        } = self.clone();
        let assumptions = Assumptions {
            freeze: self.freeze.unwrap_or(false),
            dims: dims.0.into_iter().collect(),
            target,
            keep_inputs: keep_inputs.unwrap_or(false),
            align,
            spaces: self.spaces.clone().unwrap_or_default(),
        };
        let exact = self.exact.unwrap_or(false);
        (
            assumptions,
            Aims {
                process_budget: None,
                passes,
                skip: skip.unwrap_or_default(),
                budget,
                max_overhead,
                effort,
                exact,
            },
        )
    }
}

pub struct Config {
    /// What holds for the whole folder, and for its subfolders.
    pub shared: Case,
    graphs: Map<Case>,
}

impl Config {
    /// The configuration of `folder`, which need not have a file of its own.
    pub fn read(folder: &Path, inherited: Case) -> Result<Self> {
        let path = folder.join(CONFIG_FILE);
        if !path.exists() {
            return Ok(Self {
                shared: Case::default().over(inherited),
                graphs: Map::default(),
            });
        }
        let bytes = read_bytes(&path)?;
        let text = Text::decode(&path, &bytes)?;
        let with_example = |error: Error| {
            if error.help().is_some() {
                error
            } else {
                error.with_help(EXAMPLE)
            }
        };
        let mut case: Case = text.parse(Format::Ron).map_err(with_example)?;
        let graphs = std::mem::take(&mut case.graphs);
        let entries = folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| is_graph(&entry.path()));
        let files: Vec<_> = entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        for (name, own) in &graphs.0 {
            let error = match own.graphs.is_empty() {
                _ if !files.iter().any(|file| matches(name, file)) => {
                    Error::unknown("graph", name, files.iter().map(String::as_str))
                }
                false => Error::new("the settings of one graph cannot have `graphs`"),
                true => continue,
            };
            return Err(text.blame(&["graphs".into(), name.as_str().into()], &error));
        }
        Ok(Self {
            shared: case.over(inherited),
            graphs,
        })
    }

    /// A graph's own entry goes before those of patterns, and a longer pattern before a shorter.
    pub fn case_of(&self, file_name: &str) -> Case {
        let mut entries: Vec<_> = self
            .graphs
            .0
            .iter()
            .filter(|(key, _)| matches(key, file_name))
            .collect();
        entries.sort_by_key(|(key, _)| (*key == file_name, key.len()));
        let mut case = Case::default().over(self.shared.clone());
        for (_, entry) in entries {
            case = entry.clone().over(case);
        }
        case
    }
}

/// Whether a key of `graphs` is a file's name, or a pattern for it with one `*`.
fn matches(key: &str, file_name: &str) -> bool {
    let fits = |(start, end): (&str, &str)| file_name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end));
    key == file_name || key.split_once('*').is_some_and(fits)
}
