//! What a page can show. All of it reaches the page as text, never as markup.

use serde::Serialize;
use serde_json::Value;

use super::plan::Plan;
use crate::printable;

/// A part of the page. `SECTIONS` in `page.js` draws each kind.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Section {
    /// The headline figures.
    Cards { cards: Vec<Card> },
    /// Memory over time, the arena and the buffers, linked to each other.
    Memory { plans: Vec<Plan>, budget: Option<u64>, lower_bound: u64 },
    /// Extra cost against memory, as a plot and a table. Each point has `bytes`, `extra` in percent, and `flags`.
    Curve { measure: &'static str, points: Vec<Value>, peak_before: u64, lower_bound: Option<u64> },
    /// A sortable table. Each row is an array with a value for each column.
    Table { title: &'static str, columns: Vec<Column>, rows: Vec<Value> },
    /// Sentences, in which names stand between backticks.
    List { title: &'static str, items: Vec<String> },
}

impl Section {
    /// Nothing, if there are no rows.
    pub fn table(title: &'static str, columns: Vec<Column>, rows: impl IntoIterator<Item = Value>) -> Option<Self> {
        let rows = Vec::from_iter(rows);
        (!rows.is_empty()).then_some(Self::Table { title, columns, rows })
    }

    /// Nothing, if there are no items.
    pub fn list(title: &'static str, items: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Self> {
        let items: Vec<_> = items.into_iter().map(|item| printable(item.as_ref())).collect();
        (!items.is_empty()).then_some(Self::List { title, items })
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    pub title: String,
    pub value: String,
    pub was: Option<String>,
    /// A change or a verdict, in a word.
    pub badge: String,
    /// Whether the badge is good news or bad, if either.
    pub is_good: Option<bool>,
    pub comment: String,
}

#[derive(Serialize)]
pub struct Column {
    title: &'static str,
    cells: Cells,
}

impl Column {
    pub fn new(title: &'static str, cells: Cells) -> Self {
        Self { title, cells }
    }
}

/// What a column holds. `CELLS` in `table.js` draws and sorts each kind.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Cells {
    Name,
    Text,
    Bytes,
    BytesChange,
    Count,
    Milliseconds,
    /// It may be null.
    Percent,
    /// A figure as a bar, beside the largest of its column.
    Bar,
    /// Two figures, before and after, as one step of a waterfall.
    Step,
}
