//! Cases for the conditions of the checker and the passes. Each condition, taken out alone, should fail one.

mod chunking;
mod ops;
mod results;
mod slices;
mod spaces;
mod spilling;
mod storage;
mod streams;
mod walks;
mod windows;

use std::fmt::Debug;

use lowtide::check::FindingId;
use lowtide::{ErrorKind, Result};

/// Pieces of text, each with what takes its place.
type Edits<'a> = &'a [(&'a str, &'a str)];

#[track_caller]
fn edited(text: &str, edits: Edits) -> String {
    let mut text = text.to_owned();
    for (old, new) in edits {
        assert!(text.contains(old), "`{old}` is not in {text}");
        text = text.replace(old, new);
    }
    text
}

#[track_caller]
fn assert_finding(verdict: Result<impl Debug>, id: FindingId, words: &str) {
    let error = verdict.expect_err(words);
    let has_id = matches!(error.kind(), ErrorKind::Finding(finding) if finding.id == id);
    assert!(has_id && error.message().contains(words), "not {id}, {words}: {error}");
}
