//! A document as text for a terminal. With colour or without, the words and their places are the same.

use anstyle::{AnsiColor, Style};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::document::{Block, Cell, Column, ColumnKind, Document, Heading, Label, Line, Section, Span, Table, Tone};
use crate::words::printable;

/// The columns that text may take where nobody says how many there are.
pub const DEFAULT_WIDTH: usize = 100;

const INDENT: &str = "  ";
const GAP: &str = "  ";
/// A longer cell pushes the rest of its row aside, rather than widen every row.
const WIDEST_COLUMN: usize = 100;
/// No name is cut, and no words are wrapped, to less than this.
const NARROWEST: usize = 12;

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
                Span::Name(name) | Span::LongName(name) => printable(name),
            };
        }
        text
    }

    /// The same with its long names cut, as far as it takes to fit into `width` and as they can be.
    fn cut_to(&self, width: usize) -> Self {
        let mut excess = width_of(self).saturating_sub(width);
        let mut line = self.clone();
        for span in &mut line.spans {
            if let Span::LongName(name) = span {
                let whole = printable(name);
                *name = shortened(&whole, whole.width().saturating_sub(excess).max(NARROWEST));
                excess = excess.saturating_sub(whole.width() - name.width());
            }
        }
        line
    }

    /// Whether it has words, between which it may be wrapped. A name alone, such as some flags, must stay whole.
    fn is_prose(&self) -> bool {
        self.spans.iter().any(|span| matches!(span, Span::Words(..)))
    }
}

/// Exporters name values by their whole path, of which the end says the most.
fn shortened(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.into();
    }
    let head = String::from_iter(within(name.chars(), width / 4));
    let tail = within(name.chars().rev(), width - width / 4 - 1);
    format!("{head}…{}", String::from_iter(tail.into_iter().rev()))
}

/// As many of these letters as fit into `width`.
fn within(letters: impl Iterator<Item = char>, mut width: usize) -> Vec<char> {
    let mut taken = Vec::new();
    for letter in letters {
        let Some(left) = width.checked_sub(letter.width().unwrap_or(0)) else {
            break;
        };
        width = left;
        taken.push(letter);
    }
    taken
}

impl Document {
    /// As [`to_text_within`](Self::to_text_within) the default width.
    pub fn to_text(&self, ink: Ink) -> String {
        self.to_text_within(ink, DEFAULT_WIDTH)
    }

