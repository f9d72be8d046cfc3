"""Networks on `[batch, channels, height]` and `[batch, channels, height, width]`: windows, resizing and norms."""

import math

from . import common, control, tokens
from .builder import F16, F32, I64, U8, require
from .common import Family, narrow, nonlinear, positions, wide
from .weights import weight


def stem(b, dtype):
    if b.chance(0.25):
        b.axis("height", b.random.randint(100, 400), b.dynamic)
        return conv(b, b.input(dtype, ["batch", b.pick(1, 2), "height"]), narrow(b))
    b.axis("height", b.pick(32, 40, 48, b.random.randint(20, 50)), b.dynamic)
    b.axis("width", b.pick(16, 24, b.random.randint(12, 28)), b.dynamic and b.chance(0.7))
    if b.chance(0.2):
        pixels = b.input(U8, ["batch", "height", "width", 3], lambda rng, shape: rng.integers(0, 256, shape))
        return conv(b, b.op("Transpose", b.op("Div", b.cast(pixels, dtype), 128.0), perm=[0, 3, 1, 2]), narrow(b))
    x = b.input(dtype, ["batch", b.pick(2, 4), "height", "width"])
    return conv(b, x, narrow(b)) if b.chance(0.5) else x


def each_axis(b, x, *options):
    """A choice for each spatial axis, which is mostly the same for all."""
    if b.chance(0.6):
        return [b.pick(*options)] * (x.rank - 2)
    return [b.pick(*options) for _ in x.shape[2:]]


