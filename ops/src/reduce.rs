//! Ops that sum up their operand along some of its axes.

use crate::math::fold;
use crate::prelude::*;

const fn reduction(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=2, reduce_rule)
        .attrs(&[("axes", Ints), ("keepdims", Int), ("noop_with_empty_axes", Int)])
        .axes(|site| reduction_axes(site, None))
        .flops(per_input::<1>)
}

const fn global_pool(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=1, reduce_rule)
        .axes(|site| reduction_axes(site, None))
        .flops(per_input::<1>)
}

const fn arg_extreme(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=1, arg_rule)
        .attrs(&[("axis", Int), ("keepdims", Int), ("select_last_index", Int)])
        .axes(|site| Ok(kept_axes(site, &[site.axis(0, site.input(0)?.rank())?])))
        .flops(per_input::<1>)
}

/// The kernel that combines a function of each element from a start, and finishes with the count of those elements.
macro_rules! reducing {
    ($($lane:ty),+: $start:expr, $term:expr, $combine:expr, $finish:expr) => {
        |site| in_lanes!(site; $($lane),+ => |call| reduce::<L>(call, $start, $term, $combine, $finish))
    };
}

register_op!(
    reduction("ReduceSum")
        .takes(&[WIDE_NUMBERS, INT64])
        .axes(|site| reduction_axes(site, Some(Part::Sum)))
        .kernel(reducing!(f32, f64, i64, u64: 0.0, |x| x, L::plus, kept)),
    reduction("ReduceMean")
        .takes(&[WIDE_NUMBERS, INT64])
        .axes(|site| reduction_axes(site, Some(Part::Mean)))
        .kernel(MEAN),
    reduction("ReduceMax")
        .takes(&[WIDE_NUMBERS.since(12, &[I8, U8]).since(20, &[Bool]), INT64])
        .axes(|site| reduction_axes(site, Some(Part::Max)))
        .kernel(MAX),
    reduction("ReduceMin")
        .takes(&[WIDE_NUMBERS.since(12, &[I8, U8]).since(20, &[Bool]), INT64])
        .axes(|site| reduction_axes(site, Some(Part::Min)))
        .kernel(reducing!(f32, f64, i64, u64: f64::INFINITY, |x| x, L::smaller, kept)),
    reduction("ReduceProd")
        .takes(&[WIDE_NUMBERS, INT64])
        .kernel(reducing!(f32, f64, i64: 1.0, |x| x, L::times, kept)),
    reduction("ReduceL1")
        .takes(&[WIDE_NUMBERS, INT64])
        .axes(|site| reduction_axes(site, Some(Part::Sum)))
        .kernel(reducing!(f32, f64, i64: 0.0, L::abs, L::plus, kept)),
    reduction("ReduceL2")
        .takes(&[WIDE_NUMBERS, INT64])
        .kernel(reducing!(f32, f64: 0.0, |x| x * x, L::plus, |sum, _| sum.sqrt())),
    reduction("ReduceSumSquare")
        .takes(&[WIDE_NUMBERS, INT64])
        .axes(|site| reduction_axes(site, Some(Part::Sum)))
        .kernel(reducing!(f32, f64, i64: 0.0, |x| x.times(x), L::plus, kept)),
    reduction("ReduceLogSum")
        .takes(&[FLOATS_13.before(28, WIDE_INTEGERS), INT64])
        .kernel(reducing!(f32, f64: 0.0, |x| x, L::plus, |sum, _| sum.ln())),
    reduction("ReduceLogSumExp")
        .takes(&[FLOATS_13.before(28, WIDE_INTEGERS), INT64])
        .kernel(reducing!(f32, f64: f64::NEG_INFINITY, |x| x, add_logarithms, kept)),
    global_pool("GlobalAveragePool")
        .takes(&[FLOATS_22])
        .axes(|site| reduction_axes(site, Some(Part::Mean)))
        .kernel(MEAN),
    global_pool("GlobalMaxPool")
        .takes(&[FLOATS_22])
        .axes(|site| reduction_axes(site, Some(Part::Max)))
        .kernel(MAX),
    global_pool("GlobalLpPool")
        .takes(&[FLOATS_22])
        .attrs(&[("p", Int)])
        .kernel(|site| {
            let p = site.positive("p", Some(2))? as i32;
            in_floats(site, move |call| {
                reduce(
                    call,
                    0.0,
                    |x: f32| x.abs().powi(p),
                    f32::plus,
                    |sum, _| sum.powf(1.0 / p as f32),
                )
            })
        }),
    arg_extreme("ArgMax")
        .takes(&[NUMBERS_13])
        .kernel(|site| in_lanes!(site; f32, f64, i64, u64 => |call| locate(call, L::gt))),
    arg_extreme("ArgMin")
        .takes(&[NUMBERS_13])
        .kernel(|site| in_lanes!(site; f32, f64, i64, u64 => |call| locate(call, L::lt))),
);

