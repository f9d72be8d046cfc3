//! Markdown for pull requests. Whatever a graph calls its values stays text: no markup, links or mentions.

use lowtide_core::units::{format_bytes, format_count};

use super::{Report, printable};

/// The longest list or table, which keeps a report within the size of a comment.
const MAX_ROWS: usize = 40;
const SHOWN_AT_PEAK: usize = 10;

/// A document that grows block by block.
#[derive(Default)]
pub(crate) struct Markdown {
    blocks: Vec<String>,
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

/// A sentence of a report, in which names stand between backticks.
fn prose(text: &str) -> String {
    let part = |(index, part)| if index % 2 == 1 { code(part) } else { escape(&printable(part)) };
    let text: String = text.trim().split('`').enumerate().map(part).collect();
    // At the start of a line, these would open a list or draw a rule.
    let marker = text.trim_start_matches(|c: char| c.is_ascii_digit());
    match marker.as_bytes() {
        [b'-' | b'+' | b'.' | b')', b' ' | b'-', ..] => format!("{}\\{marker}", &text[..text.len() - marker.len()]),
        _ => text,
    }
}

impl Markdown {
    /// The heading: a graph's name, and the gist.
    pub fn new(name: &str, gist: &str) -> Self {
        Self { blocks: vec![format!("### {}: {}", code(name), prose(gist))] }
    }

    pub fn paragraph(&mut self, text: &str) {
        self.blocks.push(prose(text));
    }

    fn title(&mut self, title: &str) {
        self.blocks.extend((!title.is_empty()).then(|| format!("**{}**", prose(title))));
    }

    /// Nothing, if there are no items.
    pub fn list(&mut self, title: &str, items: impl IntoIterator<Item = impl AsRef<str>>) {
        let items: Vec<_> = items.into_iter().map(|item| format!("- {}", prose(item.as_ref()))).collect();
        self.rows(title, Vec::new(), items);
    }

    /// The first row is the header, and makes no table alone. `columns` has a character for each column:
    /// `<` for words, `>` for figures and `` ` `` for names. Columns with nothing in them are left out.
    pub fn table<const N: usize>(&mut self, title: &str, columns: &str, rows: &[[String; N]]) {
        let Some((header, rows)) = rows.split_first() else { return };
        let is_used = |&(column, _): &(usize, char)| rows.iter().any(|row| !row[column].is_empty());
        let line = |cell: &dyn Fn(usize, char) -> String| {
            let cells: Vec<_> = columns.char_indices().filter(is_used).map(|(at, kind)| cell(at, kind)).collect();
            format!("| {} |", cells.join(" | "))
        };
        let head =
            vec![line(&|at, _| prose(&header[at])), line(&|_, kind| if kind == '>' { "--:" } else { ":--" }.into())];
        let row = |row: &[String; N]| line(&|at, kind| if kind == '`' { code(&row[at]) } else { prose(&row[at]) });
        self.rows(title, head, rows.iter().map(row).collect());
    }

    fn rows(&mut self, title: &str, head: Vec<String>, mut rows: Vec<String>) {
        if !rows.is_empty() {
            let left_out = rows.split_off(rows.len().min(MAX_ROWS)).len();
            self.title(title);
            self.blocks.push([head, rows].concat().join("\n"));
            self.blocks.extend((left_out > 0).then(|| format!("And {} more.", format_count(left_out as u64))));
        }
    }

    /// Blocks that stay folded until the reader opens them.
    pub fn folded(&mut self, summary: &'static str, fill: impl FnOnce(&mut Self)) {
        let mut inner = Self::default();
        fill(&mut inner);
        if !inner.blocks.is_empty() {
            self.blocks.push(format!("<details><summary>{summary}</summary>\n\n{}\n</details>", inner.finish()));
        }
    }

    pub fn finish(self) -> String {
        self.blocks.join("\n\n") + "\n"
    }
}

impl Report {
    /// The remarks about single nodes are in it only if `with_remarks`.
    pub fn to_markdown(&self, with_remarks: bool) -> String {
        let (figures, last) = (self.figure_rows(), self.last());
        let gist = match &figures[0] {
            [_, peak, after, ..] if after.is_empty() => format!("peak {peak}"),
            [_, peak, _, change, _] if change.is_empty() => format!("peak {peak}"),
            [_, before, after, change, _] => format!("peak {before} → {after} ({change})"),
        };
        let mut page = Markdown::new(self.title(), &gist);
        page.paragraph(&format!("{}.", self.circumstances().join(", ")));
        let header = ["", if self.after.is_some() { "before" } else { "" }, "after", "change", ""].map(String::from);
        page.table("", "<>>><", &[vec![header], figures].concat());
        page.blocks.push(format!("```text\n{}```", self.sparklines()));
        page.list("What stands in the way", self.obstacles());
        page.list("What would help", &last.optimization_suggestions);
        page.list("Notes", self.caveats());
        page.folded("Details", |page| {
            page.table("Passes", "`>><", &self.pass_rows());

            let mut live = vec![["size", "buffer", "type", "held"].map(String::from)];
            live.extend(last.live_at_peak.iter().take(SHOWN_AT_PEAK).map(|value| {
                [
                    format_bytes(value.bytes),
                    value.name.clone(),
                    value.ty.clone().unwrap_or_default(),
                    value.until_words(),
                ]
            }));
            let node = last.peak_node.as_ref().map(|node| format!(" (`{node}`)")).unwrap_or_default();
            page.table(&format!("Largest at the peak{node}"), ">``<", &live);
            page.list("Remarks", self.remarks(with_remarks));
        });
        self.check.iter().for_each(|check| page.paragraph(&format!("Checked: {}.", check.summary)));
        page.finish()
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
        assert_eq!(prose("[x](http://y) www.z"), "&#91;x&#93;(http:&#8288;//y) www&#8288;.z");
        assert_eq!(prose("1. a\n# b"), "1\\. a&#92;n&#35;&#8288; b");
        assert_eq!(prose("_mm_97_"), "&#95;mm_97&#95;");
        assert_eq!(prose("-1.50 KiB"), "-1.50 KiB");
    }
}
