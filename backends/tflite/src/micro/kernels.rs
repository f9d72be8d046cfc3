//! What each kernel takes from the arena besides its tensors. The sizes are those of the structures in the source of
//! TFLite Micro and of CMSIS-NN.

use lowtide_core::ir::{Attr, Attrs, DType};
use lowtide_core::op::Site;

use super::Device;
use super::arena::{EVAL_TENSOR, POINTER};
use crate::format::{Operator, Subgraph, table};
use crate::ops::{self, PREFIX};

/// The bytes of an op's parsed options, and those of its own data on 64 bits and on 32.
fn structures(name: &str) -> Option<(u64, [u64; 2])> {
    Some(match name {
        "ABS" | "PRELU" | "RELU" | "RSQRT" => (0, [28, 28]),
        "ADD" => (8, [60, 60]),
        "ARG_MAX" | "ARG_MIN" | "DEPTH_TO_SPACE" | "SHAPE" | "SPACE_TO_DEPTH" | "SPLIT" | "SPLIT_V" => (4, [0, 0]),
        "AVERAGE_POOL_2D" | "MAX_POOL_2D" => (40, [32, 36]),
        "BATCH_MATMUL" => (3, [32, 36]),
        "CALL_ONCE" => (4, [8, 8]),
        "CAST" | "GATHER" | "PACK" | "UNPACK" => (8, [0, 0]),
        "CONCATENATION" => (8, [80, 24]),
        "CONV_2D" | "DEPTHWISE_CONV_2D" => (28, [80, 60]),
        "CUMSUM" => (2, [36, 36]),
        "DEQUANTIZE" | "QUANTIZE" => (0, [32, 32]),
        "DIV" => (4, [28, 28]),
        "ELU" => (0, [256, 256]),
        "EQUAL" | "GREATER" | "GREATER_EQUAL" | "LESS" | "LESS_EQUAL" | "NOT_EQUAL" => (0, [32, 32]),
        "FULLY_CONNECTED" => (32, [72, 72]),
        "HARD_SWISH" => (0, [20, 20]),
        "IF" | "WHILE" => (8, [8, 8]),
        "L2_NORMALIZATION" => (4, [4, 4]),
        "L2_POOL_2D" => (40, [0, 0]),
        "LEAKY_RELU" => (4, [24, 24]),
        "LOG_SOFTMAX" => (0, [40, 28]),
        "LOGISTIC" | "TANH" => (0, [16, 16]),
        "MEAN" | "REDUCE_ALL" | "REDUCE_MAX" | "REDUCE_MIN" | "SUM" => (1, [44, 44]),
        "MIRROR_PAD" => (4, [20, 20]),
        "MUL" => (4, [36, 36]),
        "PAD" | "PADV2" => (0, [56, 56]),
        "RELU6" => (0, [8, 8]),
        "RESHAPE" | "SQUEEZE" => (36, [0, 0]),
        "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" => (2, [0, 0]),
        "SELECT_V2" => (0, [1, 1]),
        "SOFTMAX" => (4, [80, 64]),
        "SPACE_TO_BATCH_ND" => (0, [4, 4]),
        "SQUARED_DIFFERENCE" => (0, [112, 112]),
        "STRIDED_SLICE" => (24, [84, 84]),
        "SUB" => (8, [52, 52]),
        "SVDF" => (12, [36, 44]),
        "TRANSPOSE_CONV" => (20, [88, 76]),
        "UNIDIRECTIONAL_SEQUENCE_LSTM" => (16, [688, 688]),
        "VAR_HANDLE" => (16, [4, 4]),
        "ADD_N"
        | "ASSIGN_VARIABLE"
        | "BATCH_TO_SPACE_ND"
        | "BROADCAST_ARGS"
        | "BROADCAST_TO"
        | "CEIL"
        | "COS"
        | "DYNAMIC_UPDATE_SLICE"
        | "EMBEDDING_LOOKUP"
        | "EXP"
        | "EXPAND_DIMS"
        | "FILL"
        | "FLOOR"
        | "FLOOR_DIV"
        | "FLOOR_MOD"
        | "GATHER_ND"
        | "LOG"
        | "LOGICAL_AND"
        | "LOGICAL_NOT"
        | "LOGICAL_OR"
        | "MAXIMUM"
        | "MINIMUM"
        | "NEG"
        | "READ_VARIABLE"
        | "REVERSE_V2"
        | "ROUND"
        | "SIN"
        | "SLICE"
        | "SQRT"
        | "SQUARE"
        | "TRANSPOSE"
        | "ZEROS_LIKE" => (0, [0, 0]),
        _ => return None,
    })
}

