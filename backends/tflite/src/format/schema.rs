//! As much of TFLite's schema as it takes to copy a file: which fields point to other data, and the names of those that
//! lowtide reads.

use lowtide_core::ir::DType::{Bool, F32, I8, I32, I64, U8, U16, U32, U64};

use super::table::Kind::{Int, Scalar, Table, Tables, Text, Union, Vector};
use super::table::{Field, Schema};

const SCALAR: Field = ("", Scalar);
const TEXT: Field = ("", Text);
const INTS: Field = ("", Vector(I32));
const LONGS: Field = ("", Vector(I64));
const BYTES: Field = ("", Vector(U8));
/// Any table that has scalars alone.
const SCALARS: Schema = &[SCALAR; 8];

pub const MODEL: Schema = &[
    ("version", Int(U32)),
    ("operator_codes", Tables(OPERATOR_CODE)),
    ("subgraphs", Tables(SUBGRAPH)),
    ("description", Text),
    (
        "buffers",
        Tables(&[("data", Vector(U8)), ("offset", Int(U64)), ("size", Int(U64))]),
    ),
    ("metadata_buffer", Vector(I32)),
    ("metadata", Tables(&[("name", Text), ("buffer", Int(U32))])),
    ("signature_defs", Tables(SIGNATURE)),
    ("external_buffer_groups", Tables(&[TEXT])),
    ("external_buffers", Tables(&[SCALAR, SCALAR, SCALAR, SCALAR, TEXT])),
];

const OPERATOR_CODE: Schema = &[
    ("deprecated_builtin_code", Int(I8)),
    ("custom_code", Text),
    ("version", Int(I32)),
    ("builtin_code", Int(I32)),
];

const TENSOR_MAP: Schema = &[("name", Text), ("tensor_index", Int(U32))];

const SIGNATURE: Schema = &[
    ("inputs", Tables(TENSOR_MAP)),
    ("outputs", Tables(TENSOR_MAP)),
    ("signature_key", Text),
    TEXT,
    ("subgraph_index", Int(U32)),
];

const SUBGRAPH: Schema = &[
    ("tensors", Tables(TENSOR)),
    ("inputs", Vector(I32)),
    ("outputs", Vector(I32)),
    ("operators", Tables(OPERATOR)),
    ("name", Text),
    ("debug_metadata_index", Int(I32)),
];

pub const TENSOR: Schema = &[
    ("shape", Vector(I32)),
    ("type", Int(I8)),
    ("buffer", Int(U32)),
    ("name", Text),
    ("quantization", Table(QUANTIZATION)),
    ("is_variable", Int(U8)),
    ("sparsity", Table(&[INTS, INTS, ("", Tables(SPARSE_DIMENSION))])),
    ("shape_signature", Vector(I32)),
    ("has_rank", Int(U8)),
    ("variant_tensors", Tables(&[INTS, SCALAR, SCALAR])),
    ("external_buffer", Int(U32)),
];

pub const QUANTIZATION: Schema = &[
    ("min", Vector(F32)),
    ("max", Vector(F32)),
    ("scale", Vector(F32)),
    ("zero_point", Vector(I64)),
    ("details_type", Int(U8)),
    (
        "details",
        Union(|tag| {
            if tag == 1 {
                &[BYTES]
            } else {
                &[SCALAR, SCALAR, SCALAR, INTS]
            }
        }),
    ),
    ("quantized_dimension", Int(I32)),
];

const SPARSE_DIMENSION: Schema = &[
    SCALAR,
    SCALAR,
    ("", Int(U8)),
    ("", Union(sparse_indices)),
    ("", Int(U8)),
    ("", Union(sparse_indices)),
];

fn sparse_indices(tag: i64) -> Schema {
    match tag {
        1 => &[INTS],
        2 => &[("", Vector(U16))],
        3 => &[BYTES],
        _ => &[],
    }
}

const OPERATOR: Schema = &[
    ("opcode_index", Int(U32)),
    ("inputs", Vector(I32)),
    ("outputs", Vector(I32)),
    ("options_type", Int(U8)),
    ("options", Union(options)),
    ("custom_options", Vector(U8)),
    ("custom_options_format", Int(I8)),
    ("mutating_variable_inputs", Vector(Bool)),
    ("intermediates", Vector(I32)),
    ("large_custom_options_offset", Int(U64)),
    ("large_custom_options_size", Int(U64)),
    ("options_2_type", Int(U8)),
    ("options_2", Union(options_2)),
    ("debug_metadata_index", Int(I32)),
];

