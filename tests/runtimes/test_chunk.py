"""What the `onnxruntime` target assumes and works around, held to the real runtime."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

from lowtide import measure

MIB = 2**20


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def ops_of(graph):
    """In subgraphs too."""
    ops = [node.op_type for node in graph.node]
    return ops + [op for node in graph.node for attribute in node.attribute for op in ops_of(attribute.g)]


@pytest.fixture
def save(tmp_path):
    def write(graph, opset=18, **weights):
        domains = f'"": {opset}' + (', "com.microsoft": 1' if "com.microsoft" in graph else "")
        model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{domains}]> {graph}")
        model.graph.initializer.extend(numpy_helper.from_array(data, name) for name, data in weights.items())
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return write


@pytest.fixture
def chunk(lowtide):
    def run(source, *flags):
        result = source.with_name("small.onnx")
        lowtide("opt", source, "-o", result, *flags)
        onnx.checker.check_model(result, full_check=True)
        before, after = onnx.load(source).graph, onnx.load(result).graph
        assert (after.input, after.output) == (before.input, before.output)
        assert "Scan" in ops_of(after)
        return result

    return run


def assert_same_outputs(source, result, **inputs):
    [expected], [found] = (ort.InferenceSession(path).run(None, inputs) for path in (source, result))
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max(), rtol=0, strict=True)


ATTENTION = """g (float[batch, tokens, 32] x) => (float[batch, tokens, 32] y) {
    split = Constant<value = int64[4] {0, 0, 4, 8}>()
    heads = Reshape(x, split)
    q = Transpose<perm = [0, 2, 1, 3]>(heads)
    k = Transpose<perm = [0, 2, 3, 1]>(heads)
    scores = MatMul(q, k)
    shares = Softmax<axis = 3>(scores)
    mixed = MatMul(shares, q)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    shape = Shape(x)
    y = Reshape(back, shape)
}"""


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_a_dynamic_axis_is_right_at_every_length(save, chunk, opset):
    source = save(ATTENTION, opset)
    result = chunk(source, "--dim=batch=2", "--dim=tokens=300", "--budget=20%")
    for shape in [(2, 300), (3, 77), (1, 1), (1, 901)]:
        assert_same_outputs(source, result, x=floats(*shape, 32))


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_a_chunked_axis_may_be_empty(save, chunk, opset):
    graph = "g (float[rows, 4] x) => (float[rows, 4] y) { a = MatMul(x, up)  b = Abs(a)  y = MatMul(b, down) }"
    result = chunk(save(graph, opset, up=floats(4, 64), down=floats(64, 4)), "--dim=rows=1001", "--budget=30%")
    assert ort.InferenceSession(result).run(None, {"x": floats(0, 4)})[0].shape == (0, 4)


def test_the_runtime_does_not_undo_the_chunks(save, chunk):
    source = save(ATTENTION)
    result = chunk(source, "--dim=batch=1", "--dim=tokens=2048")
    before, after = measure(source, result, dims={"batch": 1, "tokens": 2048})
    assert after.peak_bytes < 0.15 * before.peak_bytes


CONVOLUTIONS = """g (float[1, 3, rows, 40] x) => (float[1, 3, out, 40] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, wide, bias)
    b = Relu(a)
    c = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(b)
    d = ConvTranspose<strides = [2, 2]>(c, up)
    y = Conv<pads = [1, 1, 1, 1]>(d, narrow)
}"""
FILTERS = {"wide": floats(64, 3, 3, 3), "bias": floats(64), "up": floats(64, 64, 2, 2), "narrow": floats(3, 64, 3, 3)}


def test_bands_with_halos_are_right_at_every_length(save, chunk):
    source = save(CONVOLUTIONS, **FILTERS)
    result = chunk(source, "--dim=rows=200", "--budget=30%")
    for rows in [200, 199, 77, 3, 1, 431]:
        assert_same_outputs(source, result, x=floats(1, 3, rows, 40))


def test_bands_are_right_where_a_stride_outruns_its_window(save, chunk):
    graph = CONVOLUTIONS.replace("<strides = [2, 2]>", '<strides = [3, 2], auto_pad = "SAME_UPPER">')
    source = save(graph, **FILTERS)
    assert_same_outputs(source, chunk(source, "--dim=rows=200", "--budget=40%"), x=floats(1, 3, 199, 40))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_padded_bands_are_right_at_every_length(save, chunk, mode):
    graph = f"""g (float[1, 3, rows, 40] x) => (float[1, 3, out, 40] y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, wide)
        b = Pad<mode = "{mode}">(a, margins)
        y = Conv(b, narrow)
    }}"""
    margins = np.array([0, 0, 2, 1, 0, 0, 1, 1])
    source = save(graph, wide=FILTERS["wide"], narrow=FILTERS["narrow"], margins=margins)
    result = chunk(source, "--dim=rows=200", "--budget=30%")
    for rows in [200, 77, 3, 431]:
        assert_same_outputs(source, result, x=floats(1, 3, rows, 40))


def test_a_group_norm_as_exported_takes_two_passes(save, chunk):
    graph = """g (float[1, 3, 40, 40] x) => (float[1, 3, 40, 40] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, wide, bias)
        grouped = Reshape(a, groups)
        normal = InstanceNormalization(grouped, scale, scale)
        b = Reshape(normal, back)
        y = Conv<pads = [1, 1, 1, 1]>(b, narrow)
    }"""
    filters = {name: FILTERS[name] for name in ["wide", "bias", "narrow"]}
    source = save(graph, **filters, groups=np.array([0, 16, -1]), back=np.array([1, 64, 40, 40]), scale=floats(16))
    assert_same_outputs(source, chunk(source, "--budget=40%"), x=floats(1, 3, 40, 40))


def test_convolutions_in_a_loop_keep_the_blocked_layout(save, chunk, tmp_path):
    def blocked(graph):
        own = sum(node.domain == "com.microsoft.nchwc" and node.op_type == "Conv" for node in graph.node)
        return own + sum(blocked(attribute.g) for node in graph.node for attribute in node.attribute)

    def count(path):
        options = ort.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        ort.InferenceSession(path, options)
        return blocked(onnx.load(tmp_path / "optimized.onnx").graph)

    source = save(CONVOLUTIONS, **FILTERS)
    assert count(chunk(source, "--dim=rows=200", "--budget=30%")) == count(source)


def test_the_session_holds_no_second_copy_of_the_weights(save, chunk):
    graph = """g (float[4096, 512] x) => (float[4096, 512] y) {
        wide = MatMul(x, up)
        soft = Softmax(wide)
        y = MatMul(soft, down)
    }"""
    source = save(graph, up=floats(512, 4096), down=floats(4096, 512))
    before, after = measure(source, chunk(source, "--budget=55%"), runs=1)
    assert after.session_bytes < before.session_bytes + 4 * MIB


@pytest.mark.parametrize("op", ["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"])
def test_a_total_over_uneven_chunks_counts_each_element_once(save, chunk, op):
    graph = f"""g (float[rows, 1] x) => (float[1, 1] y) {{
        wide = Mul(x, w)
        e = Exp(wide)
        y = {op}(e)
    }}"""
    source = save(graph, w=floats(1, 16))
    result = chunk(source, "--dim=rows=1009", "--budget=7%")
    for rows in [1009, 5, 2000]:
        assert_same_outputs(source, result, x=floats(rows, 1))


SHARING = "Clip Elu HardSigmoid LeakyRelu Relu Selu Sigmoid Softplus Softsign Tanh ThresholdedRelu Flatten Identity"
MORE_SHARING = "Softmax LogSoftmax Celu Shrink Trilu Cast<to=6> Cast<to=1>"


@pytest.mark.parametrize("ops", [SHARING, MORE_SHARING, "Abs", "Transpose"])
def test_the_runtime_shares_the_buffers_that_the_target_says(save, lowtide, ops):
    chain = "\n".join(f"v{index + 1} = {op}(v{index})" for index, op in enumerate(ops.split()))
    graph = f"""g (float[2048, 1] x) => (float[1, 1] y) {{
        v0 = Mul(x, w)
        {chain}
        y = ReduceMax(v{len(ops.split())})
    }}"""
    source = save(graph, w=floats(1, 2048))
    report = json.loads(lowtide("report", source, "--target=onnxruntime", "--format=json").stdout)
    options = {"enable_mem_pattern": False, "graph_optimization_level": ort.GraphOptimizationLevel.ORT_DISABLE_ALL}
    [real] = measure(source, runs=1, session_options=options)
    assert real.peak_bytes == pytest.approx(report["before"]["peak_memory_usage"], abs=3 * MIB)


POOLED = """g (float[1, 1, rows, 65] x) => (float[1, 1, out, columns] y) {{
    a = Conv(x, wide)
    b = MaxPool<kernel_shape = [2, 2], strides = [2, 2], {pooling}>(a)
    y = Conv(b, narrow)
}}"""


@pytest.mark.parametrize(
    ("opset", "pooling", "remark"),
    [
        (10, "ceil_mode = 0", "need opset 11"),
        (17, "ceil_mode = 1, pads = [1, 1, 1, 1]", "another shape"),
        (20, 'ceil_mode = 1, auto_pad = "VALID"', "another shape"),
        (17, 'dilations = [2, 2], auto_pad = "SAME_UPPER"', "another shape"),
        (17, "ceil_mode = 1", "region chunked"),
    ],
)
def test_a_model_is_chunked_only_if_the_runtime_can_load_the_loop(save, lowtide, opset, pooling, remark):
    source = save(POOLED.format(pooling=pooling), opset, wide=floats(64, 1, 1, 1), narrow=floats(1, 64, 1, 1))
    result, status = source.with_name("small.onnx"), int(remark != "region chunked")
    assert remark in lowtide("opt", source, "-o", result, "--dim=rows=128", "--budget=30%", status=status).stdout
    assert_same_outputs(source, result, x=floats(1, 1, 129, 65))


def test_the_runtime_cannot_work_out_the_number_of_trips(save, chunk, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    source = save(CONVOLUTIONS.replace("rows", "200"), **FILTERS)
    ort.InferenceSession(chunk(source, "--budget=30%", "--target=onnxruntime{wrap=false}"), options)
    graph = onnx.load(tmp_path / "optimized.onnx").graph
    numbers = {node.input[-1] for node in graph.node if node.op_type == "Scan"}
    assert numbers
    assert not numbers & {tensor.name for tensor in graph.initializer}


def test_a_stored_shape_that_the_chunks_replace_is_dropped(save, chunk):
    graph = ATTENTION.replace("split = Constant<value = int64[4] {0, 0, 4, 8}>()", "").replace(
        "Shape(x)", "Neg(negated)"
    )
    source = save(graph, split=np.array([0, 0, 4, 8]), negated=np.array([0, 0, -32]))
    result = onnx.load(chunk(source, "--dim=batch=16", "--dim=tokens=100", "--budget=40%")).graph

    def read(graph):
        inner = [read(attribute.g) for node in graph.node for attribute in node.attribute]
        return {name for node in graph.node for name in node.input}.union(*inner)

    assert {tensor.name for tensor in result.initializer} <= read(result)
