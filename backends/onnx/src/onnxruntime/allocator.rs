//! ONNX Runtime's arena, and its planner of memory patterns. Only the pages that were written count as resident.

use std::collections::BTreeSet;

const GRAIN: u64 = 256;
const FIRST_REGION: u64 = 1 << 20;
/// A free chunk is split where it is twice the request, or this much over it.
const MOST_WASTE: u64 = 128 << 20;

/// A run of addresses that the arena has handed out.
#[derive(Clone, Copy)]
pub(super) struct Chunk {
    start: u64,
    bytes: u64,
}

/// Regions double in size and never merge. A request takes the smallest free chunk that holds it.
#[derive(Default)]
pub(super) struct Arena {
    /// By size and then by address, and the other way round.
    by_size: BTreeSet<(u64, u64)>,
    by_start: BTreeSet<(u64, u64)>,
    next_region: u64,
    top: u64,
    /// The start and the end of all that was ever written.
    written: BTreeSet<(u64, u64)>,
}

impl Arena {
    pub fn take(&mut self, bytes: u64) -> Chunk {
        let bytes = bytes.clamp(1, 1 << 48).next_multiple_of(GRAIN);
        let (mut size, start) = match self.by_size.range((bytes, 0)..).next() {
            Some(&fitting) => fitting,
            None => self.extend(bytes),
        };
        self.forget(start, size);
        if size >= 2 * bytes || size - bytes >= MOST_WASTE {
            self.note(start + bytes, size - bytes);
            size = bytes;
        }
        self.written.insert((start, start + bytes));
        Chunk { start, bytes: size }
    }

    pub fn give(&mut self, Chunk { mut start, mut bytes }: Chunk) {
        if let Some(&(next, size)) = self.by_start.range((start + bytes, 0)..).next()
            && next == start + bytes
        {
            self.forget(next, size);
            bytes += size;
        }
        if let Some(&(previous, size)) = self.by_start.range(..(start, 0)).next_back()
            && previous + size == start
        {
            self.forget(previous, size);
            start = previous;
            bytes += size;
        }
        self.note(start, bytes);
    }

    pub fn resident_bytes(&self) -> u64 {
        let mut total = 0;
        let mut counted = 0;
        for &(start, end) in &self.written {
            total += end.saturating_sub(start.max(counted));
            counted = counted.max(end);
        }
        total
    }

    fn extend(&mut self, bytes: u64) -> (u64, u64) {
        let planned = self.next_region.max(FIRST_REGION);
        let size = planned.max(bytes.next_power_of_two());
        self.next_region = if size == planned {
            size.saturating_mul(2).min(1 << 30).max(size)
        } else {
            size
        };
        let start = self.top;
        // The gap keeps two regions apart.
        self.top = self.top.saturating_add(size + GRAIN).min(1 << 62);
        (size, start)
    }

    fn note(&mut self, start: u64, bytes: u64) {
        self.by_size.insert((bytes, start));
        self.by_start.insert((start, bytes));
    }

    fn forget(&mut self, start: u64, bytes: u64) {
        self.by_size.remove(&(bytes, start));
        self.by_start.remove(&(start, bytes));
    }
}

/// The one block in which a pattern lays out a run's buffers: each in the smallest gap that holds it, or else on top.
#[derive(Default)]
pub(super) struct Pattern {
    live: BTreeSet<(u64, u64)>,
    pub bytes: u64,
}

impl Pattern {
    pub fn take(&mut self, bytes: u64) -> Chunk {
        let bytes = bytes.clamp(1, 1 << 48);
        let mut end = 0;
        let mut best = None;
        for (start, size) in self.live.iter().copied().chain([(self.bytes, 0)]) {
            let gap = start.saturating_sub(end);
            if gap >= bytes && best.is_none_or(|(least, _)| gap < least) {
                best = Some((gap, end));
            }
            if size > 0 {
                end = start + size;
            }
        }
        let start = best.map_or(end, |(_, start)| start);
        self.live.insert((start, bytes));
        self.bytes = self.bytes.max(start + bytes);
        Chunk { start, bytes }
    }

    pub fn give(&mut self, chunk: Chunk) {
        self.live.remove(&(chunk.start, chunk.bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn freed_regions_cannot_hold_a_larger_request() {
        let mut arena = Arena::default();
        for chunk in [arena.take(8 * MIB), arena.take(8 * MIB)] {
            arena.give(chunk);
        }
        let again = arena.take(6 * MIB);
        assert_eq!(arena.resident_bytes(), 16 * MIB);
        arena.give(again);
        arena.take(12 * MIB);
        assert_eq!(arena.resident_bytes(), 28 * MIB);
    }

    #[test]
    fn a_pattern_fills_the_smallest_gap() {
        let mut pattern = Pattern::default();
        let chunks = [8, 1, 4, 1].map(|bytes| pattern.take(bytes));
        pattern.give(chunks[0]);
        pattern.give(chunks[2]);
        assert_eq!([3, 8, 2].map(|bytes| pattern.take(bytes).start), [9, 0, 14]);
        assert_eq!(pattern.bytes, 16);
    }
}
