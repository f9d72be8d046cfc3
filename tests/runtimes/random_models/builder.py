"""Writes an ONNX model node by node, and knows each value's type at the planned sizes."""

import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

F16, BF16, F32, F64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
I8, U8, I32, I64, BOOL = map(np.dtype, (np.int8, np.uint8, np.int32, np.int64, np.bool_))
FLOATS = (F16, BF16, F32, F64)

MOST_ELEMENTS = 300_000

# Shape arithmetic is worked out as it is built: these ops, on operands of up to this many elements.
SHAPE_OPS = {
    *("Shape", "Size", "Gather", "Slice", "Concat", "Unsqueeze", "Identity", "Cast", "Floor"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Equal", "Less", "Greater"),
}
MOST_SHAPE_ELEMENTS = 8

# The attribute that became an operand, and the opset in which it did.
BECAME_OPERAND = {
    "Split": ("split", 13),
    **dict.fromkeys(["Squeeze", "Unsqueeze", "ReduceSum"], ("axes", 13)),
    **dict.fromkeys(["ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare"], ("axes", 18)),
}

# ONNX Runtime has no f64 kernel for these.
NO_F64 = {
    *("Attention", "AveragePool", "Conv", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "InstanceNormalization"),
    *("LSTM", "LeakyRelu", "Mean", "Mish", "PRelu", "RotaryEmbedding", "Softplus", "Softsign"),
}

# Ops that magnify rounding: sums cancel, and steps tip. A shaken model disturbs their first operand.
SUMS = {
    *("MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose", "Attention", "LSTM", "Resize", "CumSum", "Sub"),
    *("AveragePool", "InstanceNormalization", "GroupNormalization", "LayerNormalization"),
}
# The rounding of a long sum grows as the root of its length, so the results of these are disturbed too.
TOTALS = {"ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL2", "GlobalAveragePool"}
STEPS = {"QuantizeLinear", "DynamicQuantizeLinear", "Greater", "ArgMax", "Cast"}
SHAKE_ULPS = 4


class Unfit(Exception):
    """A layer does not go with the opset, or with the type or shape of its operand."""


def require(condition):
    if not condition:
        raise Unfit


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def ulp(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    data: np.ndarray | None = None  # Known for shapes and the like.

    @property
    def rank(self):
        return len(self.shape)


# The further input of a shaken model. Each number between 1 and 2 gives other noise.
PHASE = Value("phase", F64, ())


@dataclass(frozen=True)
class Input:
    value: Value
    dims: tuple[int | str, ...]
    draw: Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
    overridable: bool = False


def ordinary(dtype):
    """Draws data of a magnitude near 1."""

    def draw(rng, shape):
        if dtype in FLOATS:
            return rng.standard_normal(shape)
        return rng.integers(-2 if dtype.kind == "i" else 0, 3, shape)

    return draw


class Builder:
    """A shaken builder makes the same model, with noise of a few ulps wherever rounding can matter."""

    def __init__(self, seed, opset, family, shaken):
        self.random = random.Random(seed)
        self.arrays = np.random.default_rng(seed)
        self.opset = opset
        self.family = family
        self.shaken = shaken
        self.dynamic = self.chance(0.7)
        self.numbers = itertools.count()
        self.planned = {}  # The size of each named dimension.
        self.other_sizes = []  # Sizes to run at, for a network that takes only a few.
        self.axes = {}  # The name or the fixed size that each of the network's axes has.
        self.nodes = []
        self.inputs = []
        self.weights = []
        self.functions = []
        self.layers = []
        self.depth = 0

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, share):
        return self.random.random() < share

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def axis(self, name, size, dynamic):
        """Declares an axis that inputs may have."""
        self.axes[name] = name if dynamic else size
        if dynamic:
            self.planned[name] = size

    def planned_shape(self, *dims):
        dims = [self.axes.get(dim, dim) for dim in dims]
        return tuple(self.planned.get(dim, dim) for dim in dims)

    def input(self, dtype, dims, draw=None):
        value = Value(f"x{len(self.inputs)}", dtype, self.planned_shape(*dims))
        self.inputs.append(Input(value, tuple(self.axes.get(dim, dim) for dim in dims), draw or ordinary(dtype)))
        return value

    def overridable(self, default, draw):
        value = Value(f"x{len(self.inputs)}", default.dtype, default.shape, default)
        self.inputs.append(Input(value, default.shape, draw, overridable=True))
        self.weights.append(numpy_helper.from_array(default, value.name))
        return value

    def constant(self, data, dtype=None):
        data = np.asarray(data, dtype)
        value = Value(self.name("c"), data.dtype, data.shape, data)
        if self.chance(0.3):
            self.nodes.append(helper.make_node("Constant", [], [value.name], value=numpy_helper.from_array(data)))
        else:
            self.weights.append(numpy_helper.from_array(data, value.name))
        return value

    def normal(self, shape, dtype, spread=1.0, mean=0.0):
        return self.constant(mean + spread * self.arrays.standard_normal(shape), dtype)

    def node(self, kind, operands, *likes, **attrs):
        """Adds a node as it is. Its results have the types of `likes`."""
        results = [Value(self.name("v"), like.dtype, like.shape) for like in likes]
        reads = [operand.name if operand else "" for operand in operands]
        self.nodes.append(helper.make_node(kind, reads, [result.name for result in results], **attrs))
        return results

    def op(self, kind, *operands, **attrs):
        return self.ops(1, kind, *operands, **attrs)[0]

    def ops(self, count, kind, *operands, like=None, **attrs):
        """Adds a standard op. A float operand takes the first one's type, and ints and their lists are `int64`.

        `like` gives the type of the result, for an op that ONNX cannot infer it for.
        """
        require(onnx.defs.has(kind, self.opset))
        attribute, since = BECAME_OPERAND.get(kind, (None, 0))
        if attribute in attrs and self.opset >= since:
            operands = (*operands, list(attrs.pop(attribute)))
        operands = [self._operand(operand, operands[0]) for operand in operands]
        require(not (kind in NO_F64 and operands[0].dtype == F64))
        if self.shaken and kind in SUMS | TOTALS | STEPS:
            rounded_to = [dtype for dtype in FLOATS if dtype == operands[0].dtype or code(dtype) == attrs.get("to")]
            operands[0] = self._shake(operands[0], max(map(ulp, rounded_to), default=0))
        if like:
            return self.node(kind, operands, like, **attrs)

        reads = [operand.name if operand else "" for operand in operands]
        node = helper.make_node(kind, reads, [self.name("v") for _ in range(count)], **attrs)
        results = self._infer(node, [operand for operand in operands if operand])
        self.nodes.append(node)
        if self.shaken and kind in TOTALS:
            terms = math.prod(operands[0].shape) / math.prod(results[0].shape)
            return [self._shake(results[0], math.sqrt(terms) * ulp(F64 if results[0].dtype == F64 else F32))]
        return results

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.op("Cast", x, to=code(dtype))

    def _operand(self, operand, first):
        if operand is None or isinstance(operand, Value):
            return operand
        return self.constant(operand, first.dtype if isinstance(operand, float) else I64)

    def _infer(self, node, operands):
        types = {x.name: helper.make_tensor_type_proto(code(x.dtype), x.shape) for x in operands}
        small = [x for x in operands if x.data is not None and x.data.size <= MOST_SHAPE_ELEMENTS]
        tensors = {x.name: numpy_helper.from_array(x.data) for x in small}
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        try:
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, tensors)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise Unfit from error

        if node.op_type in ("Shape", "Size"):
            known = {x.name: np.empty(x.shape, BOOL) for x in operands}
        else:
            known = {x.name: x.data for x in small}
        results = []
        for name in node.output:
            tensor = inferred[name].tensor_type
            require(tensor.HasField("shape"))
            shape = tuple(dim.dim_value for dim in tensor.shape.dim)
            require(all(size > 0 for size in shape) and math.prod(shape) <= MOST_ELEMENTS)
            data = None
            if node.op_type in SHAPE_OPS and all(x.name in known for x in operands):
                graph = helper.make_graph([node], "node", [], [helper.make_empty_tensor_value_info(name)])
                [data] = ReferenceEvaluator(graph, opsets={"": self.opset}).run([name], known)
            results.append(Value(name, helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape, data))
        return results

    def _shake(self, x, rounding):
        if x.dtype not in FLOATS or (x.data is not None and x.data.size <= MOST_SHAPE_ELEMENTS):
            return x
        [wide] = self.node("Cast", [x], Value("", F64, x.shape), to=code(F64))
        # The runtime has no random ops at opset 22, so the noise is a sine that turns very fast.
        [angle] = self.node("Mul", [wide, self._unseen(1e6 + next(self.numbers))], wide)
        [angle] = self.node("Mul", [angle, PHASE], wide)
        [noise] = self.node("Sin", [angle], wide)
        [noise] = self.node("Mul", [noise, self._unseen(SHAKE_ULPS * rounding)], wide)
        [error] = self.node("Mul", [wide, noise], wide)
        [moved] = self.node("Add", [wide, error], wide)
        return self.node("Cast", [moved], x, to=code(x.dtype))[0]

    def _unseen(self, number):
        """A constant that draws no random choice, which would make the rest of the model another."""
        value = Value(self.name("c"), F64, ())
        self.weights.append(numpy_helper.from_array(np.array(number, F64), value.name))
        return value

    def size(self, x, axis):
        """The length of an axis as an `int64[1]`, in one of the ways that exporters spell it."""
        axis %= x.rank
        if not self.planned and self.chance(0.6):
            return self.constant([x.shape[axis]], I64)
        if self.opset >= 15 and self.chance(0.5):
            return self.op("Shape", x, start=axis, end=axis + 1)
        if self.chance(0.3):
            return self.op("Identity", self.op("Gather", self.op("Shape", x), [axis]))
        if self.chance(0.3):
            return self.op("Slice", self.op("Shape", x), [axis], [axis + 1], [0])
        return self.op("Unsqueeze", self.op("Gather", self.op("Shape", x), axis), axes=[0])

    def scalar_size(self, x, axis):
        return self.op("Gather", self.op("Shape", x), axis % x.rank)

    def shape(self, *sizes):
        """Joins ints and the results of `size`."""
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, I64)
        return self.op("Concat", *([size] if isinstance(size, int) else size for size in sizes), axis=0)

    def reshape(self, x, *sizes):
        return self.op("Reshape", x, self.shape(*sizes))

    def apply(self, layers, x):
        """Applies one of the layers, drawn among those that fit. If none does, gives back `x`."""
        records = [self.nodes, self.inputs, self.weights, self.functions, self.layers]
        lengths = [len(record) for record in records]
        for layer in self.random.sample(layers, len(layers)):
            try:
                y = layer(self, x)
            except Unfit:
                for record, length in zip(records, lengths, strict=True):
                    del record[length:]
            else:
                self.layers.append(layer)
                return y
        return x

    def nested(self, build):
        """Gives the nodes that `build()` adds, apart from the graph's, and the values that it returns."""
        outer = self.nodes
        self.nodes = []
        self.depth += 1
        try:
            results = build()
            made = {name for node in self.nodes for name in node.output}
            results = [y if y.name in made else self.node("Identity", [y], y)[0] for y in results]
            return self.nodes, results
        finally:
            self.nodes = outer
            self.depth -= 1

    def subgraph(self, build, parameters=(), ranked=True):
        nodes, results = self.nested(build)
        inputs = [declare(x, ranked) for x in parameters]
        return helper.make_graph(nodes, self.name("g"), inputs, [declare(y, ranked) for y in results]), results


def declare(value, ranked=True):
    return helper.make_tensor_value_info(value.name, code(value.dtype), [None] * value.rank if ranked else None)
