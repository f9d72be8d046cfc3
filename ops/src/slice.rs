//! Ops that show parts of their operand. Their kernels follow from their windows.

use crate::prelude::*;

register_op!(
    OpDef::new("Slice", 1..=5, slice)
        .takes(&[TENSORS_13, INDICES])
        .attrs(&[("starts", Ints), ("ends", Ints), ("axes", Ints), ("steps", Ints)])
        .axes(slice_axes)
        .view(sliced),
    OpDef::new("Split", 1..=2, split)
        .takes(&[TENSORS_13, INT64])
        .attrs(&[("axis", Int), ("split", Ints), ("num_outputs", Int)])
        .axes(beside_axis::<0>)
        .view(part),
);

/// What a slice takes of one axis.
struct Cut {
    first: Dim,
    step: Dim,
    length: Dim,
    /// Whether its bounds only trim the ends, and so mean the same on a piece of the axis.
    is_trim: bool,
}

impl Cut {
    fn new(site: &Site, size: &Dim, start: &Dim, end: &Dim, step: &Dim) -> Result<Self> {
        ensure!(*step != 0, "a step is 0");
        let trimmed = trimmed_length(size, start, end, step);
        // ONNX Runtime takes the largest integer for the far end also when it steps backwards.
        let is_endless =
            step.fixed().is_some_and(i64::is_negative) && [i32::MAX.into(), i64::MAX].map(Some).contains(&end.fixed());
        let start = position(site, start, size);
        let end = if is_endless {
            (-1).into()
        } else {
            position(site, end, size)
        };
        let (first, length) = match step.fixed() {
            Some(step @ 1..) => {
                let first = positive_part(site, start);
                (first.minimum(size), ceil_div(end.minimum(size) - first, step))
            }
            Some(step) => {
                let first = positive_part(site, start).minimum(&(size - 1));
                (
                    first.clone(),
                    ceil_div(first - end.maximum(&(-1).into()), step.saturating_neg()),
                )
            }
            None => (Dim::UNKNOWN, Dim::UNKNOWN),
        };
        let length = Some(positive_part(site, length)).filter(|length| !length.is_unnamed());
        // A step that is never taken may be too large to multiply.
        let step = if length == Some(1.into()) {
            1.into()
        } else {
            step.clone()
        };
        let is_trim = trimmed.is_some() && trimmed == length && length != Some(1.into());
        Ok(Self {
            first,
            step,
            length: length.unwrap_or_else(|| Dim::at_most(size.clone())),
            is_trim,
        })
    }
}

/// The length of a forward slice whose start counts from the front and whose end from the back, if nothing is clamped.
fn trimmed_length(size: &Dim, start: &Dim, end: &Dim, step: &Dim) -> Option<Dim> {
    let far = i64::from(i32::MAX);
    let start = start.fixed().filter(|start| (0..far).contains(start))?;
    let step = step.fixed().filter(|step| (1..far).contains(step))?;
    let dropped = match end.fixed()? {
        end if end >= size.fixed().unwrap_or(far) => 0,
        end if (-far..0).contains(&end) => -end,
        _ => return None,
    };
    Some(ceil_div(size - start - dropped, step))
}

/// An index that may count from the back, counted from the front.
fn position(site: &Site, index: &Dim, size: &Dim) -> Dim {
    // Exporters write "as far as it goes" as the largest or smallest integer, of 32 or 64 bits.
    let far = size.fixed().unwrap_or(i32::MAX.into());
    match index.fixed() {
        Some(index) if index >= far => size.clone(),
        Some(index) if index < -far => (-1).into(),
        _ => index + size * less(site, index, &0.into()),
    }
}

/// One cut for each axis of the operand, unless it is unknown which axes are cut.
fn cuts(site: &Site) -> Result<Option<Vec<Cut>>> {
    let x = site.input(0)?;
    let (Some(starts), Some(ends)) = (site.required_list("starts", 1)?, site.required_list("ends", 2)?) else {
        return Ok(None);
    };
    let count = starts.len();
    let axes = axes(site.list("axes", 3)?.or(0..count as i64), x.rank())?;
    let (Some(axes), Some(steps)) = (axes, site.list("steps", 4)?.or(vec![1; count])) else {
        return Ok(None);
    };
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [count; 3],
        "starts, ends, axes and steps differ in length"
    );
    let cut = |(axis, size): (usize, &Dim)| match axes.iter().position(|&listed| listed == axis) {
        Some(entry) => Cut::new(site, size, &starts[entry], &ends[entry], &steps[entry]),
        None => Ok(Cut {
            first: 0.into(),
            step: 1.into(),
            length: size.clone(),
            is_trim: true,
        }),
    };
    x.shape.iter().enumerate().map(cut).collect::<Result<_>>().map(Some)
}

