//! Tests rules numerically: both sides of each are run on random shapes, types, attributes and data.
//!
//! A *case* is a graph that [`sample`] draws in the shape of a rule's `from`, with the graph that the rule makes of it.
//! The two are run in several [`trial`]s, each on data of its own.

mod attrs;
mod dice;
mod sample;
mod trial;

use dice::Dice;
use lowtide_core::ir::{Graph, ValueId};
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result, Target, ensure};
use sample::sample_graph;
use trial::Trial;

use super::direct::DirectMatcher;
use super::egraph::{OperatorTable, magnitudes};
use super::ids::RuleId;
use super::op_forms::{is_bounded, is_product};
use super::patch::Patcher;
use super::rules::{OpPattern, Rule, Rules};

/// How often a case with floats is run in each of the trials for overflow. Few draws of data overflow.
const OVERFLOW_TRIALS: usize = 8;

/// The graphs that are drawn for each case that is wanted, before the search for cases ends.
const DRAWS_PER_CASE: usize = 200;

/// What came of testing one rule.
#[derive(Debug)]
pub enum RuleVerdict {
    /// Both sides agreed in this many cases.
    Agrees(usize),
    /// The two sides, as graphs, gave different results.
    Differs(Box<[Graph; 2]>, Error),
    /// No case could be found or run, for this reason.
    Untested(Error),
}

impl Rules {
    /// Tests each rule in up to this many cases for each direction, and gives the verdicts with the rules' names.
    ///
    /// Results must be equal bit for bit, unless they are floats and the rule says that it reorders arithmetic. Even
    /// then, a finite result must stay finite on large numbers and on masks.
    pub fn test(&self, cases: usize, seed: u64) -> impl Iterator<Item = (&str, RuleVerdict)> {
        self.directions().map(move |directions| {
            (
                directions[0].name.as_str(),
                self.test_directions(directions, cases, seed),
            )
        })
    }

    fn test_directions(&self, directions: &[Rule], cases: usize, seed: u64) -> RuleVerdict {
        let mut total = 0;
        for direction in directions {
            let (rules, rule) = self.with_only(direction);
            let mut test = RuleTest {
                rules,
                rule,
                dice: Dice::new(seed),
            };
            match test.run(cases) {
                RuleVerdict::Agrees(passed) => total += passed,
                failure => return failure,
            }
        }
        RuleVerdict::Agrees(total)
    }
}

/// The test of one direction of a rule.
struct RuleTest {
    rules: Rules,
    rule: RuleId,
    dice: Dice,
}

/// What came of running the two graphs of a case.
enum Comparison {
    Same,
    Different(Error),
}

impl RuleTest {
    fn run(&mut self, cases: usize) -> RuleVerdict {
        if let Some(op) = op_without_kernel(&self.rules[self.rule]) {
            return RuleVerdict::Untested(Error::new(format!("there is no kernel for `{op}`")));
        }
        let mut passed = 0;
        let mut why_untested =
            Error::new("no small random graph meets its pattern and conditions with both sides of one type");
        for _ in 0..cases.saturating_mul(DRAWS_PER_CASE) {
            let Some(old) = sample_graph(&self.rules, self.rule, &mut self.dice) else {
                continue;
            };
            let Some(new) = self.rewritten(&old, &[]) else { continue };
            match self.run_case(&old, &new) {
                Ok(Comparison::Same) => passed += 1,
                Ok(Comparison::Different(difference)) => return RuleVerdict::Differs([old, new].into(), difference),
                Err(error) => why_untested = error,
            }
            if passed == cases {
                break;
            }
        }
        if passed > 0 {
            RuleVerdict::Agrees(passed)
        } else {
            RuleVerdict::Untested(why_untested)
        }
    }