/// The values of `options_type` for the ops that lowtide adds.
pub const CONCATENATION_OPTIONS: i64 = 10;
pub const ADD_OPTIONS: i64 = 11;
pub const GATHER_OPTIONS: i64 = 23;
pub const WHILE_OPTIONS: i64 = 93;

const PADDING: Field = ("padding", Int(I8));
const STRIDE_W: Field = ("stride_w", Int(I32));
const STRIDE_H: Field = ("stride_h", Int(I32));
const DILATION_W: Field = ("dilation_w", Int(I32));
const DILATION_H: Field = ("dilation_h", Int(I32));
const ACTIVATION: Field = ("activation", Int(I8));
const CORNERS: Field = ("align_corners", Int(U8));
const CENTERS: Field = ("half_pixel_centers", Int(U8));

fn options(tag: i64) -> Schema {
    match tag {
        1 => &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, DILATION_W, DILATION_H, SCALAR],
        2 => &[
            PADDING,
            STRIDE_W,
            STRIDE_H,
            ("depth_multiplier", Int(I32)),
            ACTIVATION,
            DILATION_W,
            DILATION_H,
        ],
        3 => &[SCALAR, INTS, INTS],
        5 => &[
            PADDING,
            STRIDE_W,
            STRIDE_H,
            ("filter_w", Int(I32)),
            ("filter_h", Int(I32)),
            ACTIVATION,
        ],
        6 => &[("rank", Int(I32)), ACTIVATION, SCALAR],
        CONCATENATION_OPTIONS => &[("axis", Int(I32)), ACTIVATION],
        15 => &[SCALAR, SCALAR, CORNERS, CENTERS],
        17 => &[("new_shape", Vector(I32))],
        GATHER_OPTIONS => &[("axis", Int(I32)), ("batch_dims", Int(I32))],
        27 => &[("keep_dims", Int(U8))],
        30 => &[("squeeze_dims", Vector(I32))],
        49 => &[PADDING, STRIDE_W, STRIDE_H, ACTIVATION, SCALAR],
        74 => &[CORNERS, CENTERS],
        92 => &[("then_subgraph", Int(I32)), ("else_subgraph", Int(I32))],
        WHILE_OPTIONS => &[("cond_subgraph", Int(I32)), ("body_subgraph", Int(I32))],
        101 => &[("adj_x", Int(U8)), ("adj_y", Int(U8)), SCALAR],
        103 => &[("init_subgraph", Int(I32))],
        111 => &[("container", Text), ("shared_name", Text)],
        115 => &[("boundaries", Vector(F32))],
        ..=126 => SCALARS,
        _ => &[],
    }
}

/// These are the options of StableHLO's ops.
fn options_2(tag: i64) -> Schema {
    match tag {
        2 | 9 | 17 => &[LONGS],
        3 | 10 => &[LONGS; 3],
        4 => &[
            LONGS,
            LONGS,
            LONGS,
            LONGS,
            ("", Vector(Bool)),
            SCALAR,
            SCALAR,
            LONGS,
            SCALAR,
            SCALAR,
            LONGS,
            SCALAR,
            SCALAR,
            LONGS,
            SCALAR,
            SCALAR,
            INTS,
        ],
        5 => &[TEXT, SCALAR, TEXT, SCALAR, INTS, BYTES],
        6 => &[LONGS, SCALAR],
        7 => &[SCALAR, LONGS, LONGS, LONGS, SCALAR, SCALAR, SCALAR],
        12 => &[LONGS, LONGS, LONGS, LONGS, INTS],
        13 => &[LONGS, LONGS, LONGS, LONGS, LONGS, SCALAR],
        16 => &[LONGS, LONGS, LONGS, SCALAR, LONGS, SCALAR],
        21 => &[TEXT, SCALAR, BYTES, SCALAR, SCALAR],
        23 => &[INTS],
        ..=22 => SCALARS,
        _ => &[],
    }
}
