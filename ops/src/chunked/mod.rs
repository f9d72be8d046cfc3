//! A region that is computed piece by piece.

mod kernel;

use std::ops::{Deref, DerefMut};

use kernel::chunked_kernel;
use lowtide_core::ir::{Graph, Node, ValueId};
use lowtide_core::op::{Kept, Prices, Tiling};

use crate::prelude::*;
use crate::repetition::{Trip, relaunching};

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
            ("size", Any),
            ("halo", Ints),
            ("combine", Texts),
            ("warm_up", Int),
            ("operand_leads", Ints),
            ("result_leads", Ints)
        ])
        .tiled(|site| Ok(Chunking::of(site)?.0.0))
        .body_inputs(|_, _| Ok(Vec::new()))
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
        let kept = kept_of(site)?;
        let windows = kept
            .as_ref()
            .map_or(body.inputs().len(), |kept| kept.operand_leads.len());
        let slot = if site.node().inputs.len() > windows {
            windows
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
        let (size, run_time_size) = size_of(site, body)?;
        let mut this = Self::new(dim, length, size, [before.into(), after.into()], Vec::new());
        this.run_time_size = run_time_size;
        let ways = site.attr("combine").and_then(Attr::as_list).unwrap_or_default();
        ensure!(
            ways.len() + body.updates().len() == body.outputs().len(),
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
        this.kept = kept;
        this.require_states(body)?;
        Ok((this, body))
    }

    /// Checks that the body has `first` and its states where [`Kept`] says, or else no states.
    fn require_states(&self, body: &Graph) -> Result<()> {
        let Some(kept) = &self.kept else {
            ensure!(body.updates().is_empty(), "only a region with `warm_up` has states");
            return Ok(());
        };
        let is_joined = self.parts.iter().all(|part| matches!(part, Part::Along(_)));
        ensure!(
            self.halo == [0, 0] && self.run_time_size.is_none() && is_joined,
            "a region with `warm_up` has no `halo`, a fixed `size`, and only outputs to `concat`"
        );
        ensure!(
            kept.result_leads.len() == self.parts.len(),
            "`result_leads` must have one entry for each output"
        );
        let rest = body.inputs().get(kept.operand_leads.len()..).unwrap_or_default();
        let updated = body.outputs()[self.parts.len()..]
            .iter()
            .map(|output| body.updates().get(output));
        let is_laid_out = rest.split_first().is_some_and(|(&first, states)| {
            *body.type_of(first) == Type::new(DType::I64, SCALAR) && states.iter().map(Some).eq(updated)
        });
        ensure!(
            is_laid_out,
            "after its windows, the body must take an i64[], and then the states that its last outputs update"
        );
        Ok(())
    }

    /// The inputs of its body that are windows on its operands.
    pub fn windows<'a>(&self, body: &'a Graph) -> &'a [ValueId] {
        &body.inputs()[..self
            .kept
            .as_ref()
            .map_or(body.inputs().len(), |kept| kept.operand_leads.len())]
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
        if let Some(size) = &self.run_time_size {
            node = node.with_attr("size", size.to_string().as_str());
        }
        if let Some(kept) = &self.kept {
            node = node
                .with_attr("warm_up", kept.warm_up as i64)
                .with_attr("operand_leads", kept.operand_leads.clone())
                .with_attr("result_leads", kept.result_leads.clone());
        }
        node
    }

    /// An estimate of what chunking adds to the cost of a region, where the axis is `length` units long.
    ///
    /// `work` is the cost that the chunks share out, and `rereading` that of what each of them reads in full.
    #[doc(hidden)]
    pub fn overhead(
        prices: Prices,
        length: u64,
        size: u64,
        halo: [u64; 2],
        nodes: usize,
        work: f64,
        rereading: f64,
    ) -> f64 {
        let count = length.div_ceil(size) as f64;
        let window = length.min(size + halo[0] + halo[1]) as f64;
        let overlap = if halo == [0, 0] {
            0.0
        } else {
            count * window / length.max(1) as f64 - 1.0
        };
        work * overlap.max(0.0) + (count - 1.0).max(0.0) * (rereading + relaunching(prices, nodes))
    }
}

/// The units in a chunk at the sizes to plan for, and the expression that they follow unless they are fixed.
fn size_of(site: &Site, body: &Graph) -> Result<(u64, Option<Dim>)> {
    let Some(text) = site.text("size") else {
        return Ok((site.positive("size", None)? as u64, None));
    };
    let size: Dim = text.parse().map_err(|error: Error| error.within("in `size`"))?;
    ensure!(
        size.is_at_least(&1.into()),
        "`size` must be at least 1 at all sizes, as `max(1, ...)` is"
    );
    let planned = size.at(body.sizes()).unwrap_or(1).clamp(1, i32::MAX.into());
    Ok((planned as u64, Some(size).filter(|size| size.fixed().is_none())))
}

fn kept_of(site: &Site) -> Result<Option<Kept>> {
    let [operands, results] = ["operand_leads", "result_leads"].map(|name| site.ints(name).unwrap_or_default());
    let Some(warm_up) = site.int("warm_up") else {
        ensure!(operands.is_empty() && results.is_empty(), "leads need `warm_up`");
        return Ok(None);
    };
    let is_small = |&number: &i64| i32::try_from(number).is_ok();
    let is_in_range = warm_up >= 0 && operands.iter().chain(&results).chain([&warm_up]).all(is_small);
    ensure!(is_in_range, "`warm_up` or a lead is out of range");
    Ok(Some(Kept::new(warm_up as u64, operands, results)))
}

fn chunked_rule(site: &Site) -> Facts {
    let (chunking, body) = Chunking::of(site)?;
    let whole = |value| chunking.type_at(body.type_of(value), &chunking.length);
    for (slot, &input) in chunking.windows(body).iter().enumerate() {
        let outer = site.input(slot)?;
        let inner = body.type_of(input);
        let mut shape = whole(input).shape.to_vec();
        // A walk that keeps its halos reads an operand of any length.
        if let Some((axis, _)) = chunking
            .cut(inner)
            .filter(|_| chunking.kept.is_some() && outer.rank() == inner.rank())
        {
            shape[axis] = outer.shape[axis].clone();
        }
        let is_alike = outer.dtype == inner.dtype && agree(site, &outer.shape, &shape);
        ensure!(
            is_alike && chunking.cut(inner).is_some(),
            "type mismatch: {inner} is no chunk of {outer}"
        );
    }
    Ok(body.outputs()[..chunking.parts.len()]
        .iter()
        .map(|&output| whole(output).into())
        .collect())
}

fn chunked_cost(site: &Site) -> Option<f64> {
    let (chunking, body) = Chunking::of(site).ok()?;
    let [length, window] = [&chunking.length, &chunking.window()].map(|dim| dim.at(site.sizes()));
    let trip = Trip::of(site, body)?;
    if chunking.kept.is_some() {
        return Some(trip.times(chunking.trips(length?.max(0) as u64) as f64, site.prices()));
    }
    let Trip {
        work,
        launches,
        whole,
        matrices,
        kernels,
    } = trip;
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
                site.prices().rereading(whole, matrices),
            ),
    )
}
