"""The forms in which models store a weight."""

import math

import ml_dtypes
import numpy as np

from .builder import BF16, F16, F32, FLOATS, I8, U8, require

# Each type, with the opset from which Cast and DequantizeLinear take it.
QUANTIZED = {
    I8: 10,
    U8: 10,
    np.dtype(ml_dtypes.float8_e4m3fn): 19,
    np.dtype(ml_dtypes.float8_e5m2): 19,
    np.dtype(ml_dtypes.int4): 21,
    np.dtype(ml_dtypes.uint4): 21,
}
BLOCK = 16


def weight(b, dtype, shape, fan_in=1):
    """A weight that keeps the magnitude of a sum of `fan_in` terms near 1."""
    if dtype not in FLOATS:
        return b.constant(b.arrays.integers(-2, 3, shape), dtype)
    spread = 1 / math.sqrt(fan_in)
    form = (
        plain if b.chance(0.6) else b.pick(overridable, transposed, scaled, widened, widened, dequantized, dequantized)
    )
    return form(b, dtype, tuple(shape), spread)


def plain(b, dtype, shape, spread):
    return b.normal(shape, dtype, spread)


def overridable(b, dtype, shape, spread):
    def draw(rng, shape):
        return spread * rng.standard_normal(shape)

    return b.overridable(draw(b.arrays, shape).astype(dtype), draw)


def transposed(b, dtype, shape, spread):
    return b.op("Transpose", b.normal(shape[::-1], dtype, spread))


def scaled(b, dtype, shape, spread):
    return b.op("Mul", b.normal(shape, dtype), spread)


def levels(b, shape):
    """Small whole numbers of a quantized type, and their mean."""
    dtype = b.pick(*(dtype for dtype, since in QUANTIZED.items() if since <= b.opset))
    middle = 4 if dtype.name.startswith("uint") else 0
    return b.constant((middle + b.arrays.integers(-3, 4, shape)).astype(F32).astype(dtype)), middle


def widened(b, dtype, shape, spread):
    if b.chance(0.4):
        return b.cast(b.normal(shape, BF16 if b.opset >= 13 and b.chance(0.5) else F16, spread), dtype)
    stored, middle = levels(b, shape)
    wide = b.cast(stored, dtype)
    if middle:
        wide = b.op("Sub", wide, float(middle))
    return b.op("Mul", wide, spread / 2)


def dequantized(b, dtype, shape, spread):
    stored, middle = levels(b, shape)
    axis = b.random.randrange(len(shape))
    if b.opset >= 21 and shape[axis] >= BLOCK and b.chance(0.5):
        scales = (*shape[:axis], math.ceil(shape[axis] / BLOCK), *shape[axis + 1 :])
        attrs = {"axis": axis, "block_size": BLOCK}
    elif b.opset >= 13 and b.chance(0.5):
        scales = (shape[axis],)
        attrs = {"axis": axis}
    else:
        scales = ()
        attrs = {}
    scale = b.constant(b.arrays.uniform(0.3, 0.7, scales) * spread, F32)
    zero = [b.constant(np.full(scales, middle, F32).astype(stored.dtype))] if middle or b.chance(0.5) else []
    return b.cast(b.op("DequantizeLinear", stored, scale, *zero, **attrs), dtype)


def fake_quantized(b, x):
    """An activation as static quantization leaves it."""
    require(x.dtype == F32)
    scale = b.constant(b.pick(0.02, 0.05), F32)
    zero = b.constant(9, I8) if b.chance(0.5) else b.constant(128, U8)
    return b.op("DequantizeLinear", b.op("QuantizeLinear", x, scale, zero), scale, zero)
