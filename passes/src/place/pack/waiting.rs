//! Finds the most urgent item within a range of sections, among those that wait to be placed.
//!
//! A lifetime is a point `(start, end)`, and those within a range fill a quadrant. The points are
//! the leaves of a k-d tree whose nodes know their most urgent item. A query stops descending where
//! that item qualifies, cannot beat the best so far, or the quadrant misses the node: it visits
//! about log n nodes on the lifetimes of real programs, and √n at worst.

use std::ops::Range;

use super::problem::Item;

/// An item's priority in the high half and its index in the low half. Zero stands for no item.
type Key = u64;

#[derive(Clone, Copy)]
struct Node {
    best: Key,
    latest_start: u32,
    earliest_end: u32,
}

pub struct Waiting<'a> {
    items: &'a [Item],
    /// The root is node 1, and the children of node `n` are `2n` and `2n + 1`.
    nodes: Vec<Node>,
    leaf_of: Vec<usize>,
    stack: Vec<usize>,
    /// How many nodes the queries have visited since the last refill.
    pub visits: u64,
}

impl<'a> Waiting<'a> {
    pub fn new(items: &'a [Item]) -> Self {
        let leaves = items.len().next_power_of_two();
        let mut points: Vec<_> =
            items.iter().zip(0u32..).map(|(item, i)| (item.start as u32, item.end as u32, i)).collect();
        for level in 0..leaves.ilog2() {
            let half = leaves >> (level + 1);
            for cell in points.chunks_mut(2 * half).filter(|cell| cell.len() > half) {
                cell.select_nth_unstable_by_key(half, |&(start, end, i)| (if level % 2 == 0 { start } else { end }, i));
            }
        }
        let mut nodes = vec![Node { best: 0, latest_start: 0, earliest_end: u32::MAX }; 2 * leaves];
        let mut leaf_of = vec![0; items.len()];
        for (leaf, (start, end, index)) in (leaves..).zip(points) {
            nodes[leaf] = Node { best: 0, latest_start: start, earliest_end: end };
            leaf_of[index as usize] = leaf;
        }
        for node in (1..leaves).rev() {
            nodes[node].latest_start = nodes[2 * node].latest_start.max(nodes[2 * node + 1].latest_start);
            nodes[node].earliest_end = nodes[2 * node].earliest_end.min(nodes[2 * node + 1].earliest_end);
        }
        Self { items, nodes, leaf_of, stack: Vec::new(), visits: 0 }
    }

    /// Makes every item wait, except the pinned ones. Priorities must be positive.
    pub fn refill(&mut self, priorities: &[f32]) {
        for (index, _) in self.items.iter().enumerate().filter(|(_, item)| item.pinned.is_none()) {
            self.nodes[self.leaf_of[index]].best = u64::from(priorities[index].to_bits()) << 32 | index as u64;
        }
        (1..self.nodes.len() / 2).rev().for_each(|node| self.update(node));
        self.visits = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.nodes[1].best == 0
    }

    /// The most urgent item that lies within `sections`.
    pub fn most_urgent_within(&mut self, sections: Range<usize>) -> Option<usize> {
        let index_of = |key: Key| key as u32 as usize;
        let mut found = 0;
        self.stack.push(1);
        while let Some(node) = self.stack.pop() {
            self.visits += 1;
            let Node { best, latest_start, earliest_end } = self.nodes[node];
            if best <= found || (latest_start as usize) < sections.start || earliest_end as usize > sections.end {
                continue;
            }
            let item = &self.items[index_of(best)];
            if sections.start <= item.start && item.end <= sections.end {
                found = best;
            } else {
                let better = 2 * node + usize::from(self.nodes[2 * node].best != best);
                self.stack.extend([better ^ 1, better]);
            }
        }
        (found != 0).then(|| index_of(found))
    }

    pub fn remove(&mut self, item: usize) {
        let mut node = self.leaf_of[item];
        let key = std::mem::take(&mut self.nodes[node].best);
        while self.nodes[node / 2].best == key {
            node /= 2;
            self.update(node);
        }
    }

    fn update(&mut self, node: usize) {
        self.nodes[node].best = self.nodes[2 * node].best.max(self.nodes[2 * node + 1].best);
    }
}
