//! Text files in RON or JSON: decoding, parsing, and errors that show their line.

use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use lowtide_core::{Error, Result};
use ron::extensions::Extensions;
use serde::de::{self, DeserializeOwned};
use serde::{Serialize, Serializer};

use super::Format;
#[doc(hidden)]
pub use super::kind::Kind;
use super::limits::too_deep;
use super::tokens::Tokens;

/// One step of a path into a document.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Segment {
    /// A field's name or a map's key.
    Key(String),
    /// A position in a list.
    Index(usize),
}

impl From<&str> for Segment {
    fn from(key: &str) -> Self {
        Self::Key(key.into())
    }
}

impl From<usize> for Segment {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

/// The version of lowtide's own formats: the newest that this release reads, and the one that it writes.
///
/// A file without a version has version 1. `tests/released` holds files of every release.
pub const VERSION: u32 = 1;

/// How deep ron may recurse. It takes about eight levels for each subgraph.
const RON_RECURSION: usize = 320;

/// RON in which an optional field needs no `Some`.
pub(crate) fn ron_options() -> ron::Options {
    ron::Options::default()
        .with_default_extension(Extensions::IMPLICIT_SOME)
        .with_recursion_limit(RON_RECURSION)
}

/// An error for a `Deserialize` to return. serde keeps only a sentence, so the advice becomes part of that.
#[doc(hidden)]
pub fn serde_error<E: de::Error>(error: Error) -> E {
    match error.help() {
        Some(help) => E::custom(format!("{}; {help}", error.message())),
        None => E::custom(error.message()),
    }
}

/// Writes a whole cost without a decimal point.
#[doc(hidden)]
pub fn serialize_cost<S: Serializer>(cost: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    match *cost {
        Some(cost) if cost as u64 as f64 == cost && cost < u64::MAX as f64 => serializer.serialize_u64(cost as u64),
        _ => cost.serialize(serializer),
    }
}

/// The cause that serde_json gives. It has no type for its causes, nor a way to get one without its place.
fn json_cause(error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let cause = message.strip_suffix(&format!(" at line {} column {}", error.line(), error.column()));
    let cause = cause.unwrap_or(&message);
    let mut quoted = cause.split('`').skip(1).step_by(2);
    match quoted.next() {
        Some(field) if cause.starts_with("unknown field") => Error::unknown("field", field, quoted),
        _ if cause == "recursion limit exceeded" => too_deep(),
        _ => Error::new(cause),
    }
}

/// An error, with the bytes of the text that it is about.
pub(crate) type Placed = (Range<usize>, Error);

/// A file's text, and its name for messages.
pub struct Text<'a> {
    name: String,
    text: Cow<'a, str>,
}

impl<'a> Text<'a> {
    /// Decodes RON or JSON, which must hold more than comments.
    pub fn decode(path: &Path, bytes: &'a [u8]) -> Result<Self> {
        let this = Self::decode_plain(path, bytes)?;
        if this.tokens().next().is_none() {
            Err(this.blame(&[], &Error::new("the file is empty")))
        } else {
            Ok(this)
        }
    }

    /// Likewise, for text that may be empty or need not be RON or JSON.
    pub(crate) fn decode_plain(path: &Path, bytes: &'a [u8]) -> Result<Self> {
        let name = if path == Path::new("-") {
            "<stdin>".into()
        } else {
            path.display().to_string()
        };
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed {
            let error = Error::new(format!("the file is not {} text", encoding.name()));
            return Err(error.with_help("save it as UTF-8").within(name));
        }
        // Some spreadsheets and old editors end lines with a carriage return alone.
        let text = if text.contains('\n') || !text.contains('\r') {
            text
        } else {
            text.replace('\r', "\n").into()
        };
        Ok(Self { name, text })
    }

