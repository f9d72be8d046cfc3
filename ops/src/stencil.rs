//! Slides a window over one plane at a time, for pooling and depthwise convolution.
//!
//! The plane is padded, and split along each axis into phases: the elements whose index leaves one remainder by the
//! stride. Each tap then reads one unbroken run for all places at once, however short the rows are. The results come
//! out with gaps between their rows, which are closed last.

use crate::grid::{Grid, Track, copy_spaced};
use crate::prelude::*;

/// How many places are computed at once, in registers.
const BLOCK: usize = 32;

/// How far apart neighbours along one axis are in the padded plane.
struct Spacing {
    within_phase: usize,
    between_phases: usize,
}

pub(crate) struct Stencil<'a, L> {
    tracks: &'a [Track],
    spacings: Vec<Spacing>,
    /// Where the run of each tap starts.
    taps: Vec<usize>,
    padded: &'a mut [L],
    results: &'a mut [L],
}

fn reach(track: &Track) -> usize {
    (track.taps - 1).saturating_mul(track.dilation)
}

fn phases(track: &Track) -> usize {
    track.stride.min(reach(track).saturating_add(1))
}

fn phase_length(track: &Track) -> usize {
    track.places.saturating_add(reach(track) / track.stride)
}

/// The elements in the two pieces of scratch that a stencil takes.
pub(crate) fn scratch(grid: &Grid) -> [usize; 2] {
    let phase = grid.total(phase_length);
    [phase.saturating_mul(grid.total(phases)), phase].map(|count| count.saturating_add(BLOCK))
}

impl<'a, L: Lane> Stencil<'a, L> {
    pub fn new<'call: 'a>(grid: &'a Grid, padding: L, call: &mut Call<'call>) -> Result<Self> {
        let mut spacings = Vec::new();
        let mut within_phase = 1;
        let mut between_phases = grid.total(phase_length);
        for track in grid.tracks.iter().rev() {
            spacings.insert(
                0,
                Spacing {
                    within_phase,
                    between_phases,
                },
            );
            within_phase *= phase_length(track);
            between_phases *= phases(track);
        }
        let mut taps = vec![0];
        let mut last_place = 0;
        for (track, spacing) in grid.tracks.iter().zip(&spacings) {
            let offset =
                |index| index % track.stride * spacing.between_phases + index / track.stride * spacing.within_phase;
            taps = taps
                .iter()
                .flat_map(|outer| (0..track.taps).map(move |tap| outer + offset(tap * track.dilation)))
                .collect();
            last_place += (track.places - 1) * spacing.within_phase;
        }
        let padded = call.scratch(scratch(grid)[0])?;
        let results = call.scratch((last_place + 1).next_multiple_of(BLOCK))?;
        padded.fill(padding);
        Ok(Self {
            tracks: &grid.tracks,
            spacings,
            taps,
            padded,
            results,
        })
    }

    /// Takes the next plane.
    pub fn load(&mut self, plane: &[L]) {
        spread(self.tracks, &self.spacings, plane, self.padded);
    }

    /// Folds the elements under the window at each place, each with its tap's weight.
    #[inline(always)]
    pub fn fold<W: Copy>(&mut self, start: L, weights: &[W], step: impl Fn(L, L, W) -> L, target: &mut [L]) {
        let taps = &self.taps[..];
        let padded = &*self.padded;
        let results = &mut *self.results;
        wide! {
            for (index, block) in results.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
                let mut folded = [start; BLOCK];
                for (&tap, &weight) in taps.iter().zip(weights) {
                    let under = &padded[index * BLOCK + tap..][..BLOCK];
                    for place in 0..BLOCK {
                        folded[place] = step(folded[place], under[place], weight);
                    }
                }
                *block = folded;
            }
        }
        close_gaps(self.tracks, &self.spacings, self.results, target);
    }
}

/// Copies a plane into its phases.
fn spread<L: Copy>(tracks: &[Track], spacings: &[Spacing], plane: &[L], padded: &mut [L]) {
    let track = &tracks[0];
    let spacing = &spacings[0];
    let inner = plane.len() / track.field.max(1);
    for phase in 0..phases(track) {
        // The indices within the phase that are not padding.
        let reaching = |index: usize| (index + track.padding[0]).saturating_sub(phase).div_ceil(track.stride);
        let inside = reaching(0)..reaching(track.field).min(phase_length(track));
        if inside.is_empty() {
            continue;
        }
        let source = &plane[(inside.start * track.stride + phase - track.padding[0]) * inner..];
        let target = &mut padded[phase * spacing.between_phases + inside.start * spacing.within_phase..];
        match &tracks[1..] {
            [] => copy_spaced(source, track.stride, &mut target[..inside.len()]),
            // Whole rows are the common case, and too short to pay for a call each.
            [last] if last.stride == 1 && last.field + last.padding[0] <= phase_length(last) => {
                for row in 0..inside.len() {
                    let source = &source[row * track.stride * inner..][..inner];
                    target[row * spacing.within_phase + last.padding[0]..][..inner].copy_from_slice(source);
                }
            }
            others => {
                for row in 0..inside.len() {
                    let source = &source[row * track.stride * inner..][..inner];
                    spread(
                        others,
                        &spacings[1..],
                        source,
                        &mut target[row * spacing.within_phase..],
                    );
                }
            }
        }
    }
}

fn close_gaps<L: Copy>(tracks: &[Track], spacings: &[Spacing], results: &[L], target: &mut [L]) {
    if tracks.len() == 1 {
        return target.copy_from_slice(&results[..target.len()]);
    }
    for (row, target) in target.chunks_mut(target.len() / tracks[0].places).enumerate() {
        close_gaps(
            &tracks[1..],
            &spacings[1..],
            &results[row * spacings[0].within_phase..],
            target,
        );
    }
}
