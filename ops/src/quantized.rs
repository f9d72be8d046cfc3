//! Ops that compute on 8-bit levels. Their products are summed in `f64`, where they are exact.

use crate::conv::{CONV_ATTRS, conv_flops, conv_shape, convolution, image_axes, is_dense};
use crate::gemm::{Blend, multiply_stacks};
use crate::math::Real;
use crate::matmul::{orientation, outer_axes, product_flops, product_with};
use crate::movement::{joined, joined_axes};
use crate::pool::{pool_flops, pooled};
use crate::prelude::*;
use crate::quantize::Scale;
use crate::window::window_attrs;

/// The slot of an operand that an op does not have.
const NONE: usize = MANY;

/// Where a quantized product finds its operands. A factor has its levels, their scale and their zero point.
struct Slots {
    factors: [[usize; 3]; 2],
    /// The scale and the zero point of the result.
    result: [usize; 2],
    /// Integers are added to the sums of levels, and floats to the numbers that those stand for.
    bias: usize,
}

const INTEGER: Slots = Slots {
    factors: [[0, NONE, 2], [1, NONE, 3]],
    result: [NONE; 2],
    bias: NONE,
};
const LINEAR: Slots = Slots {
    factors: [[0, 1, 2], [3, 4, 5]],
    result: [6, 7],
    bias: 8,
};
const TO_FLOAT: Slots = Slots {
    factors: [[0, 2, 4], [1, 3, 5]],
    result: [NONE; 2],
    bias: 6,
};
const DYNAMIC: Slots = Slots {
    factors: [[0, NONE, NONE], [1, 2, 3]],
    result: [NONE; 2],
    bias: 4,
};
const GEMM: Slots = Slots {
    factors: LINEAR.factors,
    result: [7, 8],
    bias: 6,
};

macro_rules! product {
    ($name:literal, $operands:expr, $slots:ident) => {
        product!(whole $name, $operands, $slots).axes(|site| $slots.product_axes(site))
    };
    (whole $name:literal, $operands:expr, $slots:ident) => {
        OpDef::new($name, $operands, |site| $slots.product_rule(site))
            .flops(product_flops)
            .kernel(|site| $slots.kernel(site, |call| $slots.multiply(call)))
    };
}

macro_rules! conv {
    ($name:literal, $operands:expr, $slots:ident) => {
        OpDef::new($name, $operands, |site| $slots.conv_rule(site))
            .attrs(CONV_ATTRS)
            .axes(|site| $slots.conv_axes(site))
            .flops(conv_flops::<{ $slots.factors[1][0] }>)
            .kernel(|site| {
                let kernel = $slots.kernel(site, |call| $slots.convolve(call))?;
                Ok(convolution(site, $slots.factors[1][0])?.with_scratch(kernel, site, DType::F64))
            })
    };
}

