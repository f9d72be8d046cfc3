//! Ops that make a tensor from a few numbers, or from a shape alone.

use crate::prelude::*;

const fn measure(name: &'static str, rule: fn(&Site) -> Facts) -> OpDef {
    OpDef::new(name, 1..=1, rule).samples(&[0]).reads_strided()
}

const fn taper(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=1, taper_rule).attrs(&[("output_datatype", Any), ("periodic", Int)])
}

register_op!(
    measure("Shape", shape_rule)
        .takes(&[with_narrow(TENSORS_13.since(19, FLOAT8))])
        .attrs(&[("start", Int), ("end", Int)])
        .kernel(|_| Ok(Kernel::new(shape))),
    measure("Size", |site| Ok(vec![Fact::of_dims(
        Type::new(DType::I64, SCALAR),
        vec![site.input(0)?.elements()]
    )]))
    .takes(&[with_narrow(TENSORS_13.since(19, FLOAT8))])
    .kernel(|_| Ok(Kernel::new(|call| call.write(0, [call.input(0)?.count() as i64])))),
    measure("EyeLike", eye_rule)
        .since(9)
        .takes(&[NUMBERS.and(&[Bool]).since(22, &[BF16])])
        .gives(NUMBERS.and(&[Bool]).since(22, &[BF16]))
        .attrs(&[("dtype", Any), ("k", Int)])
        .kernel(|site| converting(site, eye)),
    OpDef::new("Range", 3..=3, range_rule)
        .since(11)
        .takes(&[INDICES.and(&[F64, F32, I16]).since(27, &[F16, BF16])])
        .attrs(&[("stash_type", Any)])
        .kernel(
            |site| by_lane!(site.input(0)?.dtype; f32, f64, i64 => converting(site, |call| {
                        let start = first::<L>(call, 0).unwrap_or_default();
            let step = first::<L>(call, 2).unwrap_or_default();
                        call.write(0, (0_i64..).map(|index| start.plus(step.times(index as L))))
                    }))
        ),
    OpDef::new("OneHot", 3..=3, one_hot_rule)
        .since(9)
        .takes(&[NUMBERS, NUMBERS, TENSORS.since(28, &[BF16])])
        .attrs(&[("axis", Int)])
        .axes(|site| {
            let rank = site.input(0)?.rank();
            let added = site.axis(-1, rank + 1)?;
            Ok((0..rank)
                .map(|axis| carried(site, axis, axis + usize::from(axis >= added)))
                .collect())
        })
        .kernel(|site| by_lane!(site.input(2)?.dtype; f32, f64, i64 => converting(site, one_hot::<L>))),
    taper("HannWindow")
        .since(17)
        .takes(&[INDICES])
        .gives(NUMBERS.and(&[BF16]))
        .kernel(|site| cosine_sum(site, [0.5, 0.5, 0.0])),
    taper("BlackmanWindow")
        .since(17)
        .takes(&[INDICES])
        .gives(NUMBERS.and(&[BF16]))
        .kernel(|site| cosine_sum(site, [0.42, 0.5, 0.08])),
    taper("HammingWindow")
        .since(17)
        .takes(&[INDICES])
        .gives(NUMBERS.and(&[BF16]))
        .attrs(&[
            ("output_datatype", Any),
            ("periodic", Int),
            ("alpha", Float),
            ("beta", Float)
        ])
        .kernel(|site| {
            let [alpha, beta] = if site.opset() < 29 {
                [25.0 / 46.0, 21.0 / 46.0]
            } else {
                [0.54, 0.46]
            };
            cosine_sum(
                site,
                [
                    site.float("alpha").unwrap_or(alpha),
                    site.float("beta").unwrap_or(beta),
                    0.0,
                ],
            )
        }),
);

/// The dimensions that a Shape asks for.
fn measured<'a>(site: &Site<'a>) -> Result<&'a [Dim]> {
    let shape = &site.input(0)?.shape;
    let rank = shape.len() as i64;
    let bound = |axis: i64| if axis < 0 { axis + rank } else { axis }.clamp(0, rank) as usize;
    Ok(shape
        .get(bound(site.int("start").unwrap_or(0))..bound(site.int("end").unwrap_or(rank)))
        .unwrap_or(&[]))
}

