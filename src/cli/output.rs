//! Standard output and standard error, which may be closed at any time.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anstream::{AutoStream, ColorChoice};
use clap::ValueEnum;
use lowtide_core::analysis::Analyses;
use lowtide_core::{Error, Result};
use lowtide_formats::files::{require_writable, write_whole};
use lowtide_report::document::{Document, Line, Tone};
use lowtide_report::{DEFAULT_WIDTH, Ink, to_dot, to_json};
use serde::Serialize;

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

/// A report on a graph, with what each form is made from.
pub struct GraphReport<'a, Figures> {
    pub figures: &'a Figures,
    pub document: Document,
    /// Those of the graph to draw.
    pub analyses: &'a Analyses<'a>,
}

impl<Figures: Serialize> GraphReport<'_, Figures> {
    pub fn render(&self, form: ReportForm) -> Result<String> {
        Ok(match form {
            ReportForm::Text => self.document.to_text(Ink::Plain),
            ReportForm::Json => to_json(self.figures)?,
            ReportForm::Markdown => self.document.to_markdown(),
            ReportForm::Html => self.document.to_html(),
            ReportForm::Dot => to_dot(self.analyses),
        })
    }

    pub fn print(&self, form: ReportForm) -> Result<()> {
        match form {
            ReportForm::Text => print_text(&self.document),
            _ => print(&self.render(form)?),
        }
    }

    pub fn save(&self, files: &[ReportFile]) -> Result<()> {
        for file in files {
            write_whole(&file.path, self.render(file.form)?.as_bytes())?;
        }
        Ok(())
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
        let form = match path
            .extension()
            .map(|extension| extension.to_string_lossy().to_lowercase())
            .as_deref()
        {
            Some("txt") => ReportForm::Text,
            Some("json") => ReportForm::Json,
            Some("md") => ReportForm::Markdown,
            Some("html") => ReportForm::Html,
            Some("dot") => ReportForm::Dot,
            _ => return Err(Error::new("a report's name ends in .txt, .json, .md, .html or .dot")),
        };
        require_writable(&path)?;
        Ok(Self { path, form })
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

/// Writes a document to standard output, as text.
pub fn print_text(document: &Document) -> Result<()> {
    print(&document.to_text_within(stdout_ink(), stdout_width()))
}

pub fn print_lines(lines: &[Line]) -> Result<()> {
    let ink = stdout_ink();
    print(&lines.iter().map(|line| line.to_text(ink) + "\n").collect::<String>())
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&to_json(value)?)
}

/// Writes a line to standard error.
pub fn tell(line: impl Display) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// Writes an error to standard error.
pub fn complain(error: &Error) {
    let mut lines = vec![Line::labelled(Tone::Bad, "error", error.message())];
    lines.extend(error.details().iter().map(Line::from));
    if let Some(help) = error.help() {
        lines.push(Line::labelled(Tone::Aside, "help", help));
    }
    lines.extend(
        error
            .notes()
            .iter()
            .map(|text| Line::labelled(Tone::Aside, "note", text)),
    );
    for line in lines {
        tell(line.to_text(stderr_ink()));
    }
    for other in error.others() {
        complain(other);
    }
}

/// Writes a note to standard error.
pub fn note(text: &str) {
    tell(Line::labelled(Tone::Aside, "note", text).to_text(stderr_ink()));
}

/// `COLUMNS`, or else the width of the terminal.
fn stdout_width() -> usize {
    let asked = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
    let found = || terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0.into());
    asked.filter(|&width| width > 0).or_else(found).unwrap_or(DEFAULT_WIDTH)
}

fn stdout_ink() -> Ink {
    ink_for(AutoStream::auto(std::io::stdout()).current_choice())
}

fn stderr_ink() -> Ink {
    ink_for(AutoStream::auto(std::io::stderr()).current_choice())
}

/// `anstream` knows the conventions: a terminal, `NO_COLOR`, `CLICOLOR_FORCE` and `TERM`.
fn ink_for(choice: ColorChoice) -> Ink {
    if choice == ColorChoice::AlwaysAnsi {
        Ink::Colour
    } else {
        Ink::Plain
    }
}
