//! Conversion between real numbers and the levels that stand for them.

use crate::minifloat::Minifloat;
use crate::prelude::*;

const QUANTIZE_ATTRS: Signature = &[
    ("axis", Int),
    ("block_size", Int),
    ("output_dtype", Any),
    ("precision", Any),
    ("saturate", Int),
];

const fn quantizer(name: &'static str) -> OpDef {
    OpDef::new(name, 2..=3, quantize_rule)
        .attrs(QUANTIZE_ATTRS)
        .axes(level_axes)
        .flops(per_output::<4>)
        .kernel(|site| {
            let saturates = site.flag("saturate", true) || site.output(0).is_none_or(|y| y.dtype.is_integer());
            ensure!(saturates, "there is no kernel for `saturate` 0");
            with_levels(site.output(0), [0, 1].map(|slot| site.input(slot).ok()), quantize)
        })
}

const fn dequantizer(name: &'static str) -> OpDef {
    OpDef::new(name, 2..=3, dequantize_rule)
        .attrs(QUANTIZE_ATTRS.split_at(3).0)
        .axes(level_axes)
        .flops(per_output::<2>)
        .kernel(|site| with_levels(site.input(0).ok(), [site.input(1).ok(), site.output(0)], dequantize))
}

register_op!(
    quantizer("QuantizeLinear")
        .since(10)
        .takes(&[
            INT32.and(&[F32]).since(19, &[F16, BF16]),
            FLOAT32.since(19, &[F16, BF16, I32]).since(24, &[F8E8M0]),
            BYTES
                .since(19, FLOAT8)
                .since(21, &[I16, I4, U16, U4])
                .since(23, &[F4E2M1])
                .since(25, &[I2, U2])
        ])
        .gives(
            BYTES
                .since(19, FLOAT8)
                .since(21, &[I16, I4, U16, U4])
                .since(23, &[F4E2M1])
                .since(25, &[I2, U2])
        ),
    quantizer("com.microsoft.QuantizeLinear"),
    dequantizer("DequantizeLinear")
        .since(10)
        .takes(&[
            BYTES
                .and(&[I32])
                .since(19, FLOAT8)
                .since(21, &[I16, I4, U16, U4])
                .since(23, &[F4E2M1])
                .since(25, &[I2, U2]),
            FLOAT32.since(19, &[F16, BF16]).since(24, &[F8E8M0]),
            BYTES
                .and(&[I32])
                .since(19, FLOAT8)
                .since(21, &[I16, I4, U16, U4])
                .since(23, &[F4E2M1])
                .since(25, &[I2, U2])
        ])
        .gives(FLOAT32.since(19, &[F16, BF16])),
    dequantizer("com.microsoft.DequantizeLinear"),
    OpDef::new("DynamicQuantizeLinear", 1..=1, |site| {
        Ok(vec![
            site.input(0)?.with_dtype(DType::U8).into(),
            tensor(DType::F32, SCALAR),
            tensor(DType::U8, SCALAR),
        ])
    })
    .since(11)
    .takes(&[FLOAT32])
    .flops(per_input::<6>)
    .expands(crate::expansions::quantizer_in_two_passes)
    .kernel(|site| in_floats(site, quantize_dynamically)),
);

/// The number that one level stands for, and the level that stands for 0.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    pub step: f32,
    pub zero: f32,
}

impl Scale {
    /// The scale at which the levels of `u8` span these numbers and 0.
    pub fn fitting(numbers: &[f32]) -> Self {
        let (least, most) = numbers
            .iter()
            .fold((0.0_f32, 0.0_f32), |(least, most), &x| (least.min(x), most.max(x)));
        let step = if least == most { 1.0 } else { (most - least) / 255.0 };
        Self {
            step,
            zero: (-least / step).clamp(0.0, 255.0).round_ties_even(),
        }
    }

    pub fn level(self, number: f32, [least, most]: [f64; 2]) -> f32 {
        ((number / self.step).round_ties_even() + self.zero).clamp(least as f32, most as f32)
    }

    pub fn number(self, level: f32) -> f32 {
        (level - self.zero) * self.step
    }
}

/// The axis along which the scale varies, if it does, and how many elements in a row share one. That is 0 unless it
/// varies along the other axes too.
fn granularity(site: &Site) -> Result<Option<(usize, usize)>> {
    let x = site.input(0)?;
    let scale = site.input(1)?;
    let Ok(block) = i32::try_from(site.int("block_size").unwrap_or(0)).map(i64::from) else {
        bail!("`block_size` is too large")
    };
    if site
        .input(2)
        .is_ok_and(|zero| site.differ(&zero.elements(), &scale.elements()))
    {
        bail!(
            "shape mismatch: the zero point is {}, but the scale is {scale}",
            site.input(2)?
        );
    } else if scale.elements() == 1 {
        return Ok(None);
    }
    let axis = site.axis(1, x.rank())?;
    match block {
        ..=0 => expect_shape(site, 1, &x.shape[axis..=axis])?,
        _ => expect_shape(site, 1, &resized(&x.shape, axis, ceil_div(&x.shape[axis], block)))?,
    }
    Ok(Some((axis, block.max(0) as usize)))
}