fn slice(site: &Site) -> Facts {
    let x = site.input(0)?;
    match cuts(site)? {
        Some(cuts) => one(x.dtype, cuts.into_iter().map(|cut| cut.length)),
        None => one(x.dtype, x.shape.iter().cloned().map(Dim::at_most)),
    }
}

fn slice_axes(site: &Site) -> Axes {
    let shape = &site.input(0)?.shape;
    let mut axes = Vec::new();
    for (axis, cut) in cuts(site)?.unwrap_or_default().into_iter().enumerate() {
        match cut.step.fixed() {
            Some(1) if cut.length == shape[axis] && !cut.length.is_unnamed() => axes.push(carried(site, axis, axis)),
            Some(step) if cut.is_trim && !cut.length.is_unnamed() => {
                axes.push(carried(site, axis, axis).with_halo(step as u64, 1, [0, 0]));
            }
            _ => {}
        }
    }
    Ok(axes)
}

fn sliced(site: &Site, _: usize, strides: &[Dim]) -> Option<Window> {
    let cuts = cuts(site)
        .ok()?
        .filter(|cuts| !cuts.iter().any(|cut| cut.length.is_unnamed()))?;
    let offset: Dim = cuts.iter().zip(strides).map(|(cut, stride)| &cut.first * stride).sum();
    Some(Window::new(
        offset,
        cuts.iter()
            .zip(strides)
            .map(|(cut, stride)| &cut.step * stride)
            .collect(),
    ))
}

/// The axis that is split, and the length of each part.
fn parts(site: &Site) -> Result<(usize, Vec<Dim>)> {
    let x = site.input(0)?;
    let axis = site.axis(0, x.rank())?;
    let size = &x.shape[axis];
    let count = site.node().outputs().len() as i64;
    ensure!(
        count > 0 && site.int("num_outputs").is_none_or(|wanted| wanted == count),
        "it has {count} outputs"
    );
    let lengths = site.list("split", 1)?.or([]).unwrap_or_else(|| unknown(count as usize));
    if lengths.is_empty() {
        // Before opset 18 the parts are equal. Since then the last may be shorter.
        let each = if site.opset() < 18 && size.fixed().is_none() {
            size / count
        } else {
            ceil_div(size, count)
        };
        let last = size - &each * (count - 1);
        ensure!(
            last.fixed().is_none_or(|last| last >= 0),
            "shape mismatch: axis {axis} of {x} has no {count} parts"
        );
        return Ok((axis, (1..count).map(|_| each.clone()).chain([last]).collect()));
    }
    ensure!(
        lengths.len() as i64 == count,
        "`split` lists {} parts, but it has {count} outputs",
        lengths.len()
    );
    let adds_up = !site.differ(&lengths.iter().sum(), size)
        && lengths
            .iter()
            .all(|length| length.fixed() >= Some(0) || length.fixed().is_none());
    ensure!(
        adds_up,
        "shape mismatch: axis {axis} of {x} cannot be split into {lengths:?}"
    );
    Ok((axis, lengths))
}

fn split(site: &Site) -> Facts {
    let x = site.input(0)?;
    let (axis, lengths) = parts(site)?;
    let bounded = |length: Dim| {
        if length.is_unnamed() {
            Dim::at_most(x.shape[axis].clone())
        } else {
            length
        }
    };
    Ok(lengths
        .into_iter()
        .map(|length| tensor(x.dtype, resized(&x.shape, axis, bounded(length))))
        .collect())
}

fn part(site: &Site, output: usize, strides: &[Dim]) -> Option<Window> {
    let (axis, lengths) = parts(site).ok()?;
    Some(Window::new(
        lengths.get(..output)?.iter().sum::<Dim>() * &strides[axis],
        strides.to_vec(),
    ))
}
