//! What ONNX Runtime's own optimizer makes of a graph, as far as that bears on its buffers.

use lowtide_core::ir::{DType, Graph, IdMap, Node, NodeId, ValueId};

use super::quantized::{is_dequantizer, is_quantizer, reads_dequantized};

/// The ops that have an integer kernel, between `DequantizeLinear` and `QuantizeLinear`.
const QUANTIZED: &str = "Add AveragePool Concat Conv DepthToSpace Gemm GlobalAveragePool LeakyRelu MatMul MaxPool Mul \
    Reshape Resize Sigmoid Softmax Transpose";
/// The ops that work in the blocked layout of convolutions, where all their operands are in it.
const BLOCKED: &str = "Add AveragePool BatchNormalization Clip Concat GlobalAveragePool HardSigmoid HardSwish LeakyRelu MaxPool Mul \
    Relu Sigmoid Sum Tanh";
/// A convolution of fewer channels reads its operand as it is, and one that gives fewer writes this many.
const BLOCK: i64 = 16;

/// What becomes of a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Own,
    /// It is computed while the model loads, or within a fused kernel.
    Nowhere,
    /// It lies where this operand did, or stands for it.
    With(ValueId),
}

/// The kernel that a value comes out of, where that takes in the nodes after it.
#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Other,
    Convolution,
    Product,
    IntegerProduct,
    /// An activation or a norm that is spelled out.
    Composite,
}

pub(super) struct Fusion<'a> {
    graph: &'a Graph,
    readers: IdMap<ValueId, Vec<NodeId>>,
    kernels: IdMap<ValueId, Kernel>,
    is_constant: IdMap<ValueId, bool>,
    /// For a blocked value, the first of those that the runtime knows to be as high and as wide.
    lineages: IdMap<ValueId, Option<ValueId>>,
    pub fates: IdMap<ValueId, Fate>,
    pub is_blocked: IdMap<ValueId, bool>,
}

pub(super) fn is_among(op: &str, ops: &str) -> bool {
    ops.split_whitespace().any(|other| other == op)
}

/// Whether the runtime would inline an `If`.
pub(super) fn has_settled_branch(graph: &Graph) -> bool {
    let branches = graph.nodes().filter(|(_, node)| node.op == "If");
    let conditions: Vec<_> = branches.filter_map(|(_, node)| node.operand(0)).collect();
    if conditions.is_empty() {
        return false;
    }
    let fusion = Fusion::of(graph, &[]);
    let is_settled = |condition| fusion.is_constant(condition) || graph.fact(condition).data().is_some();
    conditions.into_iter().any(is_settled)
}

impl<'a> Fusion<'a> {
    /// `constant_captures` says of each capture whether it is a constant outside.
    pub fn of(graph: &'a Graph, constant_captures: &[bool]) -> Self {
        let mut this = Self {
            graph,
            readers: graph.value_map(Vec::new()),
            kernels: graph.value_map(Kernel::Other),
            is_constant: graph.value_map(false),
            lineages: graph.value_map(None),
            fates: graph.value_map(Fate::Nowhere),
            is_blocked: graph.value_map(false),
        };
        for &weight in graph.weights() {
            this.is_constant[weight] = true;
        }
        for (&capture, &is_constant) in graph.captures().iter().zip(constant_captures) {
            this.is_constant[capture] = is_constant;
        }
        for (id, node) in graph.nodes().filter(|(_, node)| node.op != "Shape") {
            for (_, value) in node.reads() {
                this.readers[value].push(id);
            }
        }
        for (id, node) in graph.nodes() {
            this.follow(id, node);
        }
        this
    }

    pub fn is_constant(&self, value: ValueId) -> bool {
        self.is_constant[value]
    }

    /// Whether a node copies this operand into the other layout before it reads it.
    pub fn reorders(&self, node: &Node, value: ValueId) -> bool {
        let wants_blocks = node.output(0).is_some_and(|result| self.is_blocked[result]);
        let is_image = !self.is_constant[value] && node.op != "Shape" && self.graph.type_of(value).rank() == 4;
        is_image && self.is_blocked[value] != wants_blocks && (!wants_blocks || self.channels(value) >= BLOCK)
    }

    /// The bytes of a value's buffer, where the blocked layout rounds its channels up.
    pub fn bytes(&self, value: ValueId) -> u64 {
        let bytes = self.graph.bytes(value);
        if !self.is_blocked[value] {
            return bytes;
        }
        let channels = self.channels(value).max(1) as u64;
        bytes / channels * channels.next_multiple_of(BLOCK as u64)
    }

    fn channels(&self, value: ValueId) -> i64 {
        self.graph
            .type_of(value)
            .shape
            .get(1)
            .and_then(|dim| dim.fixed())
            .unwrap_or(0)
    }

