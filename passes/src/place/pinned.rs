//! What the pins of values demand of their buffers.

use std::collections::BTreeMap;

use lowtide_core::analysis::{Aliasing, Analyses, Liveness};
use lowtide_core::ir::{Pin, ValueId};
use lowtide_core::{Error, Result, ensure};

use super::pack::PackError;

/// The pin of each counted buffer that has one, by its opener. Each has an alignment, which is a multiple of the arena's.
pub fn buffer_pins(analyses: &Analyses, arena_alignment: u64) -> Result<BTreeMap<ValueId, Pin>> {
    let graph = analyses.graph();
    let aliasing = analyses.get::<Aliasing>();
    let mut pins = BTreeMap::<ValueId, Pin>::new();
    for (value, pin) in graph.pins().filter(|&(value, _)| !aliasing.buffer_of(value).is_apart) {
        let name = graph.name_of(value);
        let opener = aliasing.buffer_of(value).opener;
        let earlier = pins.get(&opener).copied().unwrap_or_default();
        let alignment = pin.alignment.unwrap_or(1);
        let within = aliasing
            .storage(value)
            .offset
            .filter(|within| within.is_multiple_of(alignment));
        let offset = pin.offset.map(|offset| offset.checked_sub(within?));
        let agrees = offset.is_none() || earlier.offset.is_none() || offset == Some(earlier.offset);
        ensure!(
            within.is_some() && offset != Some(None) && agrees,
            "`{name}` lies in the buffer of `{}`, where its pin cannot be kept",
            graph.name_of(opener)
        );
        let alignment = num_integer::lcm(alignment, earlier.alignment.unwrap_or(arena_alignment));
        let merged = Pin::new(offset.flatten().or(earlier.offset), Some(alignment));
        pins.insert(
            opener,
            merged.map_err(|error| error.within(format!("the pin of `{name}`, at an alignment of {alignment}")))?,
        );
    }
    Ok(pins)
}

/// An error of the packer, with names for its blocks, which are the live buffers.
pub fn explain(analyses: &Analyses, error: PackError) -> Error {
    let PackError::Overlap(a, b) = error else {
        return Error::new(error);
    };
    let liveness = analyses.get::<Liveness>();
    let [a, b] = [a, b].map(|position| liveness.buffers()[position].owner.name(analyses.graph()));
    Error::new(format!(
        "`{a}` and `{b}` are live together, and pinned to overlapping bytes"
    ))
}
