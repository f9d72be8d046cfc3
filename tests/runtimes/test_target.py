"""The prediction, the wrapper, the limit on a process, unrolling and measuring, held to the real runtime."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime import quantization
from test_chunk import ATTENTION, CONVOLUTIONS, FILTERS, MIB, assert_same_outputs, floats, ops_of, save

from lowtide import measure

__all__ = ["save"]

LONG = ("--dim=batch=1", "--dim=tokens=2048")
WIDE = """g (float[1, 3, rows, 256] x) => (float[1, 3, rows, 256] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, wide)  b = Relu(a)  c = Conv(b, mix)  d = Relu(c)  y = Conv(d, narrow)
}"""
WIDE_FILTERS = {"wide": floats(64, 3, 3, 3), "mix": floats(64, 64, 1, 1) / 8, "narrow": floats(3, 64, 1, 1)}


@pytest.fixture
def opt(lowtide):
    def run(source, *flags, status=0):
        result = source.with_name("small.onnx")
        report = json.loads(lowtide("opt", source, "-o", result, "--format=json", *flags, status=status).stdout)
        onnx.checker.check_model(result, full_check=True)
        return result, report

    return run


def as_run(path):
    """The ops after the runtime's own optimizer."""
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    ort.InferenceSession(path, options)
    return ops_of(onnx.load(options.optimized_model_filepath).graph)


def owned_filters(graph):
    """For each integer convolution in a loop, whether its filter belongs to that loop's body."""
    for node in graph.node:
        for attribute in node.attribute:
            yield from owned_filters(attribute.g)
        if node.op_type == "QLinearConv" and graph.name == "chunk":
            yield node.input[3] in {weight.name for weight in graph.initializer}


def test_the_wrapper_halves_the_memory_and_keeps_the_blocked_layout(save, opt, lowtide):
    source = save(WIDE, **WIDE_FILTERS)
    result, report = opt(source, "--dim=rows=512", "--skip=chunk")
    before, after = measure(source, result, dims={"rows": 512})
    assert after.peak_bytes < 0.6 * before.peak_bytes
    assert after.max_abs_diff == 0
    for side, real in [("before", before), ("after", after)]:
        assert report[side]["resident_bytes"] == pytest.approx(real.peak_bytes, rel=0.25)
    assert as_run(result).count("ReorderOutput") == as_run(source).count("ReorderOutput")
    assert "proved" in lowtide("verify", source, result, "--dim=rows=512").stdout


def test_the_wrapper_is_not_doubled_and_can_be_left_out(save, opt):
    source = save(WIDE, **WIDE_FILTERS)
    once = opt(source, "--dim=rows=512")[0].rename(source.with_name("once.onnx"))
    assert ops_of(onnx.load(opt(once)[0]).graph).count("If") == 1
    for given in [source, once]:
        bare = ops_of(onnx.load(opt(given, "--dim=rows=512", "--target=onnxruntime{wrap=false}")[0]).graph)
        assert not {"If", "SequenceLength"} & {*bare}


def test_a_wrapped_model_that_was_added_to_still_loads(save, opt):
    source = save(WIDE, **WIDE_FILTERS)
    model = onnx.load(opt(source, "--dim=rows=512", "--skip=chunk")[0])
    model.graph.node.append(onnx.helper.make_node("Abs", ["y"], ["z"]))
    model.graph.output[0].name = "z"
    onnx.save(model, source)
    assert_same_outputs(source, opt(source)[0], x=floats(1, 3, 9, 256))


def test_a_wrapper_that_was_tampered_with_is_read_as_it_stands(save, opt, lowtide):
    source = save(WIDE, **WIDE_FILTERS)
    result, _ = opt(source, "--dim=rows=512", "--skip=chunk")
    model = onnx.load(result)
    model.graph.node[1].op_type = "Size"
    onnx.save(model, result)
    lowtide("verify", source, result, "--dim=rows=512", status=1)


