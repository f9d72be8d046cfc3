//! Finds the most urgent item within a range of sections, among those that wait to be placed.
//!
//! An item is a point `(start, end)`, and those within a range fill a quadrant. The points are the leaves of a k-d tree
//! whose nodes know their most urgent item. A query stops descending where that item qualifies, cannot beat the best so
//! far, or the quadrant misses the node. It visits about log n nodes on the live ranges of real programs, and √n at worst.

use lowtide_core::ir::{Id, IdMap};

use super::problem::{Item, ItemId, Sections};

const ROOT: usize = 1;

/// An item and its priority, packed so that the more urgent compares greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Urgency(u64);

impl Urgency {
    const NO_ITEM: Self = Self(0);

    /// The priority must be positive. The bits of such floats order as they do.
    fn new(item: ItemId, priority: f32) -> Self {
        Self(u64::from(priority.to_bits()) << 32 | item.index() as u64)
    }

    fn item(self) -> ItemId {
        ItemId::from_index(self.0 as u32 as usize)
    }
}

#[derive(Clone, Copy)]
struct Subtree {
    /// Of the items in it that are waiting.
    most_urgent: Urgency,
    /// Of all the items in it.
    latest_start: u32,
    earliest_end: u32,
}

impl Subtree {
    const EMPTY: Self = Self {
        most_urgent: Urgency::NO_ITEM,
        latest_start: 0,
        earliest_end: u32::MAX,
    };

    fn may_have_item_within(&self, sections: &Sections) -> bool {
        self.latest_start as usize >= sections.start && self.earliest_end as usize <= sections.end
    }
}

pub struct WaitingItems<'a> {
    items: &'a IdMap<ItemId, Item>,
    /// The children of node `n` are `2n` and `2n + 1`, and the second half are the leaves.
    nodes: Vec<Subtree>,
    leaf_of: IdMap<ItemId, usize>,
    /// A query's nodes to visit. It is a field only so that its memory is used again.
    stack: Vec<usize>,
    /// How many nodes the queries have visited since the last refill.
    pub visited_nodes: u64,
}

impl<'a> WaitingItems<'a> {
    /// At first no item waits.
    pub fn new(items: &'a IdMap<ItemId, Item>) -> Self {
        let first_leaf = items.len().next_power_of_two();
        let mut nodes = vec![Subtree::EMPTY; 2 * first_leaf];
        let mut leaf_of = items.with_all(0);
        for (leaf, point) in (first_leaf..).zip(in_order_of_leaves(items)) {
            nodes[leaf].latest_start = point.start;
            nodes[leaf].earliest_end = point.end;
            leaf_of[point.item] = leaf;
        }
        for node in (ROOT..first_leaf).rev() {
            nodes[node].latest_start = nodes[2 * node].latest_start.max(nodes[2 * node + 1].latest_start);
            nodes[node].earliest_end = nodes[2 * node].earliest_end.min(nodes[2 * node + 1].earliest_end);
        }
        Self {
            items,
            nodes,
            leaf_of,
            stack: Vec::new(),
            visited_nodes: 0,
        }
    }

    /// Makes every item wait, except the pinned ones.
    pub fn refill(&mut self, priorities: &IdMap<ItemId, f32>) {
        for (id, item) in self.items.iter() {
            if item.pin.is_none() {
                self.nodes[self.leaf_of[id]].most_urgent = Urgency::new(id, priorities[id]);
            }
        }
        let first_leaf = self.nodes.len() / 2;
        for node in (ROOT..first_leaf).rev() {
            self.update(node);
        }
        self.visited_nodes = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.nodes[ROOT].most_urgent == Urgency::NO_ITEM
    }

    pub fn most_urgent_within(&mut self, sections: &Sections) -> Option<ItemId> {
        let mut found = Urgency::NO_ITEM;
        self.stack.push(ROOT);
        while let Some(node) = self.stack.pop() {
            self.visited_nodes += 1;
            let subtree = self.nodes[node];
            if subtree.most_urgent <= found || !subtree.may_have_item_within(sections) {
                continue;
            }
            if self.items[subtree.most_urgent.item()].lies_within(sections) {
                found = subtree.most_urgent;
                continue;
            }
            // The child with the more urgent item goes on top, to be visited first.
            let is_on_the_right = self.nodes[2 * node].most_urgent != subtree.most_urgent;
            let child = 2 * node + usize::from(is_on_the_right);
            let sibling = child ^ 1;
            self.stack.extend([sibling, child]);
        }
        (found != Urgency::NO_ITEM).then(|| found.item())
    }

    pub fn remove(&mut self, item: ItemId) {
        let mut node = self.leaf_of[item];
        let removed = self.nodes[node].most_urgent;
        self.nodes[node].most_urgent = Urgency::NO_ITEM;
        while node > ROOT && self.nodes[node / 2].most_urgent == removed {
            node /= 2;
            self.update(node);
        }
    }

    fn update(&mut self, node: usize) {
        self.nodes[node].most_urgent = self.nodes[2 * node]
            .most_urgent
            .max(self.nodes[2 * node + 1].most_urgent);
    }
}

struct ItemPoint {
    start: u32,
    end: u32,
    item: ItemId,
}

/// Each level of the tree splits the points of its nodes between their children, by start and by end in turn.
fn in_order_of_leaves(items: &IdMap<ItemId, Item>) -> Vec<ItemPoint> {
    let point = |(id, item): (ItemId, &Item)| ItemPoint {
        start: item.start as u32,
        end: item.end as u32,
        item: id,
    };
    let mut points: Vec<_> = items.iter().map(point).collect();
    let leaves = points.len().next_power_of_two();
    for level in 0..leaves.ilog2() {
        let coordinate = |point: &ItemPoint| if level % 2 == 0 { point.start } else { point.end };
        let leaves_per_child = leaves >> (level + 1);
        for of_node in points.chunks_mut(2 * leaves_per_child) {
            if of_node.len() > leaves_per_child {
                of_node.select_nth_unstable_by_key(leaves_per_child, |point| (coordinate(point), point.item));
            }
        }
    }
    points
}
