//! Standard output and standard error, which may be closed at any time.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use clap::ValueEnum;
use lowtide_core::analysis::Analyses;
use lowtide_core::ir::Graph;
use lowtide_core::{Error, Result, Settings};
use lowtide_formats::files::{require_writable, write_whole};
use lowtide_report::{Page, Report, printable, to_dot};
use serde::Serialize;

use super::colour;

/// The form of an answer: for people, or for programs.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Form {
    #[default]
    Text,
    Json,
}

/// The form of a report on a graph.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum ReportForm {
    /// One screen
    #[default]
    Text,
    /// Every figure, for programs
    Json,
    /// A comment for a pull request
    Markdown,
    /// One page with charts, which needs no network
    Html,
    /// The graph for Graphviz, coloured by buffer
    Dot,
}

impl ReportForm {
    /// `graphs` has the graph before, and the graph after if the report has one.
    pub fn render(self, report: &Report, graphs: &[&Graph], settings: &Settings, with_remarks: bool) -> Result<String> {
        Ok(match self {
            Self::Text => report.to_text(with_remarks),
            Self::Json => json(report)?,
            Self::Markdown => report.to_markdown(with_remarks),
            Self::Html => Page::of(report, graphs, settings, with_remarks).to_html(),
            Self::Dot => graphs.last().map(|graph| to_dot(&Analyses::new(graph, settings))).unwrap_or_default(),
        })
    }

    /// Prints a report of this form.
    pub fn print(self, report: String) -> Result<()> {
        print(&if self == Self::Text { colour::for_stdout(report) } else { report })
    }
}

/// A file for a report, in the form that its extension names.
#[derive(Clone)]
pub struct ReportFile {
    pub path: PathBuf,
    pub form: ReportForm,
}

impl ReportFile {
    pub fn parse(text: &str) -> Result<Self> {
        let path = PathBuf::from(text);
        let form = match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
            Some("txt") => ReportForm::Text,
            Some("json") => ReportForm::Json,
            Some("md") => ReportForm::Markdown,
            Some("html") => ReportForm::Html,
            Some("dot") => ReportForm::Dot,
            _ => return Err(Error::new("a report's name ends in .txt, .json, .md, .html or .dot")),
        };
        require_writable(&path).map(|()| Self { path, form })
    }

    pub fn write(&self, render: impl Fn(ReportForm) -> Result<String>) -> Result<()> {
        write_whole(&self.path, render(self.form)?.as_bytes())
    }
}

/// Writes to standard output. A reader that has gone away is no fault.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(error).within("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error.
pub fn tell(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// Writes an error to standard error.
pub fn complain(error: &Error) {
    let lines: Vec<_> = error.lines().iter().map(|line| printable(line)).collect();
    tell(colour::for_stderr(format!("error: {}", lines.join("\n"))));
}

/// Writes a note to standard error.
pub fn note(text: &str) {
    tell(colour::for_stderr(format!("note: {}", printable(text))));
}

pub fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map(|text| text + "\n").map_err(Error::new)
}
