//! Arithmetic on half-open ranges.

use std::ops::Range;

pub fn overlap<T: Ord>(a: &Range<T>, b: &Range<T>) -> bool {
    a.start < b.end && b.start < a.end
}

/// The smallest range that includes both.
pub fn hull<T: Ord + Copy>(a: &Range<T>, b: &Range<T>) -> Range<T> {
    a.start.min(b.start)..a.end.max(b.end)
}

/// For each position in `0..count`, the sum of the amounts whose range covers it.
pub fn coverage(count: usize, amounts: impl Iterator<Item = (Range<usize>, u64)>) -> Vec<u64> {
    // First the difference to the position before, which wraps where it is negative.
    let mut sums = vec![0u64; count + 1];
    for (range, amount) in amounts {
        sums[range.start] = sums[range.start].wrapping_add(amount);
        sums[range.end] = sums[range.end].wrapping_sub(amount);
    }
    sums.pop();
    for position in 1..count {
        sums[position] = sums[position].wrapping_add(sums[position - 1]);
    }
    sums
}
