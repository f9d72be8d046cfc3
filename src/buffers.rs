//! Placing bare buffers: the problem that they pose to the search, and a check that shares no code with it.

use std::collections::BTreeMap;

use lowtide_core::{Result, bail, ensure};
use lowtide_formats::buffers::Buffer;
use lowtide_passes::Block;

pub fn to_block(buffer: &Buffer) -> Block {
    let [start, end] = [buffer.lifetime.start, buffer.lifetime.end].map(|time| time.abs_diff(i64::MIN));
    Block::new(start..end, buffer.size, buffer.alignment).pinned_to(buffer.pinned)
}

/// What a sound placement takes.
pub struct Usage {
    /// The largest sum of live sizes.
    pub peak: u64,
    /// The greatest offset plus size.
    pub arena: u64,
}

/// Checks that the offsets honour alignments and pins, and that no two live buffers share a byte.
pub fn check(buffers: &[Buffer], offsets: &[u64]) -> Result<Usage> {
    ensure!(
        offsets.len() == buffers.len(),
        "{} buffers have {} offsets",
        buffers.len(),
        offsets.len()
    );
    let mut usage = Usage { peak: 0, arena: 0 };
    let mut events = Vec::new();
    for (index, (buffer, &offset)) in buffers.iter().zip(offsets).enumerate() {
        ensure!(
            offset.is_multiple_of(buffer.alignment),
            "`{}` is not aligned",
            buffer.id
        );
        ensure!(
            buffer.pinned.is_none_or(|pin| pin == offset),
            "`{}` has left its pinned offset",
            buffer.id
        );
        let Some(top) = offset.checked_add(buffer.size) else {
            bail!("`{}` ends beyond all addresses", buffer.id)
        };
        usage.arena = usage.arena.max(top);
        if buffer.size > 0 && !buffer.lifetime.is_empty() {
            events.extend([
                (buffer.lifetime.start, true, index),
                (buffer.lifetime.end, false, index),
            ]);
        }
    }
    // At equal times ends sort first, since lifetimes are half-open.
    events.sort_unstable();
    let mut live = BTreeMap::<u64, &Buffer>::new();
    let mut live_bytes = 0;
    for (time, starts, index) in events {
        let buffer = &buffers[index];
        let offset = offsets[index];
        if starts {
            if let Some((below, other)) = live.range(..offset + buffer.size).next_back() {
                ensure!(
                    below + other.size <= offset,
                    "`{}` and `{}` overlap at time {time}",
                    other.id,
                    buffer.id
                );
            }
            live.insert(offset, buffer);
            live_bytes += buffer.size;
            usage.peak = usage.peak.max(live_bytes);
        } else {
            live.remove(&offset);
            live_bytes -= buffer.size;
        }
    }
    Ok(usage)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_fault_is_found() {
        let buffer = |id: &str, lifetime, size, pinned| {
            let mut buffer = Buffer::new(id, lifetime, size);
            buffer.alignment = 2;
            buffer.pinned = pinned;
            buffer
        };
        let buffers = [
            buffer("a", 0..2, 8, None),
            buffer("b", 1..3, 2, None),
            buffer("c", 2..3, 4, Some(2)),
        ];
        let verdict = |offsets: &[u64]| match check(&buffers, offsets) {
            Ok(Usage { peak, arena }) => format!("{peak} in {arena}"),
            Err(error) => error.to_string(),
        };
        assert_eq!(verdict(&[0, 10, 2]), "10 in 12");
        assert_eq!(verdict(&[0, 6, 2]), "`a` and `b` overlap at time 1");
        assert_eq!(verdict(&[8, 4, 2]), "`b` and `c` overlap at time 2");
        assert_eq!(verdict(&[0, 9, 2]), "`b` is not aligned");
        assert_eq!(verdict(&[0, 8, 0]), "`c` has left its pinned offset");
        assert_eq!(verdict(&[u64::MAX - 1, 8, 2]), "`a` ends beyond all addresses");
        assert_eq!(verdict(&[0, 8]), "3 buffers have 2 offsets");
    }
}
