//! Spells the body of a region in builtin ops: once for all the trips of a loop, or once for each stripe.
//!
//! A convolution can pad only as `SAME` or not at all. So one that must not pad its rows gets all its padding from a
//! `PAD`. That `PAD` also adds a row of the fill, and a `GATHER` puts this row in the place of each one beyond an edge.

use std::ops::Range;

use lowtide_core::ir::{IdMap, NodeId, Tensor, ValueId};
use lowtide_core::op::{Keep, UNPADDED};
use lowtide_core::{Result, bail, ensure};

use super::emitter::{Emitter, filled, shape_of};
use super::region::{Halo, Region, Stream};
use crate::format::carried;
use crate::ops::{self, PREFIX, SCALES, Slide, VALID};

/// What a node that is `unpadded` along one axis still pads.
struct Padding {
    margins: Vec<[i64; 2]>,
    fill: f64,
}

/// A halo that waits for the next trip.
pub(super) struct State {
    /// What it is on the first trip, and its quantization.
    pub first: (Tensor, Option<String>),
    pub value: ValueId,
    pub next: ValueId,
}

/// A value of the graph around a loop, which the loop reads.
pub(super) struct Capture {
    pub outer: ValueId,
    inner: ValueId,
    /// The rows that it reads, unless that is all of them.
    pub streams: Option<Vec<Stream>>,
}

pub(super) struct Trip<'a, 'e> {
    region: &'a Region<'a>,
    pub emitter: Emitter<'e>,
    /// The trips that the new nodes serve.
    trips: Range<usize>,
    /// What stands for each value of the body.
    values: IdMap<ValueId, Option<ValueId>>,
    /// The windows that have all the padding that their reader needs.
    is_padded: IdMap<ValueId, bool>,
    pub captures: Vec<Capture>,
    pub states: Vec<State>,
}

impl<'a, 'e> Trip<'a, 'e> {
    pub fn new(region: &'a Region<'a>, emitter: Emitter<'e>) -> Self {
        Self {
            region,
            emitter,
            trips: 0..0,
            values: region.body.value_map(None),
            is_padded: region.body.value_map(false),
            captures: Vec::new(),
            states: Vec::new(),
        }
    }

    /// Adds the nodes for these trips.
    pub fn run(&mut self, trips: Range<usize>) -> Result<()> {
        let body = self.region.body;
        self.trips = trips;
        self.values = body.value_map(None);
        self.is_padded = body.value_map(false);
        let halos = self.region.halos()?;
        for (id, _) in body.nodes() {
            let site = body.site(id);
            let added = match halos.iter().position(|halo| halo.node == id) {
                Some(position) => self.keep(&halos, position),
                None if site.is_constant() => Ok(()),
                None => self.step(id),
            };
            added.map_err(|error| error.within(format!("`{}`", body.label(id))))?;
        }
        Ok(())
    }

    /// What stands for a value of the body. The window on an operand is fetched only now, when it is needed.
    pub fn value(&mut self, value: ValueId) -> Result<ValueId> {
        if let Some(known) = self.values[value] {
            return Ok(known);
        }
        let Region { body, node, .. } = self.region;
        let capture = body.captures().iter().position(|&capture| capture == value);
        let data = body.fact(value).data();
        let new = match (self.window(value), capture, data) {
            (Some(stream), ..) => self.fetch(stream)?,
            (_, Some(position), _) => self.outer(node.captures[position], None),
            (.., Some(data)) => self.emitter.constant(data.clone(), carried::quantization(body, value)),
            _ => bail!("TFLite has nothing to stand for `{}`", body.name_of(value)),
        };
        self.values[value] = Some(new);
        Ok(new)
    }