    /// The decoded text.
    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn tokens(&self) -> Tokens<'_> {
        Tokens::new(&self.text)
    }

    /// Whether it opens with a brace, as no file of ours in RON does.
    #[doc(hidden)]
    pub fn looks_like_json(&self) -> bool {
        self.tokens().peek() == "{"
    }

    /// Whether there is a value at the end of `path`.
    pub fn has(&self, path: &[Segment]) -> bool {
        self.locate(path).1
    }

    /// Refuses a later version. This comes before parsing, which would stumble over whatever that version added.
    fn require_version(&self) -> Result<()> {
        // To find that a field is not there takes a walk over every token.
        if !self.text.contains("version") {
            return Ok(());
        }
        let (span, true) = self.locate(&["version".into()]) else {
            return Ok(());
        };
        let error = match self.text[span.clone()].parse::<u64>() {
            Ok(0) => Error::new("there is no format version 0"),
            Ok(version) if version > VERSION.into() => Error::new(format!(
                "the file has format version {version}, which is newer than this lowtide's {VERSION}"
            ))
            .with_help("upgrade lowtide"),
            _ => return Ok(()),
        };
        Err(self.point(span, &error))
    }

    /// Reads a file of a version that this release knows.
    pub fn parse<T: DeserializeOwned>(&self, format: Format) -> Result<T> {
        self.require_version()?;
        self.parse_in_place(format)
            .map_err(|(span, error)| self.point(span, &error))
    }

    /// The same file with this text, in which everything must stand where it did.
    pub(crate) fn with_text(&self, text: String) -> Text<'static> {
        Text {
            name: self.name.clone(),
            text: text.into(),
        }
    }

    pub(crate) fn parse_in_place<T: DeserializeOwned>(&self, format: Format) -> Result<T, Placed> {
        if format == Format::Json {
            return serde_json::from_str(&self.text).map_err(|error| {
                let line: usize = self
                    .text
                    .split_inclusive('\n')
                    .take(error.line().saturating_sub(1))
                    .map(str::len)
                    .sum();
                // serde_json stops at the last byte that it read.
                self.place(line + error.column().saturating_sub(1), json_cause(&error))
            });
        }
        let parsed = ron_options().from_str(&self.text).map_err(|error| {
            let ron::error::Position { line, col } = error.span.start;
            let start: usize = self.text.split_inclusive('\n').take(line - 1).map(str::len).sum();
            let at = start
                + self.text[start..]
                    .chars()
                    .take(col - 1)
                    .map(char::len_utf8)
                    .sum::<usize>();
            match &error.code {
                ron::Error::NoSuchStructField { expected, found, .. } => (
                    self.token_at(at),
                    Error::unknown("field", found, expected.iter().copied()),
                ),
                ron::Error::ExceededRecursionLimit => (self.token_at(at), too_deep()),
                ron::Error::MissingStructField { field, .. } => {
                    self.place(at, Error::new(format!("missing field `{field}`")))
                }
                ron::Error::SuggestRawIdentifier(name) => {
                    let error = Error::new(format!("`{name}` is no name of a field"));
                    self.place(at, error.with_help("words are joined by `_`"))
                }
                cause => self.place(at, Error::new(cause.to_string().replacen("Expected", "expected", 1))),
            }
        })?;
        self.refuse_bare_words()?;
        Ok(parsed)
    }

    /// Where any value may stand, ron reads a word without quotes as nothing at all.
    fn refuse_bare_words(&self) -> Result<(), Placed> {
        let mut tokens = self.tokens();
        while let Some(token) = tokens.next() {
            let word = &self.text[token.clone()];
            let is_word = word.starts_with(char::is_alphabetic) && !word.contains('"');
            if is_word
                && !matches!(word, "true" | "false" | "None" | "inf" | "NaN")
                && !matches!(tokens.peek(), ":" | "(")
            {
                return Err((
                    token,
                    Error::new(format!("`{word}` is not a value")).with_help(format!("write \"{word}\"")),
                ));
            }
        }
        Ok(())
    }

    /// The token that holds a position, or else the next one.
    fn token_at(&self, at: usize) -> Range<usize> {
        let end = self.text.trim_end().len();
        self.tokens().find(|token| token.end > at).unwrap_or(end..end)
    }

    /// Places a parser's error, unless the character that it stopped at says more.
    fn place(&self, at: usize, error: Error) -> Placed {
        self.stray_character(at).unwrap_or_else(|| (self.token_at(at), error))
    }

    /// What a parser stopped at, if that is easy to overlook or belongs to another language.
    fn stray_character(&self, at: usize) -> Option<Placed> {
        // At the top, ron takes `#` for the start of an attribute, and stops only after it.
        let at = self
            .tokens()
            .next()
            .filter(|first| &self.text[first.clone()] == "#")
            .map_or(at, |first| first.start);
        let rest = self.text.get(at..)?.trim_ascii_start();
        let start = self.text.len() - rest.len();
        let stray = rest.chars().next()?;
        let error = match stray {
            '#' => Error::new("`#` starts no comment here").with_help("RON has // for that, and JSON has none"),
            '\'' | '‘' | '“' | '„' => Error::new(format!("text is quoted with \", not with {stray}")),
            _ if stray.is_control() || stray.is_whitespace() || matches!(stray, '\u{200b}' | '\u{feff}') => Error::new(
                format!("there is an invisible character here, U+{:04X}", u32::from(stray)),
            ),
            _ => return None,
        };
        Some((start..start + stray.len_utf8(), error))
    }

    /// The error, shown at the end of `path`, or as far along it as the text goes.
    pub fn blame(&self, path: &[Segment], error: &Error) -> Error {
        if path.is_empty() {
            error.clone().within(&self.name)
        } else {
            self.point(self.locate(path).0, error)
        }
    }

    /// The span of the value at the end of `path`, and whether all of the path exists.
    pub(crate) fn locate(&self, path: &[Segment]) -> (Range<usize>, bool) {
        let mut tokens = self.tokens();
        for segment in path {
            let Some(child) = self.child(tokens.clone(), segment) else {
                return (tokens.skip_value(), false);
            };
            tokens = child;
        }
        (tokens.skip_value(), true)
    }

    fn child<'t>(&self, mut tokens: Tokens<'t>, segment: &Segment) -> Option<Tokens<'t>> {
        while !matches!(&self.text[tokens.next()?], "(" | "[" | "{") {}
        for position in 0.. {
            if matches!(segment, Segment::Index(index) if *index == position) {
                break;
            }
            let key = &self.text[tokens.skip_value()];
            if tokens.peek() == ":" {
                tokens.next();
                if matches!(segment, Segment::Key(name) if name == key.trim_matches('"')) {
                    break;
                }
                tokens.skip_value();
            }
            tokens.next().filter(|comma| &self.text[comma.clone()] == ",")?;
        }
        Some(tokens)
    }

    /// The error with the file, the line, and carets under the part of `span` that is on that line.
    pub(crate) fn point(&self, span: Range<usize>, error: &Error) -> Error {
        let start = self.text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = self.text[start..].lines().next().unwrap_or_default();
        let within = |at: usize| (at - start).min(line.len());
        let snippet = Snippet::source(line)
            .path(&self.name)
            .line_start(1 + self.text[..start].matches('\n').count())
            .annotation(AnnotationKind::Primary.span(within(span.start)..within(span.end)));
        let shown = Renderer::plain().render(&[Level::ERROR.no_name().primary_title("title").element(snippet)]);
        error.clone().with_details(shown.lines().skip(1))
    }
}
