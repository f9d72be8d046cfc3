//! Finds the lowest pinned item in a rectangle of time and bytes.
//!
//! The pins are sorted by offset and cut into √n groups, most of which a query skips by their bounding boxes.

use std::ops::Range;

use super::problem::{Item, Sections};
use super::ranges::{hull, overlap};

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

    fn bounding_box(self, other: &Self) -> Self {
        Self {
            span: hull(&self.span, &other.span),
            bytes: hull(&self.bytes, &other.bytes),
        }
    }
}

struct PinGroup {
    bounding_box: Rectangle,
    pins: Vec<Rectangle>,
}

pub struct Pins {
    groups: Vec<PinGroup>,
}

impl Pins {
    pub fn new<'a>(items: impl Iterator<Item = &'a Item>) -> Self {
        let mut pins = Vec::new();
        for item in items {
            if let Some(offset) = item.pin {
                pins.push(Rectangle {
                    span: item.span(),
                    bytes: offset..offset + item.padded,
                });
            }
        }
        pins.sort_by_key(|pin| pin.bytes.start);

        let mut groups = Vec::new();
        for group in pins.chunks(pins.len().isqrt().max(1)) {
            let bounding_box = group.iter().fold(group[0].clone(), Rectangle::bounding_box);
            groups.push(PinGroup {
                bounding_box,
                pins: group.to_vec(),
            });
        }
        Self { groups }
    }

    pub fn lowest_in(&self, area: &Rectangle) -> Option<&Rectangle> {
        let mut near_groups = self.groups.iter().filter(|group| group.bounding_box.meets(area));
        near_groups.find_map(|group| group.pins.iter().find(|pin| pin.meets(area)))
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }
}
