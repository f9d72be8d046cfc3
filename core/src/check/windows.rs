//! Proves that the chunks of a tiled node add up to its body, run once on the whole operands.
//!
//! Take any window, from unit `start` to unit `end` of an axis that is `length` units long. Each value of the body is
//! shown to be one [`Piece`] of the value that the whole run has in its place. One that is cut at a pace `p` is the
//! whole without its first `p * start` and its last `p * (length - end)` elements, but for some wrong ones at an edge
//! that is not also the whole's. The inputs are so by definition, and each node keeps it so if its cuts are one of its
//! op's [axes](Site::axes). Those are taken on trust.
//!
//! The chunks partition the units, and a window holds its chunk and its halo. So a joined output is right if the
//! halo takes in the wrong elements, and a total is if the windows partition what is added up.
//!
//! All of this is done on symbolic dimensions, so it holds at every size at which the whole can run.

use std::collections::BTreeSet;

use crate::ir::{Dim, Graph, IdMap, Known, NodeId, Sizes, Type, ValueId};
use crate::op::{Axis, Halo, Part, Site, Tiling};
use crate::{Error, Result, bail, ensure};

/// What a value of the body is of its whole.
#[derive(Clone, PartialEq)]
enum Piece {
    /// All of it.
    Whole,
    /// A stretch of it.
    Cut(Cut),
    /// One window's term of it.
    Total(Part),
    /// Known integers that follow the window's length. They are good for a list of a shape, and for nothing else.
    Sizes,
}

#[derive(Clone, PartialEq)]
pub(super) struct Cut {
    pub axis: usize,
    pub pace: Dim,
    /// The length of the whole along the axis.
    pub extent: Dim,
    /// How many elements may be wrong at the start and at the end, for want of their neighbours.
    pub wrong: [u64; 2],
}

impl Cut {
    pub fn fixed_pace(&self) -> Result<u64> {
        let pace = self
            .pace
            .fixed()
            .and_then(|pace| u64::try_from(pace).ok())
            .filter(|&pace| pace > 0);
        pace.ok_or_else(|| Error::new(format!("a halo needs a fixed pace, not {}", self.pace)))
    }

    /// Whether both are as many units long, at every size.
    fn keeps_pace_with(&self, other: &Self) -> bool {
        let product = &self.extent * &other.pace;
        !product.is_unnamed() && product == &other.extent * &self.pace
    }
}

/// The pieces of the values of one body, as far as its nodes have been followed.
pub(super) struct Windows<'a> {
    tiling: &'a Tiling,
    body: &'a Graph,
    pieces: IdMap<ValueId, Piece>,
}

impl<'a> Windows<'a> {
    /// Starts at the body's inputs, which must be windows on operands of these types.
    pub fn new(tiling: &'a Tiling, body: &'a Graph, operands: &[&Type]) -> Result<Self> {
        let mut this = Self {
            tiling,
            body,
            pieces: body.value_map(Piece::Whole),
        };
        ensure!(!tiling.length.is_unnamed(), "the length of the axis is not known");
        ensure!(tiling.chunk().is_at_least(&1.into()), "a chunk may be empty");
        let is_borrowed = |&value: &ValueId| this.type_varies(value) || this.contents_vary(value);
        let is_taken = this.varies(&tiling.length) || body.captures().iter().chain(body.weights()).any(is_borrowed);
        ensure!(!is_taken, "`{}` names the window and something outside it", tiling.dim);
        for (&input, operand) in body.inputs().iter().zip(operands) {
            this.pieces[input] = Piece::Cut(this.cut(input, operand)?);
        }
        Ok(this)
    }

