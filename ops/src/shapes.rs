//! The parts that shape rules are made of.

use crate::prelude::*;

/// What a shape rule answers.
pub(crate) type Facts = Result<Vec<Fact>>;

/// The answer where not even the ranks are known, so that the node must declare its types.
pub(crate) const UNDECIDED: Facts = Ok(Vec::new());

/// The shape of a single number.
pub(crate) const SCALAR: [i64; 0] = [];

/// A value of which only the type is known.
pub(crate) fn tensor(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Fact {
    Type::new(dtype, shape).into()
}

/// The answer of an op with one output.
pub(crate) fn one(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Facts {
    Ok(vec![tensor(dtype, shape)])
}

/// The rule of an op whose output is typed as its first operand.
pub(crate) fn like_first(site: &Site) -> Facts {
    Ok(vec![site.input(0)?.clone().into()])
}

pub(crate) fn unknown(rank: usize) -> Vec<Dim> {
    vec![Dim::UNKNOWN; rank]
}

/// The numbers, if each is the same at every size.
pub(crate) fn fixed(dims: &[Dim]) -> Option<Vec<i64>> {
    dims.iter().map(Dim::fixed).collect()
}

/// The shape with one dimension replaced.
pub(crate) fn resized(shape: &[Dim], axis: usize, dim: impl Into<Dim>) -> Vec<Dim> {
    [&shape[..axis], &[dim.into()], &shape[axis + 1..]].concat()
}

pub(crate) fn ceil_div(dim: impl Into<Dim>, divisor: i64) -> Dim {
    (dim.into() - 1) / divisor + 1
}

/// One of `parts` equal parts of a dimension.
pub(crate) fn divided(site: &Site, dim: &Dim, parts: i64) -> Result<Dim> {
    ensure!(
        !site.differ(&(dim / parts * parts), dim),
        "shape mismatch: {dim} is not a multiple of {parts}"
    );
    Ok(dim / parts)
}

/// 1 where `a < b`, and 0 elsewhere.
pub(crate) fn less(site: &Site, a: &Dim, b: &Dim) -> Dim {
    match b - a {
        gap if site.is_nonnegative(&-&gap) => 0.into(),
        gap if site.is_nonnegative(&(&gap - 1)) => 1.into(),
        gap => gap.minimum(&1.into()).maximum(&0.into()),
    }
}

/// The larger of `dim` and 0.
pub(crate) fn positive_part(site: &Site, dim: Dim) -> Dim {
    if site.is_nonnegative(&dim) {
        dim
    } else {
        dim.maximum(&0.into())
    }
}

/// The shape that all of `shapes` broadcast to.
pub(crate) fn broadcast(site: &Site, shapes: &[&[Dim]]) -> Result<Vec<Dim>> {
    let mut result = vec![Dim::from(1); shapes.iter().map(|shape| shape.len()).max().unwrap_or(0)];
    let may_be_one = |dim: &Dim| !site.differ(dim, &1.into());
    let is_even = |dim: &Dim| !dim.is_unnamed() && dim / 2 * 2 == *dim;
    for shape in shapes {
        for (merged, dim) in result.iter_mut().rev().zip(shape.iter().rev()) {
            if *dim == 1 || dim == merged {
                continue;
            } else if *merged != 1 && site.differ(merged, dim) && !may_be_one(merged) && !may_be_one(dim) {
                let shapes: Vec<_> = shapes.iter().map(|shape| format!("{shape:?}")).collect();
                bail!("shape mismatch: {} do not broadcast", shapes.join(" and "));
            }
            *merged = match (merged.fixed(), dim.fixed()) {
                (Some(1), _) | (_, Some(_)) => dim.clone(),
                (Some(_), _) => continue,
                // An even length is never repeated, so it is the result's wherever the node runs.
                _ if is_even(merged) => continue,
                _ if is_even(dim) => dim.clone(),
                _ if site.is_nonnegative(&(&*merged - 1)) && site.is_nonnegative(&(dim - 1)) => merged.maximum(dim),
                _ => merged.broadcast(dim),
            };
        }
    }
    Ok(result)
}

/// Checks that an operand, if it is there, broadcasts to `shape` and no further.
pub(crate) fn broadcasts_to(site: &Site, slot: usize, shape: &[Dim]) -> Result<()> {
    let Ok(ty) = site.input(slot) else { return Ok(()) };
    let fits = |(dim, wanted): (&Dim, &Dim)| !site.differ(dim, wanted) || !site.differ(dim, &1.into());
    let is_within = ty.rank() <= shape.len() && ty.shape.iter().rev().zip(shape.iter().rev()).all(fits);
    ensure!(is_within, "shape mismatch: {ty} does not broadcast to {shape:?}");
    Ok(())
}

/// Whether two shapes can be the same.
pub(crate) fn agree(site: &Site, a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| !site.differ(a, b))
}

/// Checks that an operand, if it is there, has this shape.
pub(crate) fn expect_shape(site: &Site, slot: usize, shape: &[Dim]) -> Result<()> {
    let Ok(ty) = site.input(slot) else { return Ok(()) };
    ensure!(
        agree(site, &ty.shape, shape),
        "shape mismatch: operand {} is {ty}, but must be {shape:?}",
        slot + 1
    );
    Ok(())
}

/// The element type that the operands in these slots must share. The first of them must be there.
pub(crate) fn common_dtype(site: &Site, slots: impl IntoIterator<Item = usize>) -> Result<DType> {
    let mut slots = slots.into_iter();
    let first = site.input(slots.next().unwrap_or(0))?;
    if let Some(other) = slots
        .filter_map(|slot| site.input(slot).ok())
        .find(|other| other.dtype != first.dtype)
    {
        let error = Error::new(format!("type mismatch: {first} and {other} have different elements"));
        return Err(error.with_help("convert one of them with Cast"));
    }
    Ok(first.dtype)
}

/// The product of some dimensions at the sizes to plan for, as a count of FLOPs.
pub(crate) fn work(site: &Site, dims: &[Dim]) -> Option<f64> {
    dims.iter().map(|dim| Some(dim.at(site.sizes())? as f64)).product()
}

/// The FLOPs of an op that does `FLOPS` for each element of its first output.
pub(crate) fn per_output<const FLOPS: u32>(site: &Site) -> Option<f64> {
    Some(f64::from(FLOPS) * work(site, &site.output(0)?.shape)?)
}

/// The FLOPs of an op that does `FLOPS` for each element of its first operand.
pub(crate) fn per_input<const FLOPS: u32>(site: &Site) -> Option<f64> {
    Some(f64::from(FLOPS) * work(site, &site.input(0).ok()?.shape)?)
}