register_op!(
    product!("MatMulInteger", 2..=4, INTEGER).since(10).takes(&[BYTES]),
    product!("QLinearMatMul", 8..=8, LINEAR).since(10).takes(&[
        BYTES.since(21, FLOAT8),
        FLOAT32.since(21, &[F16, BF16]),
        BYTES.since(21, FLOAT8),
        BYTES.since(21, FLOAT8),
        FLOAT32.since(21, &[F16, BF16]),
        BYTES.since(21, FLOAT8),
        FLOAT32.since(21, &[F16, BF16]),
        BYTES.since(21, FLOAT8)
    ]),
    product!("com.microsoft.MatMulIntegerToFloat", 4..=7, TO_FLOAT),
    // Its scale is worked out from all of the first factor.
    product!(whole "com.microsoft.DynamicQuantizeMatMul", 3..=5, DYNAMIC),
    product!("com.microsoft.QGemm", 6..=9, GEMM).attrs(&[("alpha", Float), ("transA", Int), ("transB", Int)]),
    conv!("ConvInteger", 2..=4, INTEGER).since(10).takes(&[BYTES]),
    conv!("QLinearConv", 8..=9, LINEAR)
        .since(10)
        .takes(&[BYTES, FLOAT32, BYTES, BYTES, FLOAT32, BYTES, FLOAT32, BYTES, INT32]),
    on_levels("com.microsoft.QLinearAdd", 2..=8).formula(|site| binary(site, |a, b| a + b)),
    on_levels("com.microsoft.QLinearMul", 2..=8).formula(|site| binary(site, |a, b| a * b)),
    on_levels("com.microsoft.QLinearSigmoid", 2..=5).formula(|site| unary(site, f32::sigmoid)),
    on_levels("com.microsoft.QLinearLeakyRelu", 2..=5)
        .attrs(&[("alpha", Float)])
        .formula(|site| {
            let alpha = site.float("alpha").unwrap_or(0.01) as f32;
            unary(site, move |x| if x < 0.0 { alpha * x } else { x })
        }),
    OpDef::new("com.microsoft.QLinearWhere", 9..=9, |site| crate::elementwise::spread(
        site,
        site.input(1)?.dtype
    ))
    .elementwise(),
    OpDef::new("com.microsoft.QLinearSoftmax", 2..=5, like_first)
        .attrs(&[("axis", Int), ("opset", Int)])
        // Its `opset` says whether the axes after `axis` are summed over too, but those before it never are.
        .axes(|site| {
            let first_busy = site.axis(if site.int("opset") < Some(13) { 1 } else { -1 }, site.input(0)?.rank())?;
            untouched(site, 1, |axis| axis < first_busy)
        })
        .flops(per_input::<14>),
    OpDef::new("com.microsoft.QLinearConcat", 5..=MANY, |site| {
        one(
            site.input(1)?.dtype,
            joined(site, (2..site.node().inputs.len()).step_by(3))?,
        )
    })
    .attrs(&[("axis", Int)])
    .axes(|site| joined_axes(site, (2..site.node().inputs.len()).step_by(3))),
    OpDef::new("com.microsoft.QLinearAveragePool", 2..=5, |site| pool_rule(
        site, pooled
    ))
    .attrs(window_attrs![
        ("ceil_mode", Int),
        ("channels_last", Int),
        ("count_include_pad", Int)
    ])
    .axes(pooled_axes)
    .flops(pool_flops),
    OpDef::new("com.microsoft.QLinearGlobalAveragePool", 5..=5, |site| {
        pool_rule(site, |_, shape| {
            Ok([&shape[..2], &vec![1.into(); shape.len() - 2]].concat())
        })
    })
    .attrs(&[("channels_last", Int)])
    .axes(pooled_axes)
    .flops(per_input::<1>)
    .kernel(|site| converting(site, global_average)),
);

impl Slots {
    /// The axes that cut only the first factor, if that has one scale.
    fn product_axes(&self, site: &Site) -> Axes {
        let is_shared = |slot: &usize| site.input(*slot).map_or(true, |ty| ty.elements() == 1);
        let is_uniform =
            self.factors[0][1..].iter().chain(&self.result).all(is_shared) && site.input(0)?.dtype != DType::F32;
        let has_columns = site.input(self.factors[1][0])?.rank() > 1;
        let has_row_bias = site
            .input(self.bias)
            .is_ok_and(|bias| bias.rank() > usize::from(has_columns));
        let mut axes = outer_axes(site, self.factors[1][0])?;
        axes.retain(|axis| is_uniform && !has_row_bias && axis.operands[self.factors[1][0]].is_none());
        Ok(axes)
    }

    /// The axes of the image, if that has one scale, and the output's channels, each of which may have its own.
    fn conv_axes(&self, site: &Site) -> Axes {
        let [filters, scale, zero] = self.factors[1];
        let varies = |slot: &usize| site.input(*slot).is_ok_and(|ty| ty.elements() != 1);
        if self.factors[0][1..].iter().any(varies) {
            return Ok(Vec::new());
        }
        let zero_point = match site.operand(self.factors[0][2]) {
            Some(_) => site.numbers(self.factors[0][2]).and_then(|mut numbers| numbers.pop()),
            None => Some(0.0),
        };
        let mut axes = image_axes(site, filters, zero_point)?;
        let channels = &site.input(filters)?.shape[0];
        let lists: Vec<_> = [scale, zero].into_iter().filter(varies).collect();
        let is_listed = |&slot: &usize| site.ranked::<1>(slot).is_ok() && has_length(site, slot, 0, channels);
        if is_dense(site) && lists.iter().all(is_listed) {
            axes.push(
                giving(site, &[1])
                    .cutting(site, [filters, self.bias], 0)
                    .cutting(site, lists, 0),
            );
        }
        Ok(axes)
    }

    fn result_dtype(&self, site: &Site) -> DType {
        let typed = [self.result[1], self.factors[1][1]]
            .into_iter()
            .find_map(|slot| site.input(slot).ok());
        typed.map_or(DType::I32, |ty| ty.dtype)
    }

    /// Checks that a factor's scale and zero point are single numbers, lists along `axis`, or broadcast to it.
    fn check(&self, site: &Site, factor: usize, axis: usize) -> Result<()> {
        let x = site.input(self.factors[factor][0])?;
        self.factors[factor][1..]
            .iter()
            .try_for_each(|&slot| match site.input(slot) {
                Ok(ty) if ty.elements() == 1 => Ok(()),
                Ok(ty) if ty.rank() == 1 => expect_shape(site, slot, x.shape.get(axis..=axis).unwrap_or(&[])),
                _ => broadcasts_to(site, slot, &x.shape),
            })
    }

