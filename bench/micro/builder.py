"""Builds `.tflite` files layer by layer, with scales that keep a signal alive through many layers."""

import math
from typing import Any

import flatbuffers
import numpy as np
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

TYPES = {"float32": 0, "int32": 2, "int64": 4, "bool": 6, "int16": 7, "int8": 9}
SAME = 0
VALID = 1
Pair = tuple[int, int]


class AlignedBuffer(schema.BufferT):
    def Pack(self, builder: Any) -> Any:
        builder.Prep(16, len(self.data))
        return super().Pack(builder)


def fields(kind: str, **values: Any) -> Any:
    table = getattr(schema, f"{kind}T")()
    for name, value in values.items():
        if not hasattr(table, name):
            raise AttributeError(f"{kind} has no field {name}")
        setattr(table, name, value)
    return table


class Builder:
    """Tensors are numbers in the subgraph that is being built."""

    def __init__(self, dtype: str = "int8", seed: int = 0) -> None:
        self.dtype = dtype
        self.random = np.random.default_rng(seed)
        self.model = fields("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[fields("Buffer")])
        self.graph = self.subgraph()

    def subgraph(self) -> Any:
        self.graph = fields("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)
        return self.graph

    def pack(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def shape(self, tensor: int) -> list[int]:
        return list(self.graph.tensors[tensor].shape)

    def buffer(self, data: bytes) -> int:
        self.model.buffers.append(AlignedBuffer())
        self.model.buffers[-1].data = np.frombuffer(data, np.uint8)
        return len(self.model.buffers) - 1

    def tensor(self, shape: list[int], dtype: str, quantization: Any = None, **more: Any) -> int:
        name = f"t{len(self.graph.tensors)}"
        table = fields("Tensor", shape=shape, type=TYPES[dtype], name=name, quantization=quantization, **more)
        self.graph.tensors.append(table)
        return len(self.graph.tensors) - 1

    def activation(self, shape: list[int], like: int | None = None) -> int:
        """A tensor for numbers from about -4 to 4, or one that is quantized as another is."""
        if like is not None:
            other = self.graph.tensors[like]
            dtype = next(name for name, code in TYPES.items() if code == other.type)
            return self.tensor(shape, dtype, other.quantization)
        if self.dtype == "float32":
            return self.tensor(shape, self.dtype)
        zero = int(self.random.integers(-30, 30)) if self.dtype == "int8" else 0
        scale = self.random.uniform(3, 5) / np.iinfo(self.dtype).max
        return self.tensor(shape, self.dtype, fields("QuantizationParameters", scale=[scale], zeroPoint=[zero]))

    def input(self, tensor: int) -> int:
        self.graph.inputs.append(tensor)
        return tensor

    def constant(self, data: Any, dtype: str = "int32", quantization: Any = None) -> int:
        array = np.asarray(data).astype(dtype)
        return self.tensor(list(array.shape), dtype, quantization, buffer=self.buffer(array.tobytes()))

    def op(self, name: str, inputs: list[int], output: int, kind: str = "", **options: Any) -> int:
        """`kind` names the table of the options, without its suffix."""
        code = getattr(schema.BuiltinOperator, name)
        self.model.operatorCodes.append(fields("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        operator = fields("Operator", opcodeIndex=len(self.model.operatorCodes) - 1, inputs=inputs, outputs=[output])
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            operator.builtinOptions = fields(f"{kind}Options", **options)
        self.graph.operators.append(operator)
        return output

    def weights(self, x: int, shape: list[int], axis: int) -> list[int]:
        """A filter whose channels lie along `axis`, and its bias."""
        channels = shape[axis]
        spread = 1.2 / math.sqrt(math.prod(shape) / channels)
        numbers = self.random.normal(0, 1, shape).clip(-3, 3)
        bias = self.random.normal(0, 0.2, channels)
        if self.dtype == "float32":
            return [self.constant(numbers * spread, self.dtype), self.constant(bias, self.dtype)]
        scales = self.random.uniform(0.8, 1.2, channels) * spread / 42
        products = scales * self.graph.tensors[x].quantization.scale[0]
        zeros = [0] * channels
        of_filter = fields("QuantizationParameters", scale=list(scales), zeroPoint=zeros, quantizedDimension=axis)
        of_bias = fields("QuantizationParameters", scale=list(products), zeroPoint=zeros)
        wide = "int32" if self.dtype == "int8" else "int64"
        return [self.constant(numbers * 42, "int8", of_filter), self.constant(bias / products, wide, of_bias)]

    def slid(self, x: int, spans: Pair, strides: Pair, padding: int) -> list[int]:
        batch, *sizes, _ = self.shape(x)
        lost = [0, 0] if padding == SAME else [span - 1 for span in spans]
        return [batch, *(-(-(sizes[axis] - lost[axis]) // strides[axis]) for axis in (0, 1))]

    def conv(
        self, x: int, channels: int, taps: Pair = (1, 1), strides: Pair = (1, 1), padding: int = SAME, dilation: int = 1
    ) -> int:
        """Without channels, it is depthwise."""
        depth = self.shape(x)[3]
        spans = ((taps[0] - 1) * dilation + 1, (taps[1] - 1) * dilation + 1)
        y = self.activation([*self.slid(x, spans, strides, padding), channels or depth])
        options: dict[str, Any] = {"padding": padding, "strideH": strides[0], "strideW": strides[1]}
        options |= {"dilationHFactor": dilation, "dilationWFactor": dilation}
        if channels:
            return self.op("CONV_2D", [x, *self.weights(x, [channels, *taps, depth], 0)], y, "Conv2D", **options)
        operands = [x, *self.weights(x, [1, *taps, depth], 3)]
        return self.op("DEPTHWISE_CONV_2D", operands, y, "DepthwiseConv2D", depthMultiplier=1, **options)

    def pool(self, name: str, x: int, taps: Pair, strides: Pair, padding: int) -> int:
        y = self.activation([*self.slid(x, taps, strides, padding), self.shape(x)[3]], like=x)
        window = {"filterHeight": taps[0], "filterWidth": taps[1], "strideH": strides[0], "strideW": strides[1]}
        return self.op(name, [x], y, "Pool2D", padding=padding, **window)

    def pad(self, x: int, rows: Pair, columns: Pair) -> int:
        margins = [(0, 0), rows, columns, (0, 0)]
        shape = [size + sum(margin) for size, margin in zip(self.shape(x), margins, strict=True)]
        return self.op("PAD", [x, self.constant(margins)], self.activation(shape, like=x))

    def binary(self, name: str, a: int, b: int) -> int:
        return self.op(name, [a, b], self.activation(self.shape(a)), name.title())

    def mean(self, x: int, axes: list[int]) -> int:
        shape = [1 if axis in axes else size for axis, size in enumerate(self.shape(x))]
        return self.op("MEAN", [x, self.constant(axes)], self.activation(shape, like=x), "Reducer", keepDims=True)

    def resize(self, kind: str, x: int, factors: Pair, centers: bool) -> int:
        batch, height, width, depth = self.shape(x)
        sizes = [height * factors[0], width * factors[1]]
        y = self.activation([batch, *sizes, depth], like=x)
        name = {"Bilinear": "RESIZE_BILINEAR", "NearestNeighbor": "RESIZE_NEAREST_NEIGHBOR"}[kind]
        return self.op(name, [x, self.constant(sizes)], y, f"Resize{kind}", halfPixelCenters=centers)
