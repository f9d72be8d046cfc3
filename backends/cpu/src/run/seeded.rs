//! Values for inputs and weights that come without any.
//!
//! Each is drawn from its own name and the seed, within a range that suits the nodes that read it: indices stay within
//! their tables, and activations stay near 1 however deep the network is.

use lowtide_core::analysis::{Analyses, Uses};
use lowtide_core::ir::{DType, Graph, Tensor, ValueId};
use lowtide_core::op::{Lane, Site};
use lowtide_core::{Result, Settings};
use lowtide_formats::limits::require_available;
use oorandom::Rand32;

use super::memory::Block;
use super::values::width;
use crate::profile::StableHash;

/// How far a value is followed through nodes that only hand it on.
const MAX_FOLLOWED: usize = 64;
const PIECE: usize = 1024;

/// What a reader needs of a value. The earlier kinds are the more binding.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Need {
    /// To be an index into this many.
    Index(u64),
    /// To be near 1, and so positive: a scale, a variance, a divisor or a mask.
    NearOne,
    /// To keep a sum of this many products near 1.
    Factor(f64),
    /// To be like an activation.
    Signal,
}

pub(super) fn seeded(graph: &Graph, values: &[ValueId], seed: u64) -> Result<Vec<Tensor>> {
    require_available(values.iter().map(|&value| graph.bytes(value)).sum(), "seeded values")?;
    let settings = Settings::default();
    let analyses = Analyses::new(graph, &settings);
    values
        .iter()
        .map(|&value| draw(graph, value, need(&analyses, value), seed))
        .collect()
}

fn need(analyses: &Analyses, value: ValueId) -> Option<Need> {
    let graph = analyses.graph();
    let uses = analyses.get::<Uses>();
    let mut followed = vec![value];
    let mut needs = Vec::new();
    let mut next = 0;
    while let Some(&value) = followed.get(next).filter(|_| next < MAX_FOLLOWED) {
        next += 1;
        for site in uses.readers(value).iter().map(|&reader| graph.site(reader)) {
            let node = site.node();
            for (slot, _) in node.reads().filter(|&(_, read)| read == value) {
                needs.extend(need_of(&site, slot));
                for body in node.bodies.values() {
                    let capture = slot
                        .checked_sub(node.inputs.len())
                        .and_then(|index| body.captures().get(index));
                    let inner = capture.or(body
                        .inputs()
                        .get(slot)
                        .filter(|_| body.inputs().len() == node.inputs.len()));
                    needs.extend(inner.and_then(|&inner| need(&Analyses::new(body, analyses.settings()), inner)));
                }
                // A loop gathers its window of the indices.
                let picks_integers = node.op == "Gather" && graph.type_of(value).dtype.is_integer();
                let hands_on = site.may_view() || picks_integers || ["Cast", "Tile"].contains(&&*node.op);
                if node.op == "Concat" || (slot == 0 && hands_on) {
                    followed.extend(node.results().map(|(_, result)| result));
                }
            }
        }
    }
    needs.into_iter().reduce(|a, b| if b < a { b } else { a })
}

