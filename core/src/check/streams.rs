//! Proves that the chunks of a tiled node that [keeps its halos](Kept) add up to its body, run once on the whole operands.
//!
//! On the trip at unit `first`, a value that is cut at a pace `p` is shown to be a [`Stream`]: the elements of its whole
//! from `p * first + lead` on. Those beyond the whole's ends are junk, or else a known fill. The inputs are so by definition.
//!
//! A [`Keep`](crate::op::Keep) reaches back over what earlier trips gave, which is all of the whole if its piece started
//! no later than the whole does. A sliding window needs the fill that its op pads with, and no padding of its own. Any
//! other node needs its operands in step. The ops' [axes](Site::axes) are taken on trust.

use super::untile::copy_weights;
use super::windows::{Cut, require_proportion};
use crate::ir::{Dim, Editor, Graph, IdMap, NodeId, Output, Sizes, Type, ValueId, ValueMap};
use crate::op::{Axis, Halo, Keep, Kept, Part, Site, Tiling, UNPADDED};
use crate::{Result, bail, ensure};

#[derive(Clone)]
struct Stream {
    cut: Cut,
    pace: i128,
    lead: i128,
    /// The elements that it has on each trip.
    length: i128,
    fill: Option<f64>,
}

struct Streams<'a> {
    tiling: &'a Tiling,
    kept: &'a Kept,
    body: &'a Graph,
    /// `None` for a value that is whole.
    streams: IdMap<ValueId, Option<Stream>>,
}

/// Adds the body's nodes at full length, checks each against its stream, and gives the outputs.
///
/// `operands` stand for the body's windows and then for its captures. Nothing stands for `first` or a state, so only a
/// node that keeps a halo can read those.
pub(super) fn widen(
    edit: &mut Editor,
    tiling: &Tiling,
    body: &Graph,
    operands: &[ValueId],
    stem: &str,
) -> Result<Vec<ValueId>> {
    let Some(kept) = &tiling.kept else {
        bail!("no halo is kept")
    };
    let windows = &body.inputs()[..kept.operand_leads.len()];
    let captures = &operands[operands.len() - body.captures().len()..];
    let mut values: ValueMap = body.captures().iter().copied().zip(captures.iter().copied()).collect();
    copy_weights(edit, body, &mut values);
    let mut this = Streams {
        tiling,
        kept,
        body,
        streams: body.value_map(None),
    };
    for ((&window, &operand), &lead) in windows.iter().zip(operands).zip(&kept.operand_leads) {
        let stream = this.stream(window, edit.graph().type_of(operand), lead.into())?;
        ensure!(
            this.is_one_chunk(&stream),
            "`{}` is not one chunk long",
            body.name_of(window)
        );
        this.streams[window] = Some(stream);
        values.insert(window, operand);
    }

    for (id, node) in body.nodes() {
        let blame = |error: crate::Error| error.within(format!("at `{}`", body.label(id)));
        if let Some(keep) = body.site(id).keep() {
            let (piece, window) = this.follow_keep(id, keep).map_err(blame)?;
            values.insert(window, values[piece]);
            continue;
        }
        let mut whole = body.mapped_node(id, &values)?;
        whole.attrs.remove(UNPADDED);
        let named = |output: &Option<ValueId>| match *output {
            Some(value) => Output::from(format!("{stem}/{}", body.name_of(value)).as_str()),
            None => Output::from(""),
        };
        let copy = edit.push(whole, node.outputs().iter().map(named))?;
        this.follow(id, &edit.graph().site(copy)).map_err(blame)?;
        values.insert_results(node, edit.graph().node(copy));
    }
    this.require_cover()?;
    Ok(body.outputs()[..tiling.parts.len()]
        .iter()
        .map(|&output| values[output])
        .collect())
}

