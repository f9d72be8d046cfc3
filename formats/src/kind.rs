//! Tells lowtide's own files apart, which share two extensions and are easily given in each other's place.

use lowtide_core::{Error, Result};
use serde::de::DeserializeOwned;

use super::Format;
use super::text::Text;

/// What a file of lowtide's own holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kind {
    /// A field at the top, which tells it from the kinds that follow it in [`Kind::ALL`].
    field: &'static str,
    words: &'static str,
}

impl Kind {
    /// A graph.
    pub const GRAPH: Self = Self::new("outputs", "a graph");
    /// A report of `report` or `opt`.
    pub const REPORT: Self = Self::new("before", "a report of `report` or `opt`");
    /// A profile of a run.
    pub const PROFILE: Self = Self::new("node_stats", "a profile from `run --profile`");
    /// Rewrite rules.
    pub const RULES: Self = Self::new("rules", "a rule file");

    const ALL: [Self; 11] = [
        Self::GRAPH,
        Self::RULES,
        Self::new("points", "a report of `sweep`"),
        Self::REPORT,
        Self::PROFILE,
        Self::new("traceEvents", "a trace"),
        Self::new("measured_peak_bytes", "a report of `run`"),
        Self::new("pools", "a report of `pool`"),
        Self::new("at_peak", "a report of `diff`"),
        Self::new("arena_lower_bound", "a report of `place`"),
        Self::new("check", "a report of `verify`"),
    ];

    const fn new(field: &'static str, words: &'static str) -> Self {
        Self { field, words }
    }

    /// What a text holds, going by the fields at its top.
    pub fn of(text: &Text) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| text.has(&[kind.field.into()]))
    }

    /// Reads a file of this kind. One of another kind is called that, rather than blamed for its first field.
    pub fn parse<T: DeserializeOwned>(self, text: &Text, format: Format) -> Result<T> {
        text.parse(format).map_err(|error| match Self::of(text) {
            Some(found) if found != self => found.refuse(text, self.words),
            _ => error,
        })
    }

    /// The error for a file of this kind, where another was `wanted`.
    pub fn refuse(self, text: &Text, wanted: &str) -> Error {
        text.blame(&[], &Error::new(format!("this is {}, not {wanted}", self.words)))
    }
}
