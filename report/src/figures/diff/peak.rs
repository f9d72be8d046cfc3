//! Pairs the buffers at one peak with those at another.

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

use crate::LiveValue;

/// The buffers that differ between two peaks, largest change first. Their changes add up to the peak's.
#[derive(Serialize)]
pub struct PeakChanges {
    pub entered: Vec<LiveValue>,
    pub left: Vec<LiveValue>,
    pub resized: Vec<Match>,
    /// Buffers with another name, but the same op, type and size. Exporters renumber every value after an edit.
    pub renamed: Vec<Match>,
}

#[derive(Serialize)]
pub struct Match {
    pub old: LiveValue,
    pub new: LiveValue,
}

impl PeakChanges {
    /// Both lists have their largest buffers first.
    pub fn between(old: &[&LiveValue], new: &[&LiveValue]) -> Self {
        let mut left: Vec<_> = old.iter().copied().cloned().collect();
        let mut entered: Vec<_> = new.iter().copied().cloned().collect();
        take_matches(&mut left, &mut entered, |value| (value.name.clone(), value.bytes));
        let renamed = take_matches(&mut left, &mut entered, |value| {
            (value.op.clone(), value.shown_type().map(String::from), value.bytes)
        });
        let mut resized = take_matches(&mut left, &mut entered, |value| value.name.clone());
        resized.sort_by_key(|pair| std::cmp::Reverse(pair.new.bytes.abs_diff(pair.old.bytes)));
        Self {
            entered,
            left,
            resized,
            renamed,
        }
    }
}

/// Takes the buffers with equal keys out of both lists, in pairs.
fn take_matches<K: Ord>(old: &mut Vec<LiveValue>, new: &mut Vec<LiveValue>, key: fn(&LiveValue) -> K) -> Vec<Match> {
    let mut waiting = BTreeMap::<_, VecDeque<_>>::new();
    for (index, value) in old.iter().enumerate() {
        waiting.entry(key(value)).or_default().push_back(index);
    }
    let mut unmatched: Vec<_> = old.drain(..).map(Some).collect();
    let mut matches = Vec::new();
    for value in std::mem::take(new) {
        match waiting
            .get_mut(&key(&value))
            .and_then(|indices| unmatched[indices.pop_front()?].take())
        {
            Some(old) => matches.push(Match { old, new: value }),
            None => new.push(value),
        }
    }
    old.extend(unmatched.into_iter().flatten());
    matches
}
