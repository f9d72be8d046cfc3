//! Tests what a pass has changed, where the proof fails.
//!
//! The [numbering](crate::numbering) makes one graph of terms out of the old graph and the new. Two terms are the same if
//! they have one number, if they are one op on operands that are the same, or if the [`Patch`] between them gives the
//! same for both. Values of one name are compared first, in order, so that each patch ends where the last one was shown
//! the same, and stays small. Names are only hints: the verdict is that of the outputs and the effects.

mod patch;
mod terms;
mod values;

use rustc_hash::FxHashMap;

use self::patch::{Outcome, Patch};
use self::terms::Terms;
use super::{FindingId, Results};
use crate::ir::Graph;
use crate::numbering::{Key, Number, Numbering, Trace};
use crate::{Error, ErrorKind, Result};

/// How far down two terms are followed without coming to a pair that has been compared.
const MAX_DEPTH: usize = 200;

/// How many more shared steps each run of a patch takes in than the last, while its two sides differ.
const WIDENINGS: [usize; 6] = [1, 2, 4, 16, 64, 256];

/// Why two terms are not known to be the same.
#[derive(Clone)]
enum Doubt {
    Differs(String),
    Untested(String),
}

type Verdict = Result<(), Doubt>;

/// Tests two graphs whose proof has this `gap`. The error says how they differ.
pub(crate) fn test_changes(before: &Graph, after: &Graph, gap: &Error) -> Result<Results> {
    let unproved = Results::Unchecked(gap.message().into());
    // No test at small sizes bears out a tiling or a claim.
    let is_testable = matches!(gap.kind(), ErrorKind::Finding(finding)
        if matches!(finding.id, FindingId::ResultsChanged | FindingId::EffectsChanged));
    if !is_testable || before.opset() != after.opset() {
        return Ok(unproved);
    }
    let mut numbering = Numbering::default();
    let (old, originals) = numbering.add(before);
    let old_graphs = numbering.graphs().len();
    let first_new = numbering.next_number();
    let (new, instances) = numbering.add(after);
    let terms = Terms::new(&numbering, first_new, &originals, &instances, after.sizes());
    let mut tester = Tester {
        terms,
        verdicts: FxHashMap::default(),
        work: patch::WORK,
        results: Results::Proved,
    };

    let (old_graphs, new_graphs) = numbering.graphs().split_at(old_graphs);
    let mut namesakes = FxHashMap::<_, Vec<_>>::default();
    for (graph, numbers) in old_graphs {
        for value in graph.values() {
            namesakes.entry(graph.name_of(value)).or_default().push(numbers[value]);
        }
    }
    let mut pairs = Vec::new();
    for (graph, numbers) in new_graphs {
        for value in graph.values().filter(|&value| numbers[value] >= first_new) {
            let olds = namesakes.get(graph.name_of(value)).into_iter().flatten();
            pairs.extend(olds.map(|&old| (numbers[value], old)));
        }
    }
    pairs.sort_unstable();
    for (new, old) in pairs {
        if tester.terms.is_new(new) {
            // The verdict is kept, and counts if an output turns out to hang on it.
            tester.compare(old, new, 0).ok();
        }
    }

    match tester.compare_traces(&old, &new, 0) {
        Ok(()) if tester.results == Results::Proved => Ok(unproved),
        Ok(()) => Ok(tester
            .terms
            .unvouched(&instances)
            .map_or(tester.results, Results::Unchecked)),
        Err(Doubt::Untested(why)) => Ok(Results::Unchecked(why)),
        Err(Doubt::Differs(how)) => Err(Error::new(how)),
    }
}

struct Tester<'a> {
    terms: Terms<'a>,
    verdicts: FxHashMap<(Number, Number), Verdict>,
    /// The cost that patches may still run up.
    work: f64,
    /// The weakest of the tests that were passed.
    results: Results,
}

