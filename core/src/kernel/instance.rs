//! A node as it is while a graph runs, when its operands have plain numbers for shapes.

use std::sync::atomic::{AtomicU64, Ordering};

use super::Operand;
use crate::ir::{Fact, Layout, Sizes, Type};
use crate::op::Site;
use crate::{Error, Result};

/// Every dimension of an instance is a number, so it has no sizes to look up.
pub(crate) static NO_SIZES: Sizes = Sizes::new();

/// A node with the types that its op's rule gives for the operands at hand.
///
/// An output whose shape is known only once the kernel has run has its upper bound here, or what was planned for.
pub struct Instance<'a> {
    planned: Site<'a>,
    facts: Actual,
    seed: Option<u64>,
}

/// What a [`Site`] answers in place of what the graph knows.
#[derive(Default)]
pub(crate) struct Actual {
    pub operands: Vec<Option<Fact>>,
    pub outputs: Vec<Option<Type>>,
}

impl<'a> Instance<'a> {
    /// The node of `site` with these operands, one for each slot.
    pub fn new(site: &Site<'a>, operands: &[Option<Operand>]) -> Result<Self> {
        let fact = |(slot, operand): (usize, &Option<Operand>)| {
            let operand = operand.as_ref()?;
            let planned = site.operand(slot)?;
            let typed = Fact::from(operand.ty());
            let is_constant = planned.data().is_some() && !planned.is_small();
            Some(match typed.is_small() {
                true => operand.to_tensor().map_or(typed, Fact::from),
                false if is_constant && planned.ty == typed.ty => planned.clone(),
                false => typed,
            })
        };
        let outputs = (0..site.node().outputs().len())
            .map(|index| site.output(index).cloned())
            .collect();
        Self::of_facts(
            site,
            Actual {
                operands: operands.iter().enumerate().map(fact).collect(),
                outputs,
            },
        )
    }

    /// The instance for these operands, where `facts` has the types that were planned for the outputs.
    pub(crate) fn of_facts(site: &Site<'a>, facts: Actual) -> Result<Self> {
        let mut this = Self {
            planned: *site,
            facts,
            seed: None,
        };
        let inferred = site.def().map_or(Ok(Vec::new()), |def| (def.infer)(&this.site()))?;
        for (index, output) in this.facts.outputs.iter_mut().enumerate() {
            let Some(planned) = output else { continue };
            let ty = inferred.get(index).map_or(&*planned, |fact| &fact.ty);
            let size = |axis: usize| {
                let size = ty.shape[axis]
                    .at(site.sizes())
                    .or_else(|| planned.shape.get(axis)?.at(site.sizes()));
                size.filter(|size| *size >= 0)
                    .ok_or_else(|| Error::new(format!("an output comes out as {ty}")))
            };
            *planned = Type::new(ty.dtype, (0..ty.rank()).map(size).collect::<Result<Vec<_>>>()?);
        }
        Ok(this)
    }

    /// Sets the seed that a random op uses if it has none of its own. Otherwise every run draws other numbers.
    #[must_use]
    pub fn seeded(self, seed: u64) -> Self {
        Self {
            seed: Some(seed),
            ..self
        }
    }

    pub(crate) fn seed(&self) -> u64 {
        static RUNS: AtomicU64 = AtomicU64::new(0);
        self.seed.unwrap_or_else(|| RUNS.fetch_add(1, Ordering::Relaxed))
    }

    /// The node, with the actual types and the contents of its small operands.
    pub fn site(&self) -> Site<'_> {
        self.planned.with_actual(&self.facts, &NO_SIZES)
    }

    /// The shape of an output, unless it is omitted.
    pub fn shape(&self, output: usize) -> Option<Vec<usize>> {
        self.facts.outputs.get(output)?.as_ref()?.fixed_shape()
    }

    /// An output as a window on `source`, which is the first operand, if the op and those strides allow one.
    pub fn view<'b>(&self, output: usize, source: &Operand<'b>) -> Option<Operand<'b>> {
        view(&self.site(), output, source)
    }
}

pub(crate) fn view<'a>(site: &Site, output: usize, source: &Operand<'a>) -> Option<Operand<'a>> {
    let ty = site.output(output)?;
    if ty.elements() == 0 {
        return Some(Operand::dense(ty.dtype, ty.fixed_shape()?, &[]));
    }
    let strides = source.strides().iter().map(|&stride| (stride as i64).into()).collect();
    let (offset, layout) = site.view(output, &Layout::Strided(strides))?;
    let strides = layout
        .strides(&ty.shape)?
        .iter()
        .map(|stride| Some(stride.fixed()? as isize))
        .collect::<Option<_>>()?;
    Some(source.window(offset.fixed()? as isize, ty.fixed_shape()?, strides))
}
