//! Fourier transforms. Their kernels sum term by term, which suits the short frames that models use.

use crate::prelude::*;

register_op!(
    OpDef::new("DFT", 1..=3, dft_rule)
        .since(17)
        .takes(&[ALL_FLOATS, INDICES, INT64])
        .attrs(&[("axis", Int), ("inverse", Int), ("onesided", Int)])
        .flops(|site| transform_flops(site, &dft_length(site).ok()??.1))
        .kernel(|site| with_circle(site, dft_length(site)?.map_or(Dim::UNKNOWN, |(_, length)| length), dft)),
    OpDef::new("STFT", 2..=4, stft_rule)
        .since(17)
        .takes(&[ALL_FLOATS, INDICES, ALL_FLOATS, INDICES])
        .attrs(&[("onesided", Int)])
        .flops(|site| transform_flops(site, &frame_length(site).ok()?))
        .kernel(|site| with_circle(site, frame_length(site)?, stft)),
    OpDef::new("MelWeightMatrix", 5..=5, mel_rule)
        .since(17)
        .takes(&[INDICES, INDICES, INDICES, ALL_FLOATS])
        .gives(NUMBERS.and(&[BF16]))
        .attrs(&[("output_datatype", Any)]),
);

/// The operand, whose last axis holds a real part and perhaps an imaginary one.
fn signal<'a>(site: &Site<'a>) -> Result<&'a Type> {
    let x = site.at_least(0, 2)?;
    let is_valid = x.shape[x.rank() - 1]
        .fixed()
        .is_none_or(|parts| parts == 1 || parts == 2);
    ensure!(is_valid, "shape mismatch: the last axis of {x} must have size 1 or 2");
    Ok(x)
}

/// Whether a DFT rebuilds a real signal from half of its spectrum.
fn is_rebuilding(site: &Site) -> bool {
    site.flag("inverse", false) && site.flag("onesided", false)
}

/// The axis of a DFT, if it is known, and the length of the signal.
fn dft_length(site: &Site) -> Result<Option<(usize, Dim)>> {
    let x = signal(site)?;
    let default = if site.opset() < 20 { 1 } else { -2 };
    let Some(given) = site.scalar("axis", 2)?.map_or(Some(default), |axis| axis.fixed()) else {
        return Ok(None);
    };
    let axis = axis(given, x.rank())?;
    ensure!(axis < x.rank() - 1, "`axis` must not be the last");
    let whole = if is_rebuilding(site) {
        (&x.shape[axis] - 1) * 2
    } else {
        x.shape[axis].clone()
    };
    Ok(Some((axis, site.scalar("dft_length", 1)?.unwrap_or(whole))))
}

fn dft_rule(site: &Site) -> Facts {
    let x = signal(site)?;
    let shape = match dft_length(site)? {
        Some((axis, length)) if site.flag("onesided", false) && !is_rebuilding(site) => {
            resized(&x.shape, axis, length / 2 + 1)
        }
        Some((axis, length)) => resized(&x.shape, axis, length),
        None => unknown(x.rank()),
    };
    one(
        x.dtype,
        resized(&shape, x.rank() - 1, if is_rebuilding(site) { 1 } else { 2 }),
    )
}

fn frame_length(site: &Site) -> Result<Dim> {
    let implied = site
        .input(2)
        .map_or(site.at_least(0, 2)?.shape[1].clone(), Type::elements);
    let given = site
        .scalar("frame_length", 3)?
        .filter(|length| !length.is_unnamed() || site.operand(2).is_none());
    Ok(given.unwrap_or(implied))
}

fn stft_rule(site: &Site) -> Facts {
    // ONNX Runtime also takes a real signal without its last axis.
    let x = if site.input(0)?.rank() == 2 {
        site.input(0)?
    } else {
        signal(site)?
    };
    ensure!(x.rank() <= 3, "shape mismatch: the signal is {x}, but needs rank 3");
    let length = frame_length(site)?;
    let step = site.scalar("frame_step", 1)?.unwrap_or(Dim::UNKNOWN);
    ensure!(
        step.fixed().is_none_or(|step| step > 0),
        "`frame_step` must be positive, but is {step}"
    );
    expect_shape(site, 2, std::slice::from_ref(&length))?;
    let bins = if site.flag("onesided", true) {
        &length / 2 + 1
    } else {
        length.clone()
    };
    one(
        x.dtype,
        [x.shape[0].clone(), (&x.shape[1] - length) / step + 1, bins, 2.into()],
    )
}

fn mel_rule(site: &Site) -> Facts {
    let [bins, length] =
        [site.scalar("num_mel_bins", 0)?, site.scalar("dft_length", 1)?].map(|size| size.unwrap_or(Dim::UNKNOWN));
    one(
        site.dtype("output_datatype")?.unwrap_or(DType::F32),
        [length / 2 + 1, bins],
    )
}

