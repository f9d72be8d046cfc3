"""Networks on `[batch, length, channels]`: attention, MLPs and their like."""

import numpy as np

from . import common, control
from .builder import BF16, BOOL, F16, F32, F64, I32, I64, require
from .common import END, Family, narrow, nonlinear, wide
from .weights import weight


def stem(b, dtype):
    b.axis("length", b.random.randint(24, 96), b.dynamic)
    if b.chance(0.3):
        words = b.pick(50, 700)
        ids = b.input(b.pick(I32, I64), ["batch", "length"], lambda rng, shape: rng.integers(-words, words, shape))
        return b.op("Gather", weight(b, dtype, (words, narrow(b))), ids)
    stored = b.pick(dtype, dtype, dtype, BF16 if b.opset >= 13 else F16)
    return b.cast(b.input(stored, ["batch", "length", narrow(b)]), dtype)


def linear(b, x, channels):
    weights = weight(b, x.dtype, (x.shape[-1], channels), x.shape[-1])
    if x.rank == 3 and b.chance(0.15):
        rows = b.reshape(x, -1, x.shape[-1])
        y = b.op("Gemm", rows, weights, b.normal([channels], x.dtype, 0.3), alpha=b.pick(1.0, 0.5))
        return b.reshape(y, b.size(x, 0), b.size(x, 1), channels)
    y = b.op("MatMul", x, weights)
    return b.op("Add", y, b.normal([channels], x.dtype, 0.3)) if b.chance(0.5) else y


def gated_mlp(b, x):
    channels = wide(b)
    return linear(b, b.op("Mul", nonlinear(b, linear(b, x, channels)), linear(b, x, channels)), x.shape[-1])


def dynamically_quantized_mlp(b, x):
    channels = wide(b)
    y = nonlinear(b, common.dynamically_quantized(b, x, "MatMulInteger", (x.shape[-1], channels)))
    return common.dynamically_quantized(b, y, "MatMulInteger", (channels, x.shape[-1]))


def split_heads(b, x, heads, size, perm=(0, 2, 1, 3)):
    y = linear(b, x, heads * size)
    leading = [0, 0] if b.chance(0.3) else [b.size(y, 0), b.size(y, 1)]
    return b.op("Transpose", b.reshape(y, *leading, b.pick(heads, heads, -1), size), perm=perm)


def merge_heads(b, y, x):
    """Gives the result of attention the shape of its input `x`."""
    y = b.op("Transpose", y, perm=[0, 2, 1, 3])
    return linear(b, b.reshape(y, b.size(y, 0), b.size(y, 1), y.shape[2] * y.shape[3]), x.shape[-1])


def padding_mask(b, x, dtype):
    """An input `[batch, length]` of ones and zeros. The first is 1, since a softmax over no entries is NaN."""

    def draw(rng, shape):
        mask = rng.random(shape) < 0.7
        mask[:, :1] = True
        return mask

    require("length" in b.axes and x.shape[:2] == b.planned_shape("batch", "length"))
    return b.input(dtype, ["batch", "length"], draw)


def causal_mask(b, x):
    """True where a query may see a key."""
    if b.opset >= 14 and b.chance(0.5):
        ones = b.op("Expand", b.constant(1, I64), b.shape(b.size(x, 1), b.size(x, 1)))
        return b.cast(b.op("Trilu", ones, upper=0), BOOL)
    places = b.op("Range", 0, b.scalar_size(x, 1), 1)
    return b.op("Not", b.op("Less", b.op("Unsqueeze", places, axes=[1]), places))


def visible_keys(b, x):
    if b.chance(0.5):
        return causal_mask(b, x)
    return b.cast(b.op("Unsqueeze", padding_mask(b, x, b.pick(BOOL, I64)), axes=[1, 2]), BOOL)


def hidden_score(b, dtype):
    return b.constant(b.pick(-np.inf, np.finfo(dtype).min), dtype)


