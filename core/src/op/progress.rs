//! How a node works its way through its operands and outputs, so that the first can die as the second are born.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Part, Site, Tiling};
use crate::ir::{Graph, Type, ValueId};

/// A longer walk is not followed trip by trip.
const MAX_STAGES: u64 = 4096;

/// The bytes that a node touches in each of its *stages*, counted from the start of a dense value.
///
/// Stages run one after another. Within one, reads and writes come in any order. A value that is not listed may be
/// touched anywhere, at any time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// By slot.
    pub reads: BTreeMap<usize, Vec<Range<u64>>>,
    /// By the position of an output.
    pub writes: BTreeMap<usize, Vec<Range<u64>>>,
}

impl Progress {
    /// The number of stages, which is at least 1.
    pub fn stages(&self) -> usize {
        let lists = self.reads.values().chain(self.writes.values());
        lists.map(Vec::len).fold(1, usize::max)
    }
}

impl Site<'_> {
    /// Its progress, as its op says or as follows from its [tiling](Self::tiling).
    pub fn progress(&self) -> Progress {
        let own = || self.def()?.progress?(self);
        let tiled = || self.tiling().and_then(|(tiling, body)| self.walk(&tiling, body));
        own().or_else(tiled).unwrap_or_default()
    }

    /// Each trip is a stage.
    fn walk(&self, tiling: &Tiling, body: &Graph) -> Option<Progress> {
        let length = tiling.length.at(self.sizes())?;
        let trips = Some(tiling.trips(length.try_into().ok()?)).filter(|&trips| trips <= MAX_STAGES)?;
        let size = tiling.size as i64;
        let warm_up = tiling.kept.as_ref().map_or(0, |kept| kept.warm_up as i64);
        let chunks: Vec<_> = (0..trips as i64)
            .map(|trip| trip * size - warm_up)
            .map(|first| first..first + size)
            .collect();
        let window = |chunk: &Range<i64>| {
            let units = tiling.window_at(chunk.start as usize, length as usize);
            units.start as i64..units.end as i64
        };

        let mut progress = Progress::default();
        for (slot, &input) in body.inputs().iter().enumerate() {
            let Some(rows) = self
                .input(slot)
                .ok()
                .and_then(|whole| self.rows(tiling, body, input, whole))
            else {
                continue;
            };
            let stages = match &tiling.kept {
                Some(kept) => rows.bytes(chunks.iter().cloned(), [*kept.operand_leads.get(slot)?; 2]),
                // A window has all that the whole has beyond its units.
                None => rows.bytes(chunks.iter().map(window), [0, rows.count - rows.pace * length]),
            };
            progress.reads.insert(slot, stages);
        }
        for (index, (&output, part)) in body.outputs().iter().zip(&tiling.parts).enumerate() {
            let whole = self.output(index).filter(|_| matches!(part, Part::Along(_)));
            if let Some(rows) = whole.and_then(|whole| self.rows(tiling, body, output, whole)) {
                let lead = tiling
                    .kept
                    .as_ref()
                    .map_or(Some(&0), |kept| kept.result_leads.get(index))?;
                progress
                    .writes
                    .insert(index, rows.bytes(chunks.iter().cloned(), [*lead; 2]));
            }
        }
        Some(progress)
    }

    /// The rows that a value of the body is cut from, if they lie one after another in the whole.
    fn rows(&self, tiling: &Tiling, body: &Graph, value: ValueId, whole: &Type) -> Option<Rows> {
        let (axis, pace) = tiling.cut(body.type_of(value))?;
        let is_outermost = whole
            .shape
            .get(..axis)?
            .iter()
            .all(|size| size.at(self.sizes()) == Some(1));
        let count = whole.shape.get(axis)?.at(self.sizes()).filter(|&count| count > 0)?;
        (is_outermost && whole.dtype.bits() >= 8).then_some(Rows {
            count,
            pace: pace.at(self.sizes())?,
            width: whole.bytes_at(self.sizes())? / count as u64,
        })
    }
}

struct Rows {
    count: i64,
    pace: i64,
    /// The bytes of each.
    width: u64,
}

impl Rows {
    /// The bytes in each range of units, once its two ends are moved by some rows.
    fn bytes(&self, ranges: impl Iterator<Item = Range<i64>>, moves: [i64; 2]) -> Vec<Range<u64>> {
        let start_of = |unit: i64, rows: i64| {
            let row = unit.saturating_mul(self.pace).saturating_add(rows);
            row.clamp(0, self.count) as u64 * self.width
        };
        ranges
            .map(|units| start_of(units.start, moves[0])..start_of(units.end, moves[1]))
            .collect()
    }
}
