//! Follows the contents of small values through a node, so that the shapes computed from them are known.

use super::def::Role;
use super::{Operand, Site};
use crate::ir::{DType, Dim, Fact, Known, Output, Tensor, Type};

/// The most bytes that an output or the scratch may take, which leaves room for the bound of a small result.
const LIMIT: u64 = 1 << 16;

/// Adds to `facts`, which the op's rule gave, whatever follows from the contents of the operands.
pub(crate) fn follow(site: &Site, outputs: &[Output], facts: &mut [Fact]) {
    let operands: Vec<_> = (0..site.node().inputs.len()).map(|slot| site.operand(slot)).collect();
    let is_wanted = |(output, fact): (&Output, &Fact)| (!output.name.is_empty()).then(|| fact.ty.clone());
    let is_open = |fact: &Fact| fact.known.is_none() && (fact.is_small() || fact.ty.shape.iter().any(Dim::is_unnamed));
    let is_promising = facts.iter().any(is_open)
        && operands.iter().flatten().all(|operand| operand.is_small())
        && operands.iter().flatten().any(|operand| operand.known.is_some());
    if !is_promising || !site.node().bodies.is_empty() || !site.has_no_effects() || site.is_random() {
        return;
    }
    let types: Vec<_> = outputs.iter().zip(&*facts).map(is_wanted).collect();
    // A failure says nothing yet: the node may sit in a branch that is never taken.
    let results = match site.role() {
        _ if operands.iter().flatten().all(|operand| operand.data().is_some()) => computed(site, &operands, types),
        Role::Elementwise => derived(site, &operands, &facts[0].ty).map(|fact| vec![Some(fact)]),
        Role::Assembly(_) => moved(site, &operands, operands.len(), types),
        _ if site.may_view() || site.def().is_some_and(|def| def.moves) => moved(site, &operands, 1, types),
        _ => None,
    };
    for (fact, result) in facts.iter_mut().zip(results.unwrap_or_default()) {
        if let Some(result) = result.filter(Fact::is_small) {
            *fact = Fact {
                is_provisional: fact.is_provisional,
                ..result
            };
        }
    }
}

fn computed(site: &Site, operands: &[Option<&Fact>], types: Vec<Option<Type>>) -> Option<Vec<Option<Fact>>> {
    let tensors: Vec<_> = operands.iter().map(|operand| (*operand)?.data().cloned()).collect();
    Some(
        site.evaluate_within(&tensors, types, LIMIT)
            .ok()?
            .into_iter()
            .map(|result| result.map(Fact::from))
            .collect(),
    )
}

/// Runs an op that only moves the elements of its first `count` operands on their positions in a table.
fn moved(site: &Site, operands: &[Option<&Fact>], count: usize, types: Vec<Option<Type>>) -> Option<Vec<Option<Fact>>> {
    let mut table = Vec::new();
    let mut tensors = Vec::new();
    for (slot, operand) in operands.iter().enumerate() {
        tensors.push(match operand {
            Some(operand) if slot < count => {
                let start = table.len() as i128;
                table.extend(elements(operand)?);
                Some(Tensor::from_ints(DType::I64, operand.ty.fixed_shape()?, start..table.len() as i128).ok()?)
            }
            Some(operand) => Some(operand.data()?.clone()),
            None => None,
        });
    }
    let dtype = site.input(0).ok()?.dtype;
    let look_up = |positions: Option<Tensor>| {
        let positions = positions?;
        let entries = positions
            .ints()?
            .into_iter()
            .map(|position| table[position as usize].clone());
        Some(Fact::of_dims(positions.ty().with_dtype(dtype), entries.collect()))
    };
    Some(
        site.evaluate_within(&tensors, types, LIMIT)
            .ok()?
            .into_iter()
            .map(look_up)
            .collect(),
    )
}

/// Applies an element-wise op's rule for dimensions.
fn derived(site: &Site, operands: &[Option<&Fact>], ty: &Type) -> Option<Fact> {
    let rule = site.def()?.on_dims?;
    let shape = ty.fixed_shape().filter(|_| holds_sizes(ty.dtype))?;
    let mut rows = vec![Vec::new(); super::count(&shape)];
    for operand in operands.iter().flatten() {
        let entries = elements(operand)?;
        let own = Operand::dense(operand.ty.dtype, operand.ty.fixed_shape()?, &[]);
        for (row, at) in rows.iter_mut().zip(own.broadcast(&shape).offsets()) {
            row.push(entries[at].clone());
        }
    }
    Some(Fact::of_dims(
        ty.clone(),
        rows.iter().map(|row| rule(site, row)).collect(),
    ))
}

/// Whether a type is wide enough for arithmetic on sizes to be exact in it. Exporters do some of that in floats.
fn holds_sizes(dtype: DType) -> bool {
    matches!(dtype, DType::I64 | DType::I32 | DType::Bool | DType::F32 | DType::F64)
}

/// The elements of a small value. Those that are not known to be integers are unknown.
fn elements(fact: &Fact) -> Option<Vec<Dim>> {
    let whole = |number: f64| {
        if number.fract() == 0.0 && number.abs() < 1e15 {
            Dim::from(number as i64)
        } else {
            Dim::UNKNOWN
        }
    };
    match &fact.known {
        _ if !holds_sizes(fact.ty.dtype) => None,
        Some(Known::Data(data)) if fact.ty.dtype.is_float() => Some(data.floats()?.into_iter().map(whole).collect()),
        Some(_) => fact.dims(),
        None => Some(vec![Dim::UNKNOWN; fact.ty.elements().fixed()? as usize]),
    }
}