impl Streams<'_> {
    /// The stream that a value is, if its type is that of a window on `whole`.
    fn stream(&self, value: ValueId, whole: &Type, lead: i128) -> Result<Stream> {
        let ty = self.tiling.type_at(self.body.type_of(value), &self.tiling.chunk());
        let cut = self.tiling.cut(self.body.type_of(value));
        let Some((axis, pace)) = cut.filter(|_| (ty.dtype, ty.rank()) == (whole.dtype, whole.rank())) else {
            bail!("{ty} is no window on {whole}")
        };
        let simplest = |dim: &Dim| dim.assuming(self.body.least_sizes());
        let mut others = (0..ty.rank()).filter(|&other| other != axis);
        let is_alike = others.all(|other| simplest(&ty.shape[other]) == simplest(&whole.shape[other]));
        let Some(length) = ty.shape[axis].fixed().filter(|_| is_alike) else {
            bail!("{ty} is no window on {whole}")
        };
        let cut = Cut {
            axis,
            pace,
            extent: simplest(&whole.shape[axis]),
            wrong: [0, 0],
        };
        Ok(Stream {
            pace: cut.fixed_pace()?.into(),
            cut,
            lead,
            length: length.into(),
            fill: None,
        })
    }

    fn is_one_chunk(&self, stream: &Stream) -> bool {
        stream.length == stream.pace * i128::from(self.tiling.size)
    }

    /// Whether the trips give all of the whole's start.
    fn starts_in_time(&self, stream: &Stream) -> bool {
        stream.lead <= stream.pace * i128::from(self.kept.warm_up)
    }

    /// Notes the window of a node that keeps a halo, and gives its piece and that window.
    fn follow_keep(&mut self, id: NodeId, keep: Keep) -> Result<(ValueId, ValueId)> {
        let body = self.body;
        let node = body.node(id);
        let (Some(state), Some(piece), Some(window)) = (node.operand(0), node.operand(1), node.output(1)) else {
            bail!("it gives no window")
        };
        let Some(stream) = self.streams[piece]
            .clone()
            .filter(|stream| stream.cut.axis == keep.axis)
        else {
            bail!("`{}` is not cut along axis {}", body.name_of(piece), keep.axis)
        };
        let first = self.kept.operand_leads.len();
        let position = body.inputs()[first + 1..].iter().position(|&input| input == state);
        let update = position.map(|position| body.outputs()[self.tiling.parts.len() + position]);
        let keeper = update.and_then(|update| Some((update, body.node(body.producer(update)?))));
        let is_carried = keeper.is_some_and(|(update, keeper)| {
            (&keeper.op, &keeper.attrs, &keeper.inputs, keeper.output(0))
                == (&node.op, &node.attrs, &node.inputs, Some(update))
        });
        ensure!(is_carried, "its state is not what it kept on the last trip");
        let Some(rows) = body.type_of(state).shape[keep.axis].fixed() else {
            bail!("its state has no fixed length")
        };
        ensure!(self.is_one_chunk(&stream), "its piece is not one chunk long");
        ensure!(rows == 0 || self.starts_in_time(&stream), "the warm-up is too short");

        let lead = stream.lead - i128::from(rows);
        if keep.fill.is_some() {
            let extent = node.operand(3).and_then(|extent| body.fact(extent).dims()?.pop());
            let knows_its_place = (i128::from(keep.pace), i128::from(keep.lead)) == (stream.pace, lead)
                && node.operand(2) == Some(body.inputs()[first])
                && extent.is_some_and(|extent| extent.assuming(body.least_sizes()) == stream.cut.extent);
            ensure!(knows_its_place, "it fills other elements than those beyond the ends");
        }
        self.streams[window] = Some(Stream {
            lead,
            length: stream.length + i128::from(rows) - i128::from(keep.drop),
            fill: keep.fill,
            ..stream
        });
        Ok((piece, window))
    }

    /// Finds the streams of a node's results. `whole` is the same node at full length, with its padding.
    fn follow(&mut self, id: NodeId, whole: &Site) -> Result<()> {
        let site = self.body.site(id);
        let node = site.node();
        ensure!(
            site.is_pure() && node.claims.workspace == 0,
            "it is not pure, or claims a workspace"
        );
        let operands: Vec<_> = node
            .reads()
            .filter_map(|(_, value)| self.streams[value].clone())
            .collect();
        let unpadded = site.int(UNPADDED);
        if operands.is_empty() && unpadded.is_none() {
            return Ok(());
        }
        let mut results = Vec::new();
        for (index, value) in node.results() {
            let Some(ty) = whole.output(index) else {
                bail!("it lacks an output")
            };
            results.push(self.stream(value, ty, 0)?);
        }
        let is_cut_along = |axis: &Axis| {
            let cut = |value| self.streams[value].as_ref().map(|stream: &Stream| stream.cut.axis);
            let mut outputs = node.results().zip(&results);
            axis.shape_list.is_none()
                && node
                    .reads()
                    .all(|(slot, value)| axis.operands.get(slot).copied().flatten() == cut(value))
                && outputs.all(|((index, _), result)| axis.outputs.get(index) == Some(&Part::Along(result.cut.axis)))
        };
        let Some(axis) = whole.axes().into_iter().find(is_cut_along) else {
            bail!("it is not cut along an axis that {} has", node.op)
        };
        match axis.halo {
            Some(halo) => slide(&operands, &mut results, &axis, halo, unpadded, self.body.least_sizes())?,
            None if unpadded.is_some() => bail!("it has no padding to leave out"),
            None => self.keep_in_step(&operands, &mut results)?,
        }
        for ((_, value), result) in node.results().zip(results) {
            self.streams[value] = Some(result);
        }
        Ok(())
    }

    /// Gives their leads to the results of a node that works on blocks: the least that is whole in all it cuts.
    fn keep_in_step(&self, operands: &[Stream], results: &mut [Stream]) -> Result<()> {
        let cuts = |streams: &[Stream]| streams.iter().map(|stream| stream.cut.clone()).collect::<Vec<_>>();
        require_proportion(self.body.sizes(), &cuts(operands), &cuts(results))?;
        let paces = operands.iter().chain(&*results).map(|stream| stream.pace);
        let blocks_per_unit = paces.fold(0, num_integer::gcd);
        let Some(first) = operands.first() else {
            bail!("nothing is cut")
        };
        let [lead, length] = [first.lead, first.length].map(|elements| elements / (first.pace / blocks_per_unit));
        for result in results.iter_mut() {
            result.lead = lead * (result.pace / blocks_per_unit);
        }
        for stream in operands.iter().chain(&*results) {
            let block = stream.pace / blocks_per_unit;
            ensure!(
                (stream.lead, stream.length) == (lead * block, length * block),
                "its operands and results are not in step"
            );
        }
        Ok(())
    }

    /// Checks that the outputs' streams are what the tiling says, and run through all of their wholes.
    fn require_cover(&self) -> Result<()> {
        let outputs = self.body.outputs().iter().zip(&self.tiling.parts);
        for ((&output, &part), &lead) in outputs.zip(&self.kept.result_leads) {
            let covers = self.streams[output].as_ref().is_some_and(|stream| {
                let extent = (&stream.cut.pace * &self.tiling.length).assuming(self.body.least_sizes());
                (part, i128::from(lead), extent)
                    == (Part::Along(stream.cut.axis), stream.lead, stream.cut.extent.clone())
                    && lead >= 0
                    && self.is_one_chunk(stream)
                    && self.starts_in_time(stream)
            });
            ensure!(
                covers,
                "the pieces of `{}` do not add up to it",
                self.body.name_of(output)
            );
        }
        Ok(())
    }
}

