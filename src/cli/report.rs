//! `lowtide report`.

use std::path::PathBuf;

use clap::Args;
use lowtide_core::analysis::{Analyses, AnalysisDef};

use super::output::{ReportForm, print, tell};
use super::{Answer, Stop};
use crate::job::Assumptions;
use crate::report::{self, printable};

#[derive(Args)]
pub struct Report {
    /// The graph, or - for standard input
    file: PathBuf,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: ReportForm,
    /// Print this analysis instead of the report; `lowtide passes` lists them
    #[arg(long, value_name = "NAME", value_parser = AnalysisDef::named, conflicts_with = "format")]
    analysis: Option<&'static AnalysisDef>,
    #[command(flatten)]
    assumptions: Assumptions,
}

impl Report {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        let mut file = self.assumptions.read(&self.file)?;
        self.assumptions.admit(&mut file, &self.file)?;
        file.notes.iter().for_each(|note| tell(format!("note: {}", printable(note))));
        let (graph, settings) = (&file.graph, self.assumptions.settings());
        let report =
            || report::Report::of_graph(graph, &settings, file.notes.clone()).with_advice(Some(graph), None, &settings);
        print(&match (self.analysis, self.format) {
            (Some(def), _) => {
                def.describe(&Analyses::new(graph, &settings)).lines().map(|line| printable(line) + "\n").collect()
            }
            (None, form) => form.render(&report(), &[graph], &settings, false)?,
        })?;
        Ok(Answer::Yes)
    }
}
