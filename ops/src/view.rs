//! Ops that show all of their operand in another shape. Their kernels follow from their windows.

use crate::prelude::*;

/// An op that keeps the elements in their order.
const fn reshaping(name: &'static str, most_operands: usize, rule: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, 1..=most_operands, rule)
        .view(regrouped)
        .axes(regrouped_axes)
        .copy_if(|_| true)
}

register_op!(
    reshaping("Identity", 1, identity).takes(&[with_narrow(TENSORS_13.since(19, FLOAT8))]),
    reshaping("Reshape", 2, reshape)
        .takes(&[with_narrow(TENSORS_13.since(19, FLOAT8)), INT64])
        .attrs(&[("shape", Ints), ("allowzero", Int)])
        .list_attrs(&["allowzero"])
        .axes(|site| {
            Ok(regrouped_axes(site)?
                .into_iter()
                .map(|axis| axis.with_shape_list(1, "shape"))
                .collect())
        }),
    reshaping("Flatten", 1, flatten)
        .takes(&[with_narrow(
            FLOATS_13
                .since(9, INTEGERS)
                .since(9, &[Bool, C64, C128])
                .since(21, FLOAT8)
        )])
        .attrs(&[("axis", Int)]),
    reshaping("Squeeze", 2, squeeze)
        .takes(&[with_narrow(TENSORS_13.since(21, FLOAT8)), INT64])
        .attrs(&[("axes", Ints)])
        // Left to itself, it would squeeze a chunk of one too.
        .axes(|site| if picks_its_axes(site) {
            Ok(Vec::new())
        } else {
            regrouped_axes(site)
        }),
    reshaping("Unsqueeze", 2, unsqueeze)
        .takes(&[with_narrow(TENSORS_13.since(21, FLOAT8)), INT64])
        .attrs(&[("axes", Ints)]),
    OpDef::new("Transpose", 1..=1, |site| one(
        site.input(0)?.dtype,
        permuted(site, &site.input(0)?.shape)?
    ))
    .takes(&[with_narrow(TENSORS_13.since(21, FLOAT8))])
    .attrs(&[("perm", Ints)])
    .view(|site, _, strides| Some(Window::new(0, permuted(site, strides).ok()?)))
    .axes(|site| Ok(permutation(site)?
        .into_iter()
        .enumerate()
        .map(|(to, from)| carried(site, from, to))
        .collect()))
    .copy_if(|site| permutation(site).is_ok_and(|order| order.is_sorted())),
    OpDef::new("Expand", 1..=2, expand)
        .since(8)
        .takes(&[TENSORS_13, INT64])
        .attrs(&[("shape", Ints)])
        .view(expanded)
        .axes(expanded_axes)
        .copy_if(|_| true),
);

fn identity(site: &Site) -> Facts {
    Ok(site.operand(0).into_iter().cloned().collect())
}

fn reshape(site: &Site) -> Facts {
    let x = site.input(0)?;
    let Some(asked) = site.required_list("shape", 1)? else {
        return UNDECIDED;
    };
    let mismatch = || Error::new(format!("shape mismatch: {x} cannot be reshaped to {asked:?}"));
    ensure!(
        asked.len() <= Type::MAX_RANK,
        "a tensor has at most {} axes",
        Type::MAX_RANK
    );
    ensure!(
        asked.iter().filter(|dim| **dim == -1).count() <= 1,
        "the shape {asked:?} has more than one -1"
    );
    let resolve = |(axis, dim): (usize, &Dim)| match dim.fixed() {
        Some(0) if !site.flag("allowzero", false) => x.shape.get(axis).cloned().ok_or_else(mismatch),
        Some(-1) => Ok(Dim::UNKNOWN),
        Some(..0) => Err(mismatch()),
        _ => Ok(dim.clone()),
    };
    let mut shape = asked.iter().enumerate().map(resolve).collect::<Result<Vec<_>>>()?;
    let open: Vec<_> = (0..shape.len()).filter(|&axis| shape[axis].is_unnamed()).collect();
    if let [axis] = open[..] {
        let others: Vec<_> = shape.iter().filter(|dim| !dim.is_unnamed()).cloned().collect();
        ensure!(
            asked[axis] != -1 || others.iter().all(|dim| *dim != 0),
            "-1 is ambiguous in the empty shape {asked:?}"
        );
        shape[axis] = x.elements() / others.iter().product::<Dim>();
    }
    let declared = site.output(0).filter(|ty| open.len() > 1 && ty.fixed_shape().is_some());
    let elements = declared.map_or_else(|| shape.iter().product(), Type::elements);
    if site.differ(&elements, &x.elements()) {
        Err(mismatch())
    } else {
        one(x.dtype, shape)
    }
}

