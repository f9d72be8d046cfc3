//! The steps in which an old term and a new one differ, and how they are run.

use std::collections::{BTreeMap, BTreeSet};

use super::terms::Terms;
use super::values::{Draw, Scale};
use crate::check::Results;
use crate::check::numeric::{difference, is_all_nan, tolerance};
use crate::ir::{Dim, Tensor, Type};
use crate::numbering::{Key, Number};
use crate::op::{Kernel, Site};
use crate::{Error, Result, bail, ensure};

/// The cost that the tests of one pass may run up, in FLOPs.
pub(super) const WORK: f64 = 2e10;

/// The cost of a run that is not worth making smaller.
const QUICK: f64 = 2e7;

/// The most bytes that the values of one run may take.
const MAX_BYTES: u64 = 256 << 20;

/// The most steps of a change.
const MAX_STEPS: usize = 128;

/// What a run of a patch shows.
pub(super) enum Outcome {
    Agrees(Results),
    Differs(Error),
    /// The sides differ where fixed lengths are shrunk, which a constant may rest on, and are too large to run otherwise.
    DiffersShrunk(Error),
}

/// Some steps, which lead from the `leaves` to two terms.
pub(super) struct Patch {
    old: Number,
    new: Number,
    /// In the order of their numbers, each comes after those that it reads.
    steps: BTreeSet<Number>,
    /// The values that they read and do not compute. Any data will do for those.
    leaves: BTreeSet<Number>,
}

impl Patch {
    /// The steps from the two terms back to what both graphs have, unless those are too many.
    pub fn between(terms: &Terms, old: Number, new: Number) -> Option<Self> {
        let mut patch = Self {
            old,
            new,
            steps: BTreeSet::new(),
            leaves: BTreeSet::new(),
        };
        let mut pending = vec![old, new];
        while let Some(value) = pending.pop() {
            let Some(step) = terms.producer(value).filter(|_| !terms.is_shared(value)) else {
                patch.leaves.insert(value);
                continue;
            };
            if patch.steps.contains(&step) {
                continue;
            }
            patch.steps.insert(step);
            if patch.steps.len() > MAX_STEPS {
                return None;
            }
            pending.extend(terms.operands(step).flatten());
        }
        patch.drop_computed_leaves(terms);
        Some(patch)
    }

    /// Takes in up to `count` more steps, the latest first, and says whether there were any that can run.
    pub fn widen(&mut self, terms: &Terms, count: usize) -> bool {
        let before = self.steps.len();
        for _ in 0..count {
            let producers = self.leaves.iter().filter_map(|&leaf| terms.producer(leaf));
            let Some(step) = producers
                .filter(|&step| require_runnable(&terms.site(step)).is_ok())
                .max()
            else {
                break;
            };
            self.steps.insert(step);
            self.leaves.extend(terms.operands(step).flatten());
            self.drop_computed_leaves(terms);
        }
        self.steps.len() > before
    }

    fn drop_computed_leaves(&mut self, terms: &Terms) {
        self.leaves
            .retain(|&leaf| terms.producer(leaf).is_none_or(|step| !self.steps.contains(&step)));
    }

    /// Runs both sides at the smallest sizes that suit them, and takes their cost off `work`.
    pub fn run(&self, terms: &Terms, work: &mut f64) -> Result<Outcome> {
        for &step in &self.steps {
            require_runnable(&terms.site(step))?;
        }
        let mut obstacle = Error::new("it has no sizes to run at");
        let mut suspicion = None;
        for scale in self.scales(terms) {
            for draw in [Draw::Signed, Draw::Positive] {
                let Some((bytes, cost)) = self.needs(terms, &scale) else {
                    break;
                };
                if bytes > MAX_BYTES || cost > *work {
                    obstacle = Error::new("it is too large to run on the spot, and its fixed sizes cannot be shrunk");
                    break;
                }
                *work -= cost;
                match self.run_at(terms, &scale, draw) {
                    Ok(Ok(results)) => return Ok(Outcome::Agrees(results)),
                    Ok(Err(how)) if scale.lengths.is_empty() => return Ok(Outcome::Differs(how)),
                    Ok(Err(how)) => {
                        suspicion = Some(how);
                        break;
                    }
                    Err(error) => obstacle = error,
                }
            }
        }
        suspicion.map(Outcome::DiffersShrunk).ok_or(obstacle)
    }

    /// The scales to try, in order. Fixed lengths are shrunk only where the run would be slow otherwise.
    fn scales(&self, terms: &Terms) -> Vec<Scale> {
        let mut lengths = BTreeSet::new();
        let mut stored = BTreeSet::new();
        for &leaf in &self.leaves {
            let shape = terms.type_of(leaf).into_iter().flat_map(|ty| ty.shape.iter());
            let set = if terms.data(leaf).is_some() {
                &mut stored
            } else {
                &mut lengths
            };
            set.extend(shape.filter_map(Dim::fixed));
        }
        let mut scales = Vec::new();
        for scale in Scale::choices(terms.sizes) {
            if self.needs(terms, &scale).is_some_and(|(_, cost)| cost > QUICK) {
                scales.extend(scale.shrinking(&(&lengths - &stored)));
            }
            scales.push(scale);
        }
        scales
    }

