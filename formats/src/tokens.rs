//! Splits RON or JSON into tokens, only so that errors can be shown in place: parsed values keep no positions.

use std::ops::Range;

/// The byte ranges of strings, words and single punctuation marks. Blanks and comments are left out.
#[derive(Clone)]
pub struct Tokens<'a> {
    text: &'a str,
    position: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, position: 0 }
    }

    pub fn peek(&self) -> &'a str {
        self.clone().next().map_or("", |token| &self.text[token])
    }

    /// Moves past one value, or up to the comma or bracket that ends it, and gives the range passed.
    pub fn skip_value(&mut self) -> Range<usize> {
        let mut depth = 0_usize;
        let mut passed = self
            .clone()
            .next()
            .map_or(self.position..self.position, |first| first.start..first.start);
        loop {
            match self.peek() {
                "" => return passed,
                "," | ":" | ")" | "]" | "}" if depth == 0 => return passed,
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth -= 1,
                _ => {}
            }
            passed.end = self.next().map_or(passed.end, |token| token.end);
        }
    }
}

impl Iterator for Tokens<'_> {
    type Item = Range<usize>;

    fn next(&mut self) -> Option<Range<usize>> {
        loop {
            let rest = self.text[self.position..].trim_start();
            let start = self.text.len() - rest.len();
            let through =
                |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
            let is_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.' | '+' | '-');
            let hashes = rest
                .strip_prefix('r')
                .map(|raw| raw.len() - raw.trim_start_matches('#').len());
            let (length, is_token) = match (rest.chars().next()?, hashes) {
                // An attribute such as `#![enable(implicit_some)]` says nothing about the graph.
                ('#', _) if rest.starts_with("#!") => (through("]", 1), false),
                ('/', _) if rest.starts_with("//") => (through("\n", 2), false),
                ('/', _) if rest.starts_with("/*") => (comment_length(rest), false),
                (quote @ ('"' | '\''), _) => (string_length(rest, quote), true),
                (_, Some(hashes)) if rest[1 + hashes..].starts_with('"') => {
                    (through(&format!("\"{}", "#".repeat(hashes)), 2 + hashes), true)
                }
                (first, _) if is_word(first) => (rest.find(|c| !is_word(c)).unwrap_or(rest.len()), true),
                (first, _) => (first.len_utf8(), true),
            };
            self.position = start + length;
            if is_token {
                return Some(start..self.position);
            }
        }
    }
}

fn string_length(text: &str, quote: char) -> usize {
    let mut is_escaped = true;
    let is_end = |c| {
        let ends = c == quote && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        ends
    };
    text.find(is_end).map_or(text.len(), |end| end + 1)
}

/// Block comments nest in RON.
fn comment_length(text: &str) -> usize {
    let mut depth = 0;
    let mut at = 0;
    while let Some(pair) = text.as_bytes().get(at..at + 2) {
        let step = i32::from(pair == b"/*") - i32::from(pair == b"*/");
        depth += step;
        at += if step == 0 { 1 } else { 2 };
        if depth == 0 {
            return at;
        }
    }
    text.len()
}
