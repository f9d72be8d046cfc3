//! The geometry of a window that slides over the spatial axes, for convolution and pooling.

use lowtide_core::op::UNPADDED;

use crate::prelude::*;

/// The largest stride, dilation or padding. It keeps all the arithmetic on them far from overflow.
const LIMIT: i64 = i32::MAX as i64;

/// The attributes that place a window, and then these.
macro_rules! window_attrs {
    ($($own:expr),*) => {
        &[("auto_pad", Text), ("dilations", Ints), ("kernel_shape", Ints), ("pads", Ints), ("strides", Ints), (lowtide_core::op::UNPADDED, Int), $($own),*]
    };
}
pub(crate) use window_attrs;

/// How a window moves along one axis.
#[derive(Clone, Debug)]
pub(crate) struct Slide {
    pub taps: Dim,
    pub stride: i64,
    pub dilation: i64,
    pub padding: [Dim; 2],
    /// The size of the op's operand, and of its output.
    pub input: Dim,
    pub output: Dim,
}

/// An attribute with `count` entries, each `least` by default and never less.
fn spatial(site: &Site, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let entries = site
        .ints(name)
        .filter(|entries| !entries.is_empty())
        .unwrap_or_else(|| vec![least; count]);
    ensure!(
        entries.len() == count,
        "`{name}` must have {count} entries, but is {entries:?}"
    );
    ensure!(
        entries.iter().all(|entry| (least..=LIMIT).contains(entry)),
        "`{name}` is out of range: {entries:?}"
    );
    Ok(entries)
}

/// The attribute `kernel_shape`, for an operand with this many spatial axes.
pub(crate) fn kernel_shape(site: &Site, rank: usize) -> Result<Vec<Dim>> {
    ensure!(
        site.attr("kernel_shape").is_some(),
        "it needs the attribute `kernel_shape`"
    );
    Ok(spatial(site, "kernel_shape", rank, 1)?
        .into_iter()
        .map(Dim::from)
        .collect())
}

impl Slide {
    /// The windows of a convolution over `input`.
    pub fn forward(site: &Site, input: &[Dim], taps: &[Dim]) -> Result<Vec<Self>> {
        Self::counted(site, input, taps, |_, slide| slide.room() / slide.stride + 1)
    }

    /// The windows of a pooling over `input`.
    pub fn pooling(site: &Site, input: &[Dim], taps: &[Dim]) -> Result<Vec<Self>> {
        Self::counted(site, input, taps, |axis, slide| {
            let declared = site.output(0).and_then(|ty| ty.shape.get(2 + axis));
            slide.pooled(site, declared)
        })
    }

    /// `count` gives the output along an axis, unless `auto_pad` or `ceil_mode` does.
    fn counted(site: &Site, input: &[Dim], taps: &[Dim], count: impl Fn(usize, &Self) -> Dim) -> Result<Vec<Self>> {
        let (mut slides, auto_pad) = Self::read(site, input, taps)?;
        for (axis, (slide, size)) in slides.iter_mut().zip(input).enumerate() {
            let room = slide.room();
            if site.int(UNPADDED) == Some(axis as i64 + 2) {
                slide.padding = [0.into(), 0.into()];
                slide.output = slide.room() / slide.stride + 1;
            } else if auto_pad.starts_with("SAME") {
                slide.output = ceil_div(size, slide.stride);
                slide.share_padding(((&slide.output - 1) * slide.stride - room).maximum(&0.into()), auto_pad);
            } else if site.flag("ceil_mode", false) {
                // The last window must start before the padding at the end.
                let starts = ceil_div(size + &slide.padding[0], slide.stride);
                slide.output = (ceil_div(room, slide.stride) + 1).minimum(&starts);
            } else {
                slide.output = count(axis, slide);
            }
            let fits = slide
                .output
                .fixed()
                .is_none_or(|output| output > 0 || (output == 0 && *size == 0));
            ensure!(fits, "shape mismatch: a window of {taps:?} does not fit in {input:?}");
        }
        Ok(slides)
    }

    /// The windows of a transposed convolution, which slide over its output.
    pub fn backward(site: &Site, input: &[Dim], taps: &[Dim]) -> Result<Vec<Self>> {
        ensure!(site.attr(UNPADDED).is_none(), "it has no padding to leave out");
        let (mut slides, auto_pad) = Self::read(site, input, taps)?;
        let extra = spatial(site, "output_padding", taps.len(), 0)?;
        let asked = site.ints("output_shape").unwrap_or_default();
        ensure!(
            asked.is_empty() || asked.len() >= taps.len(),
            "`output_shape` is too short: {asked:?}"
        );
        for (axis, (slide, size)) in slides.iter_mut().zip(input).enumerate() {
            let full = (size - 1) * slide.stride + slide.span() + extra[axis];
            let asked = (asked.len() + axis)
                .checked_sub(taps.len())
                .map(|entry| Dim::from(asked[entry]));
            // `SAME` only takes away, so a window that is shorter than its stride leaves the output short.
            let same = || &full - (&full - size * slide.stride).maximum(&0.into());
            let wanted = asked.or_else(|| auto_pad.starts_with("SAME").then(same));
            if let Some(wanted) = &wanted {
                slide.share_padding((&full - wanted).maximum(&0.into()), auto_pad);
            }
            slide.output = wanted.unwrap_or_else(|| full - &slide.padding[0] - &slide.padding[1]);
        }
        Ok(slides)
    }