    /// The graph with the rule applied at its output, if it applies there when these inputs may be masks.
    fn rewritten(&self, graph: &Graph, masks: &[ValueId]) -> Option<Graph> {
        let ordinary: Vec<_> = graph
            .inputs()
            .iter()
            .copied()
            .filter(|input| !masks.contains(input))
            .collect();
        let mut operators = OperatorTable::new(&self.rules, graph, Target::arena());
        let mut matcher = DirectMatcher::new(graph, &mut operators, &magnitudes(graph, &ordinary), &graph.order());
        let patch = matcher.patch_at(self.rule, graph.producer(graph.outputs()[0])?).ok()?;
        let mut rewritten = graph.clone();
        let mut patcher = Patcher::new(graph, &operators);
        patcher.apply(&mut rewritten.edit(), &patch).ok()?;
        patcher.remove_orphans(&mut rewritten.edit());
        Some(rewritten)
    }

    /// Fails if the graphs cannot be run on plain data.
    fn run_case(&mut self, old: &Graph, new: &Graph) -> Result<Comparison> {
        let overflow_trials = self.overflow_trials(old);
        let plain = self.run_trial(&Trial::Plain, old, new)?;
        if let Comparison::Different(_) = plain {
            return Ok(plain);
        }
        for trial in &overflow_trials {
            // A draw that cannot be run, such as one with an index out of range, tells nothing.
            let Ok(comparison) = self.run_trial(trial, old, new) else {
                continue;
            };
            if let Comparison::Different(_) = comparison {
                return Ok(comparison);
            }
        }
        Ok(Comparison::Same)
    }

    fn overflow_trials(&mut self, old: &Graph) -> Vec<Trial> {
        let mut trials = Vec::new();
        if !old.inputs().iter().any(|&input| old.type_of(input).dtype.is_float()) {
            return trials;
        }
        let may_sum = old
            .nodes()
            .any(|(id, _)| !old.site(id).is_elementwise() && !old.site(id).is_constant());
        let possible_masks = possible_masks(old);
        for _ in 0..OVERFLOW_TRIALS {
            trials.push(Trial::Large);
            if may_sum {
                trials.push(Trial::LongSums);
            }
            let mut masks = Vec::new();
            for &input in &possible_masks {
                if self.dice.one_in(2) {
                    masks.push(input);
                }
            }
            // A rule whose conditions rule out these masks need not withstand them.
            if masks.is_empty() || self.rewritten(old, &masks).is_some() {
                trials.push(Trial::Masked(masks));
            }
        }
        trials
    }

    /// Fails if the graphs cannot be run.
    fn run_trial(&mut self, trial: &Trial, old: &Graph, new: &Graph) -> Result<Comparison> {
        let mut inputs = Vec::new();
        for &input in old.inputs() {
            inputs.push(trial.data(input, old.type_of(input), &mut self.dice)?);
        }
        let old_result = old.evaluate(&inputs)?.remove(0);
        let new_result = new.evaluate(&inputs)?.remove(0);
        ensure!(!old_result.bytes().is_empty(), "every result is empty");
        match trial.compare(&old_result, &new_result, self.rules[self.rule].reorders) {
            Ok(()) => Ok(Comparison::Same),
            Err(difference) => Ok(Comparison::Different(difference)),
        }
    }
}

/// The float inputs that may hold a mask: those whose elements do not enter a product as they are.
fn possible_masks(graph: &Graph) -> Vec<ValueId> {
    let mut is_multiplied = graph.value_map(false);
    for id in graph.order().into_iter().rev() {
        let node = graph.node(id);
        let keeps_elements = !graph.site(id).is_elementwise() && !is_bounded(&node.op);
        if is_product(&node.op) || (keeps_elements && node.results().any(|(_, result)| is_multiplied[result])) {
            for (_, operand) in node.reads() {
                is_multiplied[operand] = true;
            }
        }
    }
    let inputs = graph.inputs().iter().copied();
    inputs
        .filter(|&input| graph.type_of(input).dtype.is_float() && !is_multiplied[input])
        .collect()
}

fn op_without_kernel(rule: &Rule) -> Option<&str> {
    for node in rule.from.nodes().into_iter().chain(rule.to.nodes()) {
        let OpPattern::Named(name) = &node.op else { continue };
        let has_kernel = matches!(OpDef::named(name), Ok(Some(def)) if def.has_kernel());
        if !has_kernel {
            return Some(name);
        }
    }
    None
}
