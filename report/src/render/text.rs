//! A document as text for a terminal. With colour or without, the words and their places are the same.

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use crate::document::{Block, Cell, ColumnKind, Document, Heading, Label, Line, Section, Span, Table, Tone};
use crate::words::printable;

const INDENT: &str = "  ";
/// A longer cell pushes the rest of its row aside, rather than widen every row.
const WIDEST_COLUMN: usize = 100;

/// Whether text takes colour.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ink {
    /// It does not.
    Plain,
    /// By ANSI escapes.
    Colour,
}

impl Ink {
    fn paint(self, text: String, style: Style) -> String {
        match self {
            Self::Plain => text,
            Self::Colour => format!("{style}{text}{style:#}"),
        }
    }
}

fn style_of(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Good => AnsiColor::Green.on_default(),
        Tone::Bad => AnsiColor::Red.on_default().bold(),
        Tone::Aside => AnsiColor::Cyan.on_default(),
    }
}

impl Line {
    /// For a terminal, without a line break at its end. No name in it can steer the terminal.
    pub fn to_text(&self, ink: Ink) -> String {
        let mut text = String::new();
        for span in &self.spans {
            text += &match span {
                Span::Words(words, tone) => ink.paint(printable(words), style_of(*tone)),
                Span::Name(name) => printable(name),
                Span::LongName(name) => printable(&shortened(name)),
            };
        }
        text
    }
}

/// Exporters name values by their whole path, of which the end says the most.
fn shortened(name: &str) -> String {
    const HEAD: usize = 11;
    const TAIL: usize = 32;
    let letters: Vec<char> = name.chars().collect();
    if letters.len() <= HEAD + 1 + TAIL {
        return name.into();
    }
    let head = String::from_iter(&letters[..HEAD]);
    let tail = String::from_iter(&letters[letters.len() - TAIL..]);
    format!("{head}…{tail}")
}

impl Document {
    /// For a terminal: the heading, and then the sections with blank lines between them.
    pub fn to_text(&self, ink: Ink) -> String {
        let screen = Screen {
            ink,
            margin: if self.heading.is_some() { INDENT } else { "" },
        };
        let mut parts = Vec::new();
        if let Some(heading) = &self.heading {
            parts.push(heading_text(heading));
        }
        parts.extend(self.sections.iter().filter_map(|section| screen.section(section)));
        // The last lines are those that stay in view.
        if let Some(assurance) = &self.assurance {
            parts.push(screen.lines(&assurance.lines(), screen.margin));
        }
        if let Some(verdict) = &self.verdict {
            parts.push(screen.lines(&[Line::from(&verdict.sentence)], screen.margin));
        }
        parts.join("\n")
    }
}

/// There is room for the tags or for the gist, which the figures below it repeat.
fn heading_text(Heading { name, gist, tags }: &Heading) -> String {
    let rest = if tags.is_empty() { gist.clone() } else { tags.join(", ") };
    printable(&format!("{name}: {rest}")) + "\n"
}

/// A table alone, for another form to quote.
pub(super) fn table_text(table: &Table) -> String {
    Screen {
        ink: Ink::Plain,
        margin: "",
    }
    .table(table, INDENT)
}

struct Screen {
    ink: Ink,
    /// What titles and paragraphs start with.
    margin: &'static str,
}

impl Screen {
    fn section(&self, section: &Section) -> Option<String> {
        let mut text = String::new();
        let mut indent = INDENT.to_owned();
        let title = on_screen(&section.title);
        if !title.is_empty() {
            let title = self.ink.paint(title.to_text(Ink::Plain), Style::new().bold());
            text = format!("{}{title}\n", self.margin);
            indent += self.margin;
        }
        text += &match &section.block {
            Block::Paragraph(lines) => self.lines(lines, self.margin),
            Block::List(items) => self.lines(items, &indent),
            Block::Table(table) | Block::Sketch(table) => self.table(table, &indent),
            Block::Headline(headline) => self.table(&headline.to_table(), &indent),
            Block::Chart(_) => return None,
        };
        Some(text)
    }

    fn lines(&self, lines: &[Line], indent: &str) -> String {
        lines
            .iter()
            .map(|line| indented(indent, &line.to_text(self.ink)))
            .collect()
    }

    fn table(&self, table: &Table, indent: &str) -> String {
        let mut rows: Vec<Vec<Line>> = Vec::new();
        let heads: Vec<_> = table.columns.iter().map(|column| on_screen(&column.head)).collect();
        if heads.iter().any(|head| !head.is_empty()) {
            rows.push(heads);
        }
        for row in table.rows.iter().take(table.rows_on_screen) {
            rows.push(row.iter().map(Cell::line).collect());
        }

        let mut padded_rows = vec![Vec::new(); rows.len()];
        for (index, column) in table.written_columns() {
            if rows.iter().all(|row| row[index].is_empty()) {
                continue;
            }
            let widest = rows.iter().map(|row| width_of(&row[index])).max().unwrap_or(0);
            for (row, padded) in rows.iter().zip(&mut padded_rows) {
                padded.push(self.pad(&row[index], widest.min(WIDEST_COLUMN), column.kind));
            }
        }
        padded_rows
            .iter()
            .map(|cells| indented(indent, &cells.join("  ")))
            .collect()
    }

    fn pad(&self, cell: &Line, width: usize, kind: ColumnKind) -> String {
        let text = cell.to_text(self.ink);
        let padding = " ".repeat(width.saturating_sub(width_of(cell)));
        if kind == ColumnKind::Figures {
            padding + &text
        } else {
            text + &padding
        }
    }
}

fn on_screen(label: &Label) -> Line {
    if label.is_implied {
        Line::default()
    } else {
        label.line.clone()
    }
}

fn width_of(line: &Line) -> usize {
    line.to_text(Ink::Plain).width()
}

fn indented(indent: &str, text: &str) -> String {
    format!("{indent}{}\n", text.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::Column;

    #[test]
    fn columns_line_up_whatever_the_script_and_the_colour() {
        let mut table = Table::new([Column::text("name"), Column::figures("size")]);
        table.row([Cell::Name("卷积层".into()), Cell::Count(1)]);
        table.row([Line::default().toned(Tone::Good, "e\u{301}").into(), Cell::Count(1000)]);
        let document = Document::from(Section::table("", table));
        assert_eq!(
            document.to_text(Ink::Plain),
            "  name     size\n  卷积层      1\n  e\u{301}       1,000\n"
        );
        assert!(
            document
                .to_text(Ink::Colour)
                .ends_with("  \x1b[32me\u{301}\x1b[0m       1,000\n")
        );
    }

    #[test]
    fn only_a_tone_gives_colour() {
        assert_eq!(Line::from("error: MISSED").to_text(Ink::Colour), "error: MISSED");
    }
}