def test_a_model_that_gains_nothing_is_written_as_it_came(save, opt):
    source = save("g (float[n, 8] x) => (float[n, 8] y) { dead = Constant<value_int = 1>()  y = Softmax(x) }")
    assert opt(source, "--dim=n=1")[0].read_bytes() == source.read_bytes()


def test_a_process_budget_holds_in_a_real_process(save, opt):
    source = save(ATTENTION)
    result, report = opt(source, *LONG, "--process-budget=120MiB", "--measure")
    before, after = report["measured"]
    assert after["process_bytes"] <= report["after"]["process_bytes"] <= 120 * MIB < before["process_bytes"]
    assert report["process_budget"] == {"bytes": 120 * MIB, "met": True}
    assert_same_outputs(source, result, x=floats(2, 77, 32))
    assert not opt(source, *LONG, "--process-budget=20MiB", status=1)[1]["process_budget"]["met"]


def test_a_small_input_takes_one_trip(save, opt):
    source = save(ATTENTION)
    result, _ = opt(source, "--dim=batch=16", "--dim=tokens=256")
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(result.with_name("profile"))
    trips = []
    for tokens in [256, 8]:
        session = ort.InferenceSession(result, options)
        session.run(None, {"x": floats(16, tokens, 32)})
        with Path(session.end_profiling()).open() as file:
            trips.append(sum(event.get("args", {}).get("op_name") == "Softmax" for event in json.load(file)))
    assert trips[0] >= 8
    assert trips[1] == 1


def test_integer_kernels_stay_integer(save, opt):
    class Samples(quantization.CalibrationDataReader):
        samples = iter([{"x": floats(1, 3, 8, 256)}])

        def get_next(self):
            return next(self.samples, None)

    source = save(WIDE.replace("Relu", "Softsign"), **WIDE_FILTERS)
    quantized = source.with_name("quantized.onnx")
    quantization.quantize_static(source, quantized, Samples())
    result, _ = opt(quantized, "--dim=rows=512", "--budget=20%")
    assert "Scan" in as_run(result)
    assert as_run(result).count("QLinearConv") >= as_run(quantized).count("QLinearConv") > 0
    assert measure(quantized, result, dims={"rows": 77})[1].max_rel_diff < 0.02
    as_run(result)
    owned = list(owned_filters(onnx.load(result.with_name("optimized.onnx")).graph))
    assert owned
    assert all(owned)


def test_kept_halos_become_the_states_of_a_loop(save, opt, lowtide):
    layers = " ".join(f"c{at + 1} = Conv<pads = [1, 1, 1, 1]>(c{at}, w)" for at in range(10))
    graph = f"""g (float[1, 1, rows, 64] x) => (float[1, 1, rows, 64] y) {{
        c0 = Conv(x, first)  {layers}  y = Conv(c10, last)
    }}"""
    source = save(graph, first=floats(16, 1, 1, 1), w=floats(16, 16, 3, 3) / 12, last=floats(1, 16, 1, 1))
    planned = source.with_name("planned.ron")
    lowtide("opt", source, "--dim=rows=200", "--budget=20%", "-o", planned)
    assert "lowtide.Keep" in planned.read_text()
    result, _ = opt(planned, "--passes=")
    for rows in [200, 37, 1]:
        assert_same_outputs(source, result, x=floats(1, 1, rows, 64))


def test_chunks_of_a_fixed_size_can_be_unrolled(save, opt):
    source = save(CONVOLUTIONS, **FILTERS)
    flags = ["--dim=rows=199", "--budget=40%", "--target=onnxruntime{loops=false}"]
    result, _ = opt(source, *flags, "--freeze")
    ops = ops_of(onnx.load(result).graph)
    assert {*ops} <= {"Concat", "Constant", "Conv", "ConvTranspose", "MaxPool", "Relu", "Slice"}
    assert ops.count("ConvTranspose") > 2
    assert_same_outputs(source, result, x=floats(1, 3, 199, 40))