fn need_of(site: &Site, slot: usize) -> Option<Need> {
    let shape = |slot| -> Option<Vec<u64>> {
        site.input(slot)
            .ok()?
            .shape
            .iter()
            .map(|dim| Some(dim.at(site.sizes())? as u64))
            .collect()
    };
    let first = shape(0)?;
    let own = shape(slot)?;
    let along = |shape: &[u64], axis: i64| shape.get(axis.rem_euclid(shape.len().max(1) as i64) as usize).copied();
    let product = |sizes: &[u64]| sizes.iter().map(|&size| size as f64).product::<f64>();
    let is_integer = site.input(slot).ok()?.dtype.is_integer();
    Some(match (site.node().op.as_str(), slot) {
        ("Gather" | "GatherElements" | "ScatterElements" | "Scatter", 1) => {
            Need::Index(along(&first, site.int("axis").unwrap_or(0))?)
        }
        ("GatherND" | "ScatterND", 1) => {
            let indexed = first
                .iter()
                .skip(site.int("batch_dims").unwrap_or(0) as usize)
                .take(*own.last()? as usize);
            Need::Index(*indexed.min()?)
        }
        ("SoftmaxCrossEntropyLoss" | "NegativeLogLikelihoodLoss", 1) => Need::Index(*first.get(1)?),
        ("RotaryEmbedding", 3) => Need::Index(*shape(1)?.first()?),
        ("TensorScatter", 2) => Need::Index(1),
        ("Cast", 0) if is_integer && !site.output(0)?.dtype.is_integer() => Need::NearOne,
        ("Sqrt" | "Log" | "Reciprocal" | "Pow", 0) | ("Div" | "QuantizeLinear" | "DequantizeLinear", 1)
            if !is_integer =>
        {
            Need::NearOne
        }
        (op, 1 | 4) if op.ends_with("Normalization") => Need::NearOne,
        ("Conv", 1) => Need::Factor(product(own.get(1..)?) / 1.5),
        ("ConvTranspose", 1) => Need::Factor(product(&own) / *own.get(1)? as f64),
        ("Gemm", 0 | 1) => Need::Factor(along(&first, site.int("transA").map_or(1, |flag| 1 - flag))? as f64),
        ("MatMul", _) => Need::Factor(*first.last()? as f64),
        ("Mul", _)
            if own.iter().filter(|&&size| size > 1).count() <= 1 && site.output(0)?.rank() > 1 && !is_integer =>
        {
            Need::NearOne
        }
        ("Gather", 0) => Need::Signal,
        _ => return None,
    })
}

/// The range to draw from. Integers are rounded down.
fn range(graph: &Graph, value: ValueId, need: Option<Need>) -> (f64, f64) {
    let ty = graph.type_of(value);
    let is_input = graph.inputs().contains(&value);
    let with_deviation = |deviation: f64| (-deviation * 3_f64.sqrt(), deviation * 3_f64.sqrt());
    let largest = 2_f64.powi(ty.dtype.bits() as i32 - 1);
    match (ty.dtype, need) {
        (DType::Bool, _) => (0.0, 2.0),
        (_, Some(Need::Index(count))) => (0.0, (count as f64).min(largest)),
        (DType::U8, _) => (0.0, 256.0),
        (DType::I8, _) => (-128.0, 128.0),
        (dtype, Some(Need::NearOne)) if dtype.is_integer() => (1.0, 2.0),
        (dtype, _) if dtype.is_integer() => (1.0, 9.0),
        (_, Some(Need::NearOne)) => (0.8, 1.2),
        _ if is_input => with_deviation(1.0),
        (_, Some(Need::Factor(terms))) => with_deviation(terms.max(1.0).sqrt().recip()),
        (_, Some(Need::Signal)) => with_deviation(0.5),
        (_, None) => with_deviation(0.05),
    }
}

fn draw(graph: &Graph, value: ValueId, need: Option<Need>, seed: u64) -> Result<Tensor> {
    let mut hash = StableHash::new();
    hash.add(graph.name_of(value).as_bytes());
    let mut random = Rand32::new_inc(seed, hash.0);
    let (low, high) = range(graph, value, need);
    let ty = graph.type_of(value);
    let mut block = Block::new(graph.bytes(value) as usize)?;
    if ty.dtype.lane().is_none() {
        // With the top bit of its exponent clear, a narrow float is small and finite.
        let mask = if ty.dtype.bits() < 8 { 0xff } else { 0xbf };
        block.bytes().fill_with(|| random.rand_u32() as u8 & mask);
    } else {
        let mut numbers = [0.0; PIECE];
        let round = if ty.dtype.is_float() {
            |number| number
        } else {
            f64::floor
        };
        for piece in block.bytes().chunks_mut(PIECE * width(ty.dtype)) {
            numbers.fill_with(|| round(low + (high - low) * f64::from(random.rand_float())));
            f64::store(&numbers, ty.dtype, piece);
        }
    }
    block.into_tensor(
        ty.dtype,
        ty.shape
            .iter()
            .map(|dim| dim.at(graph.sizes()).unwrap_or(0) as usize)
            .collect(),
    )
}
