//! `lowtide pool`.

use std::path::PathBuf;

use clap::Args;
use lowtide_core::analysis::{Analyses, Timeline};
use lowtide_core::units::parse_bytes;
use lowtide_core::{Budget, Target};
use lowtide_cpu::pool::Traffic;
use lowtide_cpu::run::plan;
use lowtide_report::Comparison;

use super::output::{Form, note, print_json, print_text};
use super::run::DEFAULT_RUNS;
use super::{Answer, Stop};
use crate::job::Assumptions;

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide pool model.ron
  lowtide pool model.ron --cap 1MiB,8MiB --runs 10")]
pub struct Pool {
    /// The graph, or - for standard input
    file: PathBuf,
    /// The caps to try [default: eight, up to what a pool without a cap keeps]
    #[arg(long = "cap", value_name = "SIZE", value_parser = parse_bytes, value_delimiter = ',')]
    caps: Vec<u64>,
    /// Choose among the pools that never hold more than this: 512MiB, or 150% of the peak
    #[arg(long, value_name = "SIZE")]
    budget: Option<Budget>,
    /// The runs that a pool serves, starting empty
    #[arg(long, value_name = "N", default_value_t = DEFAULT_RUNS.0 + DEFAULT_RUNS.1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: Form,
    #[command(flatten)]
    assumptions: Assumptions,
}

impl Pool {
    pub(super) fn run(mut self) -> Result<Answer, Stop> {
        let mut file = self.assumptions.read(&self.file)?;
        self.assumptions.admit(&mut file, &self.file)?;
        for text in &file.notes {
            note(text);
        }
        self.assumptions.target.get_or_insert(Target::named("cpu")?);
        let mut settings = self.assumptions.settings();
        let graph = plan::complete(&file.graph, &settings)?;
        settings.budget = self.budget;
        let analyses = Analyses::new(&graph, &settings);
        let budget = settings.goal(analyses.get::<Timeline>().peak(), 0.0).bytes;
        let caps: Vec<_> = self.caps.iter().map(|&cap| cap as usize).collect();
        let arena = graph.arena().map(|arena| arena.bytes);
        let comparison = Comparison::new(&Traffic::of(&analyses), self.runs, &caps, arena, budget);
        match self.format {
            Form::Text => print_text(&comparison.to_document(graph.name(), settings.target))?,
            Form::Json => print_json(&comparison)?,
        }
        Ok(comparison.fits.into())
    }
}
