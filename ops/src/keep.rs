//! The op that keeps a halo from one trip of a chunked region to the next.

use lowtide_core::ir::{Node, ValueId};
use lowtide_core::op::{Keep, UNPADDED};

use crate::prelude::*;
use crate::window::{Slide, kernel_shape};

const KEEP: &str = "lowtide.Keep";

register_op!(
    OpDef::new(KEEP, 2..=4, rule)
        .attrs(&[
            ("axis", Int),
            ("drop", Int),
            ("fill", Float),
            ("lead", Int),
            ("pace", Int)
        ])
        .may_overwrite(&[0])
        .keeps(settings)
        .kernel(kernel),
);

/// A `lowtide.Keep` node. Its operands are the state and the piece, and with a fill `first` and the whole's length.
pub fn keep_node(keep: Keep, operands: impl IntoIterator<Item = ValueId>) -> Node {
    let mut node = Node::new(KEEP, operands).with_attr("axis", keep.axis as i64);
    if keep.drop > 0 {
        node = node.with_attr("drop", keep.drop as i64);
    }
    match keep.fill {
        Some(fill) => node
            .with_attr("fill", fill)
            .with_attr("lead", keep.lead)
            .with_attr("pace", keep.pace as i64),
        None => node,
    }
}

/// The `pads` that say what a standard op pads with [`UNPADDED`] as it is.
pub fn remaining_pads(site: &Site) -> Result<Vec<i64>> {
    let shape = &site.input(0)?.shape;
    let margins = match site.node().op.as_str() {
        "Pad" => crate::movement::margins(site)?,
        op => {
            let taps = match op {
                "QLinearConv" => site.input(3)?.shape[2..].to_vec(),
                _ if op.ends_with("Pool") => kernel_shape(site, shape.len() - 2)?,
                _ => site.input(1)?.shape[2..].to_vec(),
            };
            let slides = Slide::forward(site, &shape[2..], &taps)?;
            slides.into_iter().map(|slide| slide.padding).collect()
        }
    };
    let sides = [0, 1]
        .into_iter()
        .flat_map(|side| margins.iter().map(move |margin| margin[side].fixed()));
    let pads: Option<_> = sides.collect();
    pads.ok_or_else(|| Error::new(format!("a node with `{UNPADDED}` needs fixed pads")))
}

fn settings(site: &Site) -> Result<Keep> {
    let number = |name: &str| -> Result<i64> {
        let number = site.int(name).unwrap_or(0);
        ensure!(i32::try_from(number).is_ok(), "`{name}` is out of range: {number}");
        Ok(number)
    };
    let Ok(drop) = u64::try_from(number("drop")?) else {
        bail!("`drop` must not be negative")
    };
    let axis = site.axis(0, site.input(1)?.rank())?;
    let pace = site.positive("pace", Some(1))? as u64;
    Ok(Keep::new(axis, drop, site.float("fill"), pace, number("lead")?))
}

fn rule(site: &Site) -> Facts {
    let keep = settings(site)?;
    let state = site.input(0)?;
    let piece = site.input(1)?;
    let fits = (state.dtype, state.rank()) == (piece.dtype, piece.rank())
        && agree(
            site,
            &state.shape,
            &resized(&piece.shape, keep.axis, &state.shape[keep.axis]),
        );
    ensure!(fits, "type mismatch: {state} cannot be put before {piece}");
    for slot in (2..4).filter(|_| keep.fill.is_some()) {
        let ty = site.input(slot)?;
        ensure!(
            *ty == Type::new(DType::I64, SCALAR),
            "type mismatch: operand {} must be i64[], but is {ty}",
            slot + 1
        );
    }
    let length = &state.shape[keep.axis] + &piece.shape[keep.axis] - keep.drop as i64;
    Ok(vec![
        state.clone().into(),
        tensor(piece.dtype, resized(&piece.shape, keep.axis, length)),
    ])
}

fn kernel(site: &Site) -> Result<Kernel> {
    let keep = settings(site)?;
    let dtype = site.input(1)?.dtype;
    let mut filler = vec![0; dtype.bits().div_ceil(8) as usize];
    if let Some(fill) = keep.fill {
        require_lanes(site)?;
        f64::store(&[fill], dtype, &mut filler);
    }
    Ok(Kernel::new(move |call| run(call, keep, &filler)))
}

fn run(call: &mut Call, keep: Keep, filler: &[u8]) -> Result<()> {
    let piece = call.input(1)?;
    let (planes, fresh, inner) = around(piece.shape(), keep.axis);
    let row = inner * filler.len();
    let held = call.input(0)?.shape()[keep.axis];
    let length = (held + fresh).saturating_sub(keep.drop as usize);
    // The rows of the window that lie within the whole.
    let mut inside = 0..length;
    if keep.fill.is_some() {
        let start = i128::from(call.input(2)?.get::<i64>(0)) * i128::from(keep.pace) + i128::from(keep.lead);
        let extent = i128::from(call.input(3)?.get::<i64>(0)).max(0);
        let within = |position: i128| (position - start).clamp(0, length as i128) as usize;
        inside = within(0)..within(extent);
    }

    let states = call.output::<u8>(0)?;
    let windows = call.output::<u8>(1)?;
    ensure!(states.len() == planes * held * row, "it needs its first output");
    for plane in 0..planes {
        let state = &mut states[plane * held * row..][..held * row];
        let piece = &piece.elements::<u8>()[plane * fresh * row..][..fresh * row];
        if let Some(window) = windows.get_mut(plane * length * row..(plane + 1) * length * row) {
            let (old, new) = window.split_at_mut(held.min(length) * row);
            old.copy_from_slice(&state[..old.len()]);
            new.copy_from_slice(&piece[..new.len()]);
            for outside in [0..inside.start * row, inside.end * row..length * row] {
                for element in window[outside].chunks_mut(filler.len()) {
                    element.copy_from_slice(filler);
                }
            }
        }
        let taken = held.min(fresh) * row;
        state.copy_within(taken.., 0);
        state[held * row - taken..].copy_from_slice(&piece[fresh * row - taken..]);
    }
    Ok(())
}
