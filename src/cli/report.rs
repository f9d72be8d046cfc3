//! `lowtide report`.

use std::path::{Path, PathBuf};

use clap::Args;
use lowtide_core::analysis::{Analyses, AnalysisDef};
use lowtide_core::ir::Graph;
use lowtide_core::{Result, Settings, Target, ensure};
use lowtide_formats::Format;
use lowtide_formats::text::VERSION;
use lowtide_report::document::{Document, Line};
use lowtide_report::printable;
use serde_json::json;

use super::output::{GraphReport, ReportFile, ReportForm, note, print_json, print_lines};
use super::{Answer, Stop};
use crate::job::Assumptions;
use crate::plugin::Plugins;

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
    /// Also show each buffer at the peak, by its name in the graph
    #[arg(long)]
    details: bool,
    /// Print these analyses instead of the report, as text or JSON; `lowtide passes` lists them
    #[arg(long, value_name = "NAME", value_parser = AnalysisDef::named, value_delimiter = ',')]
    analysis: Vec<&'static AnalysisDef>,
    #[command(flatten)]
    assumptions: Assumptions,
    #[command(flatten)]
    plugins: Plugins,
}

impl Report {
    pub(super) fn run(mut self) -> Result<Answer, Stop> {
        let has_form = self.analysis.is_empty() || matches!(self.format, ReportForm::Text | ReportForm::Json);
        ensure!(has_form, "with --analysis, the --format is text or json");
        let registry = self.plugins.registry()?;
        self.assumptions.adopt_target_of(&self.file)?;
        let mut file = self.assumptions.read(&self.file)?;
        for report in &self.save_report {
            file.require_spared(&report.path)?;
        }
        self.assumptions.admit(&mut file, &self.file)?;
        for text in &file.notes {
            note(text);
        }
        let settings = self.assumptions.settings();
        if !self.analysis.is_empty() {
            self.print_analyses(&file.graph, &settings)?;
            return Ok(Answer::Yes);
        }

        let figures = lowtide_report::Report::of_graph(&file.graph, &settings)?;
        let figures = advised_for_format(figures, file.format, &self.assumptions)?;
        let figures = named_after_file(figures, &self.file, file.format)
            .with_details(self.details)
            .with_notes(file.notes)
            .with_advice(&registry);
        let analyses = Analyses::new(&file.graph, &settings);
        let report = GraphReport {
            figures: &figures,
            document: Document::from(&figures),
            analyses: &analyses,
        };
        report.save(&self.save_report)?;
        report.print(self.format)?;
        Ok(Answer::Yes)
    }

    fn print_analyses(&self, graph: &Graph, settings: &Settings) -> Result<()> {
        if self.format == ReportForm::Json {
            let analyses = Analyses::new(graph, settings);
            let mut object = json!({"version": VERSION});
            for def in &self.analysis {
                ensure!(
                    def.name() != "version",
                    "an analysis called `version` has no key of its own in JSON"
                );
                object[def.name()] = def.to_json(&analyses);
            }
            return print_json(&object);
        }
        // A line break in a name must not pass for one of the analysis's own.
        let graph = graph.respelled(printable);
        let analyses = Analyses::new(&graph, settings);
        let texts: Vec<_> = self.analysis.iter().map(|def| def.describe(&analyses)).collect();
        print_lines(&texts.join("\n").lines().map(Line::from).collect::<Vec<_>>())
    }
}

/// People name the graphs in our own formats. Those in others are named by a tool, which calls them all the same.
pub(super) fn named_after_file(report: lowtide_report::Report, path: &Path, format: Format) -> lowtide_report::Report {
    match path.file_name() {
        Some(name) if !matches!(format, Format::Ron | Format::Json) && path.extension().is_some() => {
            report.with_file_name(&name.to_string_lossy())
        }
        _ => report,
    }
}

/// Where the user names no target, the advice is for the runtime that such a file is made for.
pub(super) fn advised_for_format(
    report: lowtide_report::Report,
    format: Format,
    assumptions: &Assumptions,
) -> Result<lowtide_report::Report> {
    let (None, Some(runtime)) = (assumptions.target, format.def()?.default_target()) else {
        return Ok(report);
    };
    let note = format!(
        "these figures are for a runtime that follows every decision of a plan; for the one that runs such files, \
         add --target {runtime}"
    );
    Ok(report.with_runtime(Target::named(runtime)?).with_notes(vec![note]))
}
