//! A document as Markdown for pull requests. Whatever a graph calls its values stays text: no markup, links or mentions.

use lowtide_core::units::format_count;

use super::text::table_text;
use crate::document::{Block, ColumnKind, Document, Line, Prominence, Section, Span, Table};
use crate::words::printable;

/// The longest list or table, which keeps a report within the size of a comment.
const MAX_ROWS: usize = 40;

impl Document {
    /// As Markdown, with the details folded.
    pub fn to_markdown(&self) -> String {
        let mut parts = Vec::new();
        if let Some(heading) = &self.heading {
            parts.push(format!("### {}: {}", code(&heading.name), prose(&heading.gist)));
            parts.extend(self.opening.iter().map(inline));
            if !heading.tags.is_empty() {
                parts.push(prose(&format!("{}.", heading.tags.join(", "))));
            }
        }
        if let Some(verdict) = &self.verdict {
            let mark = if verdict.is_yes { '✅' } else { '❌' };
            parts.push(format!("{mark} {}", prose(&verdict.sentence)));
        }
        let mut details = Vec::new();
        for section in self.filled_sections() {
            match section.prominence {
                Prominence::Lead | Prominence::Body => write_section(section, &mut parts),
                Prominence::Detail => write_section(section, &mut details),
            }
        }
        if !details.is_empty() {
            parts.push(format!(
                "<details><summary>Details</summary>\n\n{}\n\n</details>",
                details.join("\n\n")
            ));
        }
        if let Some(assurance) = &self.assurance {
            parts.extend(assurance.lines().iter().map(inline));
        }
        parts.join("\n\n") + "\n"
    }
}

fn write_section(section: &Section, parts: &mut Vec<String>) {
    if !section.title.line.is_empty() {
        parts.push(format!("**{}**", inline(&section.title.line)));
    }
    match &section.block {
        Block::Paragraph(lines) => parts.extend(lines.iter().map(inline)),
        Block::List(items) => write_list(items, parts),
        Block::Table(table) => write_table(table, parts),
        Block::Headline(headline) => write_table(&headline.to_table(), parts),
        Block::Sketch(table) => parts.push(format!("```text\n{}```", table_text(table))),
        Block::Code(lines) => parts.push(format!("```text\n{}\n```", lines.join("\n"))),
        Block::Chart(_) => {}
    }
}

fn write_list(items: &[Line], parts: &mut Vec<String>) {
    let lines: Vec<_> = items
        .iter()
        .take(MAX_ROWS)
        .map(|item| format!("- {}", inline(item)))
        .collect();
    parts.push(lines.join("\n"));
    parts.extend(left_out(items.len()));
}

fn write_table(table: &Table, parts: &mut Vec<String>) {
    let is_used = |index: usize| table.rows.iter().any(|row| !row[index].line().is_empty());
    let columns: Vec<_> = table.written_columns().filter(|&(index, _)| is_used(index)).collect();
    let rule = |kind| if kind == ColumnKind::Figures { "--:" } else { ":--" };
    let mut lines = vec![
        table_row(columns.iter().map(|(_, column)| inline(&column.head.line))),
        table_row(columns.iter().map(|(_, column)| rule(column.kind).into())),
    ];
    for row in table.rows.iter().take(MAX_ROWS) {
        lines.push(table_row(columns.iter().map(|&(index, _)| inline(&row[index].line()))));
    }
    parts.push(lines.join("\n"));
    parts.extend(left_out(table.rows.len()));
}

fn table_row(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |", cells.collect::<Vec<_>>().join(" | "))
}

/// What stands for the last of so many rows, if they are too many.
fn left_out(rows: usize) -> Option<String> {
    (rows > MAX_ROWS).then(|| format!("And {} more.", format_count((rows - MAX_ROWS) as u64)))
}

/// Text in which nothing is markup.
fn escape(text: &str) -> String {
    let is_in_word =
        |at: usize| text[..at].ends_with(char::is_alphanumeric) && text[at + 1..].starts_with(char::is_alphanumeric);
    let escape = |(at, c): (usize, char)| match c {
        '_' if is_in_word(at) => c.into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '~' | '$' | '<' | '>' | '&' | '|' => format!("&#{};", c as u32),
        // Hosts look for mentions, references and addresses after escapes are undone. A word joiner parts them.
        '@' | '#' => format!("&#{};&#8288;", c as u32),
        ':' if text[at..].starts_with("://") => ":&#8288;".into(),
        '.' if text.as_bytes()[at.saturating_sub(3)..at].eq_ignore_ascii_case(b"www") => "&#8288;.".into(),
        _ => c.into(),
    };
    text.char_indices().map(escape).collect()
}

fn code(text: &str) -> String {
    match printable(text) {
        text if text.is_empty() => text,
        text if text.contains(['`', '|', '<', '\\']) => format!("<code>{}</code>", escape(&text)),
        text => format!("`{text}`"),
    }
}

fn prose(text: &str) -> String {
    inline(&text.into())
}

fn inline(line: &Line) -> String {
    let mut text = String::new();
    for span in &line.spans {
        match span {
            Span::Name(name) | Span::LongName(name) => text += &code(name),
            Span::Words(words, _) => {
                for (index, part) in words.split('`').enumerate() {
                    let is_between_backticks = index % 2 == 1;
                    text += &if is_between_backticks {
                        code(part)
                    } else {
                        escape(&printable(part))
                    };
                }
            }
        }
    }
    // At the start of a line, these would open a list or draw a rule.
    let text = text.trim();
    let marker = text.trim_start_matches(|c: char| c.is_ascii_digit());
    match marker.as_bytes() {
        [b'-' | b'+' | b'.' | b')', b' ' | b'-', ..] => format!("{}\\{marker}", &text[..text.len() - marker.len()]),
        _ => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert_eq!(code("mm_97"), "`mm_97`");
        assert_eq!(code("a|b`<i>"), "<code>a&#124;b&#96;&#60;i&#62;</code>");
        assert_eq!(prose("ask @me about `@me`"), "ask &#64;&#8288;me about `@me`");
        assert_eq!(
            prose("[x](http://y) www.z"),
            "&#91;x&#93;(http:&#8288;//y) www&#8288;.z"
        );
        assert_eq!(prose("1. a\n# b"), "1\\. a&#92;n&#35;&#8288; b");
        assert_eq!(prose("_mm_97_"), "&#95;mm_97&#95;");
        assert_eq!(prose("-1.50 KiB"), "-1.50 KiB");
    }
}