    fn product_rule(&self, site: &Site) -> Facts {
        let shape = product_with(site, self.factors[1][0])?;
        for factor in 0..2 {
            self.check(
                site,
                factor,
                outer_axis(site, factor, site.input(self.factors[factor][0])?.rank()),
            )?;
        }
        broadcasts_to(site, self.bias, &shape)?;
        one(self.result_dtype(site), shape)
    }

    fn conv_rule(&self, site: &Site) -> Facts {
        self.check(site, 0, Type::MAX_RANK).and(self.check(site, 1, 0))?;
        one(
            self.result_dtype(site),
            conv_shape(site, self.factors[1][0], self.bias)?,
        )
    }

    fn kernel(&self, site: &Site, run: fn(&mut Call) -> Result<()>) -> Result<Kernel> {
        let levels = self.factors.iter().filter_map(|factor| site.input(factor[0]).ok());
        let staged = levels.chain(site.output(0)).map(|ty| ty.with_dtype(DType::F64));
        Ok(staged.fold(converting(site, run)?, |kernel, piece| {
            kernel.with_scratch(site, &piece)
        }))
    }

    /// A factor's levels less their zero point, in scratch. A factor of floats is quantized first, with the step given back.
    fn centred<'a>(&self, call: &mut Call<'a>, factor: usize, axis: usize) -> Result<(&'a [f64], f64)> {
        let x = call.input(self.factors[factor][0])?;
        let zero = self.factors[factor][2];
        let levels = call.scratch::<f64>(x.count())?;
        if x.dtype() == DType::F32 {
            let scale = Scale::fitting(x.elements());
            let range = limits(DType::U8);
            for (level, &x) in levels.iter_mut().zip(x.elements()) {
                *level = (scale.level(x, range) - scale.zero).into();
            }
            return Ok((levels, scale.step.into()));
        }
        x.reader().read(levels);
        combine(levels, spread(call, zero, x.shape(), axis), |level, zero| level - zero);
        Ok((levels, 1.0))
    }

    fn multiply(&self, call: &mut Call) -> Result<()> {
        let site = call.site();
        let rank = call.shape(0).len();
        let mut step = call.site().float("alpha").unwrap_or(1.0);
        let mut factor = |factor: usize| {
            let shape = call.input(self.factors[factor][0])?.shape();
            let (levels, own_step) = self.centred(call, factor, outer_axis(&site, factor, shape.len()))?;
            step *= own_step;
            Ok::<_, Error>(staged(levels, shape).along(orientation(&site, factor, shape.len())))
        };
        let a = factor(0)?;
        let b = factor(1)?;
        let sums = call.scratch(count(&call.shape(0)))?;
        multiply_stacks(&a, &b, Blend::replacing(), sums);
        // A vector leaves the product one axis short, so the scales of the other factor can only be a list.
        let has_vector = a.shape().len() == 1 || b.shape().len() == 1;
        let mut scales = self.factors.iter().filter_map(|factor| call.operand(factor[1]));
        ensure!(
            !has_vector || scales.all(|scale| scale.count() == 1 || scale.shape().len() == 1),
            "there is no kernel for a vector and a matrix of scales"
        );
        let rows = rank.saturating_sub(b.shape().len().min(2));
        self.finish(call, sums, step, [rows, rank.saturating_sub(1)])
    }

    fn convolve(&self, call: &mut Call) -> Result<()> {
        let (x, _) = self.centred(call, 0, 0)?;
        let (weights, _) = self.centred(call, 1, 0)?;
        let sums = call.scratch(count(&call.shape(0)))?;
        convolution(&call.site(), self.factors[1][0])?.run([x, weights, &[]], sums, call)?;
        self.finish(call, sums, 1.0, [0, 1])
    }

    /// Writes the sums of levels in the result's terms. The scale of each factor may vary along its one of `axes`.
    fn finish(&self, call: &mut Call, sums: &mut [f64], step: f64, axes: [usize; 2]) -> Result<()> {
        let shape = call.shape(0);
        let add = |sum, bias| sum + bias;
        let bias =
            |is_float| spread(call, self.bias, &shape, axes[1]).filter(|bias| bias.dtype().is_float() == is_float);
        combine(sums, bias(false), add);
        for (factor, axis) in self.factors.iter().zip(axes) {
            combine(sums, spread(call, factor[1], &shape, axis), |sum, scale| sum * scale);
        }
        for sum in sums.iter_mut() {
            *sum *= step;
        }
        combine(sums, bias(true), add);
        if let Some(step) = first(call, self.result[0]) {
            let scale = Scale {
                step,
                zero: first(call, self.result[1]).unwrap_or(0.0),
            };
            let range = limits(self.result_dtype(&call.site()));
            for sum in sums.iter_mut() {
                *sum = scale.level(*sum as f32, range).into();
            }
        }
        call.write(0, sums.iter().copied())
    }
}

