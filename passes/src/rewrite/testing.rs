//! Tests rules numerically: both sides of each are run on random shapes, types, attributes and data.

use lowtide_core::Target;
use lowtide_core::ir::{Graph, ValueId};
use lowtide_core::op::OpDef;
use lowtide_core::op::Repertoire;
use lowtide_core::{Error, Result, ensure};
use oorandom::Rand32;

use super::catalog::Catalog;
use super::change::{Splicer, Unread};
use super::head::{is_bounded, is_product};
use super::magnitude::magnitudes;
use super::rules::syntax::Op;
use super::rules::{Rule, Rules};
use super::sample::Sampler;
use super::space::Space;
use super::trial::Trial;

/// How often a graph with floats is run in each of the trials of its range. Few draws of data overflow.
const RANGE_TRIALS: usize = 8;

/// The graphs that are drawn for each one that is wanted, before the search for them ends.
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
        self.rules.chunk_by(|a, b| a.name == b.name).map(move |directions| {
            let verdicts = directions.iter().map(|rule| {
                let alone =
                    Self { rules: vec![rule.clone()], groups: self.groups.clone(), options: self.options.clone() };
                alone.test_only_rule(cases, seed)
            });
            let verdict = verdicts.fold(RuleVerdict::Agrees(0), |earlier, later| match (earlier, later) {
                (RuleVerdict::Agrees(a), RuleVerdict::Agrees(b)) => RuleVerdict::Agrees(a + b),
                (RuleVerdict::Agrees(_), other) | (other, _) => other,
            });
            (directions[0].name.as_str(), verdict)
        })
    }

    fn test_only_rule(&self, cases: usize, seed: u64) -> RuleVerdict {
        let rule = &self.rules[0];
        if let Some(op) = op_without_kernel(rule) {
            return RuleVerdict::Untested(Error::new(format!("there is no kernel for `{op}`")));
        }
        let (mut sampler, mut passed) = (Sampler::new(self, rule, seed), 0);
        let mut obstacle =
            Error::new("no small random graph meets its pattern and conditions with both sides of one type");
        for _ in 0..cases.saturating_mul(DRAWS_PER_CASE) {
            let Some(old) = sampler.graph() else { continue };
            let Some(new) = self.rewritten(&old, &[]) else { continue };
            match self.run_trials(&old, &new, &mut sampler.random) {
                Ok(Ok(())) => passed += 1,
                Ok(Err(difference)) => return RuleVerdict::Differs([old, new].into(), difference),
                Err(error) => obstacle = error,
            }
            if passed == cases {
                break;
            }
        }
        if passed > 0 { RuleVerdict::Agrees(passed) } else { RuleVerdict::Untested(obstacle) }
    }

    /// The graph with the only rule applied at its output, if it applies there when these inputs may be masks.
    fn rewritten(&self, graph: &Graph, masks: &[ValueId]) -> Option<Graph> {
        let ordinary: Vec<_> = graph.inputs().iter().copied().filter(|input| !masks.contains(input)).collect();
        let mut catalog = Catalog::new(self, graph, Repertoire::of(graph, Target::arena()));
        let mut space = Space::new(&mut catalog, graph, &magnitudes(graph, &ordinary), &graph.order());
        let change = space.apply_at(graph, 0, graph.outputs()[0]).ok()?;
        let mut rewritten = graph.clone();
        Splicer::new(graph).apply(&mut rewritten.edit(), &change, &catalog).ok()?;
        Unread::of(graph).sweep(&mut rewritten.edit());
        Some(rewritten)
    }

    /// Fails if the graphs cannot be run, and otherwise answers whether they agree.
    fn run_trials(&self, old: &Graph, new: &Graph, random: &mut Rand32) -> Result<Result<()>> {
        let mut trials = Vec::new();
        if old.inputs().iter().any(|&input| old.type_of(input).dtype.is_float()) {
            for _ in 0..RANGE_TRIALS {
                trials.push((Trial::Large, Vec::new()));
                if old.nodes().any(|(id, _)| !old.site(id).is_elementwise() && !old.site(id).is_constant()) {
                    trials.push((Trial::LongSums, Vec::new()));
                }
                let mut masks = possible_masks(old);
                masks.retain(|_| random.rand_range(0..2) == 0);
                if masks.is_empty() || self.rewritten(old, &masks).is_some() {
                    trials.push((Trial::Masked, masks));
                }
            }
        }
        let mut run = |trial: Trial, masks: &[ValueId]| -> Result<Result<()>> {
            let data = |input: &ValueId| trial.tensor(old.type_of(*input), masks.contains(input), random);
            let inputs = old.inputs().iter().map(data).collect::<Result<Vec<_>>>()?;
            let old_result = old.evaluate(&inputs)?.remove(0);
            let new_result = new.evaluate(&inputs)?.remove(0);
            ensure!(!old_result.bytes().is_empty(), "every result is empty");
            Ok(trial.compare(&old_result, &new_result, self.rules[0].reorders))
        };
        if let Err(difference) = run(Trial::Plain, &[])? {
            return Ok(Err(difference));
        }
        for (trial, masks) in trials {
            // A draw that cannot be run, such as one with an index out of range, tells nothing.
            if let Ok(Err(difference)) = run(trial, &masks) {
                return Ok(Err(difference));
            }
        }
        Ok(Ok(()))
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
    inputs.filter(|&input| graph.type_of(input).dtype.is_float() && !is_multiplied[input]).collect()
}

fn op_without_kernel(rule: &Rule) -> Option<&str> {
    let ops = rule.from.applies().chain(rule.to.applies()).map(|apply| &apply.op);
    let mut names = ops.filter_map(|op| if let Op::Named(name) = op { Some(name.as_str()) } else { None });
    names.find(|name| !OpDef::named(name).is_ok_and(|def| def.is_some_and(OpDef::has_kernel)))
}
