//! The layout of text for a terminal: sections, and aligned columns.

use std::fmt::{self, Display};

use super::printable;

/// A heading and the sections that are not empty, with blank lines between them.
pub(crate) fn screen<const N: usize>(title: &str, gist: &str, sections: [String; N]) -> String {
    let heading = printable(&format!("{title}: {gist}")) + "\n";
    [heading].into_iter().chain(sections).filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

/// Lines under a title, or nothing if there are none.
pub(crate) fn section(title: &str, lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    titled(title, &Table::of("<", lines.into_iter().map(|line| [line])))
}

/// Nothing, for an empty table.
pub(crate) fn titled(title: &str, table: &Table) -> String {
    let rows: String = table.to_string().lines().map(|line| format!("  {line}\n")).collect();
    if rows.is_empty() { rows } else { format!("  {}\n{rows}", printable(title)) }
}

/// Rows that print indented, with their columns lined up.
pub struct Table {
    /// One character for each column: `<` to align it left, `>` to align it right.
    alignments: &'static str,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with no rows. `alignments` has a `<` or a `>` for each column.
    pub fn new(alignments: &'static str) -> Self {
        Self { alignments, rows: Vec::new() }
    }

    /// Likewise, with these rows.
    pub fn of(
        alignments: &'static str,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<str>>>,
    ) -> Self {
        let mut table = Self::new(alignments);
        rows.into_iter().for_each(|row| table.row(row));
        table
    }

    /// The first row is the header, and makes no table alone.
    pub fn headed<const N: usize>(alignments: &'static str, rows: &[[String; N]]) -> Self {
        Self::of(alignments, rows.iter().filter(|_| rows.len() > 1))
    }

    /// Adds a row.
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
