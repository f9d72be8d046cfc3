"""Layers for any layout. A layer takes the builder and a value, and gives a value.

Axis 0 is the batch, `b.family.channels` has a fixed length, and the other axes are positions.
"""

from dataclasses import dataclass

import numpy as np

from .builder import BF16, BOOL, F16, F32, F64, FLOATS, I64, code, require
from .weights import fake_quantized, weight

END = 2**63 - 1


@dataclass(frozen=True)
class Family:
    """A kind of network."""

    dtypes: list  # What it computes in, drawn evenly.
    stem: object  # Makes the first value, of a given type.
    channels: int = -1
    project: object = None  # Maps a value to a given number of channels.
    keeping: tuple = ()  # Layers that keep the shape, at every size.
    changing: tuple = ()
    heads: tuple = ()
    linear: bool = False  # Whether nothing may be put between its layers.

    def layers(self):
        return [self.stem, *self.keeping, *self.changing, *self.heads]


def narrow(b):
    return b.pick(4, 8, 8, 12, 16)


def wide(b):
    return b.pick(32, 48, 64, 96)


def width(b, x):
    return x.shape[b.family.channels]


def positions(b, x):
    return [axis for axis in range(1, x.rank) if axis != b.family.channels % x.rank]


def per_channel(b, x):
    return (width(b, x), *[1] * (x.rank - 1 - b.family.channels % x.rank))


def block(b, x):
    """One or two layers that keep the shape."""
    require(b.depth < 2)
    for _ in range(b.pick(1, 1, 2)):
        x = b.apply(b.family.keeping, x)
    return x


def activation(b, x):
    if b.chance(0.1):
        return b.op("Clip", x, b.pick(0.0, -1.0), 6.0)
    usual = ["Relu", "Relu", "Tanh", "Sigmoid", "Abs", "Neg"]
    return b.op(b.pick(*usual, "LeakyRelu", "Elu", "HardSigmoid", "HardSwish", "Softplus", "Gelu", "Mish"), x)


def silu(b, x):
    return b.op("Mul", x, b.op("Sigmoid", x))


def spelled_gelu(b, x):
    gate = b.op("Add", b.op("Erf", b.op("Div", x, 2**0.5)), 1.0)
    return b.op("Mul", b.op("Mul", x, gate), 0.5)


def prelu(b, x):
    return b.op("PRelu", x, b.normal(per_channel(b, x), x.dtype, 0.3))


def threshold(b, x):
    return b.op("Where", b.op("Greater", x, 0.1), x, b.op("Mul", x, 0.5))


def nonlinear(b, x):
    return b.apply([activation, activation, activation, silu, spelled_gelu, prelu, threshold], x)


def affine(b, x):
    scaled = b.op("Mul", x, b.normal(per_channel(b, x), x.dtype, 0.2, mean=1.0))
    return b.op(b.pick("Add", "Sub"), scaled, weight(b, x.dtype, per_channel(b, x), 4))


def channel_softmax(b, x):
    # Before opset 13, this takes all later axes together.
    return b.op(b.pick("Softmax", "LogSoftmax"), x, axis=b.family.channels)


def position_softmax(b, x):
    return b.op("Softmax", x, axis=b.pick(*positions(b, x)))


def centre(b, x):
    """Subtracts a statistic of all positions, which so must be known before any result."""
    return b.op("Sub", x, b.op(b.pick("ReduceMean", "ReduceMax", "ReduceMin"), x, axes=positions(b, x)))


def squeeze_excite(b, x):
    mean = b.op("ReduceMean", x, axes=positions(b, x))
    return b.op("Mul", x, b.op("Sigmoid", b.family.project(b, mean, width(b, x))))


def running_sum(b, x):
    total = b.op("CumSum", x, b.pick(*positions(b, x)), exclusive=b.pick(0, 1), reverse=b.pick(0, 1))
    return b.op("Mul", total, 0.125)


def bottleneck(b, x):
    """Widens, works and narrows again, which is where chunking pays."""
    y = b.family.project(b, x, wide(b))
    for _ in range(b.pick(1, 1, 2)):
        y = nonlinear(b, y) if b.chance(0.5) else b.apply(b.family.keeping, y)
    return b.family.project(b, y, width(b, x))


def residual(b, x):
    return b.op(b.pick("Add", "Add", "Sub", "Max", "Sum", "Mean"), x, block(b, x))


