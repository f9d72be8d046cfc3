//! Reads the tokens of a rule's text, as the parser asks for them. Spaces between tokens are skipped.

use lowtide_core::{Error, Result, bail};

use super::value::RuleValue;

/// The most characters of the remaining text that an error quotes.
const MAX_QUOTED: usize = 20;

const MAX_NUMBER_LENGTH: usize = 40;

/// A position in the text. The parser looks ahead on a copy.
#[derive(Clone)]
pub struct Scanner<'a> {
    rest: &'a str,
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text }
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.trim().is_empty()
    }

    /// The error for finding something other than `wanted` here.
    pub fn unexpected(&self, wanted: &str) -> Error {
        if self.is_at_end() {
            return Error::new(format!("expected {wanted}, found the end"));
        }
        let found: String = self.rest.trim().chars().take(MAX_QUOTED).collect();
        Error::new(format!("expected {wanted} at `{found}`"))
    }

    /// Whether this token is next. A keyword must not be the start of a longer word.
    pub fn sees(&self, token: &str) -> bool {
        let Some(after) = self.rest.trim_start().strip_prefix(token) else {
            return false;
        };
        !(token.ends_with(is_word_char) && after.starts_with(is_word_char))
    }

    /// Moves past this token if it is next, and says whether it was.
    pub fn eat(&mut self, token: &str) -> bool {
        if !self.sees(token) {
            return false;
        }
        self.rest = &self.rest.trim_start()[token.len()..];
        true
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("`{token}`")))
        }
    }

    /// Letters, digits and underscores. `wanted` names them in the error.
    pub fn word(&mut self, wanted: &str) -> Result<&'a str> {
        self.run_of(is_word_char, wanted)
    }

    /// Words with dots between them, or anything in quotes.
    pub fn name(&mut self, wanted: &str) -> Result<&'a str> {
        if self.sees("'") {
            return self.quoted();
        }
        self.run_of(|c| is_word_char(c) || c == '.', wanted)
    }

    /// The text between two quotes.
    pub fn quoted(&mut self) -> Result<&'a str> {
        self.expect("'")?;
        let Some((text, rest)) = self.rest.split_once('\'') else {
            bail!("a quote is not closed")
        };
        self.rest = rest;
        Ok(text)
    }

    /// Reads the longest start that is a number, so that `1-2` is a difference and `1e-2` is not.
    pub fn number(&mut self) -> Option<RuleValue> {
        let text = self.rest.trim_start();
        let end = text
            .find(|c: char| !c.is_ascii_digit() && !".e+-".contains(c))
            .unwrap_or(text.len());
        for length in (1..=end.min(MAX_NUMBER_LENGTH)).rev() {
            let (start, rest) = text.split_at(length);
            if let Some(number) = parse_number(start) {
                self.rest = rest;
                return Some(number);
            }
        }
        None
    }

    fn run_of(&mut self, belongs: fn(char) -> bool, wanted: &str) -> Result<&'a str> {
        let text = self.rest.trim_start();
        let (run, rest) = text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()));
        if run.is_empty() {
            return Err(self.unexpected(wanted));
        }
        self.rest = rest;
        Ok(run)
    }
}

fn parse_number(text: &str) -> Option<RuleValue> {
    match text.parse::<i64>() {
        Ok(integer) => Some(integer.into()),
        Err(_) => text.parse().ok().map(RuleValue::float),
    }
}