def as_bias(b, visible, dtype):
    if b.chance(0.5):
        return b.op("Where", visible, b.constant(0, dtype), hidden_score(b, dtype))
    return b.op("Mul", b.cast(b.op("Not", visible), dtype), float(np.finfo(dtype).min))


def attend(b, x, memory, visible=None):
    heads = b.pick(1, 2, 4)
    size = b.pick(4, 8)
    q = split_heads(b, x, heads, size)
    k = split_heads(b, memory, heads, size, perm=(0, 2, 3, 1))
    v = split_heads(b, memory, heads, size)
    if b.chance(0.5):
        scores = b.op("Div", b.op("MatMul", q, k), size**0.5)
    else:
        scores = b.op("MatMul", b.op("Mul", q, size**-0.5), k)
    if visible and b.chance(0.6):
        scores = b.op("Add", scores, as_bias(b, visible, x.dtype))
    elif visible:
        scores = b.op("Where", visible, scores, hidden_score(b, x.dtype))
    return merge_heads(b, b.op("MatMul", b.op("Softmax", scores, axis=b.pick(3, -1)), v), x)


def attention(b, x):
    return attend(b, x, x)


def masked_attention(b, x):
    return attend(b, x, x, visible_keys(b, x))


def attention_with_past(b, x):
    require(x.shape[:1] == b.planned_shape("batch"))
    if "past" not in b.axes:
        b.axis("past", b.random.randint(1, 40), b.dynamic)
    past = b.input(x.dtype, ["batch", "past", x.shape[-1]])
    return attend(b, x, b.op("Concat", past, x, axis=1))


def attention_op(b, x):
    require(b.opset >= 23)
    heads = b.pick(2, 4)
    shared = b.pick(1, heads)
    attrs = {"is_causal": b.pick(0, 1), **b.pick({}, {}, {"scale": 0.3}, {"softcap": 2.0})}
    masks = []
    if b.chance(0.5):
        # The runtime does not broadcast a mask over the queries.
        visible = b.op("Expand", visible_keys(b, x), b.shape(b.size(x, 1), b.size(x, 1)))
        masks.append(visible if b.chance(0.5) else as_bias(b, visible, x.dtype))
    if b.chance(0.5):
        q, k, v = (split_heads(b, x, count, 8) for count in (heads, shared, shared))
        return merge_heads(b, b.op("Attention", q, k, v, *masks, **attrs), x)
    q, k, v = (linear(b, x, 8 * count) for count in (heads, shared, shared))
    return linear(b, b.op("Attention", q, k, v, *masks, q_num_heads=heads, kv_num_heads=shared, **attrs), x.shape[-1])


def linear_attention(b, x):
    q, k, v = (b.op("Tanh", linear(b, x, 4)) for _ in range(3))
    if b.chance(0.3):
        scores = b.op("Einsum", q, k, equation="bik,bjk->bij")
    else:
        scores = b.op("MatMul", q, b.op("Transpose", k, perm=[0, 2, 1]))
    return linear(b, b.op("Mul", b.op("MatMul", scores, v), 0.05), x.shape[-1])


def layer_norm(b, x):
    scale = b.normal(x.shape[-1:], x.dtype, 0.2, mean=1.0)
    bias = b.normal(x.shape[-1:], x.dtype, 0.3)
    if b.opset >= 17 and b.chance(0.7):
        return b.op("LayerNormalization", x, scale, bias)
    centred = b.op("Sub", x, b.op("ReduceMean", x, axes=[-1]))
    return b.op("Add", b.op("Mul", unit_rms(b, centred), scale), bias)


def unit_rms(b, x):
    square = b.op("ReduceMean", b.op("Pow", x, 2.0), axes=[-1])
    return b.op("Div", x, b.op("Sqrt", b.op("Add", square, 1e-3)))


def rms_norm(b, x):
    scale = b.normal(x.shape[-1:], x.dtype, 0.2, mean=1.0)
    return b.op("RMSNormalization", x, scale) if b.opset >= 23 else b.op("Mul", unit_rms(b, x), scale)