/// Gives their leads to the results of a node whose window slides over its operand.
fn slide(
    operands: &[Stream],
    results: &mut [Stream],
    axis: &Axis,
    halo: Halo,
    unpadded: Option<i64>,
    least: &Sizes,
) -> Result<()> {
    let [operand] = operands else {
        bail!("a window slides over one operand")
    };
    let [stride, growth, before] = [halo.stride, halo.growth, halo.reach[0]].map(i128::from);
    let is_unpadded = axis.padding.is_some() && unpadded == Some(operand.cut.axis as i64);
    ensure!(is_unpadded || unpadded.is_none(), "it has no such padding to leave out");
    let lead = operand.lead + before;
    for result in results {
        let [from, to] = [&operand.cut.extent, &result.cut.extent];
        let length_within = match axis.padding {
            Some(padding) => ((from - padding.span as i64) / halo.stride as i64 + 1) * halo.stride as i64,
            None => from * halo.growth as i64,
        };
        let stays_within =
            halo.reach == [0, 0] && length_within.assuming(least) == (to * halo.stride as i64).assuming(least);
        match axis.padding.filter(|_| is_unpadded) {
            _ if stays_within => {}
            Some(padding) if operand.fill == Some(padding.fill) => {}
            Some(padding) => bail!("its operand is not filled with {}", padding.fill),
            None => bail!("its windows reach beyond the ends of the whole, where a piece has junk"),
        }
        let is_in_step = stride > 0 && lead % stride == 0 && operand.pace * growth == result.pace * stride;
        ensure!(is_in_step, "its operand is not in step with its stride");
        let needed = axis
            .padding
            .map(|padding| (result.length - 1) * stride + i128::from(padding.span));
        ensure!(needed <= Some(operand.length), "its operand is too short");
        result.lead = lead / stride * growth;
    }
    Ok(())
}