def test_measure_draws_inputs_that_are_in_range(save, lowtide):
    source = save("g (int64[n] ids) => (float[n, 4] y) { y = Gather(table, ids) }", table=floats(3, 4))
    source.with_name("json.py").write_text("raise SystemExit('imported from the working directory')")
    done = lowtide("measure", source, source, "--dim=n=50", "--format=json", cwd=source.parent)
    [first, second] = json.loads(done.stdout)["measured"]
    assert first["finite"]
    assert second["max_rel_diff"] == 0
    assert measure(source, dims={"n": 50})[0].finite
    np.savez(source.with_name("in.npz"), ids=np.array([7]))
    failed = lowtide("measure", source, "--inputs", source.with_name("in.npz"), status=2)
    assert "model.onnx" in failed.stderr
    assert "out of data bounds" in failed.stderr


def test_measure_says_how_to_get_a_runtime(save, lowtide, monkeypatch, tmp_path):
    source = save(ATTENTION)
    (tmp_path / "onnxruntime.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    for python in [sys.executable, tmp_path / "absent"]:
        monkeypatch.setenv("LOWTIDE_PYTHON", str(python))
        assert "pip install onnxruntime" in lowtide("measure", source, *LONG, status=2).stderr


def test_a_folded_matrix_that_outweighs_the_gain_keeps_the_wrapper_off(save, opt):
    text = "g (float[rows, 1024] x) => (float[1, 1] y) {{ {} a = MatMul(x, {}) b = Sin(a) y = ReduceMax(b) }}"
    for steps, matrix, wrappers in [("", "w", 1), ("t = Transpose(w)", "t", 0)]:
        shape = (8192, 1024) if steps else (1024, 8192)
        result, _ = opt(save(text.format(steps, matrix), w=floats(*shape)), "--dim=rows=256", "--skip=chunk,fold")
        assert ops_of(onnx.load(result).graph).count("If") == wrappers


def test_a_chunked_file_alone_is_measured_on_indices_in_range(save, opt):
    text = "g (int64[n] kinds) => (float[n, 1] y) { a = Gather(table, kinds)  b = Sin(a)  y = MatMul(b, w) }"
    result, _ = opt(save(text, table=floats(2, 256), w=floats(256, 1)), "--dim=n=8192", "--budget=25%")
    assert "Scan" in ops_of(onnx.load(result).graph)
    assert measure(result, dims={"n": 8192})[0].finite


def test_nested_loops_of_one_name_keep_their_sizes_apart(save, opt):
    text = """g (float[3, 2, h, w] x) => (float[3, 2, ?, ?] y) <float step = {0.05}, int8 zero = {9}> {
        q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)  m = Mean(x, d)
        y = LpPool<auto_pad = "VALID", kernel_shape = [5, 5], strides = [2, 2]>(m)
    }"""
    source = save(text, opset=13)
    result, _ = opt(source, "--dim=h=38", "--dim=w=17", "--budget=20%", "--exact", status=1)
    assert ops_of(onnx.load(result).graph).count("Scan") == 2
    for sizes in [(38, 17), (21, 40), (5, 5)]:
        assert_same_outputs(source, result, x=floats(3, 2, *sizes))


def test_the_wrapper_reaches_into_the_branches_of_the_model(save, opt):
    text = """g (float[rows, 1024] x) => (float[1, 1] y) <float zero = {0}> {
        top = ReduceMax<keepdims = 0>(x)  c = Greater(top, zero)
        y = If(c) <then_branch = t () => (float[1, 1] p) { a = Sin(x)  b = Cos(a)  p = ReduceMax(b) },
                   else_branch = e () => (float[1, 1] q) { q = ReduceMin(x) }>
    }"""
    source = save(text)
    result, _ = opt(source, "--dim=rows=8192", "--skip=chunk")
    before, after = measure(source, result, dims={"rows": 8192})
    assert after.peak_bytes < 0.6 * before.peak_bytes


def test_four_bit_products_in_a_loop_keep_the_wrapper_off(save, opt):
    text = """g (float[rows, 32] x) => (float[rows, 1] y) {
        a = com.microsoft.MatMulNBits<K = 32, N = 4096, bits = 4, block_size = 32>(x, levels, scales)
        b = Sin(a)  y = MatMul(b, w)
    }"""
    levels = np.random.default_rng(0).integers(256, size=(4096, 1, 16), dtype=np.uint8)
    source = save(text, levels=levels, scales=floats(4096) / 64, w=floats(4096, 1))
    for flag, loops, wrappers in [("--skip=chunk", 0, 1), ("--budget=60%", 1, 0)]:
        result, _ = opt(source, "--dim=rows=4096", flag)
        ops = ops_of(onnx.load(result).graph)
        assert (ops.count("Scan"), ops.count("If")) == (loops, wrappers)
        assert_same_outputs(source, result, x=floats(77, 32))


def assert_process_is_bounded(lowtide, source):
    """Gives the prediction and the measurement."""
    predicted = json.loads(lowtide("report", source, "--target=onnxruntime", "--format=json").stdout)["before"]
    [real] = measure(source, runs=2)
    assert real.process_bytes <= predicted["process_bytes"]
    return predicted["resident_bytes"], real.peak_bytes


HEADS = "com.microsoft.MultiHeadAttention<num_heads = 4>"
GROUPS = 'y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 4{}>(x, x, x, "", "", last, total)'


@pytest.mark.parametrize(
    ("steps", "holds_scores"),
    [
        (f"y = {HEADS}(x, x, x)", False),
        (f"y, k, v = {HEADS}(x, x, x)", True),
        (f"y = {HEADS}(x, cache, cache)", True),
        (GROUPS.format(""), False),
        (GROUPS.format(", softcap = 30.0"), True),
        (GROUPS.format(", smooth_softmax = 1"), True),
    ],
)
def test_fused_attention_holds_its_scores_where_that_is_predicted(save, lowtide, steps, holds_scores):
    text = f"""g (float[1, 2048, 64] x, float[1, 4, 2048, 16] cache) => (float[1, 2048, 64] y)
        <int32[1] last = {{2047}}, int32 total = {{2048}}> {{ {steps} }}"""
    for size in assert_process_is_bounded(lowtide, save(text)):
        assert (size > 64 * MIB) == holds_scores


@pytest.mark.parametrize(
    ("given", "step", "result", "weights"),
    [
        ("float[1, 16, 512, 512]", "ConvTranspose(x, w)", "float[1, 8, 514, 514]", {"w": floats(16, 8, 3, 3)}),
        ("uint8[1, 16, 514, 514]", "ConvInteger(x, w)", "int32[1, 4, 512, 512]", {"w": np.ones((4, 16, 3, 3), "u1")}),
        ("float[1, 16, 512, 512]", "Softmax<axis = 1>(x)", "float[1, 16, 512, 512]", {}),
        ("float[512, 16, 512]", 'Einsum<equation = "abc,bd->adc">(x, w)', "float[512, 16, 512]", {"w": floats(16, 16)}),
        (
            "float[1024, 64, 16]",
            "LSTM<hidden_size = 64>(x, w, r)",
            "float[1024, 1, 64, 64]",
            {"w": floats(1, 256, 16), "r": floats(1, 256, 64)},
        ),
    ],
)
def test_what_a_kernel_stages_is_predicted(save, lowtide, given, step, result, weights):
    source = save(f"g ({given} x) => ({result} y) {{ y = {step} }}", **weights)
    predicted, real = assert_process_is_bounded(lowtide, source)
    assert 0.8 * real <= predicted <= 1.5 * real


@pytest.mark.parametrize(("rows", "width"), [(8192, 2048), (1, 1 << 18)])
def test_a_process_is_bounded_though_half_precision_is_widened(save, lowtide, rows, width):
    text = f"""g (float16[{rows}, 64] x) => (float16[{rows}, 64] y) {{
        a = MatMul(x, up)  b = Tanh(a)  c = Mul(a, b)  y = MatMul(c, down)
    }}"""
    up = np.full((64, width), 1e-3, np.float16)
    assert_process_is_bounded(lowtide, save(text, up=up, down=up.T))
