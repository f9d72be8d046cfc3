//! Finds the further faults of a graph file that does not parse.
//!
//! A parser stops at its first error. So the entry that holds it is blanked out, which moves nothing else, and the
//! text is parsed again. What is left in the end is built, to find the faults that no parser sees.

use std::collections::BTreeSet;
use std::ops::Range;

use lowtide_core::Error;
use lowtide_core::ir::Sizes;
use serde::de::IgnoredAny;

use super::Format;
use super::build::build;
use super::document::{Document, MAX_FAULTS};
use super::text::{Kind, Text};
use super::tokens::Tokens;

/// A larger file takes too long to parse once for each fault.
const MAX_BYTES: usize = 16 << 20;

/// The lists whose entries stand alone. Without any other field, the rest may mean something else.
const LISTS: [&str; 3] = ["inputs", "weights", "nodes"];

/// The errors of a text that come after the first one that the parser meets.
pub fn further_errors(original: &Text, format: Format, sizes: &Sizes) -> Vec<Error> {
    let mut errors = Vec::new();
    // Where the syntax is at fault, nobody can tell where an entry ends.
    if original.as_str().len() > MAX_BYTES
        || Kind::of(original) != Some(Kind::GRAPH)
        || original.parse::<IgnoredAny>(format).is_err()
    {
        return errors;
    }
    let mut text = original.with_text(original.as_str().into());
    let mut lost_names = BTreeSet::new();
    let mut can_build = true;
    for attempt in 0..MAX_FAULTS {
        let (span, error) = match text.parse_in_place::<Document>(format) {
            Err(placed) => placed,
            Ok(mut document) => {
                document.lost_names = lost_names;
                if can_build
                    && document.require_limits(0).is_ok()
                    && let Err(fault) = build(&document, sizes, &mut Vec::new())
                {
                    errors.push(fault.blamed(|fault| original.point(text.locate(&fault.path).0, &fault.error)));
                }
                break;
            }
        };
        let Some(entry) = Entry::at(&text, span.start) else {
            break;
        };
        if attempt > 0 {
            errors.push(original.point(span, &error));
        }
        can_build &= entry.is_in_list;
        lost_names.extend(strings(&text.as_str()[entry.span.clone()]));
        text = text.with_text(blanked(text.as_str(), entry.span));
    }
    errors
}

/// A field at the top, or an entry of one of the [`LISTS`], with a comma that separates it from its neighbours.
struct Entry {
    span: Range<usize>,
    is_in_list: bool,
}

impl Entry {
    fn at(text: &Text, at: usize) -> Option<Self> {
        let source = text.as_str();
        let (span, mut tokens) = item_at(source, text.tokens(), at)?;
        let key = source[tokens.next()?].trim_matches('"');
        tokens.next();
        let is_in_list = LISTS.contains(&key) && tokens.peek() == "[" && at > tokens.clone().next()?.start;
        let span = if is_in_list {
            item_at(source, tokens, at)?.0
        } else {
            span
        };
        Some(Self { span, is_in_list })
    }
}

/// Within the next pair of brackets, the item that holds a position, with a comma, and the tokens from its start.
fn item_at<'t>(source: &str, mut tokens: Tokens<'t>, at: usize) -> Option<(Range<usize>, Tokens<'t>)> {
    while !matches!(&source[tokens.next()?], "(" | "[" | "{") {}
    let mut comma_before = None;
    loop {
        let from_start = tokens.clone();
        let mut item = tokens.skip_value();
        if tokens.peek() == ":" {
            tokens.next();
            item.end = tokens.skip_value().end;
        }
        let comma = tokens.next().filter(|comma| &source[comma.clone()] == ",");
        if at < item.end && !item.is_empty() {
            let span = match comma {
                Some(comma) => item.start..comma.end,
                None => comma_before.unwrap_or(item.start)..item.end,
            };
            return Some((span, from_start));
        }
        comma_before = Some(comma?.start);
    }
}

/// Every string in a text, since any of them may be the name of a value.
fn strings(source: &str) -> impl Iterator<Item = String> {
    Tokens::new(source).filter_map(|token| {
        let token = &source[token];
        serde_json::from_str(token).ok().or_else(|| ron::from_str(token).ok())
    })
}

fn blanked(source: &str, span: Range<usize>) -> String {
    let blanks = source[span.clone()]
        .bytes()
        .map(|byte| if byte == b'\n' { '\n' } else { ' ' });
    let mut text = source.to_owned();
    text.replace_range(span, &String::from_iter(blanks));
    text
}
