//! Live bytes per step, for passes that weigh one change at a time.

use std::ops::Range;

/// A segment tree that adds to a range of steps, and finds the highest of a range, in logarithmic time.
#[derive(Clone, Debug)]
pub struct Levels {
    leaves: usize,
    /// For each tree node, the highest step below it, without what was added to its ancestors.
    highest: Vec<i64>,
    /// For each tree node, what was added to all the steps below it.
    added: Vec<i64>,
}

impl Levels {
    /// The levels of a [`Timeline`](super::Timeline), or any others.
    pub fn new(live: &[u64]) -> Self {
        let leaves = live.len().next_power_of_two();
        let mut highest = vec![0; 2 * leaves];
        for (leaf, &bytes) in highest[leaves..].iter_mut().zip(live) {
            *leaf = bytes as i64;
        }
        for node in (1..leaves).rev() {
            highest[node] = highest[2 * node].max(highest[2 * node + 1]);
        }
        Self {
            leaves,
            highest,
            added: vec![0; 2 * leaves],
        }
    }

    /// Adds bytes to each of these steps, or takes them off.
    pub fn add(&mut self, steps: Range<usize>, bytes: i64) {
        self.add_below(1, 0..self.leaves, &steps, bytes);
    }

    /// The most bytes live in any of these steps, unless there are no such steps.
    pub fn highest(&self, steps: Range<usize>) -> Option<i64> {
        self.highest_below(1, 0..self.leaves, &steps)
    }

    fn add_below(&mut self, node: usize, span: Range<usize>, steps: &Range<usize>, bytes: i64) {
        if steps.start <= span.start && span.end <= steps.end {
            self.added[node] += bytes;
            self.highest[node] += bytes;
        } else if steps.start.max(span.start) < steps.end.min(span.end) {
            for (child, half) in halves(node, span) {
                self.add_below(child, half, steps, bytes);
            }
            self.highest[node] = self.highest[2 * node].max(self.highest[2 * node + 1]) + self.added[node];
        }
    }

    fn highest_below(&self, node: usize, span: Range<usize>, steps: &Range<usize>) -> Option<i64> {
        if steps.start.max(span.start) >= steps.end.min(span.end) {
            return None;
        } else if steps.start <= span.start && span.end <= steps.end {
            return Some(self.highest[node]);
        }
        let below = halves(node, span)
            .into_iter()
            .filter_map(|(child, half)| self.highest_below(child, half, steps));
        below.max().map(|highest| highest + self.added[node])
    }
}

fn halves(node: usize, span: Range<usize>) -> [(usize, Range<usize>); 2] {
    let middle = span.start.midpoint(span.end);
    [(2 * node, span.start..middle), (2 * node + 1, middle..span.end)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_list() {
        let mut rng = oorandom::Rand32::new(1);
        let mut range = || rng.rand_range(0..14) as usize..rng.rand_range(0..14) as usize;
        let mut levels = Levels::new(&[5; 13]);
        let mut plain = [5; 13];
        for bytes in -200..200 {
            let changed = range();
            let asked = range();
            for step in changed.clone() {
                plain[step] += bytes;
            }
            levels.add(changed, bytes);
            assert_eq!(levels.highest(asked.clone()), asked.map(|step| plain[step]).max());
        }
    }
}
