//! Ops that read or write the elements that another operand points to.

use crate::prelude::*;

const fn scatter(name: &'static str, rule: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, 3..=3, rule).attrs(&[("axis", Int), ("reduction", Text)]).may_overwrite(&[0])
}

register_op! {
    OpDef::new("Gather", 2..=2, gather_rule).attrs(&[("axis", Int)]).samples(&[0]),
    OpDef::new("GatherElements", 2..=2, |site| one(site.input(0)?.dtype, picked_elements(site)?))
        .attrs(&[("axis", Int)])
        .samples(&[0]),
    OpDef::new("GatherND", 2..=2, |site| one(site.input(0)?.dtype, picked_slices(site)?))
        .attrs(&[("batch_dims", Int)])
        .samples(&[0]),
    scatter("ScatterElements", |site| scatter_rule(site, &picked_elements(site)?)),
    scatter("Scatter", |site| scatter_rule(site, &picked_elements(site)?)),
    scatter("ScatterND", |site| scatter_rule(site, &picked_slices(site)?)).attrs(&[("reduction", Text)]),
}

const REDUCTIONS: &[&str] = &["none", "add", "mul", "max", "min"];

fn indices<'a>(site: &Site<'a>) -> Result<&'a Type> {
    let indices = site.input(1)?;
    ensure!(indices.dtype.is_integer(), "type mismatch: the indices must be integers, but are {indices}");
    Ok(indices)
}

fn gather_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    let axis = site.axis(0, x.rank())?;
    one(x.dtype, [&x.shape[..axis], &indices(site)?.shape, &x.shape[axis + 1..]].concat())
}

/// The shape of what is picked where each index stands for one element.
fn picked_elements(site: &Site) -> Result<Vec<Dim>> {
    let (x, indices) = (site.input(0)?, indices(site)?);
    let axis = site.axis(0, x.rank())?;
    let exceeds =
        |other: usize| matches!((indices.shape[other].fixed(), x.shape[other].fixed()), (Some(a), Some(b)) if a > b);
    let fits = x.rank() == indices.rank() && !(0..x.rank()).any(|other| other != axis && exceeds(other));
    ensure!(fits, "shape mismatch: {indices} cannot index {x} along axis {axis}");
    Ok(indices.shape.to_vec())
}

/// The shape of what is picked where each row of indices stands for one slice.
fn picked_slices(site: &Site) -> Result<Vec<Dim>> {
    let (x, indices) = (site.input(0)?, indices(site)?);
    let mismatch = || Error::new(format!("shape mismatch: {indices} cannot index {x}"));
    let (depth, rows) = indices.shape.split_last().ok_or_else(mismatch)?;
    let Some(depth) = depth.fixed() else { bail!("the last dimension of the indices, {indices}, must be a number") };
    let batch = usize::try_from(site.int("batch_dims").unwrap_or(0)).map_err(|_| mismatch())?;
    let slice = x.shape.get(batch.saturating_add(depth as usize)..).ok_or_else(mismatch)?;
    let is_batched = rows.get(..batch).is_some_and(|rows| agree(site, rows, &x.shape[..batch]));
    if is_batched { Ok([rows, slice].concat()) } else { Err(mismatch()) }
}

fn scatter_rule(site: &Site, updates: &[Dim]) -> Facts {
    site.choice("reduction", REDUCTIONS)?;
    common_dtype(site, [0, 2])?;
    expect_shape(site, 2, updates)?;
    like_first(site)
}
