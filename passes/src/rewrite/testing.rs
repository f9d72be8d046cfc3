//! Tests rules numerically: both sides of each are run on random shapes, types, attributes and data.

use egg::Id;
use lowtide_core::ir::{DType, Graph, Tensor, Type};
use lowtide_core::op::OpDef;
use lowtide_core::{Error, Result, bail, ensure};
use oorandom::Rand32;

use super::catalog::Catalog;
use super::change::{Change, Replacement, Source, Splicer, Unread};
use super::rules::syntax::Op;
use super::rules::{Rule, Rules};
use super::sample::Sampler;
use super::space::{Label, Space};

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
    /// Results must be equal bit for bit, unless they are floats and the rule says that it reorders arithmetic.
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
            let Some((new, old)) = sampler.graph().and_then(|old| Some((self.rewritten(&old)?, old))) else { continue };
            match run_both([&old, &new], rule.reorders, &mut sampler.random) {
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

    /// The graph with the only rule applied at its output, if it applies there.
    fn rewritten(&self, graph: &Graph) -> Option<Graph> {
        let (mut catalog, output) = (Catalog::new(self, graph), graph.outputs()[0]);
        let mut space = Space::new(&mut catalog, graph, &graph.order());
        let root = space.members.iter().find(|member| member.value == output)?.node.clone();
        let found = space.matches(usize::MAX, 1, |found| found.nodes[0] == root).into_iter().next()?;
        let (_, new) = space.sides(&found)?;
        let mut steps = Vec::new();
        let result = unfold(&space, new, &mut steps)?;
        let change = Change { replacements: vec![Replacement { old: output, steps, result }], removed: [].into() };
        let mut rewritten = graph.clone();
        Splicer::default().apply(&mut rewritten.edit(), &change, &catalog).ok()?;
        Unread::of(graph).sweep(&mut rewritten.edit());
        Some(rewritten)
    }
}

fn op_without_kernel(rule: &Rule) -> Option<&str> {
    let ops = rule.from.applies().chain(rule.to.applies()).map(|apply| &apply.op);
    let mut names = ops.filter_map(|op| if let Op::Named(name) = op { Some(name.as_str()) } else { None });
    names.find(|name| !OpDef::named(name).is_ok_and(|def| def.is_some_and(OpDef::has_kernel)))
}

/// Adds the steps that compute a term.
fn unfold(space: &Space, term: Id, steps: &mut Vec<(usize, Vec<Source>)>) -> Option<Source> {
    let node = space.egraph.id_to_node(term);
    Some(match node.label {
        Label::Leaf(value) => Source::Old(value),
        Label::Apply(operator) => {
            let operands = node.children.iter().map(|&child| unfold(space, child, steps)).collect::<Option<_>>()?;
            steps.push((operator, operands));
            Source::New(steps.len() - 1)
        }
    })
}

/// Fails if the graphs cannot be run, and otherwise answers whether they agree.
fn run_both(graphs: [&Graph; 2], reorders: bool, random: &mut Rand32) -> Result<Result<()>> {
    let inputs = graphs[0].inputs().iter().map(|&input| random_tensor(graphs[0].type_of(input), random));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let (old, new) = (graphs[0].evaluate(&inputs)?.remove(0), graphs[1].evaluate(&inputs)?.remove(0));
    ensure!(!old.bytes().is_empty(), "every result is empty");
    Ok(compare(&old, &new, reorders))
}

/// Floats are of both signs and stay clear of 0. Integers are small, so that they are often valid indices.
fn random_tensor(ty: &Type, random: &mut Rand32) -> Result<Tensor> {
    let Some(shape) = ty.fixed_shape() else { bail!("{ty} has no fixed size") };
    let elements = 0..shape.iter().product();
    if ty.dtype.is_float() {
        let mut float =
            || (0.25 + 2.0 * f64::from(random.rand_float())) * [1.0, -1.0][random.rand_range(0..2) as usize];
        return Tensor::from_floats(ty.dtype, shape, elements.map(|_| float()));
    }
    let choices: &[i128] = match (ty.dtype, random.rand_range(0..2)) {
        (DType::Bool, _) => &[0, 1],
        (DType::U8, _) => &[1, 2, 3, 7],
        (_, 0) => &[-1, 0, 1],
        _ => &[-7, -2, 1, 2, 3, 5],
    };
    Tensor::from_ints(ty.dtype, shape, elements.map(|_| choices[random.rand_range(0..choices.len() as u32) as usize]))
}

fn compare(old: &Tensor, new: &Tensor, reorders: bool) -> Result<()> {
    ensure!(old.ty() == new.ty(), "the result is {} on one side and {} on the other", old.ty(), new.ty());
    let numbers =
        |tensor: &Tensor| tensor.floats().or_else(|| Some(tensor.ints()?.iter().map(|&n| n as f64).collect()));
    let Some((olds, news)) = numbers(old).zip(numbers(new)).filter(|_| old != new) else {
        ensure!(old == new, "the results differ");
        return Ok(());
    };
    // Terms that cancel leave an error that goes by their size, which is at least 1, rather than by the result's.
    let largest =
        olds.iter().filter(|number| number.is_finite()).fold(1.0, |largest, number| number.abs().max(largest));
    let tolerance = largest
        * match old.dtype() {
            DType::F64 => 1e-12,
            DType::F32 => 1e-4,
            DType::F16 | DType::BF16 => 0.1,
            _ => 0.0,
        };
    let is_close = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance;
    let pairs = || olds.iter().copied().zip(news.iter().copied());
    if let Some((a, b)) = pairs().find(|&(a, b)| !is_close(a, b)) {
        bail!("an element is {a} on one side and {b} on the other");
    }
    match pairs().find(|&(a, b)| !reorders && a.to_bits() != b.to_bits() && !a.is_nan()) {
        Some((a, b)) => Err(Error::new(format!("an element is {a} on one side and {b} on the other"))
            .with_help("if that is only rounding, give the rule `reorders: true`")),
        None => Ok(()),
    }
}