    /// Finds the pieces of a node's results. `whole` is the same node at full length.
    pub fn follow(&mut self, id: NodeId, whole: &Site) -> Result<()> {
        let node = self.body.node(id);
        let label = self.body.label(id);
        ensure!(self.body.site(id).is_pure(), "`{label}` is not pure");
        let is_known = node
            .results()
            .all(|(_, value)| self.body.fact(value).settled().is_some());
        if is_known {
            for (index, value) in node.results() {
                if self.contents_vary(value) {
                    self.pieces[value] = Piece::Sizes;
                    continue;
                }
                // It may be constant only because a window is short.
                let on_the_whole = whole.node().output(index).map(|result| whole.fact(result));
                ensure!(
                    on_the_whole == Some(self.body.fact(value)),
                    "`{label}` is another in a window than on the whole"
                );
            }
            return Ok(());
        }
        let reads_whole = node.reads().all(|(_, value)| self.pieces[value] == Piece::Whole);
        if reads_whole && !node.results().any(|(_, value)| self.type_varies(value)) {
            return Ok(());
        }
        if let Some((_, total)) = node
            .reads()
            .find(|&(_, value)| matches!(self.pieces[value], Piece::Total(_)))
        {
            bail!("`{label}` reads `{}` before it is added up", self.body.name_of(total));
        }

        let mut results = Vec::new();
        for (index, value) in node.results() {
            let Some(ty) = whole.output(index) else {
                bail!("`{label}` lacks an output")
            };
            let cut = if self.type_varies(value) {
                Some(self.cut(value, ty)?)
            } else {
                None
            };
            ensure!(
                cut.is_some() || self.are_equal(ty, self.body.type_of(value)),
                "`{label}` comes out as {ty} on the whole"
            );
            results.push(cut);
        }
        let Some(axis) = whole
            .axes()
            .into_iter()
            .find(|axis| self.is_cut_along(id, axis, &results))
        else {
            bail!("`{label}` is not cut along an axis that {} has", node.op)
        };
        self.carry(id, &axis, results)
            .map_err(|error| error.within(format!("at `{label}`")))
    }

    /// Checks that the outputs' pieces, put together as the tiling says, are their wholes.
    pub fn require_cover(&self) -> Result<()> {
        for (&output, &part) in self.body.outputs().iter().zip(&self.tiling.parts) {
            let name = self.body.name_of(output);
            match &self.pieces[output] {
                Piece::Cut(cut) if part == Part::Along(cut.axis) => {
                    self.require_joinable(cut)
                        .map_err(|error| error.within(format!("at `{name}`")))?;
                }
                Piece::Total(own) if *own == part => {}
                _ => bail!("the pieces of `{name}` are not combined as its op says"),
            }
        }
        Ok(())
    }

    fn varies(&self, dim: &Dim) -> bool {
        let mut plain = BTreeSet::new();
        let mut bounded = BTreeSet::new();
        dim.collect_names(&mut plain, &mut bounded);
        plain.contains(&self.tiling.dim) || bounded.contains(&self.tiling.dim)
    }

    /// A dimension in the form that it has wherever the body runs.
    fn simplest(&self, dim: &Dim) -> Dim {
        dim.assuming(self.body.least_sizes())
    }

    fn are_equal(&self, a: &Type, b: &Type) -> bool {
        let mut dims = a.shape.iter().zip(b.shape.iter());
        a.dtype == b.dtype && a.rank() == b.rank() && dims.all(|(a, b)| a == b || self.simplest(a) == self.simplest(b))
    }

    /// How many elements the units of the axis have beyond a value's own.
    fn shortfall(&self, cut: &Cut) -> Dim {
        self.simplest(&(&cut.pace * &self.tiling.length - &cut.extent))
    }

    fn type_varies(&self, value: ValueId) -> bool {
        self.body.type_of(value).shape.iter().any(|dim| self.varies(dim))
    }

    fn contents_vary(&self, value: ValueId) -> bool {
        matches!(&self.body.fact(value).known, Some(Known::Dims(dims)) if dims.iter().any(|dim| self.varies(dim)))
    }

