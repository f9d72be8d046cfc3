"""Small models through `opt`, held to `onnx.checker` and to their own outputs in ONNX Runtime."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper


def parse(graph, opset=18, ir=8, domains=""):
    return onnx.parser.parse_model(f'<ir_version: {ir}, opset_import: ["": {opset}{domains}]> {graph}')


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def outputs(path, inputs):
    return ort.InferenceSession(path).run(None, inputs)


@pytest.fixture
def optimize(lowtide, tmp_path):
    """Optimizes a model directly and by way of RON, checks both on each set of inputs, and gives back the first."""

    def run(model, *runs, flags=(), direct=(), **saving):
        source, text = tmp_path / "model.onnx", tmp_path / "text" / "model.ron"
        results = [tmp_path / "out" / name for name in ("direct.onnx", "through_text.onnx")]
        text.parent.mkdir()
        results[0].parent.mkdir()
        # The runtime cannot load a model whose shapes are external.
        whole = model.SerializeToString()
        onnx.save(model, source, **saving)
        report = json.loads(lowtide("opt", source, "-o", results[0], "--format=json", *flags, *direct).stdout)
        assert report["check"]["results"] == "proved"
        lowtide("opt", source, "-p", "", "-o", text, *flags)
        lowtide("opt", text, "-o", results[1])
        assert runs
        for result in results:
            onnx.checker.check_model(result, full_check=True)
            for inputs in runs:
                np.testing.assert_equal(outputs(result, inputs), outputs(whole, inputs))
            if "--freeze" not in flags:
                graph = onnx.load(result).graph
                assert (graph.input, graph.output) == (model.graph.input, model.graph.output)
        return onnx.load(results[0]), report

    return run


def ops(model):
    return [node.op_type for node in model.graph.node]


# By default a model that saves nothing is written as it came.
TIDY = ["--passes=dce,cse,fold"]

DYNAMIC = """g (float[batch, length, 8] x) => (float[batch, rest] y) <int64[1] minus = {-1}, int64[1] two = {2}> {
    batch = Shape<end = 1>(x)
    width = Shape<start = 2>(x)
    half = Div(width, two)
    split = Concat<axis = 0>(batch, minus, half)
    flat = Concat<axis = 0>(batch, minus)
    heads = Reshape(x, split)
    soft = Softmax(heads)
    y = Reshape(soft, flat)
}"""


def test_a_dynamic_model_is_right_at_other_sizes(optimize):
    runs = [{"x": floats(*shape, 8)} for shape in [(2, 4), (3, 7), (1, 1)]]
    result, _ = optimize(parse(DYNAMIC), *runs, flags=["--dim=batch=2", "--dim=length=4"], direct=TIDY)
    assert ops(result).count("Shape") == 1


def test_a_frozen_model_computes_no_shapes(optimize):
    flags = ["--dim=batch=2", "--dim=length=4", "--freeze"]
    result, _ = optimize(parse(DYNAMIC), {"x": floats(2, 4, 8)}, flags=flags)
    assert ops(result) == ["Reshape", "Softmax", "Reshape"]
    assert [dim.dim_value for dim in result.graph.output[0].type.tensor_type.shape.dim] == [2, 32]


def test_a_branch_keeps_what_it_captures(optimize):
    model = parse("""g (float[4] x, bool c) => (float[4] y) {
        a = Cast<to = 1>(x)
        y = If(c) <then_branch = t () => (float[4] p) { p = Neg(a) },
                   else_branch = e () => (float[4] q) { q = Identity(a) }>
    }""")
    result, _ = optimize(model, *({"x": floats(4), "c": np.array(c)} for c in (True, False)), direct=TIDY)
    assert ops(result) == ["If"]


def test_a_state_that_grows_is_not_taken_for_its_first_size(optimize, lowtide, tmp_path):
    model = parse("""g (float[2] x, int64 n) => (float[?] y, int64[?, 1] sizes) {
        y, sizes = Loop(n, "", x) <body = b (int64 i, bool go, float[?] s) => (bool on, float[?] t, int64[1] size) {
            on = Identity(go)
            size = Shape(s)
            t = Concat<axis = 0>(s, x)
        }>
    }""")
    flags = ["--dim=s.0=8", "--dim=y.0=10", "--dim=sizes.0=4"]
    optimize(model, {"x": floats(2), "n": np.array(3)}, flags=flags)
    assert "--dim s.0=N" in lowtide("report", tmp_path / "model.onnx", status=2).stderr


def test_a_loop_without_trips_gives_back_the_sequence_that_it_got(optimize):
    model = parse("""g (float[2] a, float[3] b, int64 n) => (int64[1] y) <int64 zero = {0}, float[?] item> {
        first = SequenceConstruct(a)
        last = Loop(n, "", first) <body = b (int64 i, bool go, seq(float[?]) s) => (bool on, seq(float[?]) t) {
            on = Identity(go)
            t = SequenceConstruct(b)
        }>
        item = SequenceAt(last, zero)
        y = Shape(item)
    }""")
    runs = [{"a": floats(2), "b": floats(3), "n": np.array(n)} for n in (0, 1)]
    optimize(model, *runs, flags=["--dim=s.0=12", "--dim=last.0=12", "--dim=item.0=3"])


def test_a_squeeze_that_picks_its_axes_stays(optimize):
    model = parse("g (float[n, 8] x) => (float[n, 8] y) { a = Squeeze(x)  y = Neg(a) }")
    result, _ = optimize(model, {"x": floats(1, 8)}, {"x": floats(3, 8)}, flags=["--dim=n=4"])
    assert ops(result) == ["Squeeze", "Neg"]


def test_a_slice_goes_backwards_as_far_as_the_runtime_takes_it(optimize):
    model = parse(f"""g (float[5] x) => (float[?] y) <int64[1] back = {{-1}}, int64[1] far = {{{2**63 - 1}}}> {{
        a = Slice(x, back, far, back, back)
        y = Neg(a)
    }}""")
    _, report = optimize(model, {"x": floats(5)})
    assert report["before"]["total_memory_usage"] == 3 * 20


def test_a_batch_normalization_may_have_statistics_for_each_place(optimize, lowtide, tmp_path):
    graph = """g (float[4, 2, 3] x, float[2, 3] s) => (float[4, 2, 3] y) {
        y = BatchNormalization<spatial = 0>(x, s, s, s, s)
    }"""
    inputs = {"x": floats(4, 2, 3), "s": abs(floats(2, 3))}
    optimize(parse(graph, opset=8), inputs)
    np.savez(tmp_path / "in.npz", **inputs)
    lowtide("run", "model.onnx", "--inputs", "in.npz", "--outputs", "out.npz", cwd=tmp_path)
    [expected] = outputs(tmp_path / "model.onnx", inputs)
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], expected, atol=1e-5)


def test_a_scan_takes_its_shapes_from_its_operands(optimize):
    model = parse("""g (float[3] first, float[5, 3] xs, float[3] k) => (float[3] last, float[5, 3] ys) {
        last, ys = Scan(first, xs) <num_scan_inputs = 1, body = b (s, x) => (t, y) {
            t = Add(s, x)
            y = Mul(t, k)
        }>
    }""")
    optimize(model, {"first": floats(3), "xs": floats(5, 3), "k": floats(3)})


def test_local_functions_are_seen_through(optimize):
    model = parse(
        """g (float[256] x) => (float[256] y) {
            a = local.Twice<slope = 0.5>(x)
            y = local.Leak(a)
        }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (x, low) => (y) { t = LeakyRelu<alpha: float = @slope>(x)  y = Clip(t, low) }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Twice <slope> (x) => (y) { t = local.Leak<slope: float = @slope>(x)  y = Add(t, x) }""",
        ir=9,
        domains=', "local": 1',
    )
    _, report = optimize(model, {"x": floats(256)})
    assert report["before"]["peak_memory_usage"] == 4 * 1024


def test_a_size_that_a_function_names_is_its_own_at_each_call(optimize):
    text = """g (float[4] a, float[4] b) => (int64[1] y) { p = l.Count(a)  q = l.Count(b)  y = Sub(p, q) }
        <domain: "l", opset_import: ["": 18]>
        Count (x) => (y) <int64[1, k] found> { found = NonZero(x)  y = Shape<start = 1>(found) }"""
    optimize(parse(text, ir=10, domains=', "l": 1'), {"a": floats(4), "b": 0 * floats(4)})


def test_a_function_that_calls_itself_is_refused(lowtide, tmp_path):
    text = """g (float[1] x) => (float[1] y) { y = l.F(x) }
        <domain: "l", opset_import: ["l": 1]> F (x) => (y) { y = l.F(x) }"""
    onnx.save(parse(text, domains=', "l": 1'), tmp_path / "model.onnx")
    assert "calls itself" in lowtide("report", tmp_path / "model.onnx", status=2).stderr


OVERRIDABLE = "g (float[2] w, float[2] x) => (float[2] y) <float[2] w = {1, 2}> { n = Neg(w)  y = Add(x, n) }"


def test_an_initializer_that_is_an_input_can_still_be_overridden(optimize):
    optimize(parse(OVERRIDABLE), {"x": floats(2)}, {"x": floats(2), "w": floats(2)})


def test_a_default_may_be_overridden_with_another_shape(optimize):
    model = parse("g (float[n] w) => (int64[1] y) <float[2] w = {1, 2}> { y = Shape(w) }")
    optimize(model, {}, {"w": floats(5)})


def test_before_ir_4_such_an_initializer_is_constant(lowtide, tmp_path):
    onnx.save(parse(OVERRIDABLE, opset=8, ir=3), tmp_path / "model.onnx")
    lowtide("opt", tmp_path / "model.onnx", "-o", tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert ops(onnx.load(tmp_path / "out.onnx")) == ["Add"]
    np.testing.assert_equal(outputs(tmp_path / "out.onnx", {"x": np.zeros(2, np.float32)}), [[-1, -2]])


def test_omitted_operands_and_outputs_stay_omitted(optimize):
    model = parse("""g (float[2, 4] x, float[4] scale) => (float[2, 4] y, float[2, 1] spread) <float top = {0.5}> {
        a = Clip(x, "", top)
        y, "", spread = LayerNormalization(a, scale)
    }""")
    optimize(model, {"x": floats(2, 4), "scale": floats(4)})


def test_shapes_and_constants_may_be_external(optimize):
    model = parse("g (float[6] x) => (float[?, ?] y) { r = Reshape(x, shape)  y = MatMul(r, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.array([2, 3]), "shape"))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(floats(3, 500))))
    saving = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True, "location": "weights"}
    _, report = optimize(model, {"x": floats(6)}, **saving)
    assert report["before"]["peak_memory_usage"] == 24 + 4000


def test_weights_within_a_model_are_never_all_resident(tmp_path):
    steps = "".join(f"x{i + 1} = MatMul(x{i}, w{i})\n" for i in range(48))
    model = parse(f"g (float[1, 1024] x0) => (float[1, 1024] x48) {{ {steps} }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.eye(1024, dtype=np.float32), f"w{i}") for i in range(48))
    onnx.save(model, tmp_path / "model.onnx")
    # A child starts out with its parent's peak, so a small one stands between.
    parent = "import os, sys; print(*os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2])"
    command = [sys.executable, "-S", "-c", parent, os.environ["LOWTIDE_BIN"], "opt", "model.onnx", "-o", "out.onnx"]
    usage = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout.splitlines()[-1]
    assert int(usage.split()[2]) < 64 * 1024, "KiB resident, for 192 MiB of weights"
    assert onnx.load(tmp_path / "out.onnx").graph.initializer == model.graph.initializer


@pytest.mark.parametrize("kind", ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT8", "UINT32", "INT64", "BOOL", "INT4"])
def test_data_that_is_not_raw_keeps_its_values(optimize, kind):
    model = parse("g (float[3] x) => (float[3] y) { c = Cast<to = 1>(w)  y = Add(x, c) }", opset=21, ir=10)
    values = [1, 0, 1] if kind in ("BOOL", "UINT32") else [-3, 0, 5]
    model.graph.initializer.append(helper.make_tensor("w", getattr(TensorProto, kind), [3], values))
    optimize(model, {"x": floats(3)})


def test_metadata_is_kept(optimize):
    graph = "g (float[n] x) => (float[n] y) <float[n] a> { [first] a = Add(x, w)  [second] y = Relu(a) }"
    model = parse(graph, ir=10, domains=', "unused": 3')
    weight = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, raw_data=floats(1).tobytes())
    model.producer_name, model.domain, model.model_version, model.doc_string = "me", "org.me", 7, "about"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    for part in (model, model.graph, model.graph.node[0], model.graph.input[0], model.graph.value_info[0], weight):
        part.metadata_props.add(key="key", value="value")
        part.doc_string = "about"
    result, _ = optimize(model, {"x": floats(2)}, flags=["--dim=n=2"])
    del result.graph.metadata_props[1:]  # The sizes that were planned for.
    for node in result.graph.node:
        node.domain = ""
    assert result == model


def test_an_unknown_op_takes_its_types_from_the_file(optimize):
    model = parse(
        """g (float[n, 2] x) => (float[n, 2] y) <float[n, 2] s> {
            s = com.microsoft.Trilu(x)
            y = Relu(s)
        }""",
        domains=', "com.microsoft": 1',
    )
    result, report = optimize(model, {"x": floats(3, 2)}, flags=["--dim=n=5"])
    assert report["assumptions"]["unknown_ops"] == ["com.microsoft.Trilu"]
    assert (report["before"]["peak_memory_usage"], result.graph.value_info) == (120, model.graph.value_info)


def test_a_stale_type_in_the_file_is_not_believed(optimize):
    model = parse("g (float[n] x) => (int64[1] y) <float[2] a> { a = Relu(x)  y = Shape(a) }")
    result, _ = optimize(model, {"x": floats(2)}, flags=["--dim=n=2"], direct=TIDY)
    np.testing.assert_equal(outputs(result.SerializeToString(), {"x": floats(5)}), [[5]])


def test_the_runtime_is_told_of_inner_shapes_what_the_original_told_it(optimize):
    model = parse("""g (float[n, 2] x) => (float[n, 2] y) <float[unk, 2] a, float[] b> {
        a = Relu(x)
        b = Sin(a)
        y = Exp(b)
    }""")
    result, _ = optimize(model, {"x": floats(3, 2)}, flags=["--dim=n=5"])
    assert result.graph.value_info == model.graph.value_info


def test_strings_sequences_and_sparse_weights_pass_through(optimize):
    model = parse("""g (int64[2] i, seq(float[3]) xs) => (string[2] words, float[3] y)
        <string[3] table = {"a", "b", "c"}, int64 zero = {0}, float[3] x> {
        words = Gather(table, i)
        x = SequenceAt(xs, zero)
        c = Constant()
        y = Add(x, c)
    }""")
    model.graph.value_info.append(helper.make_tensor_value_info("c", TensorProto.FLOAT, [3]))
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, (floats(1), np.array([1]))), [3])
    model.graph.node[2].attribute.append(helper.make_attribute("sparse_value", sparse))
    optimize(model, {"i": np.array([2, 0]), "xs": [floats(3)]}, flags=["--dim=xs.0=12", "--dim=words.0=64"])


def test_quantized_weights_stay_quantized(optimize):
    model = parse("""g (float[2] x) => (float[2] y) <int8[2] q = {1, -2}, float scale = {0.5}> {
        w = DequantizeLinear(q, scale)
        y = Add(x, w)
    }""")
    assert ops(optimize(model, {"x": floats(2)})[0]) == ["DequantizeLinear", "Add"]


def test_a_planned_graph_file_becomes_a_valid_model(lowtide, tmp_path):
    (tmp_path / "g.ron").write_text("""Graph(
        inputs: [(name: "x", type: "f32[2, 4]")],
        nodes: [
            (op: "Constant", out: ["c"], attrs: {"value": 2}, types: ["f32[4]"]),
            (op: "Mul", in: ["x", "c"], out: ["m"]),
            (op: "LeakyRelu", in: ["m"], out: ["l"], attrs: {"alpha": 2}),
            (op: "Clip", in: ["l"], out: ["p"], attrs: {"max": 1}),
            (op: "Reshape", in: ["p"], out: ["r"], attrs: {"shape": [4, 2]}),
            (op: "Split", in: ["r"], out: ["a", "b"]),
            (op: "ReduceSum", in: ["b"], out: ["s"], attrs: {"axes": [1], "keepdims": false}),
            (op: "Cast", in: ["s"], out: ["y"], attrs: {"to": "f64"}),
        ],
        outputs: ["y"],
    )""")
    lowtide("opt", tmp_path / "g.ron", "-p", "fuse,in-place,place", "-o", tmp_path / "planned.ron")
    assert "lowtide.Fused" in (tmp_path / "planned.ron").read_text()
    lowtide("opt", tmp_path / "planned.ron", "-p", "", "-o", tmp_path / "g.onnx")
    onnx.checker.check_model(tmp_path / "g.onnx", full_check=True)
    x = floats(2, 4)
    expected = np.minimum(np.where(x < 0, 4 * x, 2 * x), 1).reshape(4, 2)[2:].sum(1)
    np.testing.assert_allclose(outputs(tmp_path / "g.onnx", {"x": x})[0], expected, rtol=1e-6)


SHORTHANDS = [
    (21, '"Cast", in: ["x"], types: ["f64[4, 2]"]'),
    (21, '"Concat", in: ["x", "x"]'),
    (21, '"ConstantOfShape", attrs: {"shape": [2]}, types: ["i32[2]"]'),
    (26, '"CumProd", in: ["x"], attrs: {"axis": 1}'),
    (21, '"CumSum", in: ["x"]'),
    (20, '"DFT", in: ["x"], attrs: {"axis": 0}'),
    (21, '"Dropout", in: ["x"], attrs: {"ratio": 0.5, "training_mode": false}'),
    (21, '"RandomUniform", attrs: {"low": 1, "high": 1}, types: ["f64[3]"]'),
    *[(opset, '"Resize", in: ["x"], attrs: {"scales": [1, 2]}') for opset in (10, 11, 13)],
    (21, '"TopK", in: ["x"], attrs: {"k": 1}'),
    (21, '"Trilu", in: ["x"], attrs: {"k": 1}'),
    (9, '"Upsample", in: ["x"], attrs: {"scales": [1, 2]}'),
]


@pytest.mark.parametrize(("opset", "node"), SHORTHANDS)
def test_a_shorthand_means_the_same_to_the_runtime(lowtide, tmp_path, opset, node):
    out = '"y", "places"' if "TopK" in node else '"y"'
    (tmp_path / "g.ron").write_text(f"""Graph(
        opset: {opset}, inputs: [(name: "x", type: "f32[4, 2]")], nodes: [(op: {node}, out: [{out}])], outputs: ["y"],
    )""")
    np.savez(tmp_path / "in.npz", x=floats(4, 2))
    lowtide("run", "g.ron", "--inputs", "in.npz", "--outputs", "out.npz", cwd=tmp_path)
    lowtide("opt", "g.ron", "-p", "", "-o", "g.onnx", cwd=tmp_path)
    onnx.checker.check_model(tmp_path / "g.onnx", full_check=True)
    [found] = outputs(tmp_path / "g.onnx", {"x": floats(4, 2)})
    np.testing.assert_allclose(found, np.load(tmp_path / "out.npz")["y"], atol=1e-5, strict=True)