/// The bytes of the scales and limits that a quantized `ADD_N` keeps, and a `BATCH_MATMUL`.
const SUM_RESCALING: u64 = 40;
const PRODUCT_RESCALING: u64 = 28;
/// The entries of each of the two tables of a 16-bit softmax.
const SOFTMAX_TABLE: u64 = 513;
/// The channels that Helium's depthwise convolution takes at a time.
const HELIUM_CHANNELS: u64 = 124;

/// An op's allocations, in the order in which the interpreter makes them.
#[derive(Default)]
pub(super) struct Needs {
    pub options: u64,
    pub data: u64,
    /// Those that it makes once it has seen its tensors.
    pub prepared: Vec<u64>,
    /// Those that are planned with the tensors, and live while it runs.
    pub scratch: Vec<u64>,
}

/// `None` for an op whose needs lowtide does not know.
pub(super) fn needs(subgraph: &Subgraph, operator: &Operator, device: Device) -> Option<Needs> {
    let (options, data) = structures(&operator.name)?;
    if operator.name == "UNIDIRECTIONAL_SEQUENCE_LSTM" && device != Device::Host {
        return None;
    }
    let operand = |index: usize| {
        let tensor = &subgraph.tensors[index];
        Operand::new(tensor.dtype(), &tensor.shape, tensor.scales())
    };
    let call = Call {
        name: &operator.name,
        options: &operator.options,
        inputs: operator.inputs.iter().map(|input| input.map(operand)).collect(),
        output: operator.outputs.first().copied().map(operand),
        device,
    };
    Some(Needs {
        options,
        data: device.size(data),
        prepared: call.prepared().unwrap_or_default(),
        scratch: call.scratch().unwrap_or_default(),
    })
}

/// The scratch of a node, at the sizes to plan for.
pub(super) fn scratch_at(site: &Site, device: Device) -> Vec<u64> {
    let node = site.node();
    let operand = |ty: &lowtide_core::ir::Type| {
        let shape: Vec<_> = ty
            .shape
            .iter()
            .map(|size| size.at(site.sizes()).unwrap_or(0) as usize)
            .collect();
        Operand::new(ty.dtype, &shape, 1)
    };
    let none = Attrs::new();
    let call = Call {
        name: node.op.strip_prefix(PREFIX).unwrap_or_default(),
        options: if let Some(Attr::Map(options)) = node.attrs.get(ops::OPTIONS) {
            options
        } else {
            &none
        },
        inputs: (0..node.inputs.len())
            .map(|slot| site.input(slot).ok().map(operand))
            .collect(),
        output: site.output(0).map(operand),
        device,
    };
    call.scratch().unwrap_or_default()
}

struct Operand {
    dtype: DType,
    shape: Vec<u64>,
    scales: u64,
}

impl Operand {
    fn new(dtype: DType, shape: &[usize], scales: u64) -> Self {
        let shape = shape.iter().map(|&size| size as u64).collect();
        Self { dtype, shape, scales }
    }

    fn elements(&self) -> u64 {
        self.shape.iter().product()
    }

    fn bytes(&self) -> Option<u64> {
        self.dtype.bytes(self.elements())
    }

    fn rank(&self) -> u64 {
        self.shape.len() as u64
    }

    /// What a copy of its shape takes. A kernel makes one of its output's in order to write to it, since that lies in flash.
    fn shape_bytes(&self) -> u64 {
        4 + 4 * self.rank()
    }

    fn image(&self) -> Option<[u64; 4]> {
        self.shape[..].try_into().ok()
    }

    fn is_quantized(&self) -> bool {
        matches!(self.dtype, DType::I8 | DType::I16)
    }
}

/// The methods give `None` where the operands are such that the interpreter would refuse the model.
struct Call<'a> {
    name: &'a str,
    options: &'a Attrs,
    inputs: Vec<Option<Operand>>,
    output: Option<Operand>,
    device: Device,
}

