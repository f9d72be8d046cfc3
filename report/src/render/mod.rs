//! The forms of a report.
//!
//! Text, Markdown and the page lay out a [`Document`], and know no kind of report. JSON and snapshots are stored and
//! compared, so they come straight from the figures and stay as they are when the words change. Graphviz draws the graph.

pub mod dot;
mod markdown;
mod page;
mod snapshot;
pub mod text;

use lowtide_core::{Error, Result};
use serde::Serialize;

use crate::document::Document;
use crate::{Diff, Ink, Report};

/// JSON as every command prints it.
pub fn to_json(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string_pretty(value).map_err(Error::new)?;
    Ok(text + "\n")
}

impl Report {
    /// One screen of text, without colour.
    pub fn to_text(&self) -> String {
        Document::from(self).to_text(Ink::Plain)
    }

    /// A comment for a pull request.
    pub fn to_markdown(&self) -> String {
        Document::from(self).to_markdown()
    }

    /// One web page that needs no other file. A report that was read from JSON has no graphs, and so no charts.
    pub fn to_html(&self) -> String {
        Document::from(self).to_html()
    }

    /// Every figure, for programs. The report deserializes from it.
    pub fn to_json(&self) -> Result<String> {
        to_json(self)
    }
}

impl Diff {
    /// One screen of text, without colour.
    pub fn to_text(&self) -> String {
        Document::from(self).to_text(Ink::Plain)
    }

    /// A comment for a pull request.
    pub fn to_markdown(&self) -> String {
        Document::from(self).to_markdown()
    }

    /// Every figure, for programs.
    pub fn to_json(&self) -> Result<String> {
        to_json(self)
    }
}