    /// How a value is cut, if its type is that of a window on `whole`. No element of it is wrong yet.
    fn cut(&self, value: ValueId, whole: &Type) -> Result<Cut> {
        let ty = self.body.type_of(value);
        let mismatch = || {
            Error::new(format!(
                "`{}` is {ty}, which is no window on {whole}",
                self.body.name_of(value)
            ))
        };
        let (axis, pace) = self.tiling.cut(ty).ok_or_else(mismatch)?;
        let extent = whole.shape.get(axis).ok_or_else(mismatch)?.clone();
        let mut expected = whole.shape.to_vec();
        expected[axis] = &extent - &pace * (&self.tiling.length - self.tiling.window());
        if !self.are_equal(ty, &Type::new(whole.dtype, expected)) || !pace.is_at_least(&0.into()) {
            return Err(mismatch());
        }
        Ok(Cut {
            axis,
            pace: self.simplest(&pace),
            extent: self.simplest(&extent),
            wrong: [0, 0],
        })
    }

    /// Whether a node's operands, and the `results` that are not omitted, are cut just as `axis` says.
    fn is_cut_along(&self, id: NodeId, axis: &Axis, results: &[Option<Cut>]) -> bool {
        let node = self.body.node(id);
        let fits_operand = |(slot, value): (usize, ValueId)| {
            let along = axis.operands.get(slot).copied().flatten();
            match &self.pieces[value] {
                // The result's type follows from the list only if the list is known.
                _ if axis.shape_list.is_some_and(|(listed, _)| listed == slot) => {
                    self.body.fact(value).settled().is_some()
                }
                Piece::Whole => along.is_none(),
                Piece::Cut(cut) => along == Some(cut.axis),
                Piece::Total(_) | Piece::Sizes => false,
            }
        };
        let fits_result = |((index, _), cut): ((usize, ValueId), &Option<Cut>)| match (axis.outputs.get(index), cut) {
            (Some(&part), Some(cut)) => part == Part::Along(cut.axis),
            (Some(part), None) => !matches!(part, Part::Along(_)),
            (None, _) => false,
        };
        node.reads().all(fits_operand) && node.results().zip(results).all(fits_result)
    }

    /// Checks the paces of a node that is cut along `axis`, and notes the pieces of its results.
    fn carry(&mut self, id: NodeId, axis: &Axis, results: Vec<Option<Cut>>) -> Result<()> {
        let node = self.body.node(id);
        let mut operands = Vec::new();
        for (_, value) in node.reads() {
            if let Piece::Cut(cut) = &self.pieces[value] {
                operands.push(cut.clone());
            }
        }
        let joined: Vec<_> = results.iter().flatten().cloned().collect();
        if axis.halo.is_none() {
            require_proportion(self.body.sizes(), &operands, &joined)?;
        }
        for ((index, value), result) in node.results().zip(results) {
            self.pieces[value] = match (result, axis.halo) {
                (Some(cut), Some(halo)) => Piece::Cut(Cut {
                    wrong: wrong_after_slide(&operands, halo, &cut)?,
                    ..cut
                }),
                (Some(cut), None) => Piece::Cut(Cut {
                    wrong: wrong_in_blocks(&operands, &joined, &cut)?,
                    ..cut
                }),
                (None, halo) => {
                    ensure!(
                        halo.is_none() && self.is_partition(&operands),
                        "the windows do not count each term once"
                    );
                    Piece::Total(axis.outputs[index])
                }
            };
        }
        Ok(())
    }

    /// Whether each element of these operands, whose paces agree, is in just one window and right there.
    fn is_partition(&self, operands: &[Cut]) -> bool {
        self.tiling.halo == [0, 0]
            && operands.iter().all(|cut| cut.wrong == [0, 0])
            && operands.iter().any(|cut| self.shortfall(cut) == 0)
    }