type Chooser = fn(&Site) -> Result<Kernel>;

const MEAN: Chooser = reducing!(f32, f64, i64: 0.0, |x| x, L::plus, |sum, count| L::of(sum.as_f64() / count as f64));
const MAX: Chooser = reducing!(f32, f64, i64, u64: f64::NEG_INFINITY, |x| x, L::larger, kept);

/// The axes that a reduction removes, if they are known.
fn reduced_axes(site: &Site) -> Result<Option<Vec<usize>>> {
    let rank = site.input(0)?.rank();
    if site.node().op.starts_with("Global") {
        return Ok(Some((2..site.at_least(0, 2)?.rank()).collect()));
    }
    let means_all = |axes: &[usize]| axes.is_empty() && !site.flag("noop_with_empty_axes", false);
    Ok(axes(site.list("axes", 1)?.or([]), rank)?.map(|axes| if means_all(&axes) { (0..rank).collect() } else { axes }))
}

fn reduced_shape(site: &Site, axes: &[usize]) -> Result<Vec<Dim>> {
    let kept = site.flag("keepdims", true).then(|| Dim::from(1));
    let dim = |(axis, dim): (usize, &Dim)| {
        if axes.contains(&axis) {
            kept.clone()
        } else {
            Some(dim.clone())
        }
    };
    Ok(site.input(0)?.shape.iter().enumerate().filter_map(dim).collect())
}

fn kept_axes(site: &Site, reduced: &[usize]) -> Vec<Axis> {
    let kept = (0..site.input(0).map_or(0, Type::rank))
        .filter(|axis| !reduced.contains(axis))
        .enumerate();
    kept.map(|(packed, axis)| carried(site, axis, if site.flag("keepdims", true) { axis } else { packed }))
        .collect()
}

/// The axes that stay, and also those that go if `part` says how their pieces add up.
fn reduction_axes(site: &Site, part: Option<Part>) -> Axes {
    let Some(reduced) = reduced_axes(site)? else {
        return Ok(Vec::new());
    };
    let across = reduced
        .iter()
        .filter(|_| can_accumulate(site))
        .filter_map(|&axis| Some(Axis::new([Some(axis)], [part?])));
    Ok(kept_axes(site, &reduced).into_iter().chain(across).collect())
}

fn reduce_rule(site: &Site) -> Facts {
    let x = site.input(0)?;
    match (reduced_axes(site)?, site.list("axes", 1)?) {
        (Some(axes), _) => {
            let ty = Type::new(x.dtype, reduced_shape(site, &axes)?);
            Ok(vec![match of_sizes(site).filter(|_| axes.len() == x.rank()) {
                Some(size) => Fact::of_dims(ty, vec![size]),
                None => ty.into(),
            }])
        }
        _ if site.flag("keepdims", true) => {
            one(x.dtype, x.shape.iter().map(|dim| Dim::at_most(dim.maximum(&1.into()))))
        }
        (_, List::Given(axes)) => one(x.dtype, unknown(x.rank().saturating_sub(axes.len()))),
        _ => UNDECIDED,
    }
}

