//! Rotary position embeddings. Each runs over its operand.

use crate::prelude::*;

const ATTRS: Signature = &[
    ("interleaved", Int),
    ("num_heads", Int),
    ("rotary_embedding_dim", Int),
    ("is_packed_batching", Int),
    ("scale", Float),
];

const fn rotary(name: &'static str, least_operands: usize) -> OpDef {
    OpDef::new(name, least_operands..=4, |site| {
        site.at_least(0, 3).and_then(|_| like_first(site))
    })
    .may_overwrite(&[0])
    .flops(per_input::<3>)
}

register_op!(
    rotary("RotaryEmbedding", 3)
        .since(23)
        .takes(&[
            FLOAT32.and(&[F16, BF16]),
            FLOAT32.and(&[F16, BF16]),
            FLOAT32.and(&[F16, BF16]),
            INT64
        ])
        .attrs(ATTRS.split_at(3).0)
        .axes(|site| rotary_axes(site, if site.operand(3).is_some() { &[3] } else { &[1, 2] }))
        .kernel(|site| { in_floats(site, |call| run(call, 1, 3)) }),
    rotary("com.microsoft.RotaryEmbedding", 4)
        .takes(&[ALL_FLOATS, ANY, ALL_FLOATS])
        .attrs(ATTRS)
        .axes(|site| rotary_axes(site, &[1]))
        .kernel(|site| {
            super::refuse(site, &[], &["is_packed_batching"])?;
            in_floats(site, |call| run(call, 2, 1))
        }),
);

/// The axes of a node whose operands in the slots `placing` give each token its position, or its angles.
fn rotary_axes(site: &Site, placing: &[usize]) -> Axes {
    let x = site.at_least(0, 3)?;
    if site.flag("is_packed_batching", false) {
        return Ok(Vec::new());
    }
    let mut axes = Vec::new();
    if x.rank() == 4 && site.int("num_heads") <= Some(0) {
        axes.push(carried(site, 1, 1));
    }
    let places = site.input(placing[0])?;
    // Position ids have a batch and a sequence, and angles have pairs too.
    let is_by_token = places.rank() == 1 + placing.len();
    let is_listed =
        |own, axis: usize| is_by_token && placing.iter().all(|&slot| has_length(site, slot, own, &x.shape[axis]));
    if is_listed(0, 0) {
        axes.push(carried(site, 0, 0).cutting(site, placing.iter().copied(), 0));
    } else if places.elements() == 1 || (is_by_token && places.shape[0] == 1) {
        axes.push(carried(site, 0, 0));
    }
    let tokens = x.rank() - 2;
    if is_listed(1, tokens) {
        axes.push(carried(site, tokens, tokens).cutting(site, placing.iter().copied(), 1));
    }
    Ok(axes)
}

/// The angles by which pairs of elements turn, with a row for each position.
pub(super) struct Rotation<'a> {
    cosines: &'a [f32],
    sines: &'a [f32],
    row: usize,
    pairs: usize,
    is_interleaved: bool,
}

impl<'a> Rotation<'a> {
    /// The rotation of heads of this size, with its cosines in `slot` and its sines in the next.
    pub fn new(call: &Call<'a>, slot: usize, interleaved: &str, size: usize) -> Result<Self> {
        let site = call.site();
        let cosines = call.input(slot)?;
        let sines = call.input(slot + 1)?;
        let row = cosines.shape().last().copied().unwrap_or(0);
        let pairs = site
            .int("rotary_embedding_dim")
            .filter(|&turned| turned > 0)
            .map_or(row, |turned| turned as usize / 2);
        let fits = cosines.shape() == sines.shape() && (1..=row.min(size / 2)).contains(&pairs);
        ensure!(
            fits,
            "shape mismatch: {} and {} cannot turn heads of size {size}",
            cosines.ty(),
            sines.ty()
        );
        Ok(Self {
            cosines: cosines.elements(),
            sines: sines.elements(),
            row,
            pairs,
            is_interleaved: site.flag(interleaved, false),
        })
    }

    pub fn apply(&self, position: i64, head: &mut [f32]) -> Result<()> {
        let positions = self.cosines.len() / self.row;
        ensure!(
            (0..positions as i64).contains(&position),
            "the position {position} is not among the {positions} with angles"
        );
        for (pair, at) in (position as usize * self.row..).take(self.pairs).enumerate() {
            let (a, b) = if self.is_interleaved {
                (2 * pair, 2 * pair + 1)
            } else {
                (pair, self.pairs + pair)
            };
            let cos = self.cosines[at];
            let sin = self.sines[at];
            (head[a], head[b]) = (cos * head[a] - sin * head[b], sin * head[a] + cos * head[b]);
        }
        Ok(())
    }
}

fn run(call: &mut Call, cosines: usize, positions: usize) -> Result<()> {
    let shape = call.shape(0);
    let positions = call.operand(positions);
    let (heads, length, size) = match (&shape[..], call.site().int("num_heads").filter(|&heads| heads > 0)) {
        (&[_, heads, length, size], _) => (heads, length, size),
        (&[_, length, hidden], heads) => {
            let size = heads.map_or(2 * call.input(cosines)?.shape().last().unwrap_or(&0), |heads| {
                hidden / heads as usize
            });
            ensure!(
                size > 0 && hidden.is_multiple_of(size),
                "shape mismatch: {hidden} elements make no whole heads"
            );
            (hidden / size, length, size)
        }
        _ => bail!("shape mismatch: the operand needs rank 3 or 4"),
    };
    let rotation = Rotation::new(call, cosines, "interleaved", size)?;
    let rows = positions.map_or(rotation.cosines.len() / rotation.row, Operand::count);
    ensure!(
        [1, length, shape[0] * length].contains(&rows),
        "shape mismatch: there are {rows} positions for {shape:?}"
    );
    for (index, head) in call.output(0)?.chunks_mut(size).enumerate() {
        let step = if shape.len() == 4 { index } else { index / heads } % length;
        let row = (index / (heads * length) * length + step) % rows;
        let position = match positions {
            // A single position is that of the first step.
            Some(start) if start.shape().len() < 2 && rows == 1 => start.get::<i64>(0).saturating_add(step as i64),
            Some(positions) => positions.get(row),
            None => row as i64,
        };
        rotation.apply(position, head)?;
    }
    Ok(())
}