/// The axis of a factor that a product keeps: the rows of the first, or the columns of the second. A vector has none.
fn outer_axis(site: &Site, factor: usize, rank: usize) -> usize {
    if rank < 2 {
        Type::MAX_RANK
    } else {
        orientation(site, factor, rank)[rank - 2 + factor]
    }
}

/// An operand broadcast to `shape`, along `axis` if it is a list.
fn spread<'a>(call: &Call<'a>, slot: usize, shape: &[usize], axis: usize) -> Option<Operand<'a>> {
    let operand = call.operand(slot)?;
    let stride = |other| isize::from(other == axis && operand.count() > 1);
    Some(match operand.shape() {
        [_] => operand.window(0, shape.to_vec(), (0..shape.len()).map(stride).collect()),
        _ => operand.broadcast(shape),
    })
}

fn combine(numbers: &mut [f64], others: Option<Operand>, operation: impl Fn(f64, f64) -> f64) {
    let (Some(mut reader), mut piece) = (others.as_ref().map(Operand::reader), [0.0; 256]) else {
        return;
    };
    for numbers in numbers.chunks_mut(piece.len()) {
        reader.read(&mut piece[..numbers.len()]);
        numbers
            .iter_mut()
            .zip(piece)
            .for_each(|(number, other)| *number = operation(*number, other));
    }
}

/// An element-wise op, each of whose operands and whose result has a scale and a zero point after it.
const fn on_levels(name: &'static str, operands: std::ops::RangeInclusive<usize>) -> OpDef {
    OpDef::new(name, operands, |site| {
        crate::elementwise::spread(site, site.input(0)?.dtype)
    })
    .flops(per_output::<6>)
}

fn range_of_all(site: &Site, operands: usize) -> Result<[f64; 2]> {
    ensure!(
        site.inputs().len() == operands,
        "there is no kernel for an omitted zero point"
    );
    Ok(limits(site.input(0)?.dtype))
}

fn unary(site: &Site, function: impl Fn(f32) -> f32 + Send + Sync + 'static) -> Result<Formula> {
    let range = range_of_all(site, 5)?;
    Ok(Formula::new(move |[x, x_step, x_zero, step, zero]: [f32; 5]| {
        Scale { step, zero }.level(function((x - x_zero) * x_step), range)
    }))
}

fn binary(site: &Site, function: impl Fn(f32, f32) -> f32 + Send + Sync + 'static) -> Result<Formula> {
    let range = range_of_all(site, 8)?;
    Ok(Formula::new(
        move |[a, a_step, a_zero, b, b_step, b_zero, step, zero]: [f32; 8]| {
            Scale { step, zero }.level(function((a - a_zero) * a_step, (b - b_zero) * b_step), range)
        },
    ))
}

/// The rule of a pooling that may have its channels last, from one that has them second.
fn pool_rule(site: &Site, pool: fn(&Site, &[Dim]) -> Result<Vec<Dim>>) -> Facts {
    let x = site.at_least(0, 3)?;
    let turn = usize::from(site.flag("channels_last", false));
    let mut shape = x.shape.to_vec();
    shape[1..].rotate_right(turn);
    shape = pool(site, &shape)?;
    shape[1..].rotate_left(turn);
    one(x.dtype, shape)
}

/// The batch and the channels of such a pooling.
fn pooled_axes(site: &Site) -> Axes {
    let channels = if site.flag("channels_last", false) {
        site.input(0)?.rank() - 1
    } else {
        1
    };
    untouched(site, 1, |axis| axis == 0 || axis == channels)
}

fn global_average(call: &mut Call) -> Result<()> {
    let x = call.input(0)?;
    let mut order: Vec<_> = (0..x.shape().len()).collect();
    order[1..].rotate_right(call.site().flag("channels_last", false).into());
    let planes = x.along(order);
    let [from, to] = [1, 3].map(|slot| Scale {
        step: first(call, slot).unwrap_or(1.0),
        zero: first(call, slot + 1).unwrap_or(0.0),
    });
    let mut levels = planes.numbers::<i64>();
    let size = count(&planes.shape()[2..]);
    let range = limits(x.dtype());
    let mean = || levels.by_ref().take(size).sum::<i64>() as f32 / size as f32;
    call.write(
        0,
        std::iter::repeat_with(mean).map(|mean| to.level(from.number(mean), range)),
    )
}