impl Tester<'_> {
    fn compare(&mut self, old: Number, new: Number, depth: usize) -> Verdict {
        let new = self.terms.resolve(new);
        if old == new {
            return Ok(());
        }
        if let Some(verdict) = self.verdicts.get(&(old, new)) {
            return verdict.clone();
        }
        if depth > MAX_DEPTH {
            return Err(Doubt::Untested(
                "too few values have kept their names for the change to be found".into(),
            ));
        }
        let verdict = match self.compare_parts(old, new, depth + 1) {
            Some(Ok(())) => Ok(()),
            parts => self.test(old, new, parts.and_then(Result::err)),
        };
        if verdict.is_ok() {
            self.terms.merge(old, new);
        }
        self.verdicts.insert((old, new), verdict.clone());
        verdict
    }

    /// Compares the parts of two terms, if they are put together alike.
    fn compare_parts(&mut self, old: Number, new: Number, depth: usize) -> Option<Verdict> {
        match (self.terms.key(old), self.terms.key(new)) {
            (Key::Result { step: a, index: i, .. }, Key::Result { step: b, index: j, .. })
                if i == j && self.terms.are_of_one_type(old, new) && self.terms.are_alike(*a, *b) =>
            {
                Some(self.compare(*a, *b, depth))
            }
            (
                Key::Step {
                    operands: a, bodies: c, ..
                },
                Key::Step {
                    operands: b, bodies: d, ..
                },
            ) if self.terms.are_alike(old, new) => {
                let olds: Vec<_> = a.iter().flatten().chain(c).copied().collect();
                let news: Vec<_> = b.iter().flatten().chain(d).copied().collect();
                Some(self.compare_all(&olds, &news, depth))
            }
            (
                Key::Body {
                    name: a,
                    inputs: i,
                    trace: x,
                },
                Key::Body {
                    name: b,
                    inputs: j,
                    trace: y,
                },
            ) if a == b && i == j => Some(self.compare_traces(x, y, depth)),
            _ => None,
        }
    }

    fn compare_traces(&mut self, old: &Trace, new: &Trace, depth: usize) -> Verdict {
        self.compare_all(&old.effects, &new.effects, depth)?;
        self.compare_all(&old.outputs, &new.outputs, depth)
    }

    fn compare_all(&mut self, olds: &[Number], news: &[Number], depth: usize) -> Verdict {
        if olds.len() != news.len() {
            return Err(Doubt::Untested(
                "the impure nodes or the outputs are not as many as they were".into(),
            ));
        }
        for (&old, &new) in olds.iter().zip(news) {
            self.compare(old, new, depth)?;
        }
        Ok(())
    }

    /// Runs two terms. `inherited` is the doubt about their operands, if they are one op.
    fn test(&mut self, old: Number, new: Number, inherited: Option<Doubt>) -> Verdict {
        let name = self.terms.name(old);
        if !self.terms.are_of_one_type(old, new) {
            let is_value = self.terms.type_of(old).is_some();
            let change = if is_value {
                "has another type"
            } else {
                "does not run as it did"
            };
            return Err(inherited.unwrap_or_else(|| Doubt::Untested(format!("`{name}` {change}"))));
        }
        let Some(mut patch) = Patch::between(&self.terms, old, new) else {
            // A difference that has lasted through so many steps is not going to cancel out.
            return Err(
                inherited.unwrap_or_else(|| Doubt::Untested(format!("the change at `{name}` is too large to test")))
            );
        };
        let mut widenings = WIDENINGS.into_iter();
        let mut earlier = inherited;
        loop {
            let doubt = match patch.run(&self.terms, &mut self.work) {
                Ok(Outcome::Agrees(results)) => {
                    self.results = self.results.clone().and(results);
                    return Ok(());
                }
                Ok(Outcome::Differs(how)) => {
                    Doubt::Differs(format!("tested on its own, `{name}` differs: {}", how.message()))
                }
                Ok(Outcome::DiffersShrunk(how)) => Doubt::Untested(format!(
                    "`{name}` differs at smaller sizes than its own: {}",
                    how.message()
                )),
                Err(obstacle) => {
                    let obstacle = format!("`{name}` cannot be tested: {}", obstacle.message());
                    return Err(Doubt::Untested(match earlier {
                        Some(Doubt::Untested(first)) => first,
                        Some(Doubt::Differs(how)) => format!("{how}; beyond that, {obstacle}"),
                        None => obstacle,
                    }));
                }
            };
            // The first place where they differ says the most.
            let doubt = match (earlier, doubt) {
                (Some(first @ Doubt::Differs(_)), Doubt::Differs(_)) => first,
                (_, doubt) => doubt,
            };
            // The change may rest on how its operands were computed.
            let Some(steps) = widenings.next() else {
                return Err(doubt);
            };
            let is_wider = patch.widen(&self.terms, steps);
            if !is_wider {
                return Err(doubt);
            }
            earlier = Some(doubt);
        }
    }
}
