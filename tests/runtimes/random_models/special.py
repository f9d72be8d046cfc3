"""Whole networks that are too particular to be stacked from layers."""

from dataclasses import replace

import numpy as np

from . import control
from .builder import F16, F32, F64, I64, Value
from .common import Family


def magnitude(size):
    """Draws positive data, whose sums do not cancel."""
    return lambda rng, shape: size * np.abs(rng.standard_normal(shape))


def near_overflow(b, _):
    """A product or a sum in f16 that stays in range as it is written, and leaves it in another order."""
    b.axis("length", b.random.randint(150, 300), b.dynamic)
    small = b.input(F16, ["length", 8], magnitude(1e-3))
    large = b.input(F16, ["length", 8], magnitude(40))
    columns = b.input(F16, [8, "length"], magnitude(40))
    form = b.pick("chain", "chain", "scaled", "mean")
    if form == "chain":
        return b.op("MatMul", b.op("MatMul", small, columns), large)
    if form == "scaled":
        return b.op("MatMul", b.op("Mul", columns, 1e-3), large)
    return b.op("ReduceSum", b.op("MatMul", small, b.op("Mul", columns, 20.0)), axes=[1])


def masked_garbage(b, dtype):
    """The rows that a mask removes hold the lowest float, so nothing may be summed before the mask applies."""

    def rows(rng, shape):
        data = rng.standard_normal(shape)
        data[1::2] = np.finfo(dtype).min
        return data

    def even(_, shape):
        return np.arange(shape[0]).reshape(shape) % 2 == 0

    b.axis("length", b.random.randint(100, 300), b.dynamic)
    operands = [b.input(dtype, ["length", 128], rows), b.input(dtype, ["length", 1], even)]
    b.random.shuffle(operands)
    kept = b.op("Mul", *operands)
    if b.chance(0.25):
        return b.op("MatMul", kept, b.normal((128, 2), dtype))
    return b.op(b.pick("ReduceSum", "ReduceMean"), kept, axes=[1], keepdims=b.pick(0, 1))


def two_rates(b, _):
    """A voice detector with a branch for each sample rate. At one rate's frame, the other branch cannot run."""
    frames = b.random.sample([4, 8], 2)
    b.axis("frame", frames[0], dynamic=True)
    b.other_sizes = [{"frame": frames[1]}]
    x = b.input(F32, ["batch", 1, "frame"])
    rate = b.input(I64, ["frame"], lambda _, shape: np.full(shape, 2000 * shape[0]))

    def detect(frame):
        features = b.op("Conv", replace(x, shape=(*x.shape[:2], frame)), b.normal((4, 1, frame), F32), strides=[frame])
        steps = control.unsqueeze_if_lower(b, control.squeeze_if_one(b, features, 2), 2, 0)
        weights = [b.normal((1, 16, 4), F32, 0.5) for _ in range(2)]
        return b.ops(2, "LSTM", b.op("Unsqueeze", steps, axes=[0]), *weights, hidden_size=4)[1]

    is_wide = b.op("Equal", b.op("Gather", rate, 0), 16000)
    return control.choose(b, is_wide, lambda: detect(8), lambda: detect(4))


def classic_pipeline(b, _):
    """The ops of `ai.onnx.ml`, as scikit-learn's converter chains them."""

    def floats(count):
        return b.arrays.standard_normal(count).tolist()

    def ml(kind, x, *likes, **attrs):
        return b.node(kind, [x], *likes, domain="ai.onnx.ml", **attrs)[-1]

    x = b.input(F32, ["batch", 4])
    x = ml("Scaler", x, x, offset=floats(4), scale=floats(4))
    scores = Value("", F32, (x.shape[0], 3))
    if b.chance(0.5):
        return b.op("Tanh", ml("LinearRegressor", x, scores, coefficients=floats(12), intercepts=floats(3), targets=3))
    labels = Value("", I64, x.shape[:1])
    x = ml(
        "LinearClassifier", x, labels, scores, coefficients=floats(12), intercepts=floats(3), classlabels_ints=[0, 1, 2]
    )
    return ml("Normalizer", x, x, norm=b.pick("L1", "L2"))


FAMILIES = [
    Family([F16], near_overflow),
    Family([F32, F32, F16, F64], masked_garbage),
    Family([F32], two_rates),
    Family([F32], classic_pipeline),
]