fn level_axes(site: &Site) -> Axes {
    let Some((varying, block)) = granularity(site)? else {
        return untouched(site, 1, |_| true);
    };
    let shape = &site.input(0)?.shape;
    let mut axes = Vec::new();
    for (axis, length) in shape.iter().enumerate() {
        let plain = carried(site, axis, axis);
        if block == 0 && axis != varying {
            axes.push(plain);
            continue;
        }
        // A piece holds whole blocks. Of a vector it could hold just one, which runtimes take for an unblocked scale.
        let sharing = if axis == varying { block.max(1) as i64 } else { 1 };
        let is_whole = length / sharing * sharing == *length && (block == 0 || shape.len() > 1);
        let own = if block == 0 { 0 } else { axis };
        if is_whole && (1..3).all(|slot| has_length(site, slot, own, &(length / sharing))) {
            axes.push(plain.cutting(site, 1..3, own));
        }
    }
    Ok(axes)
}

fn quantize_rule(site: &Site) -> Facts {
    granularity(site)?;
    let dtype = site
        .input(2)
        .ok()
        .map(|zero| zero.dtype)
        .or(site.dtype("output_dtype")?);
    one(dtype.unwrap_or(DType::U8), site.input(0)?.shape.iter())
}

fn dequantize_rule(site: &Site) -> Facts {
    common_dtype(site, [0, 2])?;
    granularity(site)?;
    one(
        site.dtype("output_dtype")?.unwrap_or(site.input(1)?.dtype),
        site.input(0)?.shape.iter(),
    )
}

/// A kernel for levels of any width, and for numbers and scales whose types have a lane.
pub(crate) fn with_levels(
    levels: Option<&Type>,
    numbers: [Option<&Type>; 2],
    run: fn(&mut Call) -> Result<()>,
) -> Result<Kernel> {
    let levels = levels
        .map(|ty| ty.dtype)
        .filter(|&dtype| !dtype.is_integer() && Minifloat::of(dtype).is_none());
    match numbers
        .into_iter()
        .flatten()
        .map(|ty| ty.dtype)
        .chain(levels)
        .find(|dtype| dtype.lane().is_none())
    {
        Some(dtype) => bail!("there is no kernel for {dtype}"),
        None => Ok(Kernel::new(run).takes_packed()),
    }
}

/// One of the fields of `bits` bits, at most 8, that fill some bytes from their low end.
pub(crate) fn unpack(bytes: &[u8], bits: usize, index: usize) -> u8 {
    (bytes[index * bits / 8] >> (index * bits % 8)) & (u8::MAX >> (8 - bits))
}

/// An element of a dense operand, which may be narrower than a byte.
pub(crate) fn level(operand: &Operand, index: usize) -> f32 {
    let bits = operand.dtype().bits();
    if let Some(format) = Minifloat::of(operand.dtype()) {
        return format.decode(unpack(operand.elements(), bits as usize, index));
    } else if bits >= 8 {
        return operand.get(index);
    }
    let level = f32::from(unpack(operand.elements(), bits as usize, index));
    if f64::from(level) > limits(operand.dtype())[1] {
        level - f32::from(1_u8 << bits)
    } else {
        level
    }
}

/// The scale of each element of the first operand.
fn scales<'a>(call: &Call<'a>) -> Result<impl Iterator<Item = Scale> + use<'a>> {
    let x = call.input(0)?;
    let steps = call.input(1)?;
    let zeros = call.operand(2);
    let granularity = granularity(&call.site())?;
    let ((outer, size, inner), block) =
        granularity.map_or(((1, 1, x.count()), 0), |(axis, block)| (around(x.shape(), axis), block));
    let (runs, length) = if block == 0 {
        (outer * size, inner)
    } else {
        (x.count(), 1)
    };
    let entry = move |run: usize| match block {
        0 => run % size,
        _ => (run / inner / size * size.div_ceil(block) + run / inner % size / block) * inner + run % inner,
    };
    let scale = move |at| Scale {
        step: steps.get(at),
        zero: zeros.map_or(0.0, |zeros| level(zeros, at)),
    };
    Ok((0..runs).flat_map(move |run| std::iter::repeat_n(scale(entry(run)), length)))
}

fn quantize(call: &mut Call) -> Result<()> {
    let dtype = call.site().output(0).map_or(DType::U8, |ty| ty.dtype);
    let range = limits(dtype);
    let bits = dtype.bits() as usize;
    let numbers = call.input(0)?.numbers().zip(scales(call)?);
    if dtype.lane().is_some() {
        return call.write(0, numbers.map(|(x, scale)| scale.level(x, range)));
    }
    let bytes = call.output::<u8>(0)?;
    let format = Minifloat::of(dtype);
    bytes.fill(0);
    for (index, (x, scale)) in numbers.enumerate() {
        let code = format.map_or_else(
            || scale.level(x, range) as i8 as u8,
            |it| it.encode(x / scale.step + scale.zero),
        );
        bytes[index * bits / 8] |= (code & (u8::MAX >> (8 - bits))) << (index * bits % 8);
    }
    Ok(())
}

fn dequantize(call: &mut Call) -> Result<()> {
    let x = call.input(0)?;
    let scales = scales(call)?;
    match x.dtype().lane() {
        Some(_) => call.write(0, scales.zip(x.numbers()).map(|(scale, level)| scale.number(level))),
        None => call.write(
            0,
            scales.enumerate().map(|(index, scale)| scale.number(level(x, index))),
        ),
    }
}

fn quantize_dynamically(call: &mut Call) -> Result<()> {
    let x = call.elements::<f32>(0);
    let range = limits(DType::U8);
    let scale = Scale::fitting(x);
    call.write(0, x.iter().map(|&x| scale.level(x, range)))?;
    call.write(1, [scale.step])?;
    call.write(2, [scale.zero])
}
