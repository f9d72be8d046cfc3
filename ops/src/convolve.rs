//! Computes convolutions as matrix products, a tile at a time, so that their scratch stays small.

use std::ops::Range;

use crate::gemm::{Blend, Matrix, Multiply};
use crate::grid::{Grid, copy_spaced};
use crate::prelude::*;
use crate::stencil::{self, Stencil};

/// A tile has a row for each tap of some channels, and a column for each of some places. It fits the second cache.
const TILE_ROWS: usize = 256;
const TILE_COLUMNS: usize = 512;

pub(crate) struct Convolution {
    grid: Grid,
    groups: usize,
    /// The filters in a group, each of which has a plane of places.
    filters: usize,
    /// The channels that a filter spans, each of which has a field.
    channels: usize,
    method: Method,
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// The image is already the matrix that the filters multiply.
    Pointwise,
    /// Each channel has a few filters to itself, too few for a matrix product to pay.
    Depthwise,
    Unfolded,
    Transposed,
}

impl Convolution {
    /// The convolution whose weights have `filters` and `channels` as their first two sizes.
    pub fn new(grid: Grid, groups: usize, [filters, channels]: [usize; 2], is_transposed: bool) -> Self {
        let method = match channels {
            _ if is_transposed => Method::Transposed,
            1 if filters / groups <= 4 => Method::Depthwise,
            _ if grid.is_pointwise() => Method::Pointwise,
            _ => Method::Unfolded,
        };
        Self {
            grid,
            groups,
            filters: filters / groups,
            channels,
            method,
        }
    }

    /// Declares the scratch for running in the lane of `dtype`.
    pub fn with_scratch(&self, kernel: Kernel, site: &Site, dtype: DType) -> Kernel {
        let mut pieces = match self.method {
            Method::Pointwise => Vec::new(),
            Method::Depthwise => stencil::scratch(&self.grid).into(),
            Method::Unfolded | Method::Transposed => vec![self.tile_size()],
        };
        // A last chunk of the filters may be few enough for the other method.
        let has_fixed_filters = site.inputs()[1..].iter().all(|ty| ty.fixed_shape().is_some());
        if !has_fixed_filters && matches!(self.method, Method::Pointwise | Method::Unfolded) {
            pieces.extend(stencil::scratch(&self.grid));
        }
        pieces
            .into_iter()
            .fold(kernel, |kernel, count| kernel.with_scratch(site, &piece(dtype, count)))
    }

    fn tile_channels(&self) -> usize {
        (TILE_ROWS / self.grid.taps()).min(self.channels).max(1)
    }

    fn tile_size(&self) -> usize {
        (self.tile_channels() * self.grid.taps()).saturating_mul(self.grid.places().min(TILE_COLUMNS))
    }

    /// Fills a `target` that is not empty. The bias is empty if there is none.
    pub fn run<L: Multiply>(&self, [x, weights, bias]: [&[L]; 3], target: &mut [L], call: &mut Call) -> Result<()> {
        let field = self.grid.field();
        let places = self.grid.places();
        let ((x_planes, x_plane), (planes, plane)) = match self.method {
            Method::Depthwise => return self.depthwise([x, weights, bias], target, call),
            Method::Transposed => ((self.filters, places), (self.channels, field)),
            _ => ((self.channels, field), (self.filters, places)),
        };
        let tile = call.scratch(if self.method == Method::Pointwise {
            0
        } else {
            self.tile_size()
        })?;
        for (index, target) in target.chunks_mut(planes * plane).enumerate() {
            let group = index % self.groups;
            let x = &x[index * x_planes * x_plane..][..x_planes * x_plane];
            let weights = &weights[group * weights.len() / self.groups..];
            for (at, plane) in target.chunks_mut(plane).enumerate() {
                plane.fill(bias.get(group * planes + at).copied().unwrap_or_default());
            }
            match self.method {
                Method::Pointwise => {
                    let weights = Matrix::rows(weights, [self.filters, self.channels], self.channels);
                    L::multiply(
                        weights,
                        Matrix::rows(x, [self.channels, places], places),
                        Blend::adding(),
                        target,
                        places,
                    );
                }
                Method::Transposed => self.scatter(x, weights, tile, target),
                _ => self.gather(x, weights, tile, target),
            }
        }
        Ok(())
    }