fn flatten(site: &Site) -> Facts {
    let x = site.input(0)?;
    let given = site.int("axis").unwrap_or(1);
    let (outer, inner) = x.shape.split_at(if given == x.rank() as i64 {
        x.rank()
    } else {
        axis(given, x.rank())?
    });
    one(x.dtype, [outer.iter().product::<Dim>(), inner.iter().product()])
}

/// Whether a Squeeze lists no axes, and so drops those that turn out to be 1.
fn picks_its_axes(site: &Site) -> bool {
    site.list("axes", 1)
        .is_ok_and(|listed| listed.or([]).is_none_or(|listed| listed.is_empty()))
}

/// Whether a Squeeze gives the same rank at every size.
fn has_one_rank(site: &Site) -> bool {
    !picks_its_axes(site) || site.input(0).is_ok_and(|x| x.fixed_shape().is_some())
}

fn squeeze(site: &Site) -> Facts {
    let mut facts = squeezed(site)?;
    if !has_one_rank(site) {
        let declared = site.output(0).cloned().map(Fact::from);
        facts = facts
            .into_iter()
            .chain(declared)
            .take(1)
            .map(Fact::provisional)
            .collect();
    }
    Ok(facts)
}

fn squeezed(site: &Site) -> Facts {
    let x = site.input(0)?;
    let listed = site.list("axes", 1)?.or([]);
    let Some(count) = listed.as_ref().map(Vec::len) else {
        return UNDECIDED;
    };
    let Some(mut axes) = axes(listed, x.rank())? else {
        return one(x.dtype, unknown(x.rank().saturating_sub(count)));
    };
    if axes.is_empty() {
        // The rank would depend on the sizes. A declared rank settles it; otherwise the sizes to plan for do.
        let ones = |size: &dyn Fn(&Dim) -> Option<i64>| {
            (0..x.rank()).filter(|&axis| size(&x.shape[axis]) == Some(1)).collect()
        };
        axes = ones(&Dim::fixed);
        match site.output(0).map(|declared| declared.rank() + axes.len()) {
            Some(rank) if rank < x.rank() => return UNDECIDED,
            Some(_) => {}
            None => axes = ones(&|dim| dim.at(site.sizes())),
        }
    }

    if let Some(axis) = axes.iter().find(|&&axis| site.differ(&x.shape[axis], &1.into())) {
        bail!("shape mismatch: axis {axis} of {x} is not 1");
    }
    one(
        x.dtype,
        (0..x.rank())
            .filter(|axis| !axes.contains(axis))
            .map(|axis| &x.shape[axis]),
    )
}

fn unsqueeze(site: &Site) -> Facts {
    let x = site.input(0)?;
    let Some(listed) = site.required_list("axes", 1)? else {
        return UNDECIDED;
    };
    let rank = x.rank() + listed.len();
    ensure!(rank <= Type::MAX_RANK, "a tensor has at most {} axes", Type::MAX_RANK);
    let Some(mut axes) = axes(Some(listed), rank)? else {
        return one(x.dtype, unknown(rank));
    };
    axes.sort_unstable();
    let mut shape = x.shape.to_vec();
    for axis in axes {
        shape.insert(axis, 1.into());
    }
    one(x.dtype, shape)
}