impl Call<'_> {
    fn input(&self, slot: usize) -> Option<&Operand> {
        self.inputs.get(slot)?.as_ref()
    }

    fn option(&self, name: &str) -> u64 {
        table::int(self.options, name).clamp(1, i16::MAX.into()) as u64
    }

    /// Whether the kernel is one of Helium's for 8 bits, which want the sum of each row of a matrix.
    fn has_helium(&self, input: &Operand) -> bool {
        self.device == Device::CortexM55 && input.dtype == DType::I8
    }

    fn prepared(&self) -> Option<Vec<u64>> {
        let input = self.input(0)?;
        let output = self.output.as_ref()?;
        // A multiplier and a shift for each channel.
        let per_channel = |channels: u64| vec![4 * channels; 2];
        Some(match self.name {
            "CONV_2D" | "DEPTHWISE_CONV_2D" if self.device != Device::Host && !input.is_quantized() => Vec::new(),
            "CONV_2D" | "DEPTHWISE_CONV_2D" | "TRANSPOSE_CONV" => per_channel(output.image()?[3]),
            "FULLY_CONNECTED" => {
                let filter = self.input(1)?;
                let mut sizes = if filter.scales > 1 {
                    per_channel(filter.scales)
                } else {
                    Vec::new()
                };
                if self.has_helium(input) {
                    sizes.push(4 * filter.shape.first()?);
                }
                sizes
            }
            "SVDF" if self.has_helium(input) => vec![4 * self.input(1)?.shape.first()?],
            "SOFTMAX" if input.dtype == DType::I16 => vec![2 * SOFTMAX_TABLE; 2],
            "ADD_N" if input.is_quantized() => vec![SUM_RESCALING],
            "BATCH_MATMUL" => self.product(input, output)?,
            "EMBEDDING_LOOKUP" => vec![2 * self.device.size(POINTER), output.shape_bytes()],
            "DEPTH_TO_SPACE" | "GATHER" | "GATHER_ND" | "L2_POOL_2D" | "SPACE_TO_DEPTH" => vec![output.shape_bytes()],
            _ => Vec::new(),
        })
    }

    /// A `BATCH_MATMUL` keeps room for good to transpose each operand that does not have the summed axis last.
    fn product(&self, left: &Operand, output: &Operand) -> Option<Vec<u64>> {
        let [adj_x, adj_y] = ["adj_x", "adj_y"].map(|name| table::int(self.options, name) != 0);
        let mut sizes = vec![output.shape_bytes()];
        if left.is_quantized() {
            sizes.push(PRODUCT_RESCALING);
        }
        for (operand, is_transposed) in [(left, adj_x), (self.input(1)?, !adj_y)] {
            if is_transposed {
                sizes.extend([self.device.size(EVAL_TENSOR), operand.shape_bytes(), operand.bytes()?]);
            }
        }
        Some(sizes)
    }

    fn scratch(&self) -> Option<Vec<u64>> {
        let input = self.input(0)?;
        let output = self.output.as_ref()?;
        let has_cmsis = self.device != Device::Host && input.is_quantized();
        let mut sizes = match self.name {
            "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" if !has_cmsis => {
                let filter = self.input(1)?;
                vec![if filter.dtype == DType::I4 {
                    filter.elements()
                } else {
                    0
                }]
            }
            "CONV_2D" => vec![self.convolution(input, self.input(1)?.image()?)?],
            "DEPTHWISE_CONV_2D" => vec![self.depthwise(input, self.input(1)?)?],
            "FULLY_CONNECTED" => {
                // It runs as a convolution, which wants a scale for each channel.
                let filter = self.input(1)?;
                let spreads_its_scale = input.dtype == DType::I8 && output.rank() > 2 && filter.scales <= 1;
                vec![if spreads_its_scale {
                    8 * filter.shape.first()?
                } else {
                    0
                }]
            }
            "AVERAGE_POOL_2D" if has_cmsis && self.device == Device::CortexM4 => vec![4 * input.image()?[3]],
            "MEAN" | "SUM" | "REDUCE_ALL" | "REDUCE_MAX" | "REDUCE_MIN" => {
                let sums = input.is_quantized() && matches!(self.name, "MEAN" | "SUM");
                let totals = if sums { 4 * output.elements() } else { 0 };
                vec![totals, 4 * input.rank(), 4 * self.input(1)?.elements()]
            }
            "ADD_N" => vec![self.device.size(POINTER) * self.inputs.len() as u64],
            "BATCH_MATMUL" if self.has_helium(input) => vec![4 * output.shape.last()?],
            "MIRROR_PAD" => vec![4 * input.rank(); 2],
            "SVDF" => {
                let filters = 4_u64.saturating_mul(input.shape.first()? * self.input(1)?.shape.first()?);
                vec![
                    filters,
                    if input.is_quantized() {
                        filters / self.option("rank")
                    } else {
                        0
                    },
                ]
            }
            "TRANSPOSE_CONV" => self.transposed(output)?,
            "UNIDIRECTIONAL_SEQUENCE_LSTM" => vec![self.input(19)?.bytes()?; 4],
            _ => Vec::new(),
        };
        sizes.retain(|&bytes| bytes > 0);
        Some(sizes.into_iter().map(|bytes| bytes.min(u32::MAX.into())).collect())
    }

    fn is_dilated(&self) -> bool {
        self.option("dilation_h") > 1 || self.option("dilation_w") > 1
    }

    /// CMSIS-NN unfolds a few windows at a time: two of 16 bits with the DSP extension, and four with Helium. It asks for
    /// room for all the channels, even where the filter has those of one group.
    fn convolution(&self, input: &Operand, [_, height, width, group_depth]: [u64; 4]) -> Option<u64> {
        let window = (height * width).saturating_mul(input.image()?[3]).min(u32::MAX.into());
        Some(match (self.device, input.dtype) {
            (_, DType::I8) if window == group_depth && !self.is_dilated() => 0,
            (Device::CortexM55, DType::I8) => 4 * window.next_multiple_of(16),
            (Device::CortexM55, _) => 8 * window.next_multiple_of(8),
            (_, DType::I8) => 4 * window.next_multiple_of(4),
            _ => 4 * window,
        })
    }

    /// Only 8-bit operands get a fast kernel, and only 8-bit filters one of the two special ones.
    fn depthwise(&self, input: &Operand, filter: &Operand) -> Option<u64> {
        let [batch, _, _, depth] = input.image()?;
        let [_, height, width, channels] = filter.image()?;
        let taps = height * width;
        let is_fast = batch == 1 && depth == channels && !self.is_dilated();
        Some(match (self.device, filter.dtype) {
            _ if input.dtype != DType::I8 => 0,
            (Device::CortexM55, DType::I8) if depth == 1 && channels > 1 => {
                self.convolution(input, [channels, height, width, 1])? + taps * channels
            }
            _ if !is_fast => 0,
            (Device::CortexM55, _) => 4 * HELIUM_CHANNELS * taps,
            (_, DType::I8) if [height, width] == [3, 3] => 0,
            _ => 2 * taps * channels,
        })
    }

    fn transposed(&self, output: &Operand) -> Option<Vec<u64>> {
        /// With more channels than this, CMSIS-NN reverses the filter and convolves.
        const FEW_CHANNELS: u64 = 16;
        let filter = self.input(1)?;
        let input = self.input(2)?;
        let [channels, height, width, depth] = filter.image()?;
        let [down, across] = ["stride_h", "stride_w"].map(|name| self.option(name));
        Some(match input.dtype {
            DType::I16 => {
                let bias = self.input(3).filter(|bias| bias.dtype == DType::I16);
                vec![8 * bias.map_or(0, Operand::elements), 8 * output.elements()]
            }
            DType::I8 if self.device == Device::Host => vec![4 * output.elements()],
            DType::I8 if down.max(across) <= 2 && depth > FEW_CHANNELS => {
                vec![4 * (height * width * depth).next_multiple_of(16), filter.elements()]
            }
            DType::I8 => {
                let row = input.image()?[2].saturating_sub(1) * across + width.max(down);
                vec![row.saturating_mul(4 * channels).saturating_mul(height.max(down))]
            }
            _ => Vec::new(),
        })
    }
}
