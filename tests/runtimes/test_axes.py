"""Holds ops' axes to ONNX Runtime's own kernels, which are the only ones that some of them have."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

RANDOM = np.random.default_rng(0)
WIDTH = 64
# Each has one long axis, so that a cut must take that one. It is a prime, so that the last chunk is short.
BATCH = (61, 2)
TOKENS = (1, 211)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def ints(*numbers):
    return np.array(numbers, np.int64)


def weights(batch, tokens):
    def below(limit, *shape, dtype=np.int32):
        return RANDOM.integers(0, limit, shape).astype(dtype)

    return {
        "up": floats(2, WIDTH),
        "down": floats(WIDTH, 2),
        "row": floats(WIDTH),
        "projection": floats(WIDTH, 3 * WIDTH) / 8,
        "projection_levels": below(256, WIDTH, 3 * WIDTH, dtype=np.uint8),
        "projection_bias": floats(3 * WIDTH),
        "keys": floats(batch, 3, WIDTH),
        "score_bias": floats(batch, 1, tokens, 3),
        "token_mask": below(2, batch, tokens, 3),
        "lengths": 1 + below(tokens, batch),
        "lasts": np.full(batch, tokens - 1, np.int32),
        "total": np.array(tokens, np.int32),
        "positions": below(tokens, batch, tokens, dtype=np.int64),
        "ids": below(9, batch, tokens),
        "table": floats(tokens + 9, WIDTH),
        "angles": floats(tokens, 8),
        "token_scales": floats(tokens),
        "block_scales": np.abs(floats(batch, tokens, WIDTH // 32)),
        "nibbles": below(256, WIDTH * WIDTH // 2, dtype=np.uint8),
        "maxima": np.abs(floats(WIDTH * WIDTH // 32)),
        "step": np.float32(0.05),
        "zero": np.uint8(128),
        "margins": ints(0, 3, 0, 0, 2, 0),
        "crop": ints(0, -2, 0, 0, 1, 0),
        "one": ints(1),
        "two": ints(2),
        "last": ints(-1),
        "heads": ints(0, 0, -1, 32),
        "merged": ints(0, 0, -1),
    }


def on_levels(node):
    return f"q = QuantizeLinear(a, step, zero)  r = com.microsoft.{node}  b = DequantizeLinear(r, step, zero)"


# The op under test, the leading axes of `a`, and nodes that make `b` of it.
CASES = [
    ("Pad", TOKENS, 'b = Pad<mode = "reflect">(a, margins)'),
    ("Pad", TOKENS, 'b = Pad<mode = "edge">(a, margins)'),
    ("Pad", TOKENS, 'b = Pad<mode = "reflect">(a, crop)'),
    ("Slice", TOKENS, "b = Slice(a, two, last, one, two)"),
    ("InstanceNormalization", TOKENS, "b = InstanceNormalization(a, token_scales, token_scales)"),
    ("MeanVarianceNormalization", TOKENS, "b = MeanVarianceNormalization<axes = [0, 2]>(a)"),
    ("Attention", TOKENS, "b = Attention<q_num_heads = 4, kv_num_heads = 4>(a, keys, keys, score_bias)"),
    ("Attention", BATCH, "b = Attention<q_num_heads = 4, kv_num_heads = 4, is_causal = 1>(a, a, a)"),
    ("Attention", TOKENS, "h = Reshape(a, heads)  m = Attention<is_causal = 1>(h, h, h)  b = Reshape(m, merged)"),
    ("Attention", BATCH, "b = com.microsoft.Attention<num_heads = 4>(a, projection, projection_bias, lengths)"),
    ("MultiHeadAttention", BATCH, 'b = com.microsoft.MultiHeadAttention<num_heads = 4>(a, a, a, "", lengths)'),
    (
        "MultiHeadAttention",
        TOKENS,
        'b = com.microsoft.MultiHeadAttention<num_heads = 4>(a, keys, keys, "", token_mask, score_bias)',
    ),
    (
        "GroupQueryAttention",
        BATCH,
        'b, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 4>(a, a, a, "", "", lasts, total)',
    ),
    ("RotaryEmbedding", TOKENS, "b = RotaryEmbedding<num_heads = 4>(a, angles, angles, positions)"),
    ("RotaryEmbedding", TOKENS, "b = com.microsoft.RotaryEmbedding(a, positions, angles, angles)"),
    ("SkipLayerNormalization", TOKENS, "b = com.microsoft.SkipLayerNormalization(a, a, row, row)"),
    ("SkipSimplifiedLayerNormalization", BATCH, "b = com.microsoft.SkipSimplifiedLayerNormalization(a, a, row)"),
    (
        "EmbedLayerNormalization",
        BATCH,
        "e, n = com.microsoft.EmbedLayerNormalization(ids, ids, table, table, table, row, row)  b = Add(a, e)",
    ),
    (
        "DequantizeLinear",
        TOKENS,
        "q = QuantizeLinear<axis = 2, block_size = 32>(a, block_scales)"
        "  b = DequantizeLinear<axis = 2, block_size = 32>(q, block_scales)",
    ),
    (
        "MatMulBnb4",
        TOKENS,
        "b = com.microsoft.MatMulBnb4<K = 64, N = 64, block_size = 32, quant_type = 1>(a, nibbles, maxima)",
    ),
    (
        "QAttention",
        BATCH,
        "q = QuantizeLinear(a, step, zero)  b = com.microsoft.QAttention<num_heads = 4>"
        "(q, projection_levels, projection_bias, step, step, lengths, zero, zero)",
    ),
    ("QLinearSoftmax", TOKENS, on_levels("QLinearSoftmax<axis = -1, opset = 13>(q, step, zero, step, zero)")),
    ("QLinearConcat", BATCH, on_levels("QLinearConcat<axis = 1>(step, zero, q, step, zero, q, step, zero)")),
    (
        "QLinearAveragePool",
        TOKENS,
        on_levels("QLinearAveragePool<kernel_shape = [3], pads = [1, 1]>(q, step, zero, step, zero)"),
    ),
    (
        "QLinearWhere",
        TOKENS,
        "c = Less(a, row)  " + on_levels("QLinearWhere(c, q, step, zero, zero, step, zero, step, zero)"),
    ),
]


@pytest.mark.parametrize(("op", "leading", "nodes"), CASES, ids=[case[0] for case in CASES])
def test_the_runtime_gives_the_same_in_chunks(lowtide, tmp_path, op, leading, nodes):
    batch, tokens = leading
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>
        g (float[{batch}, {tokens}, 2] x) => (float[{batch}, ?, 2] y) {{
            a = MatMul(x, up)  {nodes}  y = MatMul(b, down)
        }}""")
    read = {name for node in model.graph.node for name in node.input}
    stored = weights(batch, tokens).items()
    model.graph.initializer.extend(numpy_helper.from_array(data, name) for name, data in stored if name in read)
    source = tmp_path / "model.onnx"
    result = tmp_path / "small.onnx"
    onnx.save(model, source)
    lowtide("opt", source, "-o", result, "--passes=chunk", "--budget=45%")

    loops = [node for node in onnx.load(result).graph.node if node.op_type in ("Loop", "Scan")]
    assert op in [inner.op_type for loop in loops for attribute in loop.attribute for inner in attribute.g.node]
    inputs = {"x": floats(batch, tokens, 2)}
    [expected], [found] = (ort.InferenceSession(path).run(None, inputs) for path in (source, result))
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max(), rtol=0, strict=True)
