//! Ops that copy elements to new places, whatever their type.

use crate::prelude::*;

register_op! {
    OpDef::new("Concat", 1..=MANY, concat).attrs(&[("axis", Int)]).assembly(concat_offsets),
}

fn concat(site: &Site) -> Facts {
    let slots = 0..site.node().inputs.len();
    let (first, dtype) = (site.input(0)?, common_dtype(site, slots.clone())?);
    let axis = site.axis(0, first.rank())?;
    let mut shape = resized(&first.shape, axis, 0);
    for slot in slots {
        let part = site.input(slot)?;
        let fits = part.rank() == first.rank() && agree(site, &resized(&part.shape, axis, &shape[axis]), &shape);
        ensure!(fits, "shape mismatch: {first} and {part} cannot be joined along axis {axis}");
        shape[axis] = &shape[axis] + &part.shape[axis];
    }
    one(dtype, shape)
}

fn concat_offsets(site: &Site) -> Option<Vec<Dim>> {
    let whole = site.output(0)?;
    let axis = site.axis(0, whole.rank()).ok()?;
    let advance = |offset: &mut Dim, part: &Type| Some(std::mem::replace(offset, &*offset + part.elements()));
    whole.shape[..axis].iter().all(|dim| *dim == 1).then(|| site.inputs().into_iter().scan(0.into(), advance).collect())
}
