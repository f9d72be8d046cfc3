//! Attention in one op. Its kernels hold the scores of a few queries at a time.

mod expansions;
mod grouped;
mod multi_head;
mod rotary;
mod standard;

use crate::gemm::{Blend, Matrix, Multiply, matrices};
use crate::prelude::*;
use crate::softmax::{maximum, softmax};

/// How many queries are scored at a time.
const QUERIES: usize = 128;

/// The batch, heads, sequence and head size of an operand, which at rank 3 has the heads that `attr` says side by side.
fn head_dims(site: &Site, slot: usize, attr: &str) -> Result<[Dim; 4]> {
    if site.input(slot)?.rank() == 4 {
        return site.ranked(slot).cloned();
    }
    let [batch, length, hidden] = site.ranked(slot)?;
    let heads = site.positive(attr, None)?;
    Ok([
        batch.clone(),
        heads.into(),
        length.clone(),
        divided(site, hidden, heads)?,
    ])
}

/// The sizes of an attention. Each head of keys and values serves some heads of queries.
struct Sizes {
    batch: Dim,
    heads: Dim,
    shared_heads: Dim,
    queries: Dim,
    /// The keys, past ones included.
    keys: Dim,
    key_size: Dim,
    value_size: Dim,
}

impl Sizes {
    fn of(site: &Site, [q, k, v]: [[Dim; 4]; 3]) -> Result<Self> {
        let fits = agree(site, &[q[0].clone(), q[3].clone()], &[k[0].clone(), k[3].clone()])
            && agree(site, &k[..3], &v[..3])
            && k[1] != 0
            && !site.differ(&(&q[1] / &k[1] * &k[1]), &q[1]);
        ensure!(
            fits,
            "shape mismatch: queries {q:?}, keys {k:?} and values {v:?} do not fit each other"
        );
        let [batch, heads, queries, key_size] = q;
        let [_, shared_heads, keys, value_size] = v;
        Ok(Self {
            batch,
            heads,
            shared_heads,
            queries,
            keys,
            key_size,
            value_size,
        })
    }

    /// Checks the past keys and values in this slot and the next, and gives back how many there are.
    fn past(&self, site: &Site, slot: usize) -> Result<Dim> {
        ensure!(
            site.operand(slot).is_some() == site.operand(slot + 1).is_some(),
            "past keys and values go together"
        );
        let past = if site.operand(slot).is_some() {
            site.ranked::<4>(slot)?[2].clone()
        } else {
            0.into()
        };
        expect_shape(site, slot, &self.cache(&past, &self.key_size))?;
        expect_shape(site, slot + 1, &self.cache(&past, &self.value_size))?;
        Ok(past)
    }

    fn cache(&self, length: &Dim, size: &Dim) -> [Dim; 4] {
        [&self.batch, &self.shared_heads, length, size].map(Dim::clone)
    }

    fn scores(&self) -> [Dim; 4] {
        [&self.batch, &self.heads, &self.queries, &self.keys].map(Dim::clone)
    }

    /// The result with its heads side by side, the present keys and values, and the scores.
    fn facts(&self, dtype: DType) -> Vec<Fact> {
        vec![
            tensor(dtype, [&self.batch, &self.queries, &(&self.heads * &self.value_size)]),
            tensor(dtype, self.cache(&self.keys, &self.key_size)),
            tensor(dtype, self.cache(&self.keys, &self.value_size)),
            tensor(dtype, self.scores()),
        ]
    }

    fn flops(&self, site: &Site) -> Option<f64> {
        Some(work(site, &self.scores())? * work(site, &[(&self.key_size + &self.value_size) * 2 + 14])?)
    }

    fn kernel(&self, site: &Site, run: fn(&mut Call) -> Result<()>) -> Result<Kernel> {
        let scores = [self.queries.minimum(&(QUERIES as i64).into()), self.keys.clone()];
        Ok(in_floats(site, run)?.with_scratch(site, &Type::new(DType::F32, scores)))
    }
}

/// Refuses a node that has any of these operands, or sets any of these attributes.
fn refuse(site: &Site, operands: &[(usize, &str)], flags: &[&str]) -> Result<()> {
    let given = operands
        .iter()
        .filter(|(slot, _)| site.operand(*slot).is_some())
        .map(|(_, name)| name);
    match given.chain(flags.iter().filter(|name| site.int(name) > Some(0))).next() {
        Some(name) => bail!("there is no kernel for `{name}`"),
        None => Ok(()),
    }
}

/// Heads that lie side by side in the last axis of a dense operand from `start` on, as batch, head, sequence and size.
fn split_heads<'a>(x: &Operand<'a>, start: usize, heads: usize, size: usize) -> Operand<'a> {
    let strides = vec![x.strides()[0], size as isize, x.strides()[1], 1];
    x.window(start as isize, vec![x.shape()[0], heads, x.shape()[1], size], strides)
}

/// An operand of rank 3 or 4 as batch, head, sequence and size.
fn as_heads<'a>(x: &Operand<'a>, heads: usize) -> Operand<'a> {
    if let [_, _, hidden] = x.shape() {
        split_heads(x, 0, heads, hidden / heads)
    } else {
        x.clone()
    }
}

