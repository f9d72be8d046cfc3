//! Words, with the tone of each part.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// A sentence, a title or a cell. It holds a graph's names as they are, and each form escapes them in its own way.
///
/// In JSON, and as it displays, it is its text alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Line {
    pub(crate) spans: Vec<Span>,
}

#[derive(Clone, Debug)]
pub(crate) enum Span {
    /// As in errors and remarks, a name among the words stands between backticks.
    Words(String, Tone),
    /// A name that a screen shows without quotes.
    Name(String),
    /// Likewise, and a screen may cut out its middle.
    LongName(String),
}

/// What kind of news some words are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    /// No news.
    #[default]
    Plain,
    /// What the user hoped for.
    Good,
    /// What needs the user's attention.
    Bad,
    /// Beside the point, as a note is.
    Aside,
}

impl Line {
    /// Adds plain words.
    #[must_use]
    pub fn words(self, text: impl Into<String>) -> Self {
        self.toned(Tone::Plain, text)
    }

    /// Adds words in a tone.
    #[must_use]
    pub fn toned(self, tone: Tone, text: impl Into<String>) -> Self {
        self.with(Span::Words(text.into(), tone))
    }

    /// Such as `error: text`, with the tone on the label.
    pub fn labelled(tone: Tone, label: &str, text: impl Display) -> Self {
        Self::default()
            .toned(tone, format!("{label}:"))
            .words(format!(" {text}"))
    }

    pub(crate) fn name(self, name: &str) -> Self {
        self.with(Span::Name(name.into()))
    }

    pub(crate) fn long_name(self, name: &str) -> Self {
        self.with(Span::LongName(name.into()))
    }

    pub(crate) fn then(mut self, other: Self) -> Self {
        self.spans.extend(other.spans);
        self
    }

    pub(crate) fn join(lines: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        lines
            .into_iter()
            .reduce(|joined, line| joined.words(separator).then(line))
            .unwrap_or_default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    fn with(mut self, span: Span) -> Self {
        if !span.text().is_empty() {
            self.spans.push(span);
        }
        self
    }
}

impl Span {
    fn text(&self) -> &str {
        let (Self::Words(text, _) | Self::Name(text) | Self::LongName(text)) = self;
        text
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for span in &self.spans {
            f.write_str(span.text())?;
        }
        Ok(())
    }
}

impl From<String> for Line {
    fn from(text: String) -> Self {
        Self::default().words(text)
    }
}

impl From<&String> for Line {
    fn from(text: &String) -> Self {
        Self::default().words(text)
    }
}

impl From<&str> for Line {
    fn from(text: &str) -> Self {
        Self::default().words(text)
    }
}

impl From<Line> for String {
    fn from(line: Line) -> Self {
        line.to_string()
    }
}