    /// For a terminal of this width: the heading, and then the sections with blank lines between them.
    ///
    /// A document without a heading is a listing, whose entries keep to one line each so that they can be searched.
    pub fn to_text_within(&self, ink: Ink, width: usize) -> String {
        let mut screen = Screen::unbounded(ink);
        let mut parts = Vec::new();
        if let Some(heading) = &self.heading {
            screen.margin = INDENT;
            screen.width = width;
            parts.push(screen.heading(heading, self.opening.as_ref()));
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

/// A table alone, for another form to quote.
pub(super) fn table_text(table: &Table) -> String {
    Screen::unbounded(Ink::Plain).table(table, INDENT)
}

struct Screen {
    ink: Ink,
    /// What titles and paragraphs start with.
    margin: &'static str,
    width: usize,
}

impl Screen {
    fn unbounded(ink: Ink) -> Self {
        Self {
            ink,
            margin: "",
            width: usize::MAX,
        }
    }

    /// Without an opening, there is room for the tags or for the gist, which the figures below it repeat.
    fn heading(&self, Heading { name, gist, tags }: &Heading, opening: Option<&Line>) -> String {
        let tags = tags.join(", ");
        let Some(opening) = opening else {
            let rest = if tags.is_empty() { gist } else { &tags };
            return self.lines(&[format!("{name}: {rest}").into()], "");
        };
        let opening = self.wrapped(&opening.to_text(self.ink), "", "");
        format!("{opening}\n{}", self.lines(&[tags.into()], self.margin))
    }

    fn section(&self, section: &Section) -> Option<String> {
        let mut text = String::new();
        let mut indent = INDENT.to_owned();
        let title = on_screen(&section.title);
        if !title.is_empty() {
            let title = self.ink.paint(title.to_text(Ink::Plain), Style::new().bold());
            text = self.wrapped(&title, self.margin, self.margin);
            indent += self.margin;
        }
        text += &match &section.block {
            Block::Paragraph(lines) => self.lines(lines, self.margin),
            Block::List(items) => self.lines(items, &indent),
            Block::Table(table) => self.table(table, &indent),
            // A picture can be neither cut nor wrapped.
            Block::Sketch(table) => {
                Some(table_text(table)).filter(|text| text.lines().all(|line| line.width() <= self.width))?
            }
            Block::Headline(headline) => self.table(&headline.to_table(), &indent),
            Block::Code(lines) => lines.iter().map(|line| format!("{indent}{line}\n")).collect(),
            Block::Chart(_) => return None,
        };
        Some(text)
    }

    fn lines(&self, lines: &[Line], indent: &str) -> String {
        let hanging = format!("{indent}{INDENT}");
        lines
            .iter()
            .map(|line| self.wrapped(&line.to_text(self.ink), indent, &hanging))
            .collect()
    }

    /// Text that starts with `first`, and goes on in lines that start with `further`.
    fn wrapped(&self, text: &str, first: &str, further: &str) -> String {
        let options = textwrap::Options::new(self.width.max(further.width() + NARROWEST))
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .initial_indent(first)
            .subsequent_indent(further);
        textwrap::fill(text, options).trim_end().to_owned() + "\n"
    }

    /// Where a table is too wide, its long names are cut, and the words in its last column are wrapped. If that is
    /// not enough, a last column that is only an aside is left out.
    fn table(&self, table: &Table, indent: &str) -> String {
        let mut rows: Vec<Vec<Line>> = Vec::new();
        let heads: Vec<_> = table.columns.iter().map(|column| on_screen(&column.head)).collect();
        if heads.iter().any(|head| !head.is_empty()) {
            rows.push(heads);
        }
        for row in table.rows.iter().take(table.rows_on_screen) {
            rows.push(row.iter().map(Cell::line).collect());
        }
        let is_filled = |index: usize| rows.iter().any(|row| !row[index].is_empty());
        let mut columns: Vec<_> = table.written_columns().filter(|&(index, _)| is_filled(index)).collect();
        let room = self.width.saturating_sub(indent.len());
        let mut widths = column_widths(&rows, &columns, room);
        if columns.len() > 3 && total_width(&widths) > room && columns.pop_if(|(_, last)| last.is_aside()).is_some() {
            widths = column_widths(&rows, &columns, room);
        }
        let last = columns.last().map(|&(index, _)| index);

        let mut text = String::new();
        for row in &rows {
            let mut line = indent.to_owned();
            let mut start = indent.len();
            let mut wrapped = None;
            for (&(index, column), &width) in columns.iter().zip(&widths) {
                let cell = row[index].cut_to(width);
                if Some(index) == last && column.kind == ColumnKind::Text && cell.is_prose() {
                    wrapped = Some(self.wrapped(&cell.to_text(self.ink), &line, &" ".repeat(start)));
                }
                line += &self.pad(&cell, width.min(WIDEST_COLUMN), column.kind);
                line += GAP;
                start += width.min(WIDEST_COLUMN) + GAP.len();
            }
            text += &wrapped.unwrap_or_else(|| format!("{}\n", line.trim_end()));
        }
        text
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

/// The widths of these columns, of which the widest give way first until all fit into `room`.
fn column_widths(rows: &[Vec<Line>], columns: &[(usize, &Column)], room: usize) -> Vec<usize> {
    let widest = |index: usize, measure: &dyn Fn(&Line) -> usize| {
        let widths = rows.iter().map(|row| measure(&row[index]));
        widths.max().unwrap_or(0)
    };
    let mut widths = Vec::new();
    let mut least = Vec::new();
    for (position, &(index, _)) in columns.iter().enumerate() {
        let is_last = position + 1 == columns.len();
        widths.push(widest(index, &width_of).min(room));
        least.push(widest(index, &|cell| match width_of(&cell.cut_to(0)) {
            width if is_last && cell.is_prose() => width.min(NARROWEST),
            width => width,
        }));
    }
    while total_width(&widths) > room {
        let yielding = (0..widths.len()).filter(|&column| widths[column] > least[column]);
        let Some(column) = yielding.max_by_key(|&column| widths[column]) else {
            break;
        };
        widths[column] -= 1;
    }
    widths
}

fn total_width(widths: &[usize]) -> usize {
    widths.iter().sum::<usize>() + GAP.len() * widths.len().saturating_sub(1)
}

#[cfg(test)]
mod tests {
    use super::*;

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
