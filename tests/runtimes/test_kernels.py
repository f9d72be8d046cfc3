"""Kernels that ONNX's node tests do not reach, beside ONNX Runtime: its own ops, and sizes that take several tiles."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

RANDOM = np.random.default_rng(0)


def f(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def u8(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


def i8(*shape):
    """Levels of 7 bits, since ONNX Runtime's sums of wider ones saturate on some processors."""
    return RANDOM.integers(-64, 64, shape, np.int8)


def i32(numbers):
    return np.array(numbers, np.int32)


def case(op, *inputs, outputs=1, **attrs):
    """An op of ONNX Runtime's own has a dot in front. `outputs` is their number, or the positions of those to keep."""
    return pytest.param(op, inputs, range(outputs) if isinstance(outputs, int) else outputs, attrs, id=op)


STEP, ZERO = np.float32(0.02), np.uint8(120)
LEVELS = (STEP, ZERO)
ANGLES = np.cos(f(32, 8)), np.sin(f(32, 8))
MASK = i32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
QKV = f(2, 5, 16), f(2, 5, 16), f(2, 5, 16)
PAST = f(2, 2, 3, 8), f(2, 2, 3, 8)
GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}
PROMPT = f(2, 5, 64), f(2, 5, 32), f(2, 5, 32), None, None, i32([4, 4]), i32(5)
TOKEN = f(2, 1, 64), f(2, 1, 32), f(2, 1, 32), f(2, 2, 6, 16), f(2, 2, 6, 16), i32([6, 6]), i32(7)
BLOCKS = {"K": 80, "N": 70, "block_size": 32}
ROWS = np.array([[3, 0], [-1, 2]])