/// The window of a reshape. It exists if each new axis lies within a run of old axes that is evenly spaced.
fn regrouped(site: &Site, _: usize, strides: &[Dim]) -> Option<Window> {
    let from = site.input(0).ok()?;
    let to = site.output(0)?;
    if Layout::from_strides(&from.shape, strides.to_vec()) == Layout::Dense || from.elements() == 0 {
        let fits = to.elements_at(site.sizes()) <= from.elements_at(site.sizes());
        return fits.then(|| Window::new(0, Layout::dense_strides(&to.shape)));
    }
    let mut runs: Vec<(Dim, Dim)> = Vec::new();
    for (dim, stride) in from.shape.iter().zip(strides).filter(|(dim, _)| **dim != 1) {
        match runs.last_mut() {
            Some((length, outer)) if *outer == dim * stride => (*length, *outer) = (&*length * dim, stride.clone()),
            _ => runs.push((dim.clone(), stride.clone())),
        }
    }
    let mut result = vec![Dim::from(0); to.rank()];
    let mut covered = Dim::from(1);
    for axis in (0..to.rank()).rev().filter(|&axis| to.shape[axis] != 1) {
        let (length, stride) = runs.last()?;
        result[axis] = stride * &covered;
        covered = covered * &to.shape[axis];
        if covered == *length && !covered.is_unnamed() {
            covered = 1.into();
            runs.pop();
        }
    }
    runs.is_empty().then(|| Window::new(0, result))
}

/// An old and a new axis are cut alike if as many elements lie on the axes before each.
fn regrouped_axes(site: &Site) -> Axes {
    let starts = |shape: &[Dim]| -> Vec<(usize, Dim)> {
        (0..shape.len())
            .filter(|&axis| shape[axis] != 1)
            .map(|axis| (axis, shape[..axis].iter().product()))
            .collect()
    };
    let new = site.output(0).map_or(Vec::new(), |ty| starts(&ty.shape));
    let along = |(from, outer): (usize, Dim)| Some(carried(site, from, new.iter().find(|new| new.1 == outer)?.0));
    Ok(starts(&site.input(0)?.shape)
        .into_iter()
        .filter(|(_, outer)| !outer.is_unnamed())
        .filter_map(along)
        .collect())
}

fn permutation(site: &Site) -> Result<Vec<usize>> {
    let x = site.input(0)?;
    let order = axes(site.list("perm", 1)?.or((0..x.rank() as i64).rev()), x.rank())?.unwrap_or_default();
    ensure!(
        order.len() == x.rank(),
        "shape mismatch: `perm` lists {} axes, but the operand is {x}",
        order.len()
    );
    Ok(order)
}

fn permuted(site: &Site, dims: &[Dim]) -> Result<Vec<Dim>> {
    Ok(permutation(site)?.into_iter().map(|axis| dims[axis].clone()).collect())
}

fn expand(site: &Site) -> Facts {
    let x = site.input(0)?;
    let Some(shape) = site.required_list("shape", 1)? else {
        return UNDECIDED;
    };
    one(x.dtype, broadcast(site, &[&x.shape, &shape])?)
}

fn expanded_axes(site: &Site) -> Axes {
    let x = site.input(0)?;
    let to = site.output(0).map_or(&[][..], |ty| &ty.shape);
    let along = |axis| {
        Some(Axis::new(
            [site.broadcast_cut(&x.shape, to, axis)?],
            [Part::Along(axis)],
        ))
    };
    Ok((0..to.len())
        .filter_map(along)
        .map(|axis| axis.with_shape_list(1, "shape"))
        .collect())
}

fn expanded(site: &Site, _: usize, strides: &[Dim]) -> Option<Window> {
    let from = site.input(0).ok()?;
    let to = site.output(0)?;
    let added = to.rank().checked_sub(from.rank())?;
    let stride = |axis: usize| match axis.checked_sub(added) {
        Some(old) if from.shape[old] == to.shape[axis] => Some(strides[old].clone()),
        // Whether this axis is repeated depends on the sizes.
        Some(old) if from.shape[old] != 1 => None,
        _ => Some(0.into()),
    };
    Some(Window::new(0, (0..to.rank()).map(stride).collect::<Option<_>>()?))
}