    fn read(site: &Site, input: &[Dim], taps: &[Dim]) -> Result<(Vec<Self>, &'static str)> {
        let rank = taps.len();
        ensure!(taps.iter().all(|taps| *taps != 0), "the window {taps:?} is empty");
        let auto_pad = site.choice("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])?;
        let strides = spatial(site, "strides", rank, 1)?;
        let dilations = spatial(site, "dilations", rank, 1)?;
        let pads = if auto_pad == "NOTSET" {
            spatial(site, "pads", 2 * rank, 0)?
        } else {
            vec![0; 2 * rank]
        };
        let slide = |axis: usize| Self {
            taps: taps[axis].clone(),
            stride: strides[axis],
            dilation: dilations[axis],
            padding: [pads[axis].into(), pads[rank + axis].into()],
            input: input[axis].clone(),
            output: Dim::UNKNOWN,
        };
        Ok(((0..rank).map(slide).collect(), auto_pad))
    }

    /// The spatial axes along which these windows slide forward. `fill` is what the op pads with, if it is any one number.
    pub fn forward_axes(site: &Site, slides: &[Self], fill: Option<f64>) -> Vec<Axis> {
        let has_fixed_padding = slides.iter().all(|slide| fixed(&slide.padding).is_some());
        let mut axes = Vec::new();
        for (slide, along) in slides.iter().zip(2..) {
            let Some(axis) = slide.forward_axis(site, along) else {
                continue;
            };
            // A pool gives one window even on an input that is shorter. No fill stands for that in a mean.
            let has_whole_windows = slide.output == slide.room() / slide.stride + 1;
            let is_never_filled = has_whole_windows && axis.halo.is_some_and(|halo| halo.reach == [0, 0]);
            let fill = fill.filter(|_| has_whole_windows || site.node().op != "AveragePool");
            let fill = fill.or(is_never_filled.then_some(0.0));
            axes.push(match (fill, slide.span().fixed()) {
                (Some(fill), Some(span)) if has_fixed_padding => axis.with_padding(fill, span as u64),
                _ => axis,
            });
        }
        axes
    }

    fn forward_axis(&self, site: &Site, axis: usize) -> Option<Axis> {
        // Padding that follows the size is never more than the window's span.
        let [before, after] = self
            .padding
            .clone()
            .map(|padding| padding.fixed().or(self.span().fixed()));
        let overhang = if site.flag("ceil_mode", false) {
            self.stride - 1
        } else {
            0
        };
        Some(self.axis(site, axis, [self.stride, 1], [before?, after? + overhang]))
    }

    /// Likewise for a transposed convolution, whose windows overlap in its output.
    pub fn backward_axis(&self, site: &Site, axis: usize) -> Option<Axis> {
        let before = (self.span() - self.stride - &self.padding[0]).fixed()?;
        let after = (&self.output - &self.input * self.stride + &self.padding[0]).fixed()?;
        let reach = [before, after].map(|outputs| (outputs.max(0) + self.stride - 1) / self.stride);
        site.attr("output_shape")
            .is_none()
            .then(|| self.axis(site, axis, [1, self.stride], reach))
    }

    fn axis(&self, site: &Site, axis: usize, [stride, growth]: [i64; 2], reach: [i64; 2]) -> Axis {
        let is_pointwise = self.stride == 1 && self.span() == 1 && self.padding[0] == 0 && self.input == self.output;
        let plain = carried(site, axis, axis);
        if is_pointwise {
            plain
        } else {
            plain.with_halo(stride as u64, growth as u64, reach.map(|reach| reach as u64))
        }
    }

    /// The number of a pool's windows. ONNX Runtime rounds towards zero, so an input that is short of the window by
    /// less than the stride still gives one.
    fn pooled(&self, site: &Site, declared: Option<&Dim>) -> Dim {
        let room = self.room();
        let fitting = &room / self.stride + 1;
        // The runtime pools no empty axis.
        let least_room = (&room - &self.input + 1).fixed().filter(|_| self.input != 0);
        if self.stride == 1 || least_room.is_some_and(|least| least >= 0) || site.is_nonnegative(&room) {
            return fitting;
        }
        // A chunk is short only where the whole axis is, which its own length does not show.
        if let Some(declared) = declared
            && declared.depends_on_data()
            && declared.at(site.sizes()) == fitting.at(site.sizes())
        {
            return declared.clone();
        }
        if least_room.is_some_and(|least| least > -self.stride) {
            fitting.maximum(&1.into())
        } else {
            fitting.maximum(&(ceil_div(room, self.stride) + 1).minimum(&1.into()))
        }
    }

    /// By how much the padded input is longer than the window.
    fn room(&self) -> Dim {
        &self.input + &self.padding[0] + &self.padding[1] - self.span()
    }

    fn span(&self) -> Dim {
        (&self.taps - 1) * self.dilation + 1
    }

    fn share_padding(&mut self, total: Dim, auto_pad: &str) {
        let less = &total / 2;
        let more = ceil_div(&total, 2);
        self.padding = if auto_pad == "SAME_UPPER" {
            [less, more]
        } else {
            [more, less]
        };
    }
}

/// The shape of an output with these batch and channel sizes.
pub(crate) fn output_shape(batch: &Dim, channels: &Dim, slides: Vec<Slide>) -> Vec<Dim> {
    [batch.clone(), channels.clone()]
        .into_iter()
        .chain(slides.into_iter().map(|slide| slide.output))
        .collect()
}