CASES = [
    case("Conv", f(2, 40, 27, 25), f(6, 40, 3, 3), f(6), pads=[1, 0, 2, 1]),
    case("Conv", f(1, 8, 9, 30, 11), f(12, 4, 2, 3, 3), group=2, strides=[1, 2, 3], dilations=[2, 1, 1]),
    case("Conv", f(2, 6, 19, 23), f(12, 1, 5, 5), f(12), group=6, strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", f(2, 6, 25, 23), f(6, 35, 3, 3), f(70), group=2, strides=[2, 3], pads=[1, 0, 0, 1]),
    case("AveragePool", f(1, 2, 6, 8), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4,
         ceil_mode=1, count_include_pad=1),
    case("MaxPool", f(2, 3, 17, 14), outputs=2, kernel_shape=[3, 2], strides=[2, 3], dilations=[2, 1], pads=[1] * 4),
    case("MaxPool", f(1, 2, 11, 5), kernel_shape=[3, 2], strides=[3, 2], auto_pad="VALID", ceil_mode=1),
    case("ConvTranspose", f(1, 2, 8, 5), f(2, 2, 2, 1), strides=[3, 2], auto_pad="SAME_LOWER"),
    case("BatchNormalization", f(4), f(1), f(1), f(1), abs(f(1))),
    case("MatMul", f(3, 300).astype(np.float64), f(300, 1100).astype(np.float64)),
    case("Softmax", f(3, 70, 2).astype(np.float64), axis=1),
    case("LogSoftmax", np.round(f(3, 5000))),
    case("Attention", f(1, 4, 150, 8), f(1, 2, 150, 8), f(1, 2, 150, 6), is_causal=1),
    case("SimplifiedLayerNormalization", f(2, 5, 16), f(16)),
    case(".Gelu", f(4, 9)),
    case(".BiasGelu", f(4, 9), f(9)),
    case(".FastGelu", f(4, 9), f(9)),
    case(".QuickGelu", f(4, 9), alpha=1.3),
    case(".FusedMatMul", f(2, 3, 7, 4), f(2, 3, 5, 7), alpha=0.5, transA=1, transB=1),
    case(".FusedMatMul", f(4, 2, 3, 7), f(2, 3, 7, 5), transBatchA=1),
    case(".FusedGemm", f(4, 7), f(5, 7), f(5), transB=1, activation="LeakyRelu", activation_alpha=0.1),
    case(".FusedConv", f(1, 3, 6, 6), f(4, 3, 3, 3), f(4), f(1, 4, 4, 4),
         activation="Clip", activation_params=[0.0, 2.0]),
    case(".SkipLayerNormalization", f(2, 5, 16), f(2, 5, 16), f(16), f(16), f(16), outputs=[0, 3]),
    case(".SkipLayerNormalization", f(2, 5, 16), f(5, 16), f(16)),
    case(".SkipSimplifiedLayerNormalization", f(2, 5, 16), f(2, 5, 16), f(16), f(16), outputs=[0, 3], epsilon=0.1),
    case(".EmbedLayerNormalization", MASK * 7, MASK, f(9, 8), f(6, 8), f(2, 8), f(8), f(8), MASK, outputs=3),
    case(".RotaryEmbedding", f(2, 5, 32), np.array([3]), *ANGLES),
    case(".RotaryEmbedding", f(2, 3, 5, 16), RANDOM.integers(0, 32, (2, 5)), *ANGLES, interleaved=1),
    case(".RotaryEmbedding", f(2, 5, 48), np.array([3]), *ANGLES, num_heads=2, rotary_embedding_dim=16),
    case(".Attention", f(2, 5, 12), f(12, 48), f(48), MASK, num_heads=2),
    case(".Attention", f(2, 5, 12), f(12, 48), f(48), i32([5, 2]), None, f(2, 2, 5, 5), num_heads=2),
    case(".Attention", f(2, 5, 12), f(12, 40), f(40), num_heads=2, unidirectional=1, qkv_hidden_sizes=[16, 16, 8]),
    case(".MultiHeadAttention", *QKV, f(48), MASK, num_heads=2, scale=0.3),
    case(".MultiHeadAttention", *QKV, None, None, f(1, 2, 5, 8), *PAST, outputs=3, num_heads=2),
    case(".MultiHeadAttention", *QKV, None, None, None, *PAST, outputs=3, num_heads=2, unidirectional=1),
    case(".MultiHeadAttention", QKV[0], *PAST, num_heads=2),
    case(".GroupQueryAttention", *PROMPT, **GROUPS),
    case(".GroupQueryAttention", *PROMPT, *ANGLES, do_rotary=1, local_window_size=2, softcap=2.0, **GROUPS),
    case(".GroupQueryAttention", *TOKEN, *ANGLES, do_rotary=1, rotary_interleaved=1, **GROUPS),
    case(".GroupQueryAttention", f(2, 1, 128), None, None, *TOKEN[3:], **GROUPS),
    case(".MatMulNBits", f(2, 3, 80), u8(70, 3, 16), f(70, 3), bits=4, **BLOCKS),
    case(".MatMulNBits", f(3, 80), u8(70, 3, 16), f(70, 3), u8(70, 2), None, f(70), bits=4, **BLOCKS),
    case(".GatherBlockQuantized", u8(5, 24), ROWS, f(5, 3), block_size=16),
    case(".GatherBlockQuantized", u8(5, 32), ROWS, f(5, 2), u8(5, 2), block_size=16, bits=8),
    case(".GatherBlockQuantized", u8(5, 24), ROWS, f(5, 3), u8(5, 2), block_size=16),
    case(".GatherBlockQuantized", (i8(5, 40) // 8).astype(ml_dtypes.int4), ROWS, f(5, 3), block_size=16),
    case(".DynamicQuantizeMatMul", f(2, 3, 9), i8(9, 5), abs(f(5)), None, f(5)),
    case(".MatMulIntegerToFloat", u8(3, 9), i8(9, 5), STEP, abs(f(5)), ZERO, i8(5), f(5)),
    case(".QGemm", u8(3, 9), *LEVELS, i8(5, 9), STEP, np.int8(0), i32(i8(5)), np.float32(0.1), ZERO, transB=1),
    case(".QLinearAdd", u8(3, 9), *LEVELS, u8(9), *LEVELS, np.float32(0.037), ZERO),
    case(".QLinearMul", u8(3, 9), *LEVELS, u8(9), *LEVELS, np.float32(0.037), ZERO),
    case(".QLinearSigmoid", u8(3, 9), *LEVELS, *LEVELS),
    case(".QLinearLeakyRelu", u8(3, 9), *LEVELS, *LEVELS, alpha=0.13),
    case(".QLinearGlobalAveragePool", u8(2, 3, 5, 7), *LEVELS, *LEVELS, channels_last=1),
    case(".DynamicQuantizeLSTM", f(3, 2, 4), i8(1, 4, 20), i8(1, 5, 20), f(1, 40), *[None] * 4,
         *[STEP[None], np.int8([0])] * 2, outputs=3, hidden_size=5),
]  # fmt: skip


def model_of(op, inputs, outputs, attrs):
    """The node, with its operands as inputs, and as weights those that ONNX Runtime takes no arrays of."""
    names = ["" if array is None else f"x{slot}" for slot, array in enumerate(inputs)]
    results = [f"y{index}" if index in outputs else "" for index in range(max(outputs) + 1)]
    node = helper.make_node(op.lstrip("."), names, results, domain="com.microsoft" if op[0] == "." else "", **attrs)
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    weights = [
        onnx.numpy_helper.from_array(arrays.pop(name), name) for name in list(arrays) if arrays[name].dtype.kind == "V"
    ]
    typed = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    graph = helper.make_graph([node], "g", typed, [onnx.ValueInfoProto(name=name) for name in results if name], weights)
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), arrays


@pytest.mark.parametrize(("op", "inputs", "outputs", "attrs"), CASES)
def test_a_kernel_matches_onnx_runtime(lowtide, tmp_path, op, inputs, outputs, attrs):
    model, arrays = model_of(op, inputs, outputs, attrs)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)
    onnx.save(model, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **arrays)
    lowtide("opt", "m.onnx", "-o", "planned.json", cwd=tmp_path)
    for file in ["m.onnx", "planned.json"]:
        lowtide("run", file, "--inputs", "in.npz", "--outputs", "out.npz", "--poison", cwd=tmp_path)
        with np.load(tmp_path / "out.npz") as found:
            for output, array in zip(model.graph.output, expected, strict=True):
                allowed = 1e-4 * abs(array).max() if array.dtype.kind == "f" else 0
                np.testing.assert_allclose(found[output.name], array, rtol=0, atol=allowed, strict=True)


@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
)
def test_every_narrow_float_is_read_and_rounded_to(lowtide, tmp_path, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    levels = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)
    finite = np.sort(levels.astype(np.float32)[np.isfinite(levels)])
    ties = (finite[1:] + finite[:-1]) / 2
    x = np.concatenate([finite, ties, np.nextafter(ties, 0), ties * 1.01, finite * 4])
    node = onnx.parser.parse_node
    nodes = [node("read = DequantizeLinear(levels, one)"), node("rounded = QuantizeLinear(x, one, zero)")]
    data = {"levels": levels, "x": x, "one": np.ones((), np.float32), "zero": np.zeros((), dtype)}
    weights = [onnx.numpy_helper.from_array(array, key) for key, array in data.items()]
    outputs = [onnx.ValueInfoProto(name=key) for key in ["read", "rounded"]]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [], outputs, weights)), tmp_path / "m.onnx")
    lowtide("run", "m.onnx", "--outputs", "out.npz", cwd=tmp_path)
    with np.load(tmp_path / "out.npz") as found:
        np.testing.assert_array_equal(found["read"], levels.astype(np.float32))
        np.testing.assert_array_equal(found["rounded"].view(dtype), x.clip(finite[0], finite[-1]).astype(dtype))
