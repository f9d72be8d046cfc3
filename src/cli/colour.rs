//! Colour for terminals. Reports are made as plain text, so that a file, a pipe and a terminal get the same words.

use std::io::{stderr, stdout};

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};

const BAD: Style = AnsiColor::Red.on_default().bold();
const GOOD: Style = AnsiColor::Green.on_default();
const ASIDE: Style = AnsiColor::Cyan.on_default();
const HEADING: Style = Style::new().bold();

/// The words that stand out at the start of a line.
const LABELS: [(&str, Style); 9] = [
    ("error:", BAD),
    ("WRONG:", BAD),
    ("failed:", BAD),
    ("changed:", BAD),
    ("missing:", BAD),
    ("stale:", BAD),
    ("ok:", GOOD),
    ("note:", ASIDE),
    ("help:", ASIDE),
];

/// Those that stand out anywhere.
const VERDICTS: [(&str, Style); 8] = [
    ("MISSED", BAD),
    ("THE PEAK ROSE", BAD),
    ("is NOT sound", BAD),
    ("are NOT the same", BAD),
    ("are NOT proved the same", BAD),
    ("is sound", GOOD),
    ("are proved the same", GOOD),
    ("are tested the same", GOOD),
];

/// A report, coloured if standard output takes colour.
pub fn for_stdout(text: String) -> String {
    if takes_colour(&AutoStream::auto(stdout())) { highlight(&text) } else { text }
}

/// An error or a note, coloured if standard error takes colour.
pub fn for_stderr(text: String) -> String {
    if takes_colour(&AutoStream::auto(stderr())) { text.split_inclusive('\n').map(mark_words).collect() } else { text }
}

/// A unified diff, coloured if standard output takes colour.
pub fn diff_for_stdout(text: String) -> String {
    let mark = |line: &str| match line.get(2..3) {
        Some("+") => paint(line, GOOD),
        Some("-") => paint(line, AnsiColor::Red.on_default()),
        Some("@") => paint(line, ASIDE),
        _ => line.into(),
    };
    if takes_colour(&AutoStream::auto(stdout())) { text.split_inclusive('\n').map(mark).collect() } else { text }
}

/// `anstream` knows the conventions: a terminal, `NO_COLOR`, `CLICOLOR_FORCE` and `TERM`.
fn takes_colour(stream: &AutoStream<impl anstream::stream::RawStream>) -> bool {
    stream.current_choice() == ColorChoice::AlwaysAnsi
}

fn paint(text: &str, style: Style) -> String {
    let words = text.trim_end();
    format!("{style}{words}{style:#}{}", &text[words.len()..])
}

/// A heading opens a paragraph whose other lines are indented further. A table's header has gaps between its words.
fn highlight(text: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let paragraph = |paragraph: &str| {
        let mut lines = paragraph.split_inclusive('\n');
        let first = lines.next().unwrap_or_default();
        let is_heading = lines.clone().next().is_some_and(|next| indent(next) > indent(first) && next != "\n")
            && !first.trim_start().contains("  ");
        let first = if is_heading { paint(first, HEADING) } else { mark_words(first) };
        first + &lines.map(mark_words).collect::<String>()
    };
    text.split_inclusive("\n\n").map(paragraph).collect()
}

fn mark_words(line: &str) -> String {
    let label =
        LABELS.iter().find_map(|&(label, style)| line.strip_prefix(label).map(|rest| paint(label, style) + rest));
    let mark = |line: String, &(words, style): &(&str, Style)| line.replace(words, &paint(words, style));
    VERDICTS.iter().fold(label.unwrap_or_else(|| line.into()), mark)
}