def dense(b, x):
    parts = [x, block(b, x)] + [nonlinear(b, x) for _ in range(b.pick(0, 1))]
    return b.family.project(b, b.op("Concat", *parts, axis=b.family.channels), width(b, x))


def twins(b, x):
    """Two nodes that are the same, or differ only in an attribute or in the order of their operands."""
    if b.chance(0.5):
        first, second = (b.op("LeakyRelu", x, alpha=b.pick(0.1, 0.3)) for _ in range(2))
    else:
        kind = b.pick("Sub", "Add")
        y = b.op("Tanh", x)
        first, second = (b.op(kind, *b.pick((x, y), (y, x))) for _ in range(2))
    return b.op("Add", first, b.op("Mul", second, 0.5))


def gated_halves(b, x):
    half = b.pick(16, 24)
    both = b.family.project(b, x, 2 * half)
    values, gates = b.ops(2, "Split", both, axis=b.family.channels, split=[half, half])
    return b.family.project(b, b.op("Mul", values, b.op("Sigmoid", gates)), width(b, x))


def other_precision(b, x):
    dtype = b.pick(*(dtype for dtype in (F16, F32, F64) if dtype != x.dtype and dtype in b.family.dtypes))
    return b.cast(block(b, b.cast(x, dtype)), x.dtype)


def stored_as_bf16(b, x):
    """The runtime can move bf16, but not compute in it."""
    return b.cast(b.apply([flip, roll], b.cast(x, BF16)), x.dtype)


def statically_quantized(b, x):
    y = fake_quantized(b, b.family.project(b, fake_quantized(b, x), wide(b)))
    return fake_quantized(b, b.family.project(b, fake_quantized(b, b.op("Relu", y)), width(b, x)))


def dynamically_quantized(b, x, kind, shape, **attrs):
    """A product of integers, with the range of `x` found as it runs."""
    levels, scale, zero = b.ops(3, "DynamicQuantizeLinear", x)
    # Larger weights saturate on processors without VNNI, in a way that depends on the order of the sum.
    weights = b.constant(b.arrays.integers(0, 63, shape), np.uint8)
    product = b.op(kind, levels, weights, zero, b.constant(31, np.uint8), **attrs)
    return b.op("Mul", b.cast(product, F32), b.op("Mul", scale, 0.01))


def copy(b, x):
    kind = b.pick("Identity", "Dropout", "Cast")
    return b.op(kind, x, to=code(x.dtype)) if kind == "Cast" else b.op(kind, x)


def flip(b, x):
    return b.op("Slice", x, [-1], [-END], [b.pick(*positions(b, x))], [-1])


def roll(b, x):
    axis = b.random.randrange(1, x.rank)
    cut = b.pick(1, 2, -3)
    parts = [b.op("Slice", x, [0], [cut], [axis]), b.op("Slice", x, [cut], [END], [axis])]
    return b.op("Concat", *b.pick(parts, parts[::-1]), axis=axis)


def shift(b, x):
    """Pads one end and crops to the old length, as a causal layer does."""
    axis = b.pick(*positions(b, x))
    pads = [0] * (2 * x.rank)
    pads[axis] = b.pick(1, 2)
    return b.op("Slice", b.op("Pad", x, pads), [0], b.size(x, axis), [axis])


def crop(b, x):
    axes = b.random.sample(positions(b, x), b.random.randint(1, len(positions(b, x))))
    cuts = [
        b.pick((1, END, 1), (2, -1, 1), (0, END, 2), (1, -1, 3), (-20, END, 1), (0, 24, 1), (-2, 0, -2)) for _ in axes
    ]
    starts, ends, steps = map(list, zip(*cuts, strict=True))
    return b.op("Slice", x, starts, ends, [b.pick(axis, axis - x.rank) for axis in axes], steps)


def crop_by_size(b, x):
    axis = b.pick(*positions(b, x))
    size = b.size(x, axis)
    end = b.pick(size, size, b.op("Sub", size, 1), b.op("Div", size, 2), b.op("Sub", size, b.op("Mod", size, 4)))
    return b.op("Slice", x, [0], end, [axis])


