//! ONNX Runtime's ops on weights that are packed into a few bits each, with a scale for each block of them.

use crate::gemm::{Blend, Matrix, Multiply};
use crate::index::{gather_shape, index_axes, position};
use crate::matmul::product_flops;
use crate::prelude::*;
use crate::quantize::{Scale, level, unpack, with_levels};

/// How many columns of the weights are unpacked at a time.
const COLUMNS: usize = 64;

register_op!(
    OpDef::new("com.microsoft.MatMulNBits", 3..=6, product_rule)
        .takes(&[ALL_FLOATS, ANY, ALL_FLOATS, ANY, ANY, ALL_FLOATS])
        .attrs(&[
            ("K", Int),
            ("N", Int),
            ("accuracy_level", Int),
            ("bits", Int),
            ("block_size", Int),
            ("weight_prepacked", Int)
        ])
        .axes(by_rows)
        .flops(product_flops)
        .kernel(product_kernel),
    OpDef::new("com.microsoft.MatMulBnb4", 3..=3, product_rule)
        .attrs(&[
            ("K", Int),
            ("N", Int),
            ("block_size", Int),
            ("quant_type", Int),
            ("training_mode", Int),
            ("transB", Int)
        ])
        .axes(by_rows)
        .flops(|site| Some(per_output::<2>(site)? * site.int("K")? as f64)),
    OpDef::new("com.microsoft.GatherBlockQuantized", 3..=4, gather_rule)
        .attrs(&[
            ("bits", Int),
            ("block_size", Int),
            ("gather_axis", Int),
            ("quantize_axis", Int)
        ])
        .samples(&[0, 2, 3])
        .axes(|site| index_axes(site, axis(site.int("gather_axis").unwrap_or(0), site.input(0)?.rank())?))
        .flops(per_output::<2>)
        .kernel(gather_kernel),
);

fn product_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 1)?;
    let mut sizes = [site.positive("K", None)?, site.positive("N", None)?];
    sizes.rotate_left(usize::from(!site.flag("transB", true)));
    expect_shape(site, 0, &resized(&x.shape, x.rank() - 1, sizes[0]))?;
    expect_shape(site, 5, &[sizes[1].into()])?;
    one(x.dtype, resized(&x.shape, x.rank() - 1, sizes[1]))
}

fn gather_rule(site: &Site) -> Facts {
    let x = site.at_least(0, 1)?;
    let mut shape = gather_shape(site, axis(site.int("gather_axis").unwrap_or(0), x.rank())?)?;
    if let (DType::U8, Some(last)) = (x.dtype, shape.last_mut()) {
        *last = &*last * (8 / site.positive("bits", Some(4))?);
    }
    one(site.input(2)?.dtype, shape)
}

/// The kernel for a table with a row for each index, and a scale for each block of a row.
fn gather_kernel(site: &Site) -> Result<Kernel> {
    let table = site.input(0)?;
    let [rows, _] = site.ranked(0)?;
    let axes = [("gather_axis", 0), ("quantize_axis", 1)].map(|(name, default)| site.int(name).unwrap_or(default));
    ensure!(
        matches!(axes, [0 | -2, 1 | -1]),
        "there is no kernel for `gather_axis` and `quantize_axis` {axes:?}"
    );
    let bits = site.positive("bits", Some(4))?;
    let is_known = matches!((table.dtype, bits), (DType::U8, 2 | 4 | 8) | (DType::U4 | DType::I4, 4));
    ensure!(is_known, "there is no kernel for {bits} bits in {}", table.dtype);
    let per_element = if table.dtype == DType::U8 { 8 / bits } else { 1 };
    let blocks = ceil_div(&table.shape[1] * per_element, site.positive("block_size", Some(128))?);
    expect_shape(site, 3, &[rows.clone(), ceil_div(&blocks, per_element)])?;
    expect_shape(site, 2, &[rows.clone(), blocks])?;
    common_dtype(site, [0, 3])?;
    with_levels(Some(table), [1, 2].map(|slot| site.input(slot).ok()), gather)
}

