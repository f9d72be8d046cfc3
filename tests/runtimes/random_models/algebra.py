"""Products, moves, casts and sums with nothing nonlinear between them, in any type: what the rewrite rules match."""

import numpy as np

from . import common
from .builder import BF16, BOOL, F16, F32, F64, FLOATS, I8, I32, I64, U8, require
from .common import END, Family, narrow, wide
from .weights import weight

STORAGE = [BOOL, I8, U8, I32, I64, F16, BF16, F32, F64, *map(np.dtype, (np.int16, np.uint16, np.uint32, np.uint64))]


def stem(b, dtype):
    """An input of any type, which is moved before or after it is cast."""
    b.axis("length", b.random.randint(24, 96), b.dynamic)
    stored = b.pick(*(stored for stored in STORAGE if stored != BF16 or b.opset >= 13))
    x = b.input(stored if b.chance(0.7) else dtype, ["batch", "length", b.pick(8, 64)])
    moves = [common.flip, common.roll, common.crop, swap_twice, lookup, joined_inputs]
    if b.chance(0.5):
        x = b.apply(moves, x)
    return b.apply([*moves, common.pad, spread, product_and_back], b.cast(x, dtype))


def product(b, x, channels):
    return b.op("MatMul", x, weight(b, x.dtype, (x.shape[-1], channels), x.shape[-1]))


def product_and_back(b, x):
    return product(b, product(b, x, wide(b)), x.shape[-1])


def swap(b, x):
    return b.op("Transpose", x, perm=[0, 2, 1])


def swap_twice(b, x):
    between = b.pick("Identity", "Neg") if x.dtype in (F32, I32) else "Identity"
    return swap(b, b.op(between, swap(b, x)))


def gram(b, x):
    y = b.op("MatMul", b.op("MatMul", x, swap(b, x)), x)
    return b.op("Tanh", b.op("Mul", y, 1e-3)) if x.dtype in FLOATS else b.op("Mod", y, b.constant(5, x.dtype))


def scale(b, x):
    """A division of integers rounds, so it commutes with nothing."""
    return b.op(b.pick("Mul", "Div"), x, b.constant(np.full(b.pick((), (), (1,), (1, 1, 1)), b.pick(2, 3)), x.dtype))


def scaled_product(b, x):
    return product(b, scale(b, product(b, x, wide(b))), x.shape[-1])


def shared_factor(b, x):
    channels = wide(b)
    both = b.op(b.pick("Add", "Sub"), product(b, x, channels), product(b, x, channels))
    return product(b, both, x.shape[-1])


def joined_product(b, x):
    parts = [x, product(b, x, wide(b)), b.op("Abs", x)]
    return product(b, b.op("Concat", *parts[: b.pick(2, 3)], axis=b.pick(2, -1)), x.shape[-1])


def joined_inputs(b, x):
    require(x.shape[:2] == b.planned_shape("batch", "length"))
    return b.op("Concat", x, b.input(x.dtype, ["batch", "length", 8]), axis=2)


def there_and_back(b, x):
    """Casts that may lose range, precision or the fraction."""
    other = b.pick(F16, F32, F64, I32, I64, BOOL, *[BF16] * (b.opset >= 13))
    require(other != x.dtype and (x.dtype in FLOATS or other != F16))
    return b.cast(b.apply([swap_twice, common.flip], b.cast(x, other)), x.dtype)


def regroup(b, x):
    groups = b.reshape(x, 0, 0, 2, x.shape[-1] // 2)
    moved = b.op("Transpose", b.op("Abs", groups), perm=[0, 1, 3, 2])
    return b.op("Reshape", moved, b.op("Shape", x))


def spread(b, x):
    """Broadcasts one column by an explicit `Expand`."""
    column = b.op("Slice", x, [0], [1], [2])
    return b.op(b.pick("Add", "Mul", "Sub"), x, b.op("Expand", column, b.op("Shape", x)))


def select(b, x):
    above = b.op("Greater", b.cast(x, F32), 0.5)
    both = b.op(b.pick("And", "Or", "Xor"), above, b.op("Not", common.flip(b, above)))
    return b.op("Where", both, x, b.op("Neg", x))


def lookup(b, x):
    axis = b.pick(1, 2)
    return b.op("Gather", x, [b.pick(0, -1, 1, 2) for _ in range(4)], axis=axis)


def table_rows(b, x):
    """Adds a few rows of a large table, which may be stored in a type that `Gather` does not take."""
    ids = b.input(I64, [1], lambda rng, shape: rng.integers(0, 1000, shape))
    return b.op("Add", x, b.op("Gather", weight(b, x.dtype, (1000, x.shape[-1])), ids))


def large_weight(b, x):
    """A few rows times a weight that is larger than they are."""
    return product(b, b.op("Slice", x, [0], [2], [1]), 1024 if x.shape[-1] > 16 else 4096)


def sliced_product(b, x):
    y = product(b, x, wide(b))
    if b.chance(0.5):
        y = b.op("Add", y, weight(b, x.dtype, y.shape[-1:]))
    return b.apply([common.crop, lookup, last_columns], y)


def last_columns(b, x):
    return b.op("Slice", x, [-narrow(b)], [END], [2])


def total_head(b, x):
    y = b.apply([scale, spread, swap_twice, common.roll], product(b, x, wide(b)))
    axes = sorted(b.random.sample(range(3), b.pick(1, 1, 2)))
    return b.op(b.pick("ReduceSum", "ReduceSum", "ReduceMean", "ReduceMax"), y, axes=axes, keepdims=b.pick(0, 1))


def cast_head(b, x):
    return b.cast(swap(b, x), b.pick(F32, F64, BOOL, I64))


FAMILY = Family(
    dtypes=[F32, F32, F32, F16, F64, I32, I64],
    stem=stem,
    project=product,
    linear=True,
    keeping=(
        *(product_and_back, swap_twice, gram, scaled_product, shared_factor, joined_product, there_and_back),
        *(regroup, spread, select, table_rows, table_rows, common.flip, common.roll),
    ),
    changing=(sliced_product, sliced_product, lookup, common.crop, common.pad, common.other_batch, common.prefix),
    heads=(total_head, total_head, total_head, cast_head, large_weight, large_weight, sliced_product),
)