/// The arithmetic of a fast transform, which is what other runtimes use.
fn transform_flops(site: &Site, length: &Dim) -> Option<f64> {
    Some(per_output::<3>(site)? * (length.at(site.sizes())? as f64).max(2.0).log2())
}

type Complex = [f64; 2];

/// A kernel with scratch for the points on the unit circle, and for one line of the signal.
fn with_circle(site: &Site, length: Dim, run: fn(&mut Call) -> Result<()>) -> Result<Kernel> {
    // Where an operand's value sets the length, the output bounds it: that holds at least half of the spectrum.
    let sides = site
        .output(0)
        .into_iter()
        .flat_map(|ty| ty.shape.iter().map(|dim| planned(site, dim)));
    let length = if length.is_unnamed() {
        sides.max().unwrap_or(0).saturating_mul(2)
    } else {
        planned(site, &length)
    };
    Ok(in_floats(site, run)?.with_scratch(site, &piece(DType::F64, length.saturating_mul(4))))
}

struct Transform<'a> {
    circle: &'a [Complex],
    line: &'a mut [Complex],
}

impl<'a> Transform<'a> {
    fn new(call: &mut Call<'a>, length: usize, is_inverse: bool) -> Result<Self> {
        ensure!(length > 0, "the length of the transform is 0");
        let (circle, line) = call.scratch::<Complex>(2 * length)?.split_at_mut(length);
        let (turn, scale) = if is_inverse {
            (1.0, 1.0 / length as f64)
        } else {
            (-1.0, 1.0)
        };
        for (index, point) in circle.iter_mut().enumerate() {
            // Whole quarter turns are exact, so that a real signal has no imaginary noise at either end of its spectrum.
            let quarters = 4 * index / length;
            let rest = 4 * index % length;
            let (sin, cos) = (std::f64::consts::FRAC_PI_2 * rest as f64 / length as f64).sin_cos();
            let [x, y] = [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][quarters];
            *point = [x * scale, y * turn * scale];
        }
        Ok(Self { circle, line })
    }

    fn bin(&self, bin: usize) -> [f32; 2] {
        let mut sum = [0.0; 2];
        let mut angle = 0;
        for [re, im] in &*self.line {
            let [cos, sin] = self.circle[angle];
            sum = [sum[0] + re * cos - im * sin, sum[1] + re * sin + im * cos];
            angle += bin;
            angle -= if angle >= self.circle.len() {
                self.circle.len()
            } else {
                0
            };
        }
        sum.map(|part| part as f32)
    }
}

fn sample(numbers: &[f32], parts: usize, index: usize) -> Complex {
    [
        numbers[index * parts].into(),
        if parts == 2 { numbers[index * 2 + 1].into() } else { 0.0 },
    ]
}

fn dft(call: &mut Call) -> Result<()> {
    let site = call.site();
    let x = call.input(0)?;
    let shape = call.shape(0);
    let Some((axis, length)) = dft_length(&site)? else {
        bail!("its axis is unknown")
    };
    let length = planned(&site, &length);
    let last = shape.len() - 1;
    let (outer, size, inner) = around(&x.shape()[..last], axis);
    let parts = x.shape()[last];
    let transform = Transform::new(call, length, site.flag("inverse", false))?;
    let target = call.output::<f32>(0)?;
    for (slab, line) in (0..outer).flat_map(|slab| (0..inner).map(move |line| (slab, line))) {
        let given = |at: usize| {
            if at < size {
                sample(x.elements(), parts, (slab * size + at) * inner + line)
            } else {
                [0.0; 2]
            }
        };
        for (at, point) in transform.line.iter_mut().enumerate() {
            let is_mirrored = is_rebuilding(&site) && at > length / 2;
            *point = if is_mirrored {
                [given(length - at)[0], -given(length - at)[1]]
            } else {
                given(at)
            };
        }
        for bin in 0..shape[axis] {
            let start = ((slab * shape[axis] + bin) * inner + line) * shape[last];
            target[start..][..shape[last]].copy_from_slice(&transform.bin(bin)[..shape[last]]);
        }
    }
    Ok(())
}

fn stft(call: &mut Call) -> Result<()> {
    let site = call.site();
    let x = call.input(0)?;
    let shape = call.shape(0);
    let window = call.elements::<f32>(2);
    let step = first::<u64>(call, 1).unwrap_or(1) as usize;
    let parts = count(&x.shape()[2..]);
    let transform = Transform::new(call, planned(&site, &frame_length(&site)?), false)?;
    let numbers = x.elements();
    for (frame, bins) in call.output::<[f32; 2]>(0)?.chunks_mut(shape[2]).enumerate() {
        let start = frame / shape[1] * x.shape()[1] + frame % shape[1] * step;
        for (at, point) in transform.line.iter_mut().enumerate() {
            *point = sample(numbers, parts, start + at).map(|part| part * f64::from(*window.get(at).unwrap_or(&1.0)));
        }
        for (bin, target) in bins.iter_mut().enumerate() {
            *target = transform.bin(bin);
        }
    }
    Ok(())
}