/// The past in `slot` followed by the new entries. They are written to `output`, which a node with a past must have.
fn extend_cache<'a>(call: &mut Call<'a>, slot: usize, new: Operand<'a>, output: usize) -> Result<Operand<'a>> {
    let shape = call.shape(output);
    let present = call.output::<f32>(output)?;
    if present.is_empty() {
        return Ok(new);
    }
    let mut past = call.operand(slot).map(Operand::reader);
    let mut reader = new.reader();
    for head in present.chunks_mut(shape[2] * shape[3]) {
        let (old, added) = head.split_at_mut(head.len() - new.shape()[2] * shape[3]);
        if let Some(past) = &mut past {
            past.read(old);
        }
        reader.read(added);
    }
    Ok(staged(present, &shape))
}

/// Whether the node gives its present keys or values, which no piece of the queries gives a part of.
fn has_present(site: &Site) -> bool {
    site.has_output(1) || site.has_output(2)
}

fn require_present(site: &Site, past: usize) -> Result<()> {
    let is_kept = site.operand(past).is_none() || (site.has_output(1) && site.has_output(2));
    ensure!(is_kept, "there is no kernel for a past without a present");
    Ok(())
}

/// The batch, head and position of a query.
type Query = [usize; 3];

/// The entries of a mask or bias for one query, once it is broadcast over batch, heads and queries.
fn row_of<'a>(mask: &'a Operand, query: Query) -> impl Iterator<Item = f32> + 'a {
    let last = mask.shape().len() - 1;
    let offsets = (0..last).rev().zip(query.iter().rev());
    let offset = offsets
        .map(|(axis, index)| (index % mask.shape()[axis]) as isize * mask.strides()[axis])
        .sum();
    mask.window(offset, vec![mask.shape()[last]], vec![1]).numbers()
}

fn add_bias(call: &Call, slot: usize, query: Query, scores: &mut [f32]) {
    let bias = call.operand(slot).into_iter().flat_map(|bias| row_of(bias, query));
    for (score, bias) in scores.iter_mut().zip(bias) {
        *score += bias;
    }
}

fn cap(site: &Site, scores: &mut [f32]) {
    if let Some(limit) = site
        .float("softcap")
        .filter(|limit| *limit > 0.0)
        .map(|limit| limit as f32)
    {
        for score in scores.iter_mut() {
            *score = (*score / limit).tanh() * limit;
        }
    }
}

/// Hides every key outside `start..end`.
fn show_only(scores: &mut [f32], start: i64, end: i64) {
    let [start, end] = [start, end].map(|bound| bound.clamp(0, scores.len() as i64) as usize);
    scores[..start].fill(f32::NEG_INFINITY);
    scores[end..].fill(f32::NEG_INFINITY);
}

/// Turns scores into weights. A query that sees no key has none.
fn normalize(scores: &mut [f32]) {
    if maximum(scores) == f32::NEG_INFINITY {
        scores.fill(0.0)
    } else {
        softmax(scores)
    }
}

/// Writes the first output. `weigh` turns the scaled scores of each query into weights.
fn attend(call: &mut Call, [q, k, v]: [Operand; 3], mut weigh: impl FnMut(&Call, Query, &mut [f32])) -> Result<()> {
    let [batch, heads, queries, key_size] = sizes(&q);
    let [_, shared_heads, keys, value_size] = sizes(&v);
    let scale = call
        .site()
        .float("scale")
        .filter(|scale| *scale != 0.0)
        .unwrap_or((key_size as f64).sqrt().recip());
    let is_merged = call.shape(0).len() == 3;
    let target = call.output::<f32>(0)?;
    let scores = call.scratch::<f32>(queries.min(QUERIES) * keys)?;
    let shared = matrices::<f32>(&k, &[batch, shared_heads]).zip(matrices(&v, &[batch, shared_heads]));
    let shared = shared.flat_map(|pair| std::iter::repeat_n(pair, heads / shared_heads));
    for (index, (q, (k, v))) in matrices(&q, &[batch, heads]).zip(shared).enumerate() {
        let item = index / heads;
        let head = index % heads;
        for start in (0..queries).step_by(QUERIES) {
            let rows = QUERIES.min(queries - start);
            f32::multiply(
                q.some_rows(start, rows),
                k.transposed(),
                Blend {
                    new: scale as f32,
                    old: 0.0,
                },
                scores,
                keys,
            );
            for row in 0..rows {
                weigh(call, [item, head, start + row], &mut scores[row * keys..][..keys]);
            }
            let (first, stride) = if is_merged {
                ((item * queries + start) * heads + head, heads)
            } else {
                (index * queries + start, 1)
            };
            if let Some(target) = target.get_mut(first * value_size..).filter(|target| !target.is_empty()) {
                f32::multiply(
                    Matrix::rows(scores, [rows, keys], keys),
                    v,
                    Blend::replacing(),
                    target,
                    stride * value_size,
                );
            }
        }
    }
    Ok(())
}