fn gather(call: &mut Call) -> Result<()> {
    let site = call.site();
    let table = call.input(0)?;
    let steps = call.input(2)?;
    let zeros = call.operand(3);
    let bits = site.positive("bits", Some(4))? as usize;
    let block = site.positive("block_size", Some(128))? as usize;
    let indices = call.input(1)?;
    let [rows, blocks] = sizes(steps);
    let is_in_bytes = table.dtype() == DType::U8;
    indices
        .numbers()
        .try_for_each(|index| position(index, rows).map(drop))?;
    let entry = |x: &Operand, row: usize, at: usize| match row * x.shape()[1] {
        start if is_in_bytes => f32::from(unpack(&x.elements()[start..], bits, at)),
        start => level(x, start + at),
    };
    let length = call.shape(0).pop().unwrap_or(0);
    let middle = if is_in_bytes {
        f32::from(1_u8 << (bits - 1))
    } else {
        0.0
    };
    let number = |row: usize, at: usize| {
        let zero = zeros.map_or(middle, |zeros| entry(zeros, row, at / block));
        Scale {
            step: steps.get(row * blocks + at / block),
            zero,
        }
        .number(entry(table, row, at))
    };
    let picked = indices.numbers().flat_map(|index| position(index, rows));
    call.write(0, picked.flat_map(|row| (0..length).map(move |at| number(row, at))))
}

/// How the weights of a MatMulNBits are stored: column by column, each in whole blocks.
#[derive(Clone, Copy)]
struct Packing {
    depth: usize,
    columns: usize,
    bits: usize,
    block: usize,
}

fn product_kernel(site: &Site) -> Result<Kernel> {
    ensure!(site.operand(4).is_none(), "there is no kernel for `g_idx`");
    ensure!(
        !site.flag("weight_prepacked", false),
        "there is no kernel for `weight_prepacked`"
    );
    let size = |name, default| site.positive(name, default).map(|size| size as usize);
    let packing = Packing {
        depth: size("K", None)?,
        columns: size("N", None)?,
        bits: size("bits", Some(4))?,
        block: size("block_size", None)?,
    };
    ensure!(
        [2, 4, 8].contains(&packing.bits),
        "there is no kernel for {} bits",
        packing.bits
    );
    ensure!(
        packing.block.is_multiple_of(16),
        "`block_size` must be a multiple of 16"
    );
    let zeros = if site.input(3).is_ok_and(|ty| ty.dtype == DType::U8) {
        packing.zero_bytes()
    } else {
        packing.blocks()
    };
    for (slot, each) in [(1, packing.column_bytes()), (2, packing.blocks()), (3, zeros)] {
        let (wanted, Ok(ty)) = (Dim::from(each as i64) * packing.columns as i64, site.input(slot)) else {
            continue;
        };
        ensure!(
            !site.differ(&ty.elements(), &wanted),
            "there is no kernel for {ty} in place of {wanted} elements"
        );
    }
    let kernel = in_floats(site, move |call| packing.multiply(call))?;
    Ok(kernel.with_scratch(site, &piece(DType::F32, packing.depth * COLUMNS)))
}

impl Packing {
    fn blocks(self) -> usize {
        self.depth.div_ceil(self.block)
    }

    fn column_bytes(self) -> usize {
        self.blocks() * self.block * self.bits / 8
    }

    fn zero_bytes(self) -> usize {
        (self.blocks() * self.bits).div_ceil(8)
    }

    fn unpack_column(self, call: &Call, column: usize, weights: &mut [f32]) {
        let levels = &call.elements(1)[column * self.column_bytes()..];
        for (block, weights) in weights.chunks_mut(self.block).enumerate() {
            let zero = match call.operand(3) {
                None => f32::from(1_u8 << (self.bits - 1)),
                Some(zeros) if zeros.dtype() != DType::U8 => zeros.get(column * self.blocks() + block),
                Some(zeros) => unpack(&zeros.elements()[column * self.zero_bytes()..], self.bits, block).into(),
            };
            let scale = Scale {
                step: call.elements(2)[column * self.blocks() + block],
                zero,
            };
            for (index, weight) in (block * self.block..).zip(weights) {
                *weight = scale.number(unpack(levels, self.bits, index).into());
            }
        }
    }

    fn multiply(self, call: &mut Call) -> Result<()> {
        let x = call.elements::<f32>(0);
        let target = call.output(0)?;
        let tile = call.scratch(self.depth * COLUMNS)?;
        let x = Matrix::rows(x, [x.len() / self.depth, self.depth], self.depth);
        for start in (0..self.columns).step_by(COLUMNS) {
            let width = COLUMNS.min(self.columns - start);
            for (column, weights) in (start..start + width).zip(tile.chunks_mut(self.depth)) {
                self.unpack_column(call, column, weights);
            }
            let weights = Matrix::rows(tile, [width, self.depth], self.depth).transposed();
            f32::multiply(x, weights, Blend::replacing(), &mut target[start..], self.columns);
        }
        for (sum, bias) in target.iter_mut().zip(call.elements::<f32>(5).iter().cycle()) {
            *sum += bias;
        }
        Ok(())
    }
}