def rotary(b, x):
    half = x.shape[-1] // 2
    places = b.op("Unsqueeze", b.cast(b.op("Range", 0, b.scalar_size(x, 1), 1), F32), axes=[1])
    angles = b.op("Mul", places, b.constant(np.tile(0.5 ** np.arange(half), 2), F32))
    cos, sin = (b.cast(b.op(kind, angles), x.dtype) for kind in ("Cos", "Sin"))
    turned = b.op(
        "Concat", b.op("Neg", b.op("Slice", x, [half], [END], [2])), b.op("Slice", x, [0], [half], [2]), axis=2
    )
    return b.op("Add", b.op("Mul", x, cos), b.op("Mul", turned, sin))


def learnt_positions(b, x):
    table = weight(b, x.dtype, (512, x.shape[-1]), 4)
    if b.chance(0.5):
        return b.op("Add", x, b.op("Slice", table, [0], b.size(x, 1), [0]))
    return b.op("Add", x, b.op("Gather", table, b.op("Range", 0, b.scalar_size(x, 1), 1)))


def convolve_tokens(b, x):
    channels = x.shape[-1]
    y = b.op("Transpose", x, perm=[0, 2, 1])
    y = b.op("Conv", y, weight(b, x.dtype, (channels, 1, 5), 5), group=channels, pads=b.pick([2, 2], [4, 0]))
    return b.op("Transpose", y, perm=[0, 2, 1])


def lstm(b, x):
    weights = [b.normal((1, 16, size), x.dtype, 0.3) for size in (x.shape[-1], 4)]
    states = b.op("LSTM", b.op("Transpose", x, perm=[1, 0, 2]), *weights, hidden_size=4)
    return linear(b, b.op("Transpose", b.op("Squeeze", states, axes=[1]), perm=[1, 0, 2]), x.shape[-1])


def overridable_groups(b, x):
    """A softmax within groups of channels, whose size the caller may set."""
    shape = b.overridable(np.array([0, 0, -1, 2]), lambda rng, _: [0, 0, -1, rng.choice([1, 2, 4])])
    return b.op("Reshape", b.op("Softmax", b.op("Reshape", x, shape), axis=3), b.op("Shape", x))


def merge_pairs(b, x):
    even = b.op("Slice", x, [0], b.op("Mul", b.op("Div", b.size(x, 1), 2), 2), [1])
    return linear(b, b.reshape(even, b.size(x, 0), -1, 2 * x.shape[-1]), narrow(b))


def last_token_head(b, x):
    logits = linear(b, x, b.pick(96, 300))
    return b.op("Gather", logits, -1, axis=1) if b.chance(0.5) else b.op("Slice", logits, [-1], [END], [1])


def masked_pooling_head(b, x):
    y = linear(b, x, wide(b))
    mask = b.op("Unsqueeze", padding_mask(b, x, BOOL), axes=[2])
    if b.chance(0.5):
        return b.op("ReduceMax", b.op("Where", mask, y, hidden_score(b, x.dtype)), axes=[1])
    shares = b.cast(mask, x.dtype)
    total = b.op("ReduceSum", b.op("Mul", y, shares), axes=[1])
    return b.op("Div", total, b.op("Max", b.op("ReduceSum", shares, axes=[1]), 1.0))


FAMILY = Family(
    dtypes=[F32, F32, F32, F32, F16, F64],
    stem=stem,
    project=linear,
    keeping=(
        *common.KEEPING,
        *control.KEEPING,
        *(attention, attention, masked_attention, masked_attention, masked_attention, attention_with_past),
        *[attention_op] * 4,
        *(linear_attention, gated_mlp, dynamically_quantized_mlp, layer_norm, layer_norm, rms_norm),
        *(rotary, learnt_positions, convolve_tokens, lstm, overridable_groups),
    ),
    changing=(*common.CHANGING, *control.CHANGING, merge_pairs),
    heads=(*common.HEADS, last_token_head, masked_pooling_head),
)
