//! The checker's verdicts, as reports hold them.

use lowtide_core::Result;
use lowtide_core::check::{Results, Trust};
use serde::{Deserialize, Serialize};

use crate::document::{Assurance, Document, Line, Tone};

/// The checker's two verdicts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Check {
    storage: Storage,
    pub(crate) results: Agreement,
    /// What they take on trust.
    #[serde(default)]
    trusted: Vec<String>,
    /// Both verdicts in words, with the reasons.
    pub(crate) summary: Line,
    /// The same for someone who has never written a compiler.
    #[serde(skip)]
    plain_summary: Option<Line>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Storage {
    Sound,
    Unsound,
}

/// What is known of two graphs' results.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Agreement {
    Proved,
    Reordered,
    Tested,
    Different,
    Unchecked,
}

impl Agreement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Proved => "proved",
            Self::Reordered => "reordered",
            Self::Tested => "tested",
            Self::Different => "different",
            Self::Unchecked => "unchecked",
        }
    }
}

impl Check {
    /// `results` is an error where the graphs are known to differ.
    pub fn new(storage: &Result<()>, results: &Result<Results>) -> Self {
        let (storage, storage_words) = judge_storage(storage);
        let (results, results_words) = judge_results(results);
        Self {
            plain_summary: matches!(storage, Storage::Sound).then(|| results_words.clone()),
            storage,
            results,
            trusted: Vec::new(),
            summary: Line::join([storage_words, results_words], "; "),
        }
    }

    /// Says what the verdicts take on trust.
    #[must_use]
    pub fn trusting(mut self, trusted: &[Trust]) -> Self {
        self.trusted = trusted.iter().map(Trust::to_string).collect();
        if !trusted.is_empty() && !matches!(self.results, Agreement::Different | Agreement::Unchecked) {
            let exact = trust_words(trusted, Trust::to_string);
            let plain = trust_words(trusted, |_| {
                "the translation of the plan into the runtime's own ops".into()
            });
            self.summary = self.summary.words(format!(", trusting {exact}"));
            self.plain_summary = self
                .plain_summary
                .map(|line| line.words(format!(". Taken on trust: {plain}")));
        }
        self
    }

    /// The verdicts alone. `flag` is the one that would test results which are not proved.
    pub fn to_document(&self, flag: &str) -> Document {
        Document {
            assurance: Some(self.assurance(flag)),
            ..Document::default()
        }
    }

    /// The verdict on the results alone, unless the storage is at fault.
    pub(crate) fn plain_assurance(&self, flag: &str) -> Assurance {
        Assurance {
            findings: self.plain_summary.as_ref().unwrap_or(&self.summary).clone(),
            ..self.assurance(flag)
        }
    }

    pub(crate) fn assurance(&self, flag: &str) -> Assurance {
        let is_open = self.results == Agreement::Unchecked;
        let hint = is_open.then(|| format!("{flag} runs both graphs and compares them."));
        Assurance {
            title: "Checked",
            findings: self.summary.clone(),
            hint,
        }
    }
}

/// `name` puts into words whatever is no claim of an op.
fn trust_words(trusted: &[Trust], name: fn(&Trust) -> String) -> String {
    let (claims, others): (Vec<_>, Vec<_>) = trusted.iter().partition(|trust| matches!(trust, Trust::Claims { .. }));
    let mut words: Vec<_> = others.into_iter().map(name).collect();
    words.dedup();
    match claims[..] {
        [] => {}
        [only] => words.push(only.to_string()),
        _ => words.push(format!("the claims of {} ops", claims.len())),
    }
    words.join(" and ")
}

fn judge_storage(storage: &Result<()>) -> (Storage, Line) {
    let subject = Line::from("storage ");
    match storage {
        Ok(()) => (Storage::Sound, subject.toned(Tone::Good, "is sound")),
        Err(fault) => (
            Storage::Unsound,
            subject.toned(Tone::Bad, "is NOT sound").words(format!(": {fault}")),
        ),
    }
}

fn judge_results(results: &Result<Results>) -> (Agreement, Line) {
    let subject = Line::from("results ");
    match results {
        Ok(Results::Proved) => (Agreement::Proved, subject.toned(Tone::Good, "are proved the same")),
        Ok(Results::Reordered) => (
            Agreement::Reordered,
            subject
                .toned(Tone::Good, "are proved the same")
                .words(", but for the order of sums"),
        ),
        Ok(Results::Tested { tolerance: None, .. }) => (
            Agreement::Tested,
            subject
                .toned(Tone::Good, "are proved the same")
                .words(", and tested bit for bit"),
        ),
        Ok(Results::Tested {
            error,
            tolerance: Some(tolerance),
        }) => {
            let margin = if *error == 0.0 {
                ", with no difference".into()
            } else {
                format!(", to {error:.1e} of the largest ({tolerance:e} allowed)")
            };
            (
                Agreement::Tested,
                subject.toned(Tone::Good, "are tested the same").words(margin),
            )
        }
        Ok(Results::Unchecked(reason)) => (
            Agreement::Unchecked,
            subject
                .toned(Tone::Bad, "are NOT proved the same")
                .words(format!(": {reason}")),
        ),
        Ok(other) => (Agreement::Unchecked, subject.words(format!("are {other:?}"))),
        Err(difference) => (
            Agreement::Different,
            subject
                .toned(Tone::Bad, "are NOT the same")
                .words(format!(": {difference}")),
        ),
    }
}
