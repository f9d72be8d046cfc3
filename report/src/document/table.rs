//! Tables, whose cells keep their numbers.

use lowtide_core::units::{format_bytes, format_count};
use lowtide_cpu::profile::format_ms;

use super::{Label, Line};
use crate::words::signed_bytes;

/// Rows of cells under the heads of their columns.
pub struct Table {
    pub(crate) columns: Vec<Column>,
    /// Each has a cell for every column.
    pub(crate) rows: Vec<Vec<Cell>>,
    /// How many of the first rows a screen has room for.
    pub(crate) rows_on_screen: usize,
}

/// A column of a table.
pub struct Column {
    pub(crate) head: Label,
    pub(crate) kind: ColumnKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ColumnKind {
    Text,
    Figures,
    /// Only the page can draw it.
    Chart,
}

/// A cell of a table.
pub enum Cell {
    /// Words, or a figure that is already put into words.
    Text(Line),
    /// A name, a type, or anything else that is to be read letter by letter.
    Name(String),
    /// A size.
    Bytes(u64),
    /// How much a size rose.
    BytesChange(i64),
    /// A number of things.
    Count(u64),
    /// A time.
    Milliseconds(f64),
    /// A share, if it is known, and the decimals that it deserves.
    Percent(Option<f64>, usize),
    /// For a column of charts: an amount, beside the largest of its column.
    Bar(f64),
    /// For a column of charts: a size before and after, as one step of a waterfall.
    Step(u64, u64),
}

impl Table {
    /// A table with no rows yet.
    pub fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self {
            columns: columns.into_iter().collect(),
            rows: Vec::new(),
            rows_on_screen: usize::MAX,
        }
    }

    /// Likewise, with this many columns of text and no heads.
    pub fn of_text(columns: usize) -> Self {
        Self::new((0..columns).map(|_| Column::text("")))
    }

    /// Adds a row. The cells that it lacks at its end are empty.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        let mut row: Vec<_> = cells.into_iter().map(Into::into).collect();
        row.resize_with(self.columns.len(), || "".into());
        self.rows.push(row);
    }

    /// The columns that a form without charts shows, each with its index.
    pub(crate) fn written_columns(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns
            .iter()
            .enumerate()
            .filter(|(_, column)| column.kind != ColumnKind::Chart)
    }
}

impl Column {
    /// Words or names, which line up on the left.
    pub fn text(head: impl Into<Label>) -> Self {
        Self {
            head: head.into(),
            kind: ColumnKind::Text,
        }
    }

    /// Figures, which line up on the right.
    pub fn figures(head: impl Into<Label>) -> Self {
        Self {
            head: head.into(),
            kind: ColumnKind::Figures,
        }
    }

    /// Whether it is of words that go under no head on a screen.
    pub(crate) fn is_aside(&self) -> bool {
        self.kind == ColumnKind::Text && (self.head.is_implied || self.head.line.is_empty())
    }

    pub(crate) fn chart(head: &str) -> Self {
        Self {
            head: head.into(),
            kind: ColumnKind::Chart,
        }
    }
}

impl Cell {
    /// A name that a narrow screen may cut short.
    pub(crate) fn long_name(name: &str) -> Self {
        Self::Text(Line::default().long_name(name))
    }

    /// In words.
    pub(crate) fn line(&self) -> Line {
        match *self {
            Self::Text(ref line) => line.clone(),
            Self::Name(ref name) => Line::default().name(name),
            Self::Bytes(bytes) => format_bytes(bytes).into(),
            Self::BytesChange(change) => signed_bytes(change).into(),
            Self::Count(count) => format_count(count).into(),
            Self::Milliseconds(time) => format_ms(time).into(),
            Self::Percent(Some(share), decimals) => format!("{share:.decimals$}%").into(),
            Self::Percent(None, _) => "-".into(),
            Self::Bar(_) | Self::Step(..) => Line::default(),
        }
    }
}

impl<T: Into<Line>> From<T> for Cell {
    fn from(line: T) -> Self {
        Self::Text(line.into())
    }
}
