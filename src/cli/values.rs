//! The flags that say what a graph runs on.

use std::path::{Path, PathBuf};

use clap::Args;
use lowtide_core::ir::Graph;
use lowtide_core::{Error, Result, ensure};
use lowtide_cpu::run::Reference;
use lowtide_formats::arrays::{Arrays, read_arrays};
use lowtide_formats::files::resolved;

use super::output::note;

#[derive(Args)]
#[command(next_help_heading = "Values to run on")]
pub struct Values {
    /// Inputs by name, as .npz or safetensors. Their shapes set the sizes to run at
    #[arg(long, value_name = "IN.npz")]
    inputs: Option<PathBuf>,
    /// Weights by name, as safetensors or .npz, in place of the graph's own; repeat it for shards
    #[arg(long, value_name = "FILE")]
    weights: Vec<PathBuf>,
    /// The seed of random ops, and of the inputs and weights that have no data
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

impl Values {
    /// Checks that writing to `path` would not replace the arrays that are read.
    pub fn require_spared(&self, path: &Path) -> Result<()> {
        let is_read = self
            .weights
            .iter()
            .chain(&self.inputs)
            .any(|read| resolved(read) == resolved(path));
        ensure!(
            !is_read,
            "cannot write {}: it holds the arrays to run on",
            path.display()
        );
        Ok(())
    }

    /// The arrays for the graph's inputs, where its weights are to be those of its file.
    pub fn read_inputs(&self, graph: &Graph) -> Result<Arrays> {
        ensure!(
            self.weights.is_empty(),
            "a file is measured with its own weights, so leave out --weights"
        );
        self.read(graph)
    }

    /// The arrays for the graph's inputs and weights.
    pub fn read(&self, graph: &Graph) -> Result<Arrays> {
        let mut all = Arrays::new();
        for path in self.weights.iter().chain(&self.inputs) {
            let is_source = |name: &str| graph.find(name).is_some_and(|value| graph.producer(value).is_none());
            let (used, unused): (Arrays, Arrays) = read_arrays(path, graph)?
                .into_iter()
                .partition(|(name, _)| is_source(name));
            let has_inputs = self.inputs.as_ref() == Some(path);
            let expected = if has_inputs { graph.inputs() } else { graph.weights() };
            let lacking: Vec<_> = expected
                .iter()
                .map(|&value| graph.name_of(value))
                .filter(|name| !used.contains_key(*name))
                .collect();
            if let Some(name) = unused.keys().next() {
                // Seeding a value whose array is only misnamed would give a wrong answer that looks right.
                if !lacking.is_empty() && (has_inputs || used.is_empty()) {
                    return Err(
                        Error::unknown(if has_inputs { "input" } else { "weight" }, name, lacking)
                            .within(path.display()),
                    );
                }
                let others = if unused.len() > 1 {
                    format!(" and {} more", unused.len() - 1)
                } else {
                    String::new()
                };
                note(&format!(
                    "{}: the graph has no use for `{name}`{others}",
                    path.display()
                ));
            }
            all.extend(used);
        }
        Ok(all)
    }
}

#[derive(Args)]
pub struct Numeric {
    #[command(flatten)]
    pub values: Values,
    /// The difference allowed where the arithmetic changed, as a share of an output's largest magnitude
    /// [default: 1e-4 for f32]
    #[arg(long, value_name = "X", value_parser = parse_tolerance)]
    tolerance: Option<f64>,
}

impl Numeric {
    /// Runs the graph that was read from `path`, if the test `is_wanted`. `flag` is how the user asks for that.
    pub fn reference(&self, graph: &Graph, path: &Path, is_wanted: bool, flag: &str) -> Result<Option<Reference>> {
        if is_wanted {
            let reference = Reference::new(graph, &self.values.read(graph)?, self.values.seed);
            let reference = reference.map_err(|error| error.within(path.display()))?;
            return Ok(Some(
                self.tolerance.into_iter().fold(reference, Reference::with_tolerance),
            ));
        }
        let is_unused = self.values.inputs.is_none() && self.values.weights.is_empty() && self.tolerance.is_none();
        ensure!(is_unused, "--inputs, --weights and --tolerance need {flag}");
        Ok(None)
    }
}

fn parse_tolerance(text: &str) -> Result<f64> {
    let tolerance = text
        .parse()
        .ok()
        .filter(|tolerance: &f64| tolerance.is_finite() && *tolerance >= 0.0);
    tolerance.ok_or_else(|| Error::new("expected a number that is not negative, such as 1e-3"))
}
