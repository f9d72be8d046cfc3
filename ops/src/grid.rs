//! The places that a window takes on one plane, in plain numbers: what kernels for convolution and pooling walk over.

use std::ops::Range;

use crate::prelude::*;
use crate::window::Slide;

/// How a window moves along one axis of the field that it covers.
pub(crate) struct Track {
    pub field: usize,
    pub places: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [usize; 2],
}

impl Track {
    /// The index in the field under a tap, unless that is in the padding.
    fn under(&self, place: usize, tap: usize) -> Option<usize> {
        (place * self.stride + tap * self.dilation)
            .checked_sub(self.padding[0])
            .filter(|&index| index < self.field)
    }

    /// The places at which a tap is not in the padding.
    fn inside(&self, tap: usize) -> Range<usize> {
        let reaching = |index: usize| {
            (index + self.padding[0])
                .saturating_sub(tap * self.dilation)
                .div_ceil(self.stride)
        };
        reaching(0)..reaching(self.field).min(self.places)
    }

    /// How many taps at a place lie in the field, or in the field and its padding.
    pub fn covered(&self, place: usize, with_padding: bool) -> usize {
        let [before, after] = self.padding;
        let counted = if with_padding {
            0..before + self.field + after
        } else {
            before..before + self.field
        };
        (0..self.taps)
            .filter(|tap| counted.contains(&(place * self.stride + tap * self.dilation)))
            .count()
    }
}

/// Consecutive places at which one tap lies in the field, on elements that are [`Grid::step`] apart.
pub(crate) struct Run {
    pub place: usize,
    pub element: usize,
    pub length: usize,
}

/// One track for each spatial axis. Places, taps and elements are counted in row-major order.
pub(crate) struct Grid {
    pub tracks: Vec<Track>,
}

impl Grid {
    /// The grid of windows that slide over an op's operand, at the sizes to plan for.
    pub fn forward(site: &Site, slides: &[Slide]) -> Self {
        let track = |slide: &Slide| Track {
            field: planned(site, &slide.input),
            places: planned(site, &slide.output),
            taps: planned(site, &slide.taps).max(1),
            stride: slide.stride as usize,
            dilation: slide.dilation as usize,
            padding: slide.padding.each_ref().map(|padding| planned(site, padding)),
        };
        Self {
            tracks: slides.iter().map(track).collect(),
        }
    }

    /// Likewise for windows that slide over its output.
    pub fn backward(site: &Site, slides: &[Slide]) -> Self {
        let mut grid = Self::forward(site, slides);
        for track in &mut grid.tracks {
            std::mem::swap(&mut track.field, &mut track.places);
        }
        grid
    }

    /// The product of something over the axes.
    pub fn total(&self, size: impl Fn(&Track) -> usize) -> usize {
        self.tracks.iter().map(size).fold(1, usize::saturating_mul)
    }

    pub fn field(&self) -> usize {
        self.total(|track| track.field)
    }

    pub fn places(&self) -> usize {
        self.total(|track| track.places)
    }

    pub fn taps(&self) -> usize {
        self.total(|track| track.taps)
    }

    pub fn step(&self) -> usize {
        self.tracks[self.tracks.len() - 1].stride
    }

    /// Whether each place sees its own element and no other.
    pub fn is_pointwise(&self) -> bool {
        self.tracks
            .iter()
            .all(|track| track.taps == 1 && track.stride == 1 && track.field == track.places && track.padding == [0; 2])
    }

    /// The runs of one tap among these places.
    pub fn runs(&self, tap: usize, places: Range<usize>) -> impl Iterator<Item = Run> {
        let outer = &self.tracks[..self.tracks.len() - 1];
        let last = &self.tracks[self.tracks.len() - 1];
        let inside = last.inside(tap % last.taps);
        (places.start / last.places..places.end.div_ceil(last.places)).filter_map(move |row| {
            let origin = row * last.places;
            let start = places.start.max(origin + inside.start);
            let end = places.end.min(origin + inside.end);
            let mut element = last.under(start - origin, tap % last.taps).filter(|_| start < end)?;
            let mut row = row;
            let mut tap = tap / last.taps;
            let mut stride = last.field;
            for track in outer.iter().rev() {
                element += stride * track.under(row % track.places, tap % track.taps)?;
                row /= track.places;
                tap /= track.taps;
                stride *= track.field;
            }
            Some(Run {
                place: start,
                element,
                length: end - start,
            })
        })
    }
}

/// Fills `target` with every `step`th element of `source`.
#[inline]
pub(crate) fn copy_spaced<L: Copy>(source: &[L], step: usize, target: &mut [L]) {
    let Some((last, others)) = target.split_last_mut() else {
        return;
    };
    *last = source[others.len() * step];
    match step {
        1 => others.copy_from_slice(&source[..others.len()]),
        2 => {
            for (element, pair) in others.iter_mut().zip(source.as_chunks::<2>().0) {
                *element = pair[0];
            }
        }
        _ => {
            for (element, next) in others.iter_mut().zip(source.iter().step_by(step)) {
                *element = *next;
            }
        }
    }
}
