//! `lowtide report`.

use std::path::PathBuf;

use clap::Args;
use lowtide_core::analysis::{Analyses, AnalysisDef};
use lowtide_report::printable;

use super::output::{ReportFile, ReportForm, note, print};
use super::{Answer, Stop};
use crate::job::Assumptions;

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide report model.onnx                             # who holds the memory
  lowtide report model.ron --dim batch=64               # at another size
  lowtide report model.ron --format html > report.html  # as a page")]
pub struct Report {
    /// The graph, or - for standard input
    file: PathBuf,
    /// The form of the report
    #[arg(long, value_enum, default_value_t)]
    format: ReportForm,
    /// Also write the report to a .txt, .json, .md, .html or .dot file
    #[arg(long, value_name = "FILE", value_parser = ReportFile::parse, conflicts_with = "analysis")]
    save_report: Vec<ReportFile>,
    /// Print this analysis instead of the report; `lowtide passes` lists them
    #[arg(long, value_name = "NAME", value_parser = AnalysisDef::named, conflicts_with = "format")]
    analysis: Option<&'static AnalysisDef>,
    #[command(flatten)]
    assumptions: Assumptions,
}

impl Report {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        let mut file = self.assumptions.read(&self.file)?;
        self.save_report.iter().try_for_each(|report| file.require_spared(&report.path))?;
        self.assumptions.admit(&mut file, &self.file)?;
        file.notes.iter().for_each(|text| note(text));
        let (graph, settings) = (&file.graph, self.assumptions.settings());
        if let Some(def) = self.analysis {
            let text = def.describe(&Analyses::new(&graph.respelled(printable), &settings));
            print(&text.lines().map(|line| printable(line) + "\n").collect::<String>())?;
            return Ok(Answer::Yes);
        }
        let report = lowtide_report::Report::of_graph(graph, &settings, file.notes.clone()).with_advice(
            Some(graph),
            None,
            &settings,
        );
        let render = |form: ReportForm| form.render(&report, &[graph], &settings, false);
        self.save_report.iter().try_for_each(|file| file.write(render))?;
        self.format.print(render(self.format)?)?;
        Ok(Answer::Yes)
    }
}
