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

register_op! {
    along_axis("Softmax").kernel(|site| by_lines(site, softmax_axes(site)?, softmax)),
    along_axis("LogSoftmax").kernel(|site| by_lines(site, softmax_axes(site)?, log_softmax)),
    along_axis("Hardmax").kernel(|site| by_lines(site, softmax_axes(site)?, hardmax)),
}

/// The axes that a softmax runs over. Before opset 13 it took all from `axis` on.
fn softmax_axes(site: &Site) -> Result<std::ops::Range<usize>> {
    let rank = site.input(0)?.rank();
    if site.opset() < 13 { Ok(site.axis(1, rank)?..rank) } else { site.axis(-1, rank).map(|axis| axis..axis + 1) }
}

/// The kernel that changes each line of its first output along these axes.
pub(crate) fn by_lines(
    site: &Site,
    axes: std::ops::Range<usize>,
    change: impl Fn(&mut [f32]) + Send + Sync + 'static,
) -> Result<Kernel> {
    let shape = &site.input(0)?.shape;
    let line = shape[axes.end..].iter().any(|dim| *dim != 1).then(|| Type::new(DType::F32, &shape[axes.clone()]));
    let kernel = in_floats(site, move |call| {
        let (shape, numbers) = (call.shape(0), call.output::<f32>(0)?);
        let (length, inner) = (count(&shape[axes.clone()]), count(&shape[axes.end..]));
        if inner == 1 {
            numbers.chunks_mut(length).for_each(&change);
            return Ok(());
        }
        let line = call.scratch(length)?;
        for slab in numbers.chunks_mut(length * inner) {
            for start in 0..inner {
                crate::grid::copy_spaced(&slab[start..], inner, line);
                change(line);
                slab[start..].iter_mut().step_by(inner).zip(&*line).for_each(|(element, changed)| *element = *changed);
            }
        }
        Ok(())
    })?;
    Ok(line.iter().fold(kernel, |kernel, line| kernel.with_scratch(site, line)))
}

/// The largest number, NaNs aside.
#[inline(always)]
pub(crate) fn maximum(line: &[f32]) -> f32 {
    fold(line, f32::NEG_INFINITY, |x| x, |most, x| if x > most { x } else { most })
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
        let total = sum(line, #[inline(always)] |x| (x - most).exponential()).ln();
        for x in line {
            *x = *x - most - total;
        }
    }
}

fn hardmax(line: &mut [f32]) {
    let most = maximum(line);
    let first = line.iter().position(|x| *x == most).unwrap_or(0);
    line.fill(0.0);
    line[first] = 1.0;
}