    /// The bytes and the cost of a run, unless a value has no size at this scale or the results are empty.
    fn needs(&self, terms: &Terms, scale: &Scale) -> Option<(u64, f64)> {
        let bytes_of = |ty: &Type| scale.apply(ty).ok()?.bytes_at(&scale.sizes);
        if bytes_of(terms.type_of(self.old)?)? == 0 && scale.sizes != *terms.sizes {
            return None;
        }
        let mut bytes = 0_u64;
        let mut flops = 0.0;
        for &leaf in &self.leaves {
            bytes = bytes.saturating_add(bytes_of(terms.type_of(leaf)?)?);
        }
        for &step in &self.steps {
            let site = terms.site(step).with_sizes(&scale.sizes);
            let mut share = 1.0;
            for (index, _) in site.node().results() {
                let ty = site.output(index)?;
                bytes = bytes.saturating_add(bytes_of(ty)?);
                share = bytes_of(ty)? as f64 / ty.bytes_at(&scale.sizes)?.max(1) as f64;
            }
            flops += share * site.def().and_then(|def| (def.flops)(&site)).unwrap_or(0.0);
        }
        Some((bytes, flops + Site::FLOPS_PER_BYTE * bytes as f64))
    }

    /// The outer error says that this scale or this data does not suit the steps, and the inner one how the sides differ.
    fn run_at(&self, terms: &Terms, scale: &Scale, draw: Draw) -> Result<Result<Results>> {
        let mut run = Run {
            terms,
            leaves: BTreeMap::new(),
            results: BTreeMap::new(),
        };
        for &leaf in &self.leaves {
            run.leaves.insert(leaf, draw.value(terms, leaf, scale)?);
        }
        let mut computed = Vec::new();
        for &step in &self.steps {
            let site = terms.site(step);
            let operands = terms
                .operands(step)
                .map(|operand| operand.map(|value| run.value(value)).transpose());
            let mut operands = operands.collect::<Result<Vec<_>>>()?;
            operands.resize(site.node().inputs.len(), None);
            let blame = |error: Error| error.within(format!("{} `{}`", site.node().op, terms.name(step)));
            let results = evaluate(&site, operands, scale).map_err(blame)?;
            computed.extend(results.iter().flatten().map(Tensor::dtype));
            run.results.insert(step, results);
        }
        let expected = run.value(self.old)?;
        let found = run.value(self.new)?;
        ensure!(!is_all_nan(&expected), "it is all NaN on seeded values");
        let tolerance = Some(tolerance(computed));
        let verdict = difference(&expected, &found, tolerance);
        // Where the old side leaves its domain or its range, the new one need not follow.
        let is_finite = || {
            expected
                .floats()
                .unwrap_or_default()
                .iter()
                .all(|number| number.is_finite())
        };
        ensure!(verdict.is_ok() || is_finite(), "it is not finite on seeded values");
        Ok(verdict.map(|error| Results::Tested { error, tolerance }))
    }
}

/// Runs one step. Where lengths are shrunk, it must give what its planned results shrink to.
fn evaluate(site: &Site, mut operands: Vec<Option<Tensor>>, scale: &Scale) -> Result<Vec<Option<Tensor>>> {
    let site = site.with_sizes(&scale.sizes);
    if scale.lengths.is_empty() {
        return site.evaluate(&operands);
    }
    let planned =
        (0..site.node().outputs().len()).map(|index| site.output(index).map(|ty| scale.apply(ty)).transpose());
    let planned = planned.collect::<Result<Vec<_>>>()?;
    let mut node = site.node().clone();
    let shape_list = site.axes().into_iter().find_map(|axis| axis.shape_list);
    if let (Some((slot, attr)), Some(Some(ty))) = (shape_list, planned.first()) {
        let shape: Vec<_> = ty.shape.iter().filter_map(Dim::fixed).collect();
        node.attrs.insert(attr.into(), shape.into());
        if slot < operands.len() {
            node.inputs[slot] = None;
            operands[slot] = None;
        }
    }
    let results = site.with_node(&node).evaluate(&operands)?;
    // A step that counts elements, as a slice does, is another step on a shorter operand.
    let found: Vec<_> = results.iter().map(|result| result.as_ref().map(Tensor::ty)).collect();
    ensure!(found == planned, "its fixed sizes cannot be shrunk");
    Ok(results)
}

fn require_runnable(site: &Site) -> Result<()> {
    let op = &site.node().op;
    ensure!(site.node().bodies.is_empty(), "{op} has subgraphs");
    Kernel::of(site)?;
    ensure!(site.is_pure() && !site.is_random(), "{op} is random or impure");
    Ok(())
}

/// The tensors of one run.
struct Run<'a> {
    terms: &'a Terms<'a>,
    leaves: BTreeMap<Number, Tensor>,
    /// By step.
    results: BTreeMap<Number, Vec<Option<Tensor>>>,
}

impl Run<'_> {
    fn value(&self, number: Number) -> Result<Tensor> {
        let computed = || match self.terms.key(number) {
            Key::Result { step, index, .. } => self.results.get(step)?.get(*index)?.as_ref(),
            _ => None,
        };
        let Some(tensor) = self.leaves.get(&number).or_else(computed) else {
            bail!("`{}` was not computed", self.terms.name(number))
        };
        Ok(tensor.clone())
    }
}
