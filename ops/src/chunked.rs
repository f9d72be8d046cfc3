//! A region that is computed piece by piece.

use std::ops::{Deref, DerefMut, Range};

use lowtide_core::ir::{Graph, Node, ValueId};
use lowtide_core::op::{Prices, Tiling};

use crate::prelude::*;
use crate::repetition::Trip;

/// The op of a node that runs its subgraph, `body`, on one stretch of its operands after another. See [`Chunking`].
pub const CHUNKED: &str = "lowtide.Chunked";

/// How the parts of an output are put together, other than side by side.
const ACCUMULATIONS: [(&str, Part); 4] = [
    ("sum", Part::Sum),
    ("mean", Part::Mean),
    ("max", Part::Max),
    ("min", Part::Min),
];

register_op!(
    OpDef::new(CHUNKED, 1..=MANY, chunked_rule)
        .attrs(&[
            ("dim", Text),
            ("length", Int),
            ("size", Int),
            ("halo", Ints),
            ("combine", Texts)
        ])
        .tiled(|site| Ok(Chunking::of(site)?.0.0))
        .reads_strided()
        .body_cost(chunked_cost)
        .kernel(chunked_kernel),
);

/// The [`Tiling`] of a [`CHUNKED`] node, as its attributes spell it.
///
/// Its length is the attribute `length` if it is fixed, and otherwise the last operand.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunking(Tiling);

impl Deref for Chunking {
    type Target = Tiling;

    fn deref(&self) -> &Tiling {
        &self.0
    }
}

impl DerefMut for Chunking {
    fn deref_mut(&mut self) -> &mut Tiling {
        &mut self.0
    }
}

impl Chunking {
    /// A walk for a body whose outputs are these parts.
    pub fn new(dim: impl Into<String>, length: Dim, size: u64, halo: [u64; 2], parts: Vec<Part>) -> Self {
        Self(Tiling::new(dim, length, size, halo, parts))
    }

    /// The walk of a node, and its body.
    pub fn of<'a>(site: &Site<'a>) -> Result<(Self, &'a Graph)> {
        let bodies = &site.node().bodies;
        let Some(body) = bodies.get("body").filter(|_| bodies.len() == 1) else {
            bail!("it needs one subgraph, `body`")
        };
        let Some(dim) = site.text("dim") else {
            bail!("it needs the attribute `dim`")
        };
        let slot = if site.node().inputs.len() > body.inputs().len() {
            body.inputs().len()
        } else {
            usize::MAX
        };
        let Some(length) = site.scalar("length", slot)? else {
            bail!("it needs `length`")
        };
        let halo = site
            .ints("halo")
            .unwrap_or(vec![0, 0])
            .into_iter()
            .map(|units| u32::try_from(units).ok());
        let Some(&[before, after]) = halo.collect::<Option<Vec<_>>>().as_deref() else {
            bail!("`halo` must be two numbers from 0 to 2^32 - 1")
        };
        let size = site.positive("size", None)? as u64;
        let mut this = Self::new(dim, length, size, [before.into(), after.into()], Vec::new());
        let ways = site.attr("combine").and_then(Attr::as_list).unwrap_or_default();
        ensure!(
            ways.len() == body.outputs().len(),
            "`combine` must have one entry for each output of the body"
        );
        for (way, &output) in ways.iter().filter_map(Attr::as_text).zip(body.outputs()) {
            let accumulation = ACCUMULATIONS
                .iter()
                .find(|(name, _)| *name == way)
                .filter(|_| this.halo == [0, 0]);
            let part = match (this.cut(body.type_of(output)), accumulation) {
                (Some((axis, _)), _) if way == "concat" => Part::Along(axis),
                (None, Some(&(_, part))) => part,
                _ => bail!("chunks of {} cannot be combined by `{way}`", body.type_of(output)),
            };
            this.parts.push(part);
        }
        Ok((this, body))
    }

    /// A node with these attributes. It still needs its body and captures, and its length if that is not fixed.
    pub fn node(&self, operands: impl IntoIterator<Item = ValueId>) -> Node {
        let way = |part: &Part| {
            ACCUMULATIONS
                .iter()
                .find(|(_, other)| other == part)
                .map_or("concat", |way| way.0)
        };
        let mut node = Node::new(CHUNKED, operands)
            .with_attr("dim", self.dim.as_str())
            .with_attr("size", self.size as i64)
            .with_attr("combine", self.parts.iter().map(way).collect::<Vec<_>>());
        node.attrs
            .extend(self.length.fixed().map(|length| ("length".into(), length.into())));
        let halo = (self.halo != [0, 0]).then(|| self.halo.map(|units| units as i64).to_vec());
        node.attrs.extend(halo.map(|halo| ("halo".into(), halo.into())));
        node
    }

    /// An estimate of what chunking adds to the cost of a region, where the axis is `length` units long.
    ///
    /// `work` is the cost that the chunks share out, and `whole` the bytes that each of them reads in full.
    pub fn overhead(
        prices: Prices,
        length: u64,
        size: u64,
        halo: [u64; 2],
        nodes: usize,
        work: f64,
        whole: u64,
    ) -> f64 {
        let count = length.div_ceil(size) as f64;
        let window = length.min(size + halo[0] + halo[1]) as f64;
        let overlap = if halo == [0, 0] {
            0.0
        } else {
            count * window / length.max(1) as f64 - 1.0
        };
        work * overlap.max(0.0)
            + (count - 1.0).max(0.0)
                * Trip {
                    work,
                    launches: 0.0,
                    whole,
                    kernels: nodes,
                }
                .overhead(prices)
    }
}

