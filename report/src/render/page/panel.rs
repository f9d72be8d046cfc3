//! The blocks of a document as the page's scripts take them. All of it reaches the page as text, never as markup.

use lowtide_core::analysis::Analyses;
use lowtide_core::ir::{Graph, Space};
use lowtide_core::units::format_bytes;
use serde::Serialize;
use serde_json::{Value, json};

use super::plan::Plan;
use crate::document::{Allowance, Block, Cell, Chart, CurvePoint, Figure, Headline, Line, Section, Span, Table, Tone};
use crate::figures::regions::Unlowered;
use crate::words::printable;

/// A part of the page. `SECTIONS` in `page.js` draws each kind.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Panel {
    /// The sentence that the page opens with.
    Opening { text: String },
    /// The headline figures.
    Cards { cards: Vec<Card> },
    /// Memory over time, the arena and the buffers, linked to each other.
    Memory {
        /// Unless it is the main one.
        space: Option<String>,
        plans: Vec<Plan>,
        budget: Option<u64>,
        lower_bound: u64,
    },
    /// Extra cost against memory, as a plot and a table.
    Curve {
        measure: &'static str,
        points: Vec<CurvePoint>,
        peak_before: u64,
        lower_bound: Option<u64>,
    },
    /// A sortable table.
    Table {
        title: String,
        columns: Vec<Value>,
        rows: Vec<Vec<Value>>,
    },
    /// Sentences, in which names stand between backticks.
    List { title: String, items: Vec<String> },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    title: &'static str,
    value: String,
    was: Option<String>,
    /// A change or a verdict, in a word.
    badge: String,
    /// Whether the badge is good news or bad, if either.
    is_good: Option<bool>,
    comment: String,
}

impl Panel {
    pub fn of(section: &Section) -> Self {
        let title = &section.title.line;
        match &section.block {
            Block::Paragraph(lines) | Block::List(lines) => Self::list(title, lines),
            Block::Table(table) | Block::Sketch(table) => Self::table(title, table),
            Block::Headline(headline) => Self::cards(headline),
            Block::Code(lines) => Self::list(title, &lines.iter().map(Line::from).collect::<Vec<_>>()),
            Block::Chart(chart) => Self::chart(chart),
        }
    }

    pub fn opening(line: &Line) -> Self {
        Self::Opening { text: text_of(line) }
    }

    pub fn list(title: &Line, items: &[Line]) -> Self {
        Self::List {
            title: text_of(title),
            items: items.iter().map(text_of).collect(),
        }
    }

    fn table(title: &Line, table: &Table) -> Self {
        let is_filled = |index: usize| {
            let mut cells = table.rows.iter().map(|row| &row[index]);
            cells.any(|cell| !matches!(cell, Cell::Text(line) if line.is_empty()))
        };
        let mut columns = Vec::new();
        for (index, column) in table.columns.iter().enumerate().filter(|&(index, _)| is_filled(index)) {
            // One function draws a whole column, so a column of mixed cells is text.
            let mut kinds = table.rows.iter().map(|row| kind_of(&row[index]));
            let first = kinds.next().unwrap_or(TEXT);
            let kind = if kinds.all(|kind| kind == first) { first } else { TEXT };
            columns.push((index, text_of(&column.head.line), kind));
        }
        let mut rows = Vec::new();
        for row in &table.rows {
            let value = |&(index, _, kind): &(usize, String, &str)| {
                if kind == TEXT {
                    text_of(&row[index].line()).into()
                } else {
                    value_of(&row[index])
                }
            };
            rows.push(columns.iter().map(value).collect());
        }
        let columns = columns
            .iter()
            .map(|(_, title, kind)| json!({"title": title, "cells": kind}))
            .collect();
        Self::Table {
            title: text_of(title),
            columns,
            rows,
        }
    }

    fn cards(headline: &Headline) -> Self {
        let mut cards: Vec<_> = headline.figures.iter().map(Card::of_figure).collect();
        cards.extend(
            headline
                .figures
                .iter()
                .filter_map(|figure| figure.budget)
                .map(Card::of_budget),
        );
        cards.extend(headline.extras.iter().map(Card::of_figure));
        Self::Cards { cards }
    }

    fn chart(chart: &Chart) -> Self {
        match *chart {
            Chart::Memory {
                ref graphs,
                budget,
                lower_bound,
            } => {
                let plan = |label, graph: &Graph, unlowered: &Unlowered| {
                    Plan::of(label, &Analyses::new(graph, &graphs.settings), unlowered)
                };
                let given = |label| plan(label, &graphs.before, &Unlowered::default());
                let plans = match &graphs.after {
                    Some(after) => vec![given("before"), plan("after", after, &graphs.unlowered)],
                    None => vec![given("live")],
                };
                Self::Memory {
                    space: Some(graphs.settings.space())
                        .filter(|&space| space != Space::MAIN)
                        .map(printable),
                    plans,
                    budget,
                    lower_bound,
                }
            }
            Chart::Curve {
                measure,
                ref points,
                peak_before,
                lower_bound,
            } => Self::Curve {
                measure,
                points: points.clone(),
                peak_before,
                lower_bound,
            },
        }
    }
}

impl Card {
    fn of_figure(figure: &Figure) -> Self {
        Self {
            title: figure.title,
            value: figure.value.clone().unwrap_or("unknown".into()),
            was: figure.before.clone().filter(|_| !figure.change.is_empty()),
            badge: figure.change.clone(),
            is_good: match figure.tone {
                Tone::Good => Some(true),
                Tone::Bad => Some(false),
                Tone::Plain | Tone::Aside => None,
            },
            comment: figure.comments.join("; "),
        }
    }

    fn of_budget(Allowance { bytes, is_met, gap }: Allowance) -> Self {
        Self {
            title: "budget",
            value: format_bytes(bytes),
            was: None,
            badge: if is_met { "met" } else { "missed" }.into(),
            is_good: Some(is_met),
            comment: format!("{} {}", format_bytes(gap), if is_met { "to spare" } else { "over" }),
        }
    }
}

fn text_of(line: &Line) -> String {
    printable(&line.to_string())
}

const TEXT: &str = "text";

/// The entry of `CELLS` in `table.js` that draws and sorts such a cell.
fn kind_of(cell: &Cell) -> &'static str {
    match cell {
        Cell::Text(line) if matches!(line.spans[..], [Span::LongName(_)]) => "name",
        Cell::Text(_) => TEXT,
        Cell::Name(_) => "name",
        Cell::Bytes(_) => "bytes",
        Cell::BytesChange(_) => "bytesChange",
        Cell::Count(_) => "count",
        Cell::Milliseconds(_) => "milliseconds",
        Cell::Percent(..) => "percent",
        Cell::Bar(_) => "bar",
        Cell::Step(..) => "step",
    }
}

/// What that entry takes.
fn value_of(cell: &Cell) -> Value {
    match *cell {
        Cell::Text(_) | Cell::Name(_) => json!(text_of(&cell.line())),
        Cell::Bytes(amount) | Cell::Count(amount) => json!(amount),
        Cell::BytesChange(change) => json!(change),
        Cell::Milliseconds(amount) | Cell::Bar(amount) => json!(amount),
        Cell::Percent(share, _) => json!(share),
        Cell::Step(before, after) => json!([before, after]),
    }
}