def pad(b, x):
    mode = b.pick("constant", "reflect", "edge", *["wrap"] * (b.opset >= 19))
    amounts = (0, 1, 2, 3, -1) if mode == "constant" else (0, 1, 2, 3)
    axes = positions(b, x)
    # The runtime does not reflect or wrap more than once.
    require(min(x.shape[axis] for axis in axes) > max(amounts))
    fill = 0.7 if mode == "constant" and x.dtype in FLOATS and b.chance(0.5) else None
    if b.opset >= 18 and b.chance(0.3):
        return b.op("Pad", x, [b.pick(*amounts) for _ in 2 * axes], fill, axes, mode=mode)
    pads = [b.pick(*amounts) if axis % x.rank in axes else 0 for axis in range(2 * x.rank)]
    return b.op("Pad", x, pads, *[fill] * (fill is not None), mode=mode)


def rebatch(b, x):
    """Drops samples, thins the positions and pads the batch again."""
    axis = b.pick(*positions(b, x))
    y = b.op("Slice", x, [0, b.pick(-1, -2, 0)], [END, END], [axis, b.pick(0, -x.rank)], [b.pick(1, 2), 1])
    pads = [b.pick(0, 2) if other % x.rank in (0, axis) else 0 for other in range(2 * x.rank)]
    return nonlinear(b, b.op("Pad", y, pads))


def pad_to_multiple(b, x):
    axis = b.pick(*positions(b, x))
    pads = [0] * (2 * x.rank)
    pads[x.rank + axis] = b.op("Mod", b.op("Neg", b.size(x, axis)), 8)
    return b.op("Pad", x, b.shape(*pads))


def repeat(b, x):
    axis = b.pick(*positions(b, x))
    if b.chance(0.5):
        return b.op("Concat", x, nonlinear(b, x), axis=axis)
    return b.op("Tile", x, [2 if other == axis else 1 for other in range(x.rank)])


def prefix(b, x):
    """Puts a learnt row before the others, as a class token is."""
    axis = b.pick(*positions(b, x))
    sizes = [1 if other == axis else b.size(x, other) for other in range(x.rank)]
    return b.op("Concat", b.op("Expand", weight(b, x.dtype, per_channel(b, x)), b.shape(*sizes)), x, axis=axis)


def other_batch(b, x):
    """Scales by an input whose batch has a name of its own. Either batch may be 1."""
    require("other_batch" in b.axes)
    dims = ["other_batch", *[1] * (x.rank - 1)]
    if b.chance(0.5):
        dims[b.family.channels] = width(b, x)
    return b.op(b.pick("Mul", "Add"), x, b.input(x.dtype, dims))


def widened(b, x, layers):
    """Applies one of the layers to a wide value, so that the peak is there and a chunked region must hold it."""
    y = b.apply(layers, nonlinear(b, b.family.project(b, x, wide(b))))
    return b.family.project(b, nonlinear(b, y), narrow(b))


def projection_head(b, x):
    return b.family.project(b, nonlinear(b, b.family.project(b, x, wide(b))), b.pick(1, 3, 5))


def reduction_head(b, x):
    y = nonlinear(b, b.family.project(b, x, wide(b)))
    axes = sorted(b.random.sample(range(y.rank), b.random.randint(1, y.rank)))
    kind = b.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare")
    return b.op(kind, y, axes=axes, keepdims=b.pick(0, 1))


def class_head(b, x):
    return b.op("ArgMax", b.family.project(b, x, wide(b)), axis=b.family.channels, keepdims=b.pick(0, 1))


def count_head(b, x):
    above = b.op("Greater", b.family.project(b, x, wide(b)), 0.3)
    return b.op("ReduceSum", b.cast(above, I64), axes=positions(b, x))


def constant_head(b, x):
    return b.normal((3, 16), x.dtype)


def shape_head(b, x):
    return b.op(b.pick("Shape", "Size"), x) if b.chance(0.7) else b.cast(b.size(x, 1), BOOL)


KEEPING = (
    *(nonlinear, affine, channel_softmax, position_softmax, centre, squeeze_excite, running_sum),
    *(bottleneck, bottleneck, bottleneck, residual, residual, dense, twins, gated_halves),
    *(other_precision, stored_as_bf16, statically_quantized, copy, flip, roll, shift),
)
CHANGING = (crop, crop_by_size, pad, pad, rebatch, pad_to_multiple, repeat, prefix, other_batch, other_batch)
HEADS = (projection_head, projection_head, reduction_head, reduction_head, class_head)
SIDE_HEADS = (count_head, constant_head, shape_head, reduction_head, nonlinear)