fn shape_rule(site: &Site) -> Facts {
    let dims = measured(site)?;
    Ok(vec![Fact::of_dims(
        Type::new(DType::I64, [dims.len() as i64]),
        dims.to_vec(),
    )])
}

fn shape(call: &mut Call) -> Result<()> {
    call.write(0, measured(&call.site())?.iter().filter_map(Dim::fixed))
}

fn eye_rule(site: &Site) -> Facts {
    one(
        site.dtype("dtype")?.unwrap_or(site.input(0)?.dtype),
        site.ranked::<2>(0)?,
    )
}

fn eye(call: &mut Call) -> Result<()> {
    let columns = call.shape(0)[1] as i64;
    let k = call.site().int("k").unwrap_or(0);
    call.write(0, (0..).map(|index| i64::from(index % columns - index / columns == k)))
}

/// The one element of an operand, of any type, as a size.
fn size_in(site: &Site, slot: usize) -> Result<Dim> {
    let ty = site.input(slot)?;
    ensure!(
        !site.differ(&ty.elements(), &1.into()),
        "shape mismatch: operand {} is {ty}, but must be one number",
        slot + 1
    );
    let known = site
        .operand(slot)
        .filter(|fact| fact.is_small())
        .and_then(Fact::dims)
        .and_then(|mut dims| dims.pop());
    let whole = || {
        site.numbers(slot)?
            .pop()
            .filter(|number| number.fract() == 0.0)
            .map(|number| (number as i64).into())
    };
    Ok(known.or_else(whole).unwrap_or(Dim::UNKNOWN))
}

fn range_rule(site: &Site) -> Facts {
    let dtype = common_dtype(site, 0..3)?;
    let start = size_in(site, 0)?;
    let limit = size_in(site, 1)?;
    let step = size_in(site, 2)?;
    ensure!(step != 0, "the step is 0");
    let length = match ([0, 1, 2].map(|slot| site.numbers(slot)?.pop()), step.fixed()) {
        ([Some(start), Some(limit), Some(step)], _) if dtype.is_float() => {
            (((limit - start) / step).ceil() as i64).into()
        }
        (_, Some(step @ 1..)) => ceil_div(limit - &start, step),
        (_, Some(step)) => ceil_div(&start - limit, step.saturating_neg()),
        _ => Dim::UNKNOWN,
    };
    let ty = Type::new(dtype, [positive_part(site, length)]);
    Ok(vec![match ty.shape[0]
        .fixed()
        .filter(|length| *length <= Fact::SMALL as i64 && dtype.is_integer())
    {
        Some(length) => Fact::of_dims(ty, (0..length).map(|index| &start + &step * index).collect()),
        None => ty.into(),
    }])
}

fn one_hot_rule(site: &Site) -> Facts {
    let mut shape = site.input(0)?.shape.to_vec();
    let depth = site
        .numbers(1)
        .and_then(|mut depth| depth.pop())
        .map_or(size_in(site, 1)?, |depth| (depth as i64).into());
    shape.insert(site.axis(-1, shape.len() + 1)?, depth);
    expect_shape(site, 2, &[2.into()])?;
    one(site.input(2)?.dtype, shape)
}

fn one_hot<L: Lane>(call: &mut Call) -> Result<()> {
    let indices = call.input(0)?;
    let values = call.input(2)?;
    let shape = call.shape(0);
    let (_, depth, inner) = around(&shape, call.site().axis(-1, shape.len())?);
    let element = |at: usize| {
        let index = indices.get::<i64>(at / (depth * inner) * inner + at % inner);
        let class = (at / inner % depth) as i64;
        values.get::<L>(usize::from(index == class || index == class - depth as i64))
    };
    call.write(0, (0..).map(element))
}

fn taper_rule(site: &Site) -> Facts {
    one(
        site.dtype("output_datatype")?.unwrap_or(DType::F32),
        [size_in(site, 0)?],
    )
}

/// The kernel of the window `a - b cos x + c cos 2x`.
fn cosine_sum(site: &Site, [a, b, c]: [f64; 3]) -> Result<Kernel> {
    let is_symmetric = !site.flag("periodic", true);
    converting(site, move |call| {
        let step = std::f64::consts::TAU / (call.shape(0)[0] - usize::from(is_symmetric)) as f64;
        call.write(
            0,
            (0_u64..)
                .map(|index| index as f64 * step)
                .map(|x| a - b * x.cos() + c * (2.0 * x).cos()),
        )
    })
}