    fn require_joinable(&self, cut: &Cut) -> Result<()> {
        let Tiling { length, halo, .. } = self.tiling;
        // Where the last unit is not full, every window comes out that much short.
        let missing = match self.shortfall(cut).fixed() {
            Some(0) if cut.wrong == [0, 0] => return Ok(()),
            Some(missing @ 0..) => missing as u64,
            None if self.simplest(length) == (&cut.extent - 1) / &cut.pace + 1 => cut.fixed_pace()? - 1,
            _ => bail!("{length} units of {} do not cover {} elements", cut.pace, cut.extent),
        };
        let pace = cut.fixed_pace()?;
        let needed = [cut.wrong[0], cut.wrong[1].saturating_add(missing)].map(|elements| elements.div_ceil(pace));
        ensure!(
            needed[0] <= halo[0] && needed[1] <= halo[1],
            "the halo is {halo:?}, but must be {needed:?}"
        );
        Ok(())
    }
}

/// Checks that the paces of a node without a halo are as its lengths are.
pub(super) fn require_proportion(sizes: &Sizes, operands: &[Cut], results: &[Cut]) -> Result<()> {
    let Some(lead) = results.first().or(operands.first()) else {
        bail!("nothing is cut")
    };
    let (in_step, others): (Vec<_>, Vec<_>) = operands.iter().partition(|cut| cut.keeps_pace_with(lead));
    // Lengths of two forms are tied only by an op that cannot run where they differ, as the operands of a sum of
    // products are. Whether it is that, and not a factor between them, shows at any one size.
    let is_tied = |cut: &Cut, other: &Cut| {
        let has_factor = |a: &Dim, b: &Dim| &(a / b) * b == *a;
        let [own, theirs] = [cut, other].map(|cut| cut.extent.at(sizes));
        let is_fixed = |cut: &Cut| cut.extent.fixed().is_some();
        let is_multiple = has_factor(&cut.extent, &other.extent) || has_factor(&other.extent, &cut.extent);
        cut.pace == other.pace && own == theirs && (!is_multiple || is_fixed(cut) || is_fixed(other))
    };
    let agrees = results.iter().all(|cut| cut.keeps_pace_with(lead))
        && others.iter().all(|cut| in_step.iter().any(|other| is_tied(cut, other)));
    ensure!(agrees, "the paces of the operands and results do not agree");
    Ok(())
}

/// The wrong elements of a result, where a window slides over the operands.
fn wrong_after_slide(operands: &[Cut], halo: Halo, result: &Cut) -> Result<[u64; 2]> {
    let mut wrong = [0, 0];
    for operand in operands {
        let pace = operand.fixed_pace()?;
        let is_in_step = pace.checked_rem(halo.stride) == Some(0)
            && (pace / halo.stride).checked_mul(halo.growth) == Some(result.fixed_pace()?);
        ensure!(
            is_in_step,
            "a pace of {pace} does not give one of {} at a stride of {}",
            result.pace,
            halo.stride
        );
        for (side, most) in wrong.iter_mut().enumerate() {
            let steps = operand.wrong[side]
                .saturating_add(halo.reach[side])
                .div_ceil(halo.stride);
            *most = steps.saturating_mul(halo.growth).max(*most);
        }
    }
    Ok(wrong)
}

/// The wrong elements of one of a node's `results`, where it works on blocks: the least that is whole in all it cuts.
fn wrong_in_blocks(operands: &[Cut], results: &[Cut], result: &Cut) -> Result<[u64; 2]> {
    let mut wrong = [0, 0];
    if operands.iter().all(|operand| operand.wrong == wrong) {
        return Ok(wrong);
    }
    let mut blocks_per_unit = 0;
    for cut in operands.iter().chain(results) {
        blocks_per_unit = num_integer::gcd(blocks_per_unit, cut.fixed_pace()?);
    }
    let result_block = result.fixed_pace()? / blocks_per_unit;
    for operand in operands {
        let operand_block = operand.fixed_pace()? / blocks_per_unit;
        for (side, most) in wrong.iter_mut().enumerate() {
            *most = operand.wrong[side]
                .div_ceil(operand_block)
                .saturating_mul(result_block)
                .max(*most);
        }
    }
    Ok(wrong)
}
