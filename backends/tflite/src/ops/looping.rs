//! The loop that a region is lowered to. It is a `WHILE` without the tensors that only pass things in and out.

use std::ops::Range;

use lowtide_core::ir::{Attr, Graph, Node, ValueId};
use lowtide_core::op::{AttrKind, OpDef, Progress, Site};
use lowtide_core::{Result, bail, ensure, register_op};

/// Its operands are the first values of its states, of which the first is a counter from 0. Its body takes the states.
/// It gives their updates, and for each result a piece and the position at which that is written.
pub const LOOP: &str = "tflite.Loop";

register_op!(
    OpDef::new(LOOP, 1..=usize::MAX, |site| Loop::of(site).map(|_| Vec::new()))
        .attrs(&[
            ("trips", AttrKind::Int),
            ("step", AttrKind::Int),
            ("reads", AttrKind::Any),
            ("writes", AttrKind::Any)
        ])
        .progresses(progress)
        .body_cost(|site| {
            let body = Loop::of(site).ok()?.body;
            let trip: Option<f64> = body.nodes().map(|(id, _)| site.within(body, id).cost()).sum();
            Some(trip? * site.int("trips")? as f64)
        })
);

/// For each trip, the bytes of a value that it touches. Without any, it may touch them all.
pub type Touches = Vec<Range<u64>>;

pub struct Loop<'a> {
    pub body: &'a Graph,
    /// It runs while the counter is below this.
    pub limit: i64,
    states: usize,
}

impl<'a> Loop<'a> {
    pub fn of(site: &Site<'a>) -> Result<Self> {
        let node = site.node();
        let (Some(body), Some(trips), Some(step)) = (node.bodies.get("body"), site.int("trips"), site.int("step"))
        else {
            bail!("it needs `body`, `trips` and `step`")
        };
        let states = node.inputs.len();
        let fits = body.inputs().len() == states && body.outputs().len() == states + 2 * node.outputs().len();
        ensure!(
            fits,
            "its body must take the states, and give them with a piece and a position for each result"
        );
        Ok(Self {
            body,
            limit: trips.saturating_mul(step),
            states,
        })
    }

    /// A node that still needs its body and captures. `reads` are by capture, and `writes` by result.
    pub fn node(states: Vec<ValueId>, trips: usize, step: usize, reads: &[Touches], writes: &[Touches]) -> Node {
        let flat = |touches: &Touches| -> Vec<i64> {
            touches
                .iter()
                .flat_map(|bytes| [bytes.start as i64, bytes.end as i64])
                .collect()
        };
        Node::new(LOOP, states)
            .with_attr("trips", trips as i64)
            .with_attr("step", step as i64)
            .with_attr("reads", reads.iter().map(flat).collect::<Vec<_>>())
            .with_attr("writes", writes.iter().map(flat).collect::<Vec<_>>())
    }

    pub fn next_states(&self) -> &'a [ValueId] {
        &self.body.outputs()[..self.states]
    }

    /// For each result, its piece and the position of that.
    pub fn pieces(&self) -> &'a [[ValueId; 2]] {
        self.body.outputs()[self.states..].as_chunks().0
    }
}

/// A trip has two stages, since it has read all that it needs before it writes its pieces.
fn progress(site: &Site) -> Option<Progress> {
    let stages = |touches: &Attr, stage: usize| {
        let bounds = touches.as_ints().filter(|bounds| !bounds.is_empty())?;
        let mut stages = vec![0..0; bounds.len()];
        for (trip, &[start, end]) in bounds.as_chunks().0.iter().enumerate() {
            stages[2 * trip + stage] = start.try_into().ok()?..end.try_into().ok()?;
        }
        Some(stages)
    };
    let mut progress = Progress::default();
    for (capture, touches) in site.attr("reads")?.as_list()?.iter().enumerate() {
        let slot = site.node().inputs.len() + capture;
        progress.reads.extend(stages(touches, 0).map(|stages| (slot, stages)));
    }
    for (index, touches) in site.attr("writes")?.as_list()?.iter().enumerate() {
        progress.writes.extend(stages(touches, 1).map(|stages| (index, stages)));
    }
    Some(progress)
}
