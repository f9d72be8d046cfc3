//! The lengths of the windows, the chunks and the loop that a chunked region becomes.

use lowtide_core::ir::{Dim, Graph, Type, ValueId};
use lowtide_core::op::Part;
use lowtide_core::{Error, Result};
use lowtide_ops::{Builder, Chunking};

/// The position, the part and the type in the region of some of its outputs.
type Outputs = Vec<(usize, Part, Type)>;

pub(super) struct Walk {
    pub chunking: Chunking,
    pub region: Graph,
    /// The units in every window and in every chunk, and the number of chunks.
    pub window: Dim,
    pub size: Dim,
    pub trips: Dim,
    /// Whether the windows tile the axis, so that each is its chunk.
    pub is_even: bool,
}

impl Walk {
    /// Works the lengths out, and teaches `outer` to give them.
    pub fn new(outer: &mut Builder, mut chunking: Chunking, region: Graph) -> Result<Self> {
        // Within a subgraph, the other dimensions may not be at hand.
        if has_too_long_stack(&chunking, &region) || outer.size(&chunking.chunk()).is_err() {
            chunking.run_time_size = None;
        }
        let length = &chunking.length;
        let limit = chunking.chunk();
        let warm_up = chunking.kept.as_ref().map_or(0, |kept| kept.warm_up as i64);
        let units = length + warm_up;
        let count = ceiling(&units, &limit);
        if count.fixed().is_none() {
            let computed = compute_ceiling(outer, &units, &limit)?;
            outer.remember(count.clone(), computed);
        }
        let trips = count.maximum(&1.into());
        let mut window = chunking.longest_window();
        let mut size = limit.minimum(&window);
        let is_even = chunking.kept.is_some() || (&trips * &size == *length && window == size);
        // A last window that reached far back would repeat much work, so the axis is shared out evenly.
        if !is_even && trips.fixed().is_none() {
            let share = compute_ceiling(outer, length, &trips)?;
            size = bounded(outer, share, &length.minimum(&limit))?;
            window = match chunking.halo[0] + chunking.halo[1] {
                0 => size.clone(),
                halo => {
                    let span = outer.size(&(&size + halo as i64))?;
                    bounded(outer, span, &window)?
                }
            };
        }
        Ok(Self {
            chunking,
            region,
            window,
            size,
            trips,
            is_even,
        })
    }

    /// The outputs that are joined, and those that are totals.
    pub fn outputs(&self) -> (Outputs, Outputs) {
        let outputs = self.region.outputs().iter().zip(&self.chunking.parts).enumerate();
        outputs
            .map(|(index, (&output, &part))| (index, part, self.region.type_of(output).clone()))
            .partition(|(_, part, _)| matches!(part, Part::Along(_)))
    }

    /// The inputs of the region's body that are kept halos.
    pub fn states(&self) -> &[ValueId] {
        let windows = self.chunking.windows(&self.region).len();
        self.region.inputs().get(windows + 1..).unwrap_or_default()
    }

    pub fn cut(&self, ty: &Type) -> Result<(usize, Dim)> {
        self.chunking
            .cut(ty)
            .ok_or_else(|| Error::new(format!("{ty} is no chunk")))
    }
}

/// Whether the expression for the elements that all the trips give would be too long to compute with.
fn has_too_long_stack(chunking: &Chunking, region: &Graph) -> bool {
    let length = &chunking.length;
    let size = chunking.chunk();
    let trips = ceiling(length, &size).maximum(&1.into());
    let units = trips * length.minimum(&size);
    let mut outputs = region.outputs().iter();
    outputs.any(|&output| (&units * region.type_of(output).elements()).is_unnamed())
}

fn ceiling(dividend: &Dim, divisor: &Dim) -> Dim {
    (dividend + divisor - 1) / divisor
}

/// Works [`ceiling`] out from its two operands, which may be at hand where their names are not.
fn compute_ceiling(outer: &mut Builder, dividend: &Dim, divisor: &Dim) -> Result<ValueId> {
    let [dividend, divisor] = [outer.size(dividend)?, outer.size(divisor)?];
    let one = outer.size(&1.into())?;
    let spare = outer.op("Sub", [divisor, one])?;
    let padded = outer.op("Add", [dividend, spare])?;
    outer.op("Div", [padded, divisor])
}

/// The smaller of `number` and `bound`, as a dimension of its own. Its expression would be too long to compute with.
fn bounded(outer: &mut Builder, number: ValueId, bound: &Dim) -> Result<Dim> {
    let number = outer.reshape(number, &[1.into()])?;
    // Inference does not follow a size through this op.
    let axis = outer.size(&0.into())?;
    let end = outer.op("CumSum", [number, axis])?;
    let start = outer.list(&[0.into()])?;
    let all = outer.range(bound)?;
    let range = outer.op("Slice", [all, start, end])?;
    let dim = outer.graph().type_of(range).shape[0].clone();
    let length = outer.length(range, 0)?;
    outer.remember(dim.clone(), length);
    Ok(dim)
}
