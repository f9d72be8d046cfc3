//! Finds the lowest pinned item in a rectangle of time and bytes.
//!
//! The pins are sorted by offset and cut into √n runs, most of which a query skips by their outlines.

use std::ops::Range;

use super::problem::{Item, Sections};

/// Some bytes during some sections.
#[derive(Clone)]
pub struct Rectangle {
    pub span: Sections,
    pub bytes: Range<u64>,
}

impl Rectangle {
    fn meets(&self, other: &Self) -> bool {
        overlap(&self.bytes, &other.bytes) && overlap(&self.span, &other.span)
    }

    fn outline(self, other: Self) -> Self {
        Self { span: hull(&self.span, &other.span), bytes: hull(&self.bytes, &other.bytes) }
    }
}

pub struct Pins {
    pins: Vec<Rectangle>,
    run_length: usize,
    outlines: Vec<Rectangle>,
}

impl Pins {
    pub fn new(items: &[Item]) -> Self {
        let rectangle =
            |item: &Item| item.pinned.map(|at| Rectangle { span: item.span(), bytes: at..at + item.padded });
        let mut pins: Vec<_> = items.iter().filter_map(rectangle).collect();
        pins.sort_by_key(|pin| pin.bytes.start);
        let run_length = pins.len().isqrt().max(1);
        let outlines = pins.chunks(run_length).filter_map(|run| run.iter().cloned().reduce(Rectangle::outline));
        Self { outlines: outlines.collect(), pins, run_length }
    }

    pub fn lowest_in(&self, area: Rectangle) -> Option<&Rectangle> {
        let runs = self.pins.chunks(self.run_length).zip(&self.outlines);
        runs.filter(|(_, outline)| outline.meets(&area)).flat_map(|(run, _)| run).find(|pin| pin.meets(&area))
    }

    /// The work of a query.
    pub fn cost(&self) -> u64 {
        6 * self.outlines.len() as u64
    }
}

pub fn overlap<T: Ord>(a: &Range<T>, b: &Range<T>) -> bool {
    a.start < b.end && b.start < a.end
}

pub fn hull<T: Ord + Copy>(a: &Range<T>, b: &Range<T>) -> Range<T> {
    a.start.min(b.start)..a.end.max(b.end)
}
