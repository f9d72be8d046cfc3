//! Softmax and its kin. Each runs over its operand.

use crate::math::{Real, fold, sum};
use crate::prelude::*;

const fn along_axis(name: &'static str) -> OpDef {
    OpDef::new(name, 1..=1, |site| softmax_axes(site).and_then(|_| like_first(site)))
        .attrs(&[("axis", Int)])
        .may_overwrite(&[0])
        .axes(|site| softmax_axes(site).and_then(|busy| untouched(site, 1, |axis| !busy.contains(&axis))))
        .flops(per_input::<14>)
}

register_op!(
    along_axis("Softmax")
        .takes(&[FLOATS_13])
        .kernel(|site| in_either_width(site, softmax, softmax_f64)),
    along_axis("LogSoftmax")
        .takes(&[FLOATS_13])
        .kernel(|site| in_either_width(site, log_softmax, log_softmax_f64)),
    along_axis("Hardmax")
        .takes(&[FLOATS_13])
        .kernel(|site| by_lines(site, softmax_axes(site)?, hardmax)),
);

/// The axes that a softmax runs over. Before opset 13 it took all from `axis` on.
fn softmax_axes(site: &Site) -> Result<std::ops::Range<usize>> {
    let rank = site.input(0)?.rank();
    if site.opset() < 13 {
        Ok(site.axis(1, rank)?..rank)
    } else {
        site.axis(-1, rank).map(|axis| axis..axis + 1)
    }
}

fn in_either_width(site: &Site, single: fn(&mut [f32]), double: fn(&mut [f64])) -> Result<Kernel> {
    match site.input(0)?.dtype {
        DType::F64 => by_lines(site, softmax_axes(site)?, double),
        _ => by_lines(site, softmax_axes(site)?, single),
    }
}

/// The kernel that changes each line of its first output along these axes.
pub(crate) fn by_lines<L: Lane>(
    site: &Site,
    axes: std::ops::Range<usize>,
    change: impl Fn(&mut [L]) + Send + Sync + 'static,
) -> Result<Kernel> {
    let (dtype, shape) = site.input(0).map(|x| (x.dtype, &x.shape))?;
    ensure!(dtype.lane() == Some(L::DTYPE), "there is no kernel for {dtype}");
    let line = shape[axes.end..]
        .iter()
        .any(|dim| *dim != 1)
        .then(|| Type::new(L::DTYPE, &shape[axes.clone()]));
    let kernel = converting(site, move |call| {
        let shape = call.shape(0);
        let numbers = call.output::<L>(0)?;
        let length = count(&shape[axes.clone()]);
        let inner = count(&shape[axes.end..]);
        if inner == 1 {
            numbers.chunks_mut(length).for_each(&change);
            return Ok(());
        }
        let line = call.scratch(length)?;
        for slab in numbers.chunks_mut(length * inner) {
            for start in 0..inner {
                crate::grid::copy_spaced(&slab[start..], inner, line);
                change(line);
                for (element, changed) in slab[start..].iter_mut().step_by(inner).zip(&*line) {
                    *element = *changed;
                }
            }
        }
        Ok(())
    })?;
    Ok(line.iter().fold(kernel.in_lane::<L>(site, dtype)?, |kernel, line| {
        kernel.with_scratch(site, line)
    }))
}

/// The largest number, NaNs aside.
#[inline(always)]
pub(crate) fn maximum(line: &[f32]) -> f32 {
    fold(
        line,
        f32::NEG_INFINITY,
        |x| x,
        |most, x| if x > most { x } else { most },
    )
}

pub(crate) fn softmax(line: &mut [f32]) {
    wide! {
        let most = maximum(line);
        for x in &mut *line {
            *x = (*x - most).exponential();
        }
        let scale = sum(line, |x| x).recip();
        for x in line {
            *x *= scale;
        }
    }
}

fn log_softmax(line: &mut [f32]) {
    wide! {
        let most = maximum(line);
        // One of the largest terms is left out of the sum, or it would round the others away.
        let lesser = sum(line, #[inline(always)] |x| if x - most == 0.0 { 0.0 } else { (x - most).exponential() });
        let total = (lesser + (sum(line, |x| f32::from(x == most)) - 1.0)).ln_1p();
        for x in line {
            *x = *x - most - total;
        }
    }
}

/// The largest of some numbers, and the logarithm of the sum of their exponentials once that is taken off each.
pub(crate) fn log_total(numbers: impl Iterator<Item = f64> + Clone) -> [f64; 2] {
    let most = numbers.clone().fold(f64::NEG_INFINITY, f64::max);
    let largest = numbers.clone().position(|x| x == most);
    let others = numbers.enumerate().filter(|(at, _)| Some(*at) != largest);
    [most, others.map(|(_, x)| (x - most).exp()).sum::<f64>().ln_1p()]
}

fn log_softmax_f64(line: &mut [f64]) {
    let [most, total] = log_total(line.iter().copied());
    for x in line.iter_mut() {
        *x = *x - most - total;
    }
}

fn softmax_f64(line: &mut [f64]) {
    log_softmax_f64(line);
    for x in line.iter_mut() {
        *x = x.exp();
    }
}

fn hardmax(line: &mut [f32]) {
    let most = maximum(line);
    let first = line.iter().position(|x| *x == most).unwrap_or(0);
    line.fill(0.0);
    line[first] = 1.0;
}