def convolve(b, x, channels, kernel, **attrs):
    is_slow = channels * x.shape[1] * math.prod(kernel) > 10_000
    groups = math.gcd(channels, x.shape[1]) if is_slow or b.chance(0.2) else 1
    shape = (channels, x.shape[1] // groups, *kernel)
    bias = [b.normal([channels], x.dtype, 0.3)] if b.chance(0.6) else []
    return b.op("Conv", x, weight(b, x.dtype, shape, math.prod(shape[1:])), *bias, group=groups, **attrs)


def conv(b, x, channels):
    """A convolution that keeps the spatial shape."""
    kernel = each_axis(b, x, 1, 1, 3, 3, 3, 2, 5)
    if b.chance(0.2):
        return convolve(b, x, channels, kernel, auto_pad=b.pick("SAME_UPPER", "SAME_LOWER"))
    dilations = each_axis(b, x, 1, 1, 1, 2)
    reaches = [(size - 1) * dilation for size, dilation in zip(kernel, dilations, strict=True)]
    before = reaches if b.chance(0.1) else [reach // 2 for reach in reaches]
    after = [reach - pad for reach, pad in zip(reaches, before, strict=True)]
    return convolve(b, x, channels, kernel, dilations=dilations, pads=before + after)


def window(b, x, kernel, dilated=True):
    """The attributes of a window that slides in any way."""
    attrs = {"strides": each_axis(b, x, 1, 2, 2, 3)}
    if b.chance(0.3):
        attrs["auto_pad"] = b.pick("SAME_UPPER", "SAME_LOWER", "VALID")
        return attrs
    attrs["pads"] = [b.random.randrange(size) for size in 2 * kernel] if b.chance(0.6) else [0] * (2 * len(kernel))
    if dilated and b.chance(0.3):
        attrs["dilations"] = each_axis(b, x, 1, 2)
    return attrs


def strided_conv(b, x):
    kernel = each_axis(b, x, 1, 2, 3, 3, 4, 5)
    require(min(x.shape[2:]) >= 2 * max(kernel))
    return convolve(b, x, narrow(b), kernel, **window(b, x, kernel))


def padded_conv(b, x):
    pads = [0, 0, *[1] * (x.rank - 2)]
    require(min(x.shape[2:]) > 1)
    padded = b.op("Pad", x, pads + pads, mode=b.pick("constant", "reflect", "edge", *["wrap"] * (b.opset >= 19)))
    return convolve(b, padded, x.shape[1], [3] * (x.rank - 2))


def conv_stack(b, x):
    y = x
    for _ in range(b.pick(2, 3)):
        y = nonlinear(b, conv(b, y, 32))
    return conv(b, y, x.shape[1])


def dynamically_quantized_conv(b, x):
    spatial = x.rank - 2
    y = common.dynamically_quantized(b, x, "ConvInteger", (32, x.shape[1], *[3] * spatial), pads=[1] * (2 * spatial))
    return common.dynamically_quantized(b, nonlinear(b, y), "ConvInteger", (x.shape[1], 32, *[1] * spatial))


def transposed_conv(b, x):
    kernel = each_axis(b, x, 1, 2, 3, 4)
    attrs = window(b, x, kernel)
    if "pads" in attrs and b.chance(0.4):
        attrs["output_padding"] = [b.random.randrange(stride) for stride in attrs["strides"]]
    groups = b.pick(1, 1, 2)
    channels = narrow(b)
    weights = weight(b, x.dtype, (x.shape[1], channels // groups, *kernel), x.shape[1])
    bias = [b.normal([channels], x.dtype, 0.3)] if b.chance(0.5) else []
    return b.op("ConvTranspose", x, weights, *bias, group=groups, **attrs)


def pool(b, x):
    kind = b.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    kernel = each_axis(b, x, 2, 2, 3, 3, 5)
    require(min(x.shape[2:]) >= 2 * max(kernel))
    attrs = window(b, x, kernel, dilated=kind == "MaxPool" or b.opset >= 19)
    if kind != "LpPool" and b.chance(0.25):
        attrs["ceil_mode"] = 1
    if kind == "AveragePool":
        attrs["count_include_pad"] = b.pick(0, 1)
    return b.op(kind, x, kernel_shape=kernel, **attrs)


def measured_window(b, x):
    """A window on a value whose size is worked out from the result of a branch."""
    return b.apply([strided_conv, transposed_conv, pool], common.crop_by_size(b, control.size_branch(b, x)))


def smooth(b, x):
    spatial = x.rank - 2
    return b.op(b.pick("MaxPool", "AveragePool"), x, kernel_shape=[3] * spatial, pads=[1] * (2 * spatial))


def resize_to(b, x, scales=None, sizes=None):
    modes = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    attrs = {"mode": b.pick("nearest", "linear", *["cubic"] * (x.rank == 4))}
    attrs["coordinate_transformation_mode"] = b.pick(*modes)
    if attrs["mode"] == "nearest":
        attrs["nearest_mode"] = b.pick("floor", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    absent = None if b.opset >= 13 else b.constant([], F32)
    operands = [absent, sizes] if sizes else [b.constant([1, 1, *scales], F32)]
    return b.op("Resize", x, absent, *operands, **attrs)


def resize_like(b, x, other):
    sizes = [b.size(other, axis) for axis in positions(b, other)]
    return resize_to(b, x, sizes=b.shape(b.op("Slice", b.op("Shape", x), [0], [2], [0]), *sizes))


def resize_by_scales(b, x):
    return resize_to(b, x, scales=each_axis(b, x, 2, 2, 3, 0.5, 1.5, 0.75))


def resize_by_sizes(b, x):
    """The sizes are fixed, or go through floats as the older exporter's do."""
    if b.chance(0.4):
        sizes = each_axis(b, x, 16, 25, 40)
    else:
        floats = [b.op("Mul", b.cast(b.size(x, axis), F32), b.pick(2.0, 1.5, 0.5)) for axis in positions(b, x)]
        sizes = [b.cast(b.op("Floor", size), I64) for size in floats]
    return resize_to(b, x, sizes=b.shape(b.size(x, 0), x.shape[1], *sizes))


def skip_connection(b, x):
    """One level of a U-Net. Where it doubles what it halved, it runs at even sizes only."""
    require(min(x.shape[2:]) >= 4)
    twos = [2] * (x.rank - 2)
    skip = nonlinear(b, conv(b, x, b.pick(16, 32)))
    low = b.op("MaxPool", skip, kernel_shape=twos, strides=twos)
    low = common.block(b, low) if b.chance(0.4) else nonlinear(b, conv(b, low, low.shape[1]))
    if any(size % 2 for size in x.shape[2:]) or b.chance(0.3):
        up = resize_like(b, low, skip)
    elif b.chance(0.5):
        up = resize_to(b, low, scales=twos)
    else:
        up = b.op("ConvTranspose", low, weight(b, x.dtype, (low.shape[1], low.shape[1], *twos), 16), strides=twos)
    joined = b.op("Concat", skip, up, axis=1) if b.chance(0.6) else b.op("Add", skip, up)
    return conv(b, joined, x.shape[1])


def scale_and_bias(b, x, count):
    return b.normal([count], x.dtype, 0.2, mean=1.0), b.normal([count], x.dtype, 0.3)


def instance_norm(b, x):
    return b.op("InstanceNormalization", x, *scale_and_bias(b, x, x.shape[1]))


def group_norm(b, x):
    if b.opset >= 21 and b.chance(0.6):
        operands = [x, *scale_and_bias(b, x, x.shape[1])]
        return b.op("GroupNormalization", *operands, num_groups=2, like=x)
    return b.op("Reshape", instance_norm(b, b.reshape(x, 0, 2, -1)), b.op("Shape", x))


def batch_norm(b, x):
    variance, mean = scale_and_bias(b, x, x.shape[1])
    return b.op("BatchNormalization", x, *scale_and_bias(b, x, x.shape[1]), mean, b.op("Abs", variance))


def normed_conv(b, x):
    y = b.apply([instance_norm, group_norm, batch_norm], conv(b, x, wide(b)))
    return conv(b, nonlinear(b, y), x.shape[1])


def channels_last(b, x):
    """A norm and an MLP for each pixel, as ConvNeXt has them."""
    y = tokens.layer_norm(b, b.op("Transpose", x, perm=[0, *positions(b, x), 1]))
    y = tokens.linear(b, b.op("Tanh", tokens.linear(b, y, wide(b))), x.shape[1])
    return b.op("Transpose", y, perm=[0, x.rank - 1, *range(1, x.rank - 1)])


def pixel_attention(b, x):
    rows = b.op("Transpose", b.reshape(x, b.size(x, 0), x.shape[1], -1), perm=[0, 2, 1])
    return b.op("Reshape", b.op("Transpose", tokens.attention(b, rows), perm=[0, 2, 1]), b.op("Shape", x))


def pixel_shuffle(b, x):
    require(x.rank == 4)
    return b.op("DepthToSpace", conv(b, x, 16), blocksize=2, mode=b.pick("DCR", "CRD"))


def recounted_length(b, x):
    """Works out the length of two convolutions by floor divisions of its own, as the dynamo exporter does."""
    require(x.shape[2] >= 20)
    ones = [1] * (x.rank - 3)
    y = convolve(b, convolve(b, x, 8, [5, *ones], strides=[3, *ones]), 8, [3, *ones], strides=[2, *ones])
    size = b.size(x, 2)
    if b.chance(0.5):
        length = b.op("Div", b.op("Sub", b.op("Div", b.op("Sub", size, 2), 3), 1), 2)
    else:
        length = b.op("Div", b.op("Sub", size, 5), 6)
    rest = [b.size(y, axis) for axis in range(3, y.rank)]
    return b.reshape(y, b.size(y, 0), -1, length, *rest)


def pooled_head(b, x):
    y = b.op(b.pick("GlobalAveragePool", "GlobalMaxPool"), nonlinear(b, conv(b, x, wide(b))))
    return b.op("Gemm", b.op("Flatten", y), weight(b, x.dtype, (5, y.shape[1]), y.shape[1]), transB=1)


FAMILY = Family(
    dtypes=[F32, F32, F32, F32, F32, F16],
    stem=stem,
    channels=1,
    project=conv,
    keeping=(
        *common.KEEPING,
        *control.KEEPING,
        *(conv_stack, conv_stack, padded_conv, padded_conv, dynamically_quantized_conv, smooth),
        *(skip_connection, skip_connection, skip_connection, normed_conv, normed_conv, normed_conv),
        *(instance_norm, group_norm, channels_last, pixel_attention),
    ),
    changing=(
        *common.CHANGING,
        *control.CHANGING,
        *(strided_conv, strided_conv, strided_conv, pool, pool, pool, transposed_conv, transposed_conv),
        *(resize_by_scales, resize_by_scales, resize_by_sizes, pixel_shuffle, recounted_length, measured_window),
    ),
    heads=(*common.HEADS, pooled_head),
)