    /// The places and channels of each tile.
    fn tiles(&self) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let pieces = |total: usize, size: usize| {
            (0..total)
                .step_by(size)
                .map(move |start| start..total.min(start + size))
        };
        pieces(self.grid.places(), TILE_COLUMNS).flat_map(move |places| {
            pieces(self.channels, self.tile_channels()).map(move |channels| (places.clone(), channels))
        })
    }

    /// The weights of all the filters of a group for these channels.
    fn weights<'a, L>(&self, weights: &'a [L], channels: &Range<usize>) -> Matrix<'a, L> {
        let taps = self.grid.taps();
        Matrix::new(
            weights,
            channels.start * taps,
            [self.filters, channels.len() * taps],
            [(self.channels * taps) as isize, 1],
        )
    }

    fn gather<L: Multiply>(&self, x: &[L], weights: &[L], tile: &mut [L], target: &mut [L]) {
        let field = self.grid.field();
        let taps = self.grid.taps();
        let step = self.grid.step();
        for (places, channels) in self.tiles() {
            let width = places.len();
            // The padding is in the same spots for all channels.
            if channels.start == 0 {
                tile[..channels.len() * taps * width].fill(L::default());
            }
            for tap in 0..taps {
                for run in self.grid.runs(tap, places.clone()) {
                    for (row, channel) in channels.clone().enumerate() {
                        let start = (row * taps + tap) * width + run.place - places.start;
                        copy_spaced(
                            &x[channel * field + run.element..],
                            step,
                            &mut tile[start..][..run.length],
                        );
                    }
                }
            }
            let unfolded = Matrix::rows(tile, [channels.len() * taps, width], width);
            let target = &mut target[places.start..];
            L::multiply(
                self.weights(weights, &channels),
                unfolded,
                Blend::adding(),
                target,
                self.grid.places(),
            );
        }
    }

    fn scatter<L: Multiply>(&self, x: &[L], weights: &[L], tile: &mut [L], target: &mut [L]) {
        let field = self.grid.field();
        let taps = self.grid.taps();
        let step = self.grid.step();
        for (places, channels) in self.tiles() {
            let width = places.len();
            let x = Matrix::new(x, places.start, [self.filters, width], [self.grid.places() as isize, 1]);
            L::multiply(
                self.weights(weights, &channels).transposed(),
                x,
                Blend::replacing(),
                tile,
                width,
            );
            for tap in 0..taps {
                for run in self.grid.runs(tap, places.clone()) {
                    for (row, channel) in channels.clone().enumerate() {
                        let terms = &tile[(row * taps + tap) * width + run.place - places.start..][..run.length];
                        let sums = target[channel * field + run.element..].iter_mut().step_by(step);
                        for (sum, term) in sums.zip(terms) {
                            *sum = sum.plus(*term);
                        }
                    }
                }
            }
        }
    }

    fn depthwise<L: Number>(&self, [x, weights, bias]: [&[L]; 3], target: &mut [L], call: &mut Call) -> Result<()> {
        let field = self.grid.field();
        let taps = self.grid.taps();
        let mut stencil = Stencil::new(&self.grid, L::default(), call)?;
        for (index, target) in target.chunks_mut(self.grid.places()).enumerate() {
            if index % self.filters == 0 {
                stencil.load(&x[index / self.filters * field..][..field]);
            }
            let filter = index % (self.groups * self.filters);
            let start = bias.get(filter).copied().unwrap_or_default();
            stencil.fold(
                start,
                &weights[filter * taps..],
                |sum, x, weight| sum.plus(x.times(weight)),
                target,
            );
        }
        Ok(())
    }
}