fn chunked_rule(site: &Site) -> Facts {
    let (chunking, body) = Chunking::of(site)?;
    let whole = |value| chunking.type_at(body.type_of(value), &chunking.length);
    for (slot, &input) in body.inputs().iter().enumerate() {
        let outer = site.input(slot)?;
        let inner = body.type_of(input);
        let is_alike = outer.dtype == inner.dtype && agree(site, &outer.shape, &whole(input).shape);
        ensure!(
            is_alike && chunking.cut(inner).is_some(),
            "type mismatch: {inner} is no chunk of {outer}"
        );
    }
    Ok(body.outputs().iter().map(|&output| whole(output).into()).collect())
}

fn chunked_cost(site: &Site) -> Option<f64> {
    let (chunking, body) = Chunking::of(site).ok()?;
    let [length, window] = [&chunking.length, &chunking.window()].map(|dim| dim.at(site.sizes()));
    let Trip {
        work,
        launches,
        whole,
        kernels,
    } = Trip::of(site, body)?;
    let work = work * length? as f64 / window?.max(1) as f64;
    Some(
        launches
            + work
            + Chunking::overhead(
                site.prices(),
                length? as u64,
                chunking.size,
                chunking.halo,
                kernels,
                work,
                whole,
            ),
    )
}

/// The axis of a value that is cut, and its pace if that is the same at every size.
type Cut = Option<(usize, Option<usize>)>;

fn chunked_kernel(site: &Site) -> Result<Kernel> {
    let (chunking, body) = Chunking::of(site)?;
    let cut = |&value| {
        chunking
            .cut(body.type_of(value))
            .map(|(axis, pace)| (axis, pace.fixed().map(|n| n as usize)))
    };
    let [inputs, outputs] = [body.inputs(), body.outputs()].map(|values| values.iter().map(cut).collect::<Vec<Cut>>());
    for (&output, part) in body.outputs().iter().zip(&chunking.parts) {
        let dtype = body.type_of(output).dtype;
        let is_served = matches!(part, Part::Along(_)) || matches!(dtype, DType::F32 | DType::F64);
        ensure!(is_served, "there is no kernel that accumulates {dtype}");
    }
    Ok(Kernel::new(move |call| run_chunks(call, &chunking, &inputs, &outputs)))
}

fn run_chunks(call: &mut Call, chunking: &Chunking, inputs: &[Cut], outputs: &[Cut]) -> Result<()> {
    let given = || call.input(inputs.len()).map(|length| length.get::<i64>(0));
    let length = chunking.length.fixed().map_or_else(given, Ok)?.max(0) as usize;
    let size = chunking.size as usize;
    let bodies = call.bodies()?;
    let mut targets = Vec::new();
    for first in (0..length.max(1)).step_by(size) {
        let Range { start, end } = chunking.window_at(first, length);
        let window = |(slot, cut): (usize, &Cut)| {
            let whole = call.input(slot)?;
            let (axis, pace) = cut.unwrap_or_default();
            let mut shape = whole.shape().to_vec();
            let strides = whole.strides().to_vec();
            let pace = pace.unwrap_or(shape[axis] / length.max(1));
            shape[axis] = shape[axis].saturating_sub(pace * (length - (end - start)));
            Ok(whole.window((start * pace) as isize * strides[axis], shape, strides))
        };
        let windows = inputs.iter().enumerate().map(window).collect::<Result<Vec<_>>>()?;
        for (index, result) in bodies.run("body", &windows)?.iter().enumerate() {
            let cut =
                outputs[index].map(|(axis, pace)| (axis, pace.unwrap_or(result.shape()[axis] / (end - start).max(1))));
            let mut shape = result.shape().to_vec();
            if let Some((axis, pace)) = cut {
                shape[axis] += pace * (length - (end - start));
            }
            if first == 0 {
                call.set_shape(index, shape.clone());
                targets.push(call.output::<u8>(index)?);
            }
            ensure!(call.shape(index) == shape, "its chunks do not add up to one shape");
            let target = &mut *targets[index];
            let share = (end - start) as f64 / length as f64;
            match (cut, result.dtype()) {
                _ if target.is_empty() => {}
                (Some((axis, pace)), _) => place(
                    result,
                    axis,
                    [first - start, first, size].map(|units| units * pace),
                    target,
                ),
                (None, DType::F32) => accumulate::<f32>(result, chunking.parts[index], share, first == 0, target),
                (None, _) => accumulate::<f64>(result, chunking.parts[index], share, first == 0, target),
            }
        }
    }
    Ok(())
}

/// Copies up to `count` elements along `axis`, from `from` in the window's result to `to` in the whole one.
fn place(result: &Operand, axis: usize, [from, to, count]: [usize; 3], target: &mut [u8]) {
    let (rows, length, inner) = around(result.shape(), axis);
    let mut shape = result.shape().to_vec();
    shape[axis] = count.min(length.saturating_sub(from));
    let to = to * inner * width(result);
    let count = shape[axis] * inner * width(result);
    let mut reader = result
        .window(from as isize * result.strides()[axis], shape, result.strides().to_vec())
        .reader();
    for row in target.chunks_mut(target.len() / rows) {
        reader.fill(&mut row[to..][..count]);
    }
}

fn accumulate<L: Number>(result: &Operand, part: Part, share: f64, is_first: bool, target: &mut [u8]) {
    for (total, term) in bytemuck::cast_slice_mut::<u8, L>(target)
        .iter_mut()
        .zip(result.numbers::<L>())
    {
        let term = if part == Part::Mean {
            term.times(L::of(share))
        } else {
            term
        };
        *total = match part {
            _ if is_first => term,
            Part::Max => total.larger(term),
            Part::Min => total.smaller(term),
            _ => total.plus(term),
        };
    }
}
