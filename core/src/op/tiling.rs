//! How a node walks along an axis, running its subgraph on one window after another.

use std::ops::Range;

use super::{Part, Site};
use crate::ir::{Dim, Graph, Type};

/// How a tiled node walks along its axis.
///
/// The axis is `length` *units* long, and each chunk gives `size` of them. The body sees a *window*: the chunk and
/// its halo, moved inwards at the ends of the axis. In the body's types, the window's length is the dimension `dim`, and a
/// value's *pace* is the number of its elements to a unit. The body's inputs are windows on the node's first operands,
/// and whole values reach it as captures.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Tiling {
    /// The name of the window's length.
    pub dim: String,
    /// The units in all.
    pub length: Dim,
    /// The units in a chunk, at the sizes to plan for; the last may have fewer.
    pub size: u64,
    /// The units in a chunk at any sizes, where that follows the other dimensions. It is never less than 1.
    pub run_time_size: Option<Dim>,
    /// The units before and after a chunk that the body must see in order to get the chunk right.
    pub halo: [u64; 2],
    /// What a chunk gives of each output.
    pub parts: Vec<Part>,
    /// Set where halos wait for the next trip, rather than be computed again.
    pub kept: Option<Kept>,
}

/// How a walk that keeps its halos is laid out.
///
/// Each trip has a unit `first`, from `-warm_up` on in steps of the size, and every window is as long as a chunk. It holds
/// the elements from `pace * first` plus its *lead*, with junk beyond the ends of the axis. Earlier layers lead later ones.
///
/// After the windows, the body takes `first` as an `i64[]`, and then its states. After the outputs, it gives their updates.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kept {
    /// The units by which the walk starts early, so that what leads starts at its own beginning.
    pub warm_up: u64,
    /// The lead of each operand, in elements.
    pub operand_leads: Vec<i64>,
    /// The lead of each output, in elements.
    pub result_leads: Vec<i64>,
}

impl Kept {
    /// A layout with these leads.
    pub fn new(warm_up: u64, operand_leads: Vec<i64>, result_leads: Vec<i64>) -> Self {
        Self {
            warm_up,
            operand_leads,
            result_leads,
        }
    }
}

/// A node that keeps a halo. It reads a state and a piece, and joins them along an axis.
///
/// Its first output is the end of that, as long as the state. Its second, the window, is the start of it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Keep {
    /// The axis.
    pub axis: usize,
    /// The elements at the end that the window goes without.
    pub drop: u64,
    /// What the window has beyond the ends of the whole. Two more operands then give `first` and the whole's length.
    pub fill: Option<f64>,
    /// The piece's pace.
    pub pace: u64,
    /// The window's lead.
    pub lead: i64,
}

impl Keep {
    /// A node with these settings.
    pub fn new(axis: usize, drop: u64, fill: Option<f64>, pace: u64, lead: i64) -> Self {
        Self {
            axis,
            drop,
            fill,
            pace,
            lead,
        }
    }
}

impl Tiling {
    /// A walk for a body whose outputs are these parts.
    pub fn new(dim: impl Into<String>, length: Dim, size: u64, halo: [u64; 2], parts: Vec<Part>) -> Self {
        Self {
            dim: dim.into(),
            length,
            size,
            run_time_size: None,
            halo,
            parts,
            kept: None,
        }
    }

    /// The units in a chunk, at any sizes.
    pub fn chunk(&self) -> Dim {
        self.run_time_size.clone().unwrap_or((self.size as i64).into())
    }

    /// The number of trips, where the axis is `length` units long.
    pub fn trips(&self, length: u64) -> u64 {
        let warm_up = self.kept.as_ref().map_or(0, |kept| kept.warm_up);
        length.saturating_add(warm_up).div_ceil(self.size).max(1)
    }

    /// The length of the longest window.
    pub fn longest_window(&self) -> Dim {
        if self.kept.is_some() {
            return self.chunk();
        }
        let halo = self.halo[0] + self.halo[1];
        self.length.minimum(&(self.chunk() + halo as i64))
    }

    /// The units in the window for the chunk at `first`, where the axis is `length` units long.
    ///
    /// Windows with a halo are all of one length, since a shorter one could leave a sliding window nothing to slide on.
    pub fn window_at(&self, first: usize, length: usize) -> Range<usize> {
        let longest = self.span() as usize;
        let latest = if self.halo == [0, 0] {
            first
        } else {
            length.saturating_sub(longest)
        };
        let start = first.saturating_sub(self.halo[0] as usize).min(latest);
        start..length.min(start + longest)
    }

    fn span(&self) -> u64 {
        self.size + self.halo[0] + self.halo[1]
    }

    /// The window's length, as the body's types have it.
    pub fn window(&self) -> Dim {
        Dim::bounded(&self.dim, self.longest_window())
    }

    /// One of the body's types, in a window of this length.
    pub fn type_at(&self, ty: &Type, window: &Dim) -> Type {
        let length = |name: &str| (name == self.dim).then(|| window.clone());
        Type::new(ty.dtype, ty.shape.iter().map(|dim| dim.substitute(&length)))
    }

    /// The axis along which one of the body's types is cut, and its pace.
    pub fn cut(&self, ty: &Type) -> Option<(usize, Dim)> {
        let [short, long] = [0, 1].map(|window| self.type_at(ty, &window.into()));
        let axis = (0..ty.rank()).find(|&axis| short.shape[axis] != long.shape[axis])?;
        Some((axis, &long.shape[axis] - &short.shape[axis]))
    }
}

impl<'a> Site<'a> {
    /// Its walk and its subgraph, if it runs that on one window of its operands after another.
    pub fn tiling(&self) -> Option<(Tiling, &'a Graph)> {
        let tiling = self.def()?.tiling?(self).ok()?;
        Some((tiling, self.node().bodies.values().next()?))
    }

    /// Its settings, if it keeps a halo from one trip to the next.
    pub fn keep(&self) -> Option<Keep> {
        self.def()?.keep?(self).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The proof of a tiling rests on this.
    #[test]
    fn a_window_holds_its_chunk_and_as_much_of_the_halo_as_the_axis_has() {
        for (size, halo) in [(1, [0, 0]), (3, [0, 0]), (1, [2, 0]), (2, [0, 3]), (4, [1, 2])] {
            for length in 0..20_usize {
                let tiling = Tiling::new("n", (length as i64).into(), size, halo, Vec::new());
                for first in (0..length).step_by(size as usize) {
                    let window = tiling.window_at(first, length);
                    let start = first.saturating_sub(halo[0] as usize);
                    let end = length.min(first + (size + halo[1]) as usize);
                    assert!(window.start <= start && end <= window.end && window.end <= length);
                    assert!(tiling.longest_window().fixed() >= Some(window.len() as i64));
                    assert!(halo != [0, 0] || window == (start..end));
                }
            }
        }
    }
}
