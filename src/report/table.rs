//! Aligned columns of text.

use std::fmt::{self, Display};

/// Text with its control characters escaped, so that a name in a graph cannot steer the terminal or forge a line.
pub(crate) fn printable(text: &str) -> String {
    let is_bidi_control = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let escape = |c: char| if c.is_control() || is_bidi_control(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// Text that is not markup in HTML or XML.
pub(super) fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// Rows that print indented, with their columns lined up.
pub(crate) struct Table {
    /// One character for each column: `<` to align it left, `>` to align it right.
    alignments: &'static str,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(alignments: &'static str) -> Self {
        Self { alignments, rows: Vec::new() }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| printable(cell.as_ref())).collect());
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = |column: usize| self.rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
        let widths: Vec<_> = (0..self.alignments.len()).map(|column| width(column).unwrap_or(0).min(100)).collect();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, alignment), &width) in row.iter().zip(self.alignments.chars()).zip(&widths) {
                line += &match alignment {
                    _ if width == 0 => continue,
                    '>' => format!("  {cell:>width$}"),
                    _ => format!("  {cell:<width$}"),
                };
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
