//! `lowtide diff`.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use lowtide_core::units::parse_percent;
use lowtide_core::{Budget, Error, Result, ensure};
use lowtide_formats::Format;
use lowtide_formats::files::read_bytes;
use lowtide_formats::text::{Kind, Text};
use lowtide_report::Report;
use lowtide_report::document::Document;

use super::output::{print, print_json, print_text};
use super::report::named_after_file;
use super::{Answer, Stop};
use crate::GraphFile;
use crate::job::{Assumptions, Names};

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide diff model.ron small.ron
  lowtide diff model.ron small.ron --fail-above 2% --format markdown
  lowtide diff model.ron small.ron --fail-above 2%,cost=10%")]
pub struct Diff {
    /// A graph, or what `report` or `opt` printed with --format json; - is standard input
    old: PathBuf,
    /// The graph or report to compare it with
    new: PathBuf,
    /// The form of the comparison
    #[arg(long, value_enum, default_value_t)]
    format: Form,
    /// Exit with 1 if the peak or the arena grows by more than this: 2%, 1MiB or 0. cost=1% limits the cost, and
    /// 2%,cost=1% both
    #[arg(long, value_name = "GROWTH", allow_hyphen_values = true, value_delimiter = ',', value_parser = Limit::parse)]
    fail_above: Vec<Limit>,
    #[command(flatten)]
    assumptions: Assumptions,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Form {
    #[default]
    Text,
    Json,
    Markdown,
}

/// How much a figure may grow.
#[derive(Clone, Copy)]
enum Limit {
    Memory(Budget),
    CostPercent(f64),
}

impl Limit {
    fn parse(text: &str) -> Result<Self> {
        match text.split_once('=') {
            None => text.parse().map(Self::Memory),
            Some((figure, percent)) if figure.trim() == "cost" => parse_percent(percent).map(Self::CostPercent),
            Some((figure, _)) => {
                Err(Error::new(format!("`{figure}` has no limit of its own")).with_help("write 2%, 1MiB or cost=1%"))
            }
        }
    }
}

enum Side {
    Graph(Box<GraphFile>),
    Report(Box<Report>),
}

impl Diff {
    pub(super) fn run(mut self) -> Result<Answer, Stop> {
        self.assumptions.adopt_target_of(&self.old)?;
        let (memory_limit, cost_limit) = self.limits()?;
        let mut names = Names::new();
        let old = self.read(&self.old, &mut names)?;
        let new = self.read(&self.new, &mut names)?;
        let Assumptions {
            dims,
            freeze,
            target,
            keep_inputs,
            align,
            spaces,
        } = &self.assumptions;
        if let (Side::Report(_), Side::Report(_)) = (&old, &new)
            && (!dims.is_empty()
                || *freeze
                || target.is_some()
                || *keep_inputs
                || align.is_some()
                || !spaces.is_empty())
        {
            let error = Error::new("assumptions cannot change reports that are already made");
            return Err(error
                .with_help("give them to `report` or `opt`, or compare the graphs")
                .into());
        }
        self.assumptions.require_dims(&names)?;
        let mut diff = lowtide_report::Diff::new(
            &self.report(old, &self.old)?,
            &self.report(new, &self.new)?,
            memory_limit,
        );
        if let Some(percent) = cost_limit {
            diff = diff.with_cost_limit(percent);
        }
        match self.format {
            Form::Text => print_text(&Document::from(&diff))?,
            Form::Json => print_json(&diff)?,
            Form::Markdown => print(&diff.to_markdown())?,
        }
        Ok(diff.passed().into())
    }

    fn limits(&self) -> Result<(Option<Budget>, Option<f64>)> {
        let mut memory = None;
        let mut cost = None;
        for &limit in &self.fail_above {
            let is_repeated = match limit {
                Limit::Memory(growth) => memory.replace(growth).is_some(),
                Limit::CostPercent(percent) => cost.replace(percent).is_some(),
            };
            ensure!(!is_repeated, "--fail-above takes one limit on memory and one on cost");
        }
        Ok((memory, cost))
    }

    fn read(&self, path: &Path, names: &mut Names) -> Result<Side> {
        Format::of(path)?;
        let bytes = read_bytes(path)?;
        let is_ours = matches!(Format::of_file(path, &bytes), Format::Ron | Format::Json);
        let text = if is_ours { Text::decode(path, &bytes).ok() } else { None };
        let has_figures = |text: &Text| text.has(&["before".into(), "peak_memory_usage".into()]);
        match text
            .filter(Text::looks_like_json)
            .and_then(|text| Some((Kind::of(&text)?, text)))
        {
            Some((Kind::REPORT, text)) if has_figures(&text) => text.parse(Format::Json).map(Side::Report),
            Some((Kind::GRAPH | Kind::REPORT, _)) | None => self
                .assumptions
                .parse_among(path, &bytes, names)
                .map(|file| Side::Graph(file.into())),
            Some((other, text)) => Err(other.refuse(&text, "a graph or a report of `report` or `opt`")),
        }
    }

    fn report(&self, side: Side, path: &Path) -> Result<Report> {
        match side {
            Side::Report(report) => Ok(*report),
            Side::Graph(mut file) => {
                self.assumptions.admit(&mut file, path)?;
                let report = Report::of_graph(&file.graph, &self.assumptions.settings())?;
                Ok(named_after_file(report, path, file.format).with_notes(file.notes))
            }
        }
    }
}