    fn follow(&mut self, id: NodeId, node: &Node) {
        let graph = self.graph;
        let is_known = |value| self.is_constant[value] || graph.fact(value).data().is_some();
        let is_folded = node.reads().all(|(_, value)| is_known(value))
            && node.bodies.is_empty()
            && graph.site(id).is_pure()
            && !is_dequantizer(node);
        for (_, value) in node.results() {
            self.is_constant[value] = is_folded;
            self.fates[value] = if is_folded { Fate::Nowhere } else { Fate::Own };
        }
        let (false, Some(result), Some(first)) = (is_folded, node.output(0), node.operand(0)) else {
            return;
        };
        let op = node.op.as_str();

        if is_dequantizer(node) && self.readers[result].iter().all(|&reader| self.is_quantized(reader)) {
            self.fates[result] = Fate::With(first);
        } else if self.is_quantized(id)
            || (op == "Pow" && self.sole_reader(result).is_some_and(|next| next.op == "ReduceMean"))
        {
            self.fates[result] = Fate::With(first);
            return;
        } else if let Some((_, host)) = node.reads().find(|&(_, value)| self.absorbs(value, node, result)) {
            self.fates[result] = Fate::With(host);
            self.kernels[result] = self.kernels[host];
        }
        let is_centred = op == "Sub"
            && self.readers[result]
                .iter()
                .any(|&reader| graph.node(reader).op == "Pow");
        match op {
            "Conv" => self.kernels[result] = Kernel::Convolution,
            "MatMul" => self.kernels[result] = Kernel::Product,
            "MatMulInteger" => self.kernels[result] = Kernel::IntegerProduct,
            _ if is_centred || is_among(op, "Erf Sigmoid Tanh") => self.kernels[result] = Kernel::Composite,
            _ => {}
        }

        let ty = graph.type_of(result);
        let mut variable = node.reads().filter(|&(_, value)| !self.is_constant[value]);
        self.is_blocked[result] = (ty.dtype, ty.rank()) == (DType::F32, 4)
            && match op {
                "Conv" => node.operand(1).is_some_and(|filters| self.is_constant[filters]),
                "Resize" => self.is_blocked[first] && node.operand(3).is_none(),
                _ => is_among(op, BLOCKED) && variable.all(|(_, value)| self.is_blocked[value]),
            };
        if self.is_blocked[result] {
            let keeps_size = graph.type_of(first).shape.get(2..) == ty.shape.get(2..);
            self.lineages[result] = self.lineages[first].filter(|_| keeps_size).or(Some(result));
        }
    }

    fn sole_reader(&self, value: ValueId) -> Option<&Node> {
        match self.readers[value][..] {
            [reader] if !self.graph.is_output(value) => Some(self.graph.node(reader)),
            _ => None,
        }
    }

    fn is_quantized(&self, id: NodeId) -> bool {
        let node = self.graph.node(id);
        let reader = node.output(0).and_then(|result| self.sole_reader(result));
        reads_dequantized(self.graph, node) && reader.is_some_and(is_quantizer) && is_among(&node.op, QUANTIZED)
    }

    /// Whether the kernel that gives `value` also does what `node` does to it.
    fn absorbs(&self, value: ValueId, node: &Node, result: ValueId) -> bool {
        let graph = self.graph;
        let is_last = self.readers[value].last().and_then(|&id| graph.node(id).output(0)) == Some(result);
        if !is_last
            || self.fates[value] == Fate::Nowhere
            || graph.is_output(value)
            || graph.bytes(value) != graph.bytes(result)
        {
            return false;
        }
        let is_scaling =
            is_among(&node.op, "Div Mul") && node.operand(1).is_some_and(|factor| graph.fact(factor).is_small());
        match self.kernels[value] {
            _ if node.op == "Erf" => true,
            Kernel::Convolution if self.readers[value].len() == 1 => {
                let is_fixed = graph.type_of(value).fixed_shape().is_some();
                let is_alike =
                    |other| self.is_blocked[other] && (is_fixed || self.lineages[other] == self.lineages[value]);
                is_among(&node.op, "BatchNormalization Clip HardSigmoid HardSwish LeakyRelu Relu")
                    || (is_among(&node.op, "Add Mul") && node.reads().any(|(_, other)| self.is_constant[other]))
                    || (node.op == "Add" && node.reads().all(|(_, other)| is_alike(other)))
            }
            Kernel::Product => is_scaling,
            Kernel::IntegerProduct => is_among(&node.op, "Add Cast Mul"),
            Kernel::Composite => is_among(&node.op, "Add Div Mul"),
            _ => false,
        }
    }
}
