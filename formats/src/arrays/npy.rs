//! One array in NumPy's `.npy` format.
//!
//! Types that NumPy lacks are raw bytes, as the `ml_dtypes` package saves them: one whole byte or two for each element.

use std::borrow::Cow;

use bytes::Bytes;
use lowtide_core::ir::{DType, Tensor};
use lowtide_core::op::{Operand, count};
use lowtide_core::{Error, Result, bail, ensure};
use py_literal::Value;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The parser recurses and backtracks on brackets, of which the header of a plain array has two.
const MAX_BRACKETS: usize = 8;
const CODES: [(&str, DType); 14] = [
    ("f8", DType::F64),
    ("f4", DType::F32),
    ("f2", DType::F16),
    ("i8", DType::I64),
    ("i4", DType::I32),
    ("i2", DType::I16),
    ("i1", DType::I8),
    ("u8", DType::U64),
    ("u4", DType::U32),
    ("u2", DType::U16),
    ("u1", DType::U8),
    ("b1", DType::Bool),
    ("c8", DType::C64),
    ("c16", DType::C128),
];

/// The whole bytes that an element takes in a file.
fn width(dtype: DType) -> usize {
    dtype.bits().div_ceil(8) as usize
}

fn code_of(dtype: DType) -> Option<&'static str> {
    CODES.iter().find(|(_, known)| *known == dtype).map(|(code, _)| *code)
}

/// The header and the data.
pub fn encode(tensor: &Tensor) -> (Vec<u8>, Cow<'_, [u8]>) {
    let code = code_of(tensor.dtype()).map_or_else(|| format!("V{}", width(tensor.dtype())), str::to_owned);
    let shape: String = tensor.shape().iter().map(|size| format!("{size},")).collect();
    let fields = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape})}}");
    // With the ten bytes in front of it, the text ends on a multiple of 64.
    let length = (fields.len() + 11).next_multiple_of(64) - 10;
    let text = format!("{fields:0$}\n", length - 1);
    let header = [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat();
    let bits = tensor.dtype().bits() as usize;
    let bytes = &tensor.bytes()[..];
    let unpack = |index: usize| (bytes[index * bits / 8] >> (index * bits % 8)) & ((1 << bits) - 1);
    (
        header,
        if bits < 8 {
            (0..count(tensor.shape())).map(unpack).collect()
        } else {
            bytes.into()
        },
    )
}

/// Reads the bytes of an `.npy` file. Raw bytes in it are taken to be of the `wanted` type.
pub fn decode(file: Bytes, wanted: Option<DType>) -> Result<Tensor> {
    let (header, start) = Header::parse(&file).ok_or_else(|| Error::new("this is not a NumPy array"))?;
    let Header {
        descr,
        is_fortran,
        is_from_numpy,
        mut shape,
    } = header;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let is_raw = |dtype: &DType| code_of(*dtype).is_none() && code.get(1..) == Some(&width(*dtype).to_string());
    let may_hold = |dtype: &DType| match code {
        // `ml_dtypes` saves this one type as a float, and every other as raw bytes with a byte order.
        "f1" => *dtype == DType::F8E5M2,
        "V1" if *dtype == DType::F8E5M2 => !(descr == "<V1" && is_from_numpy),
        "i1" => dtype.is_integer() && dtype.bits() < 8,
        _ => code.starts_with(['V', 'u']),
    };
    let raw = wanted.filter(is_raw).filter(may_hold);
    let Some(dtype) = raw.or(CODES.iter().find(|(known, _)| *known == code).map(|(_, dtype)| *dtype)) else {
        bail!(
            "NumPy's type `{descr}` is not supported{}",
            wanted.map(|ty| format!(" for {ty}")).unwrap_or_default()
        );
    };
    ensure!(
        shape.iter().all(|&size| i64::try_from(size).is_ok()),
        "its shape is too large"
    );
    let mut data = file.slice(start..);
    if descr.starts_with('>') {
        let number = if code.starts_with('c') {
            width(dtype) / 2
        } else {
            width(dtype)
        };
        data = data
            .chunks(number)
            .flat_map(|bytes| bytes.iter().rev().copied())
            .collect();
    }
    if is_fortran {
        shape.reverse();
    }
    let mut tensor = Tensor::new(if dtype.bits() < 8 { DType::U8 } else { dtype }, shape, data)?;
    if is_fortran {
        tensor = Operand::from(&tensor)
            .along((0..tensor.shape().len()).rev())
            .to_tensor()?;
    }
    let bits = dtype.bits() as usize;
    if bits >= 8 {
        return Ok(tensor);
    }
    let pack = |elements: &[u8]| {
        elements
            .iter()
            .rev()
            .fold(0, |byte, element| byte << bits | element & ((1 << bits) - 1))
    };
    Tensor::new(
        dtype,
        tensor.shape().to_vec(),
        tensor.bytes().chunks(8 / bits).map(pack).collect::<Vec<u8>>(),
    )
}

struct Header {
    descr: String,
    is_fortran: bool,
    /// NumPy ends its fields with a comma, and lowtide does not.
    is_from_numpy: bool,
    shape: Vec<usize>,
}

impl Header {
    /// The header, and where the data starts.
    fn parse(file: &[u8]) -> Option<(Self, usize)> {
        let (start, length) = match *file.strip_prefix(MAGIC)? {
            [1, _, a, b, ..] => (10, u32::from_le_bytes([a, b, 0, 0]) as usize),
            [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            _ => return None,
        };
        let text = std::str::from_utf8(file.get(start..start + length)?).ok()?;
        if text.matches(['(', '[', '{']).count() > MAX_BRACKETS {
            return None;
        }
        let literal: Value = text.trim().parse().ok()?;
        let fields = literal.as_dict()?;
        let field = |name: &str| {
            fields
                .iter()
                .find(|(key, _)| key.as_string().is_some_and(|key| key == name))
        };
        let size = |size: &Value| size.as_integer()?.try_into().ok();
        let header = Self {
            descr: field("descr")?.1.as_string()?.clone(),
            is_fortran: field("fortran_order")?.1.as_boolean()?,
            is_from_numpy: text.trim_end().ends_with(", }"),
            shape: field("shape")?.1.as_tuple()?.iter().map(size).collect::<Option<_>>()?,
        };
        Some((header, start + length))
    }
}
