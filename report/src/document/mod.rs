//! What a report says to people, apart from how any form lays it out.
//!
//! A document holds meaning: that a word is bad news, that a number is of bytes, that a section is a detail. Each form
//! makes of that what it can. Markdown folds the details, a terminal colours the news, and the page sorts by the numbers.

mod chart;
mod headline;
mod line;
mod table;

pub(crate) use chart::{Chart, CurvePoint, Graphs};
pub(crate) use headline::{Allowance, Figure, Headline, Sides};
pub(crate) use line::Span;
pub use line::{Line, Tone};
pub(crate) use table::ColumnKind;
pub use table::{Cell, Column, Table};

/// One report. The default one is empty, and has no heading.
#[derive(Default)]
pub struct Document {
    pub(crate) heading: Option<Heading>,
    /// The whole news in one sentence, which comes before all else.
    pub(crate) opening: Option<Line>,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) sections: Vec<Section>,
    pub(crate) assurance: Option<Assurance>,
}

/// What a document is about.
pub(crate) struct Heading {
    /// The graph's name.
    pub name: String,
    /// The news, in a few words.
    pub gist: String,
    /// What the figures assume, in a few words each.
    pub tags: Vec<String>,
}

/// The answer to a question that the user asked.
pub(crate) struct Verdict {
    pub is_yes: bool,
    pub sentence: String,
}

/// What the checker found, with which a document closes.
pub(crate) struct Assurance {
    /// Such as `Checked`.
    pub title: &'static str,
    pub findings: Line,
    /// How to find out more.
    pub hint: Option<String>,
}

/// A block, with its title and its weight.
pub struct Section {
    pub(crate) title: Label,
    pub(crate) block: Block,
    pub(crate) prominence: Prominence,
    /// Whether a chart shows all this and more, so that a form with charts leaves it out.
    pub(crate) is_charted: bool,
}

pub(crate) enum Block {
    Paragraph(Vec<Line>),
    List(Vec<Line>),
    Table(Table),
    Headline(Headline),
    /// A picture made of characters, which needs a font of fixed width.
    Sketch(Table),
    /// Lines to copy into a program, which are never wrapped.
    Code(Vec<String>),
    /// Only the page can draw it.
    Chart(Chart),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Prominence {
    /// It must not sink below the charts.
    Lead,
    Body,
    /// It may be folded away.
    Detail,
}

/// The title of a section or a column, which may be empty.
#[derive(Clone, Default)]
pub struct Label {
    pub(crate) line: Line,
    /// Whether what it stands over speaks for itself, so that a screen can do without it.
    pub(crate) is_implied: bool,
}

impl Label {
    pub(crate) fn implied(text: &str) -> Self {
        Self {
            line: text.into(),
            is_implied: true,
        }
    }
}

impl<T: Into<Line>> From<T> for Label {
    fn from(line: T) -> Self {
        Self {
            line: line.into(),
            is_implied: false,
        }
    }
}

impl Document {
    pub(crate) fn about(name: &str, gist: impl Into<String>, tags: Vec<String>) -> Self {
        Self {
            heading: Some(Heading {
                name: name.into(),
                gist: gist.into(),
                tags,
            }),
            ..Self::default()
        }
    }

    /// Adds a section, unless it is empty.
    pub fn add(&mut self, section: Section) {
        if !section.block.is_empty() {
            self.sections.push(section);
        }
    }

    pub(crate) fn filled_sections(&self) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(|section| !section.block.is_empty())
    }

    pub(crate) fn has_chart(&self) -> bool {
        self.sections
            .iter()
            .any(|section| matches!(section.block, Block::Chart(_)))
    }
}

impl From<Section> for Document {
    fn from(section: Section) -> Self {
        let mut document = Self::default();
        document.add(section);
        document
    }
}

impl Assurance {
    /// As whole sentences.
    pub fn lines(&self) -> Vec<Line> {
        let mut lines = vec![
            Line::from(self.title)
                .words(": ")
                .then(self.findings.clone())
                .words("."),
        ];
        if let Some(hint) = &self.hint {
            lines.push(hint.into());
        }
        lines
    }
}

impl Section {
    pub(crate) fn new(title: impl Into<Label>, block: Block) -> Self {
        Self {
            title: title.into(),
            block,
            prominence: Prominence::Body,
            is_charted: false,
        }
    }

    /// Sentences that belong together.
    pub fn paragraph(lines: impl IntoIterator<Item = impl Into<Line>>) -> Self {
        Self::new("", Block::Paragraph(lines.into_iter().map(Into::into).collect()))
    }

    /// Items under a title.
    pub fn list(title: impl Into<Label>, items: impl IntoIterator<Item = impl Into<Line>>) -> Self {
        Self::new(title, Block::List(items.into_iter().map(Into::into).collect()))
    }

    /// A table under a title.
    pub fn table(title: impl Into<Label>, table: Table) -> Self {
        Self::new(title, Block::Table(table))
    }

    pub(crate) fn headline(headline: Headline) -> Self {
        Self::new("", Block::Headline(headline)).lead()
    }

    pub(crate) fn chart(chart: Chart) -> Self {
        Self::new("", Block::Chart(chart))
    }

    pub(crate) fn lead(self) -> Self {
        Self {
            prominence: Prominence::Lead,
            ..self
        }
    }

    pub(crate) fn detail(self) -> Self {
        Self {
            prominence: Prominence::Detail,
            ..self
        }
    }

    pub(crate) fn charted(self) -> Self {
        Self {
            is_charted: true,
            ..self
        }
    }
}

impl Block {
    fn is_empty(&self) -> bool {
        match self {
            Self::Paragraph(lines) | Self::List(lines) => lines.is_empty(),
            Self::Table(table) | Self::Sketch(table) => table.rows.is_empty(),
            Self::Code(lines) => lines.is_empty(),
            Self::Headline(_) | Self::Chart(_) => false,
        }
    }
}
