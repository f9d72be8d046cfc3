//! A chunked region in plain numbers: which rows of each operand and result each trip has.

use std::ops::Range;

use lowtide_core::analysis::{Analyses, Uses};
use lowtide_core::ir::{Graph, Node, NodeId, Type, ValueId};
use lowtide_core::op::{Keep, Part, Tiling};
use lowtide_core::{Error, Result, Settings, bail, ensure};

use super::emitter::{can_cut, shape_of};

/// More trips than this would fill the flash with their tables.
const MAX_TRIPS: u64 = 1 << 14;

pub(super) struct Region<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
    pub body: &'a Graph,
    pub tiling: Tiling,
    /// The first unit of each trip's chunk.
    pub firsts: Vec<i64>,
    /// The units in each window.
    window: usize,
    pub operands: Vec<Stream>,
    pub results: Vec<Output>,
}

/// The rows of a whole value that each trip has. Those beyond its ends are junk.
#[derive(Clone)]
pub(super) struct Stream {
    pub whole: ValueId,
    pub axis: usize,
    /// The rows of the whole.
    pub extent: usize,
    pub starts: Vec<i64>,
    pub rows: usize,
}

pub(super) struct Output {
    /// The body's value.
    pub value: ValueId,
    /// For each trip, the rows of that value which come before the piece, and belong to a halo.
    pub skipped: Vec<i64>,
    pub pieces: Stream,
}

/// A node of the body that keeps a halo.
pub(super) struct Halo {
    pub node: NodeId,
    pub keep: Keep,
    pub piece: ValueId,
    pub window: ValueId,
    /// The one node that reads the window, unless there are more.
    pub reader: Option<NodeId>,
    /// The rows by which the window starts before the piece, and those that it has.
    pub held: usize,
    pub length: usize,
    /// The rows of the whole, where those beyond it are filled.
    pub extent: i64,
}

impl Stream {
    pub fn on(&self, trip: usize) -> Range<i64> {
        self.starts[trip]..self.starts[trip] + self.rows as i64
    }
}

impl<'a> Region<'a> {
    pub fn of(graph: &'a Graph, id: NodeId) -> Result<Self> {
        let Some((tiling, body)) = graph.site(id).tiling() else {
            bail!("it is no chunked region")
        };
        let Some(length) = tiling.length.fixed().filter(|&length| length > 0) else {
            bail!("its length is not fixed")
        };
        let is_joined = tiling.parts.iter().all(|part| matches!(part, Part::Along(_)));
        ensure!(is_joined, "a total of pieces would not give the same bytes");
        for ty in body.values().map(|value| body.type_of(value)) {
            ensure!(
                tiling.cut(ty).is_none() || can_cut(ty),
                "the interpreter cannot cut {ty}"
            );
        }
        let trips = tiling.trips(length as u64);
        ensure!(trips <= MAX_TRIPS, "it has {trips} trips");

        let size = tiling.size as i64;
        let warm_up = tiling.kept.as_ref().map_or(0, |kept| kept.warm_up as i64);
        let mut region = Self {
            graph,
            node: graph.node(id),
            body,
            firsts: (0..trips as i64).map(|trip| trip * size - warm_up).collect(),
            window: tiling.longest_window().fixed().unwrap_or(size) as usize,
            operands: Vec::new(),
            results: Vec::new(),
            tiling,
        };
        let windows = region
            .tiling
            .kept
            .as_ref()
            .map_or(body.inputs().len(), |kept| kept.operand_leads.len());
        for (slot, (&inner, &whole)) in body
            .inputs()
            .iter()
            .zip(region.node.inputs.iter().flatten())
            .enumerate()
            .take(windows)
        {
            let lead = region.tiling.kept.as_ref().map(|kept| kept.operand_leads[slot]);
            region.operands.push(region.stream(inner, whole, lead)?.0);
        }
        for (index, whole) in region.node.results() {
            region.results.push(region.output(index, whole)?);
        }
        Ok(region)
    }

    /// The type of one of the body's values, which is the same on every trip.
    pub fn type_of(&self, value: ValueId) -> Type {
        self.tiling
            .type_at(self.body.type_of(value), &(self.window as i64).into())
    }

    pub fn halos(&self) -> Result<Vec<Halo>> {
        let body = self.body;
        let uses = Analyses::new(body, &Settings::default()).get::<Uses>();
        let mut halos = Vec::new();
        for (id, node) in body.nodes() {
            let Some(keep) = body.site(id).keep() else { continue };
            let (Some(state), Some(piece), Some(window)) = (node.operand(0), node.operand(1), node.output(1)) else {
                bail!("`{}` gives no window", body.label(id))
            };
            let extent = node
                .operand(3)
                .and_then(|extent| body.fact(extent).dims()?.pop()?.fixed());
            ensure!(
                extent.is_some() || keep.fill.is_none(),
                "`{}` has no fixed end",
                body.label(id)
            );
            halos.push(Halo {
                node: id,
                keep,
                piece,
                window,
                reader: if let &[reader] = uses.readers(window) {
                    Some(reader)
                } else {
                    None
                },
                held: shape_of(body.type_of(state))?[keep.axis],
                length: shape_of(&self.type_of(window))?[keep.axis],
                extent: extent.unwrap_or(0),
            });
        }
        Ok(halos)
    }

    /// The windows that a value of the body is on `whole`, and their pace. With kept halos, they have a lead.
    fn stream(&self, value: ValueId, whole: ValueId, lead: Option<i64>) -> Result<(Stream, i64)> {
        let cut = self.tiling.cut(self.body.type_of(value));
        let cut = cut.and_then(|(axis, pace)| Some((axis, pace.fixed()?)));
        let (axis, pace) = cut.ok_or_else(|| Error::new(format!("`{}` is not cut", self.body.name_of(value))))?;
        let length = self.tiling.length.fixed().unwrap_or(0) as usize;
        // A last window that would be short reaches back instead.
        let start = |&first: &i64| match lead {
            Some(lead) => pace * first + lead,
            None => pace * (self.tiling.window_at(first as usize, length).end - self.window) as i64,
        };
        let stream = Stream {
            whole,
            axis,
            extent: shape_of(self.graph.type_of(whole))?[axis],
            starts: self.firsts.iter().map(start).collect(),
            rows: shape_of(&self.type_of(value))?[axis],
        };
        Ok((stream, pace))
    }

    fn output(&self, index: usize, whole: ValueId) -> Result<Output> {
        let value = self.body.outputs()[index];
        let lead = self.tiling.kept.as_ref().map(|kept| kept.result_leads[index]);
        let (windows, pace) = self.stream(value, whole, lead)?;
        let mut pieces = windows.clone();
        if lead.is_none() {
            pieces.rows = (pace as usize * self.tiling.size as usize).min(windows.rows);
            let last = (pieces.extent - pieces.rows) as i64;
            pieces.starts = self.firsts.iter().map(|first| last.min(pace * first)).collect();
        }
        Ok(Output {
            value,
            skipped: pieces
                .starts
                .iter()
                .zip(&windows.starts)
                .map(|(piece, window)| piece - window)
                .collect(),
            pieces,
        })
    }
}