    fn window(&self, value: ValueId) -> Option<&'a Stream> {
        let slot = self.region.body.inputs().iter().position(|&input| input == value)?;
        self.region.operands.get(slot)
    }

    /// A value of the graph around the region, of which these rows are read, or else all.
    fn outer(&mut self, value: ValueId, rows: Option<&Stream>) -> ValueId {
        if self.emitter.counter.is_none() {
            return value;
        }
        let known = self.captures.iter().position(|capture| capture.outer == value);
        let position = known.unwrap_or(self.captures.len());
        if known.is_none() {
            let graph = self.region.graph;
            let inner = self
                .emitter
                .edit
                .add_capture(graph.name_of(value), graph.fact(value).clone());
            carried::quantize(
                &mut self.emitter.edit,
                inner,
                carried::quantization(graph, value).as_deref(),
            );
            self.captures.push(Capture {
                outer: value,
                inner,
                streams: Some(Vec::new()),
            });
        }
        let Capture { inner, streams, .. } = &mut self.captures[position];
        match (streams.as_mut(), rows) {
            (Some(streams), Some(rows)) => streams.push(rows.clone()),
            _ => *streams = None,
        }
        *inner
    }

    /// Copies the rows of an operand. The nearest row stands in for one beyond its ends.
    fn fetch(&mut self, stream: &Stream) -> Result<ValueId> {
        let whole = self.outer(stream.whole, Some(stream));
        let first = stream.on(self.trips.start);
        if self.emitter.counter.is_none() && first.start >= 0 && first.end <= stream.extent as i64 {
            return self
                .emitter
                .view(whole, stream.axis, first.start as usize..first.end as usize);
        }
        let rows = |trip| {
            stream
                .on(trip)
                .map(|row| row.clamp(0, stream.extent as i64 - 1))
                .collect()
        };
        self.emitter
            .pick(whole, stream.axis, self.trips.clone().map(rows).collect())
    }

    fn padding(&self, id: NodeId) -> Result<Option<Padding>> {
        let site = self.region.body.site(id);
        if site.int(UNPADDED).is_none() {
            return Ok(None);
        }
        let margins = match Slide::of(&site)? {
            Some([rows, columns]) => Some(vec![[0, 0], rows.padding, columns.padding, [0, 0]]),
            None => ops::margins(&site),
        };
        Ok(margins.map(|margins| Padding {
            margins,
            fill: Slide::fill(&site).unwrap_or(0.0),
        }))
    }

    fn step(&mut self, id: NodeId) -> Result<()> {
        let body = self.region.body;
        let original = body.node(id);
        let (Some(first), &[Some(result)]) = (original.operand(0), original.outputs()) else {
            bail!("it must have an operand and one output")
        };
        ensure!(original.bodies.is_empty(), "the interpreter's loops cannot be nested");
        ensure!(original.op.starts_with(PREFIX), "TFLite has no op `{}`", original.op);
        let ty = self.region.type_of(result);
        let quantization = carried::quantization(body, result);
        let mut node = original.clone();
        for (slot, operand) in original.reads() {
            let new = match &shape_of(&ty)?[..] {
                &[_, height, width, _] if slot == 1 && node.attrs.contains_key(SCALES) => {
                    self.emitter.list([height as i64, width as i64])?
                }
                _ => self.value(operand)?,
            };
            node.set_operand(slot, new);
        }

        if let Some(Padding { margins, fill }) = self.padding(id)? {
            let mut padded = self.value(first)?;
            if !self.is_padded[first] {
                padded = self.emitter.pad(padded, &margins, fill)?;
            }
            if Slide::of(&body.site(id))?.is_none() {
                let is_same = self.emitter.quantization(padded) == quantization;
                ensure!(is_same, "it changes the quantization of what it pads");
                self.values[result] = Some(padded);
                return Ok(());
            }
            node.set_operand(0, padded);
            node.attrs.remove(UNPADDED);
            ops::set_option(&mut node, "padding", VALID);
        }
        self.values[result] = Some(
            self.emitter
                .add(node, body.name_of(result), ty, quantization.as_deref())?,
        );
        Ok(())
    }

    /// Makes the window of a halo, and with it those of the others on the same piece, which one state can serve.
    fn keep(&mut self, halos: &[Halo], position: usize) -> Result<()> {
        let halo = &halos[position];
        if self.values[halo.window].is_some() {
            return Ok(());
        }
        // An operand is all there, so its halo need not be kept.
        if let Some(stream) = self.window(halo.piece) {
            let starts = stream.starts.iter().map(|start| start - halo.held as i64).collect();
            let rows = self.fetch(&Stream {
                starts,
                rows: halo.length,
                ..stream.clone()
            })?;
            let (window, _) = self.blank(rows, halo, 0)?;
            self.set_window(halo, window);
            return Ok(());
        }

        let mut group: Vec<_> = halos.iter().filter(|other| other.piece == halo.piece).collect();
        group.retain(|other| self.values[other.window].is_none());
        // A reader without a fill takes the blanked rows for junk.
        let leader = group.iter().copied().find(|other| other.keep.fill.is_some());
        let leader = leader.filter(|_| halo.keep.fill.is_none()).unwrap_or(halo);
        group.retain(|other| other.keep.fill.is_none() || other.keep.fill == leader.keep.fill);
        let held = group.iter().map(|other| other.held).max().unwrap_or(0);

        let piece = self.value(halo.piece)?;
        let (mut rows, margins) = self.blank(piece, leader, leader.held)?;
        if held > 0 {
            rows = self.after_state(rows, held, leader.keep)?;
        }
        for member in group {
            let axis = member.keep.axis;
            let start = held - member.held;
            let window = if member.window == leader.window || margins.iter().all(|margin| *margin == [0, 0]) {
                self.emitter.view(rows, axis, start..start + member.length)?
            } else {
                let mut corner: Vec<_> = margins.iter().map(|[before, _]| *before).collect();
                corner[axis] = start as i64;
                self.emitter
                    .crop(rows, corner, &shape_of(&self.region.type_of(member.window))?)?
            };
            self.set_window(member, window);
        }
        Ok(())
    }

    /// A window keeps its name, by which a report finds the region that a loop came from.
    fn set_window(&mut self, halo: &Halo, window: ValueId) {
        if self.values[halo.piece] != Some(window) {
            self.emitter.edit.rename(window, self.region.body.name_of(halo.window));
        }
        self.values[halo.window] = Some(window);
    }

    /// Fills those of some rows that lie beyond an edge, where they start this far into a halo's window. It also pads
    /// the other axes as the halo's reader needs, and gives those margins.
    fn blank(&mut self, value: ValueId, halo: &Halo, start: usize) -> Result<(ValueId, Vec<[i64; 2]>)> {
        let Halo { keep, extent, .. } = *halo;
        let shape = self.emitter.shape(value)?;
        let mut margins = vec![[0, 0]; shape.len()];
        let Some(fill) = keep.fill else {
            return Ok((value, margins));
        };
        if let Some(reader) = halo.reader
            && let Some(padding) = self.padding(reader)?.filter(|padding| padding.fill == fill)
        {
            margins = padding.margins;
            self.is_padded[halo.window] = true;
        }
        let count = shape[keep.axis] as i64;
        let picks = |&first: &i64| -> Vec<i64> {
            let top = first * keep.pace as i64 + keep.lead + start as i64;
            (0..count)
                .map(|row| if (0..extent).contains(&(top + row)) { row } else { count })
                .collect()
        };
        let lists: Vec<_> = self.region.firsts[self.trips.clone()].iter().map(picks).collect();
        if lists.iter().flatten().all(|&row| row < count) {
            return Ok((self.emitter.pad(value, &margins, fill)?, margins));
        }
        let mut with_filler = margins.clone();
        with_filler[keep.axis][1] = 1;
        let padded = self.emitter.pad(value, &with_filler, fill)?;
        Ok((self.emitter.pick(padded, keep.axis, lists)?, margins))
    }

    /// Puts the rows that the last trip kept before a piece, and keeps as many for the next.
    fn after_state(&mut self, piece: ValueId, held: usize, keep: Keep) -> Result<ValueId> {
        ensure!(self.emitter.counter.is_some(), "halos are kept only in loops");
        let mut shape = self.emitter.shape(piece)?;
        let fresh = std::mem::replace(&mut shape[keep.axis], held);
        let dtype = self.emitter.edit.graph().type_of(piece).dtype;
        let first = (
            filled(dtype, shape, keep.fill.unwrap_or(0.0))?,
            self.emitter.quantization(piece),
        );
        let value = self.emitter.edit.add_input("halo", first.0.ty());
        self.emitter.edit.declare_state(value);
        carried::quantize(&mut self.emitter.edit, value, first.1.as_deref());
        let joined = self.emitter.join(&[value, piece], keep.axis)?;
        let next = self.emitter.copy(joined, keep.axis, fresh..fresh + held)?;
        self.states.push(State { first, value, next });
        Ok(joined)
    }
}