/// The reduction of a whole operand whose elements follow the sizes.
fn of_sizes(site: &Site) -> Option<Dim> {
    let sizes = site
        .operand(0)
        .filter(|x| x.is_small() && x.data().is_none())?
        .dims()?
        .into_iter();
    match site.node().op.as_str() {
        "ReduceSum" => Some(sizes.sum()),
        "ReduceProd" => Some(sizes.product()),
        "ReduceMax" => sizes.reduce(|most, size| most.maximum(&size)),
        "ReduceMin" => sizes.reduce(|least, size| least.minimum(&size)),
        _ => None,
    }
}

fn arg_rule(site: &Site) -> Facts {
    one(
        DType::I64,
        reduced_shape(site, &[site.axis(0, site.input(0)?.rank())?])?,
    )
}

fn kept<L>(result: L, _: usize) -> L {
    result
}

/// The logarithm of the sum of two numbers that are given by their logarithms.
pub(crate) fn add_logarithms<L: Number>(a: L, b: L) -> L {
    let most = a.larger(b).as_f64();
    let least = a.smaller(b).as_f64();
    L::of(if most.is_infinite() {
        most
    } else {
        most + (least - most).exp().ln_1p()
    })
}

/// The operand's shape as rows, each of which is wholly summed up or wholly kept.
struct Rows {
    /// Where in the output each row goes.
    targets: lowtide_core::op::Offsets,
    length: usize,
    is_reduced: bool,
}

impl Rows {
    fn of(call: &Call) -> Result<Self> {
        let shape = call.input(0)?.shape();
        let axes = reduced_axes(&call.site())?.unwrap_or_default();
        let is_reduced = shape
            .iter()
            .rposition(|&size| size != 1)
            .is_some_and(|last| axes.contains(&last));
        let is_outside = |axis: &usize| shape[*axis] != 1 && axes.contains(axis) != is_reduced;
        let outer = (0..shape.len()).rfind(is_outside).map_or(0, |axis| axis + 1);
        let result = (0..shape.len())
            .map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] })
            .collect();
        let targets = Operand::dense(DType::U8, result, &[])
            .broadcast(shape)
            .along(0..outer)
            .offsets();
        Ok(Self {
            targets,
            length: count(&shape[outer..]).max(1),
            is_reduced,
        })
    }
}

fn reduce<L: Number>(
    call: &mut Call,
    start: f64,
    term: impl Fn(L) -> L,
    combine: impl Fn(L, L) -> L,
    finish: impl Fn(L, usize) -> L,
) -> Result<()> {
    let Rows {
        targets,
        length,
        is_reduced,
    } = Rows::of(call)?;
    let [least, most] = limits(call.site().input(0)?.dtype);
    let x = call.elements::<L>(0);
    let results = call.output::<L>(0)?;
    let start = L::of(start.clamp(least, most));
    results.fill(start);
    for (row, at) in x.chunks(length).zip(targets) {
        if is_reduced {
            results[at] = combine(results[at], fold(row, start, &term, &combine));
        } else {
            for (result, x) in results[at..].iter_mut().zip(row) {
                *result = combine(*result, term(*x));
            }
        }
    }
    let count = x.len() / results.len();
    for result in results.iter_mut() {
        *result = finish(*result, count);
    }
    Ok(())
}

fn locate<L: Number>(call: &mut Call, beats: fn(&L, &L) -> bool) -> Result<()> {
    let site = call.site();
    let shape = call.input(0)?.shape();
    let x = call.elements::<L>(0);
    let (_, size, inner) = around(shape, site.axis(0, shape.len())?);
    let prefers_last = site.flag("select_last_index", false);
    ensure!(size > 0, "the axis is empty");
    let best = |line: usize| {
        let element = |index: usize| &x[(line / inner * size + index) * inner + line % inner];
        let wins = |index, best| {
            if prefers_last {
                !beats(element(best), element(index))
            } else {
                beats(element(index), element(best))
            }
        };
        (1..size).fold(0, |best, index| if wins(index, best) { index } else { best }) as i64
    };
    call.write(0, (0..).map(best))
}
