"""Valid models that are easy to refuse or to break. Each result must load, and compute what its original does."""

import json

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)
F8 = ml_dtypes.float8_e4m3fn


def normal(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def ints(*values):
    return np.array(values, np.int64)


@pytest.fixture
def save(tmp_path):
    def write(text, opset=21, ir=10, **weights):
        domains = f'"": {opset}, "ai.onnx.ml": 1' + (', "com.microsoft": 1' if "com.microsoft" in text else "")
        model = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{domains}]> g {text}")
        model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return write


@pytest.fixture
def same(lowtide):
    """Optimizes twice over, compares both results with the original on each feed, and gives the first report."""

    def check(source, flags, *feeds, status=0):
        results = [source.with_name("once.onnx"), source.with_name("twice.onnx")]
        report = lowtide("opt", source, *flags.split(), "-o", results[0], "--format=json", status=status)
        lowtide("opt", results[0], *[flag for flag in flags.split() if flag.startswith("--dim")], "-o", results[1])
        for feed in feeds:
            expected = ort.InferenceSession(source).run(None, feed)
            for result in results:
                for want, got in zip(expected, ort.InferenceSession(result).run(None, feed), strict=True):
                    if isinstance(want, np.ndarray) and want.dtype.kind == "f":
                        share = 1e-2 if want.dtype == np.float16 else 1e-4
                        np.testing.assert_allclose(got, want, 0, share * np.abs(want).max(initial=0), strict=True)
                    else:
                        np.testing.assert_equal(got, want)
        return json.loads(report.stdout)

    return check


def test_a_lookup_is_not_moved_onto_a_type_that_it_does_not_take(save, same):
    text = "(int64[8] i) => (float[8,64] y) { t = Cast<to=1>(w)  y = Gather(t, i) }"
    same(save(text, w=normal(4096, 64, dtype=F8)), "", {"i": ints(*range(8))})


def test_a_chunk_is_not_cut_from_a_type_that_cannot_be_cut(save, same):
    text = "(float[4,64] x) => (float[4,8192] y) { t = DequantizeLinear(w, s)  y = MatMul(x, t) }"
    same(save(text, w=normal(64, 8192, dtype=F8), s=np.float32(0.5)), "--max-overhead=500%", {"x": normal(4, 64)})


def test_a_loop_may_stand_in_a_branch_that_the_runtime_inlines(save, same):
    text = """(float[256,8] x) => (float[256,8] y) { y = If(c) <
        then_branch = a () => (float[256,8] p) { h = MatMul(x, u)  t = Tanh(h)  p = MatMul(t, v) },
        else_branch = b () => (float[256,8] q) { q = Neg(x) }> }"""
    source = save(text, 17, c=np.bool_(True), u=normal(8, 256), v=normal(256, 8))
    same(source, "--budget=30%", {"x": normal(256, 8)})


def test_an_empty_batch_broadcasts_with_one(save, same):
    text = """(float[b,s,8] x, float[c,s,1] m) => (float[?,?,?] y) {
        a = MatMul(x, u)  d = Mul(a, m)  t = Tanh(d)  y = MatMul(t, v) }"""
    feeds = [{"x": normal(b, 7, 8), "m": normal(c, 7, 1)} for b, c in [(3, 1), (0, 1), (1, 0), (1, 2)]]
    source = save(text, 18, u=normal(8, 256), v=normal(256, 8))
    same(source, "--dim=b=1 --dim=c=1 --dim=s=256 --budget=30%", *feeds)


def test_what_a_later_node_demands_does_not_change_a_proof(save, same):
    text = """(float[1,2,h,w] x) => (float[1,3,?,?] y) {
        s = Shape(x)  rows = Gather(s, two)  tall = Greater(rows, one)
        a = If(tall) <then_branch = t () => (float[1,2,h,w] p) { p = Abs(x) },
                      else_branch = e () => (float[1,2,h,w] q) { q = Tanh(x) }>
        b = Identity(a)  y = ConvTranspose<pads=[1,0,5,3]>(b, k) }"""
    source = save(text, 11, 6, two=np.int64(2), one=np.int64(1), k=normal(2, 3, 5, 3))
    report = same(source, "--dim=h=43 --dim=w=45 --skip=chunk", {"x": normal(1, 2, 9, 8)})
    assert report["check"]["results"] == "proved"


def test_a_branch_for_another_frame_length_needs_no_sizes_and_keeps_working(save, same):
    def branch(p, stride):
        return f"""{p}() => (float[1,?,4] {p}h) {{
          {p}c = Conv<strides=[{stride}]>(x, {p}w)
          {p}s = Shape({p}c)  {p}d = Gather({p}s, two)  {p}is1 = Equal({p}d, one)
          {p}q = If({p}is1) <then_branch = {p}a() => (float[?,4] {p}q1) {{ {p}q1 = Squeeze({p}c, two) }},
                             else_branch = {p}b() => (float[?,4,?] {p}q2) {{ {p}q2 = Identity({p}c) }}>
          {p}qs = Shape({p}q)  {p}rank = Size({p}qs)  {p}is2 = Equal({p}rank, two)
          {p}e = If({p}is2) <then_branch = {p}f() => (float[] {p}e1) {{ {p}e1 = Identity({p}q) }},
                             else_branch = {p}g() => (float[] {p}e2) {{ {p}e2 = Unsqueeze({p}q, zero) }}>
          {p}u = Unsqueeze({p}e, zero)
          {p}all, {p}h = LSTM<hidden_size=4>({p}u, W, R) }}"""

    text = f"""(float[batch,1,frame] x, int64 rate) => (float[1,?,4] y) {{
        c = Equal(rate, wide)  y = If(c) <then_branch = {branch("hi_", 8)}, else_branch = {branch("lo_", 4)}> }}"""
    weights = {"hi_w": normal(4, 1, 8), "lo_w": normal(4, 1, 4), "W": normal(1, 16, 4), "R": normal(1, 16, 4)}
    source = save(text, 16, 8, zero=ints(0), one=ints(1), two=ints(2), wide=np.int64(16000), **weights)
    feeds = [{"x": normal(1, 1, frame), "rate": np.array(rate)} for frame, rate in [(8, 16000), (4, 8000)]]
    same(source, "--dim=batch=1 --dim=frame=8", *feeds)


def test_a_rank_that_follows_the_sizes_is_not_folded(save, same):
    text = "(float[n,1,3] x) => (int64 rank) { s = Squeeze(x)  shape = Shape(s)  rank = Size(shape) }"
    same(save(text), "--dim=n=2", {"x": normal(2, 1, 3)}, {"x": normal(1, 1, 3)})


def test_a_shape_that_may_be_overridden_is_planned_at_its_default(save, same):
    text = """(float[1,6,4,4] x, int64[3] to = {1,-1,2}) => (float[1,?,?] y) {
        t = Transpose<perm=[0,2,3,1]>(x)  r = Reshape(t, to)  y = Softmax<axis=2>(r) }"""
    x = normal(1, 6, 4, 4)
    report = same(save(text, 9, 4), "", {"x": x}, {"x": x, "to": ints(1, -1, 3)})
    assert report["before"]["peak_memory_usage"] == 3 * x.nbytes


def test_shapes_that_were_inferred_from_a_default_are_not_built_on(save, same):
    text = """(float[256,8] x, int64[3] to = {0,-1,2}) => (float[256,8] y) {
        h = MatMul(x, up)  r = Reshape(h, to)  s = Softmax<axis=2>(r)  f = Flatten(s)  y = MatMul(f, down) }"""
    source = save(text, **mlp_weights())
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load(source)), source)
    same(source, "--max-overhead=500%", {"x": normal(256, 8), "to": ints(0, -1, 4)})


def test_a_size_without_an_expression_is_derived_anew_for_other_sizes(save, lowtide):
    text = """(float[n] x) => (float[?] y) {
        s = Shape(x)  f = Cast<to=1>(s)  r = Sqrt(f)  k = Cast<to=7>(r)  y = ConstantOfShape(k) }"""
    source = save(text)
    stored = source.with_name("stored.ron")
    lowtide("opt", source, "--dim=n=100", "-o", stored)
    for n in (100, 10_000):
        report = json.loads(lowtide("report", stored, f"--dim=n={n}", "--keep-inputs", "--format=json").stdout)
        assert report["before"]["memory_by_operation"]["ConstantOfShape"] == 4 * n**0.5


def test_arithmetic_that_guards_against_short_inputs_comes_to_the_length_of_the_convolution(save, lowtide):
    text = """(float[1,1,n] x) => (float[?] y) {
        s = Shape<start=2>(x)  room = Sub(s, ten)  steps = Div(room, five)  length = Add(steps, one)
        c = Conv<strides=[5]>(x, w)  y = Reshape(c, length) }"""
    source = save(text, ten=ints(10), five=ints(5), one=ints(1), w=normal(1, 1, 10))
    assert '"f32[n/5 - 1]"' in lowtide("opt", source, "--dim=n=100", "--passes=", "-o", "-").stdout


@pytest.mark.parametrize("labels", ["classlabels_ints=[0,1]", 'classlabels_strings=["cat","dog"]'])
def test_the_sizes_of_a_classical_model_follow_from_its_input(save, same, labels):
    text = f"""(float[n,2] x) => ({"int64" if "ints" in labels else "string"}[n] label, float[n,2] p) {{
        s = ai.onnx.ml.Scaler<offset=[0.5,0.5], scale=[2.0,2.0]>(x)
        found, raw = ai.onnx.ml.LinearClassifier<{labels}, coefficients=[1.0,2.0,-1.0,-2.0], intercepts=[0.0,0.1]>(s)
        label = Identity(found)
        p = ai.onnx.ml.Normalizer<norm="L1">(raw) }}"""
    same(save(text, 13, 8), "--dim=n=5", {"x": normal(3, 2)})


def test_an_attribute_may_have_its_data_in_a_file(same, tmp_path):
    normal(3).tofile(tmp_path / "k.bin")
    tensor = onnx.TensorProto(name="t", dims=[3], data_type=1, data_location=1)
    tensor.external_data.add(key="location", value="k.bin")
    node, output = helper.make_node("Constant", [], ["k"], value=tensor), helper.make_tensor_value_info("k", 1, [3])
    graph = helper.make_graph([node], "g", [], [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    same(tmp_path / "model.onnx", "", {})


def test_a_size_that_must_be_asked_for_is_explained(save, lowtide):
    text = "(float[4] x, int64[1] times) => (float[?] y) { more = Add(times, times)  y = Tile(x, more) }"
    assert "which the values in `times` decide" in lowtide("report", save(text), status=2).stderr


@pytest.mark.parametrize(("given", "wanted"), [("e5m2", "e4m3fn"), ("e4m3fn", "e5m2")])
def test_an_array_of_another_narrow_float_is_refused(save, lowtide, tmp_path, given, wanted):
    source = save(f"(float8{wanted}[4] x) => (float8{wanted}[4] y) {{ y = Identity(x) }}")
    for kind, status in [(wanted, 0), (given, 2)]:
        np.savez(tmp_path / "x.npz", x=normal(4, dtype=getattr(ml_dtypes, f"float8_{kind}")))
        lowtide("run", source, "--inputs", tmp_path / "x.npz", status=status)


def mlp(x, y):
    """Nodes that are worth chunking, for the weights of `mlp_weights`."""
    return f"wide = MatMul({x}, up)  bent = Tanh(wide)  {y} = MatMul(bent, down)"


def mlp_weights():
    return {"up": normal(8, 256), "down": normal(256, 8)}


def is_chunked(source):
    return b"num_scan_inputs" in source.with_name("once.onnx").read_bytes()


def test_a_weight_that_is_an_output_keeps_its_declared_type(save, same):
    source = save("(float[3] x) => (float[3] y, float[?,?] w) { y = Neg(x) }", w=normal(2, 2))
    same(source, "", {"x": normal(3)})
    assert onnx.load(source.with_name("twice.onnx")).graph.output == onnx.load(source).graph.output


def test_a_transposed_weight_may_be_read_by_a_chunked_convolution(save, same):
    text = """(float[1,4,n] x) => (float[1,4,n] y) {
        k = Transpose(w)  a = Conv(x, k)  b = Tanh(a)  y = Conv(b, v) }"""
    source = save(text, w=normal(1, 4, 64), v=normal(4, 64, 1))
    same(source, "--dim=n=400 --budget=40% --skip=fold", {"x": normal(1, 4, 333)})
    assert is_chunked(source)


def test_a_size_that_is_rounded_up_is_computed_so(save, same):
    text = f"""(float[n,8] x) => (float[?,8] y) {{
        s = Shape<end=1>(x)  m = Neg(s)  more = Mod(m, eight)  pads = Concat<axis=0>(zero, zero, more, zero)
        p = Pad(x, pads)  {mlp("p", "q")}  t = Shape(q)  y = Reshape(q, t) }}"""
    source = save(text, eight=ints(8), zero=ints(0), **mlp_weights())
    same(source, "--dim=n=256 --budget=30%", *({"x": normal(n, 8)} for n in (1, 61, 256)))
    assert is_chunked(source)


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_a_loop_takes_any_axis_empty_or_short(save, same, opset):
    text = f"""(float[b,n,8] x) => (float[?,?,8] y) {{ last = Slice(x, start, end, zero)  {mlp("last", "y")} }}"""
    source = save(text, opset, 8, start=ints(-30), end=ints(2**31), zero=ints(0), **mlp_weights())
    feeds = [{"x": normal(b, n, 8)} for b, n in [(2, 0), (0, 2), (1, 5), (33, 3)]]
    same(source, "--dim=b=40 --dim=n=2 --budget=30%", *feeds)
    assert is_chunked(source)


def test_the_mean_of_nothing_is_what_the_runtime_gives(save, same):
    text = "(float[n,8] x) => (float[1,1] y) { wide = MatMul(x, up)  bent = Tanh(wide)  y = ReduceMean(bent) }"
    source = save(text, up=normal(8, 16))
    same(source, "--dim=n=4096 --budget=45%", {"x": normal(0, 8)})
    assert is_chunked(source)


@pytest.mark.parametrize(("kernel", "stride"), [(2, 2), (3, 2), (5, 3)])
def test_a_pool_on_an_input_shorter_than_its_window_gives_what_the_runtime_does(save, same, kernel, stride):
    text = f"""(float[1,1,n] x) => (float[1,1,?] y) {{
        a = Conv<pads=[1,1]>(x, up)  p = MaxPool<kernel_shape=[{kernel}], strides=[{stride}]>(a)
        y = ReduceMax<axes=[1]>(p) }}"""
    source = save(text, 17, up=normal(8, 1, 3))
    feeds = [{"x": normal(1, 1, n)} for n in [*range(kernel - stride + 1, 9), 4001]]
    same(source, "--dim=n=4000 --budget=30%", *feeds)
    assert is_chunked(source)


def test_a_fixed_input_may_be_shorter_than_the_window_of_a_pool(save, same):
    source = save("(float[1,2,1] x) => (float[1,2,1] y) { y = MaxPool<kernel_shape=[2], strides=[2]>(x) }")
    same(source, "", {"x": normal(1, 2, 1)})


@pytest.mark.parametrize(
    "steps",
    [
        "d = DequantizeLinear(x, scale, zero)  r = Reshape(d, shape)",
        "d = com.microsoft.DequantizeLinear(x, scale, zero)  r = Reshape(d, shape)",
        "d = DequantizeLinear(x, scale, zero)  k = Constant<value_float=1.0>()  e = Mul(k, d)  r = Reshape(e, shape)",
        "d = DequantizeLinear(x, scale, zero)  k = Constant<value_float=0.0>()  e = Reshape(d, shape)  r = Sub(e, k)",
    ],
)
def test_a_loop_may_read_what_was_dequantized_and_reshaped(save, same, steps):
    text = f"""(int8[4,64,8] x) => (float[256,8] y, float[256,8] rows) {{
        {steps}  rows = Softmax<axis=0>(r)  {mlp("r", "y")} }}"""
    source = save(text, scale=np.float32(0.1), zero=np.int8(0), shape=ints(256, 8), **mlp_weights())
    same(source, "--budget=30%", {"x": (9 * normal(4, 64, 8)).astype(np.int8)})
    assert is_chunked(source)


@pytest.mark.parametrize(
    ("inside", "outside"),
    [("p = Reshape(d, shape)", mlp("r", "y")), ("e = Reshape(d, shape)  " + mlp("e", "p"), "y = Neg(r)")],
)
def test_a_quantized_model_loads_though_the_runtime_inlines_a_branch(save, same, inside, outside):
    text = f"""(int8[4,64,8] x) => (float[256,8] y, float[256,8] rows) {{
        d = DequantizeLinear(x, scale, zero)
        r = If(c) <then_branch = a () => (float[256,8] p) {{ {inside} }},
                   else_branch = b () => (float[256,8] q) {{ q = Flatten<axis=2>(d) }}>
        rows = Softmax<axis=0>(r)  {outside} }}"""
    source = save(
        text, 19, c=np.bool_(True), scale=np.float32(0.1), zero=np.int8(0), shape=ints(256, 8), **mlp_weights()
    )
    same(source, "--max-overhead=100%", {"x": (9 * normal(4, 64, 8)).astype(np.int8)})


@pytest.mark.parametrize("condition", ["d = Gather(s, one)  c = Equal(d, one)", "c = Identity(flag)"])
def test_a_frozen_model_loads_though_a_branch_is_for_other_sizes(save, lowtide, condition):
    text = f"""(float[2,n] x, bool flag) => (float[?] y) {{ s = Shape(x)  {condition}
        y = If(c) <then_branch = a () => (float[?] p) {{ p = Squeeze(x, axes) }},
                   else_branch = b () => (float[?] q) {{ q = ReduceSum<keepdims=0>(x, axes) }}> }}"""
    source = save(text, one=np.int64(1), axes=ints(1))
    lowtide("opt", source, "--dim=n=5", "--freeze", "-o", source.with_name("frozen.onnx"))
    feed = {"x": np.ones((2, 5), np.float32), "flag": np.array(False)}
    assert ort.InferenceSession(source.with_name("frozen.onnx")).run(None, feed)[0].tolist() == [5, 5]


def test_a_state_that_keeps_its_size_needs_no_flag(save, same):
    text = """(float[n] x) => (float[?] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[?] state) => (bool on, float[?] next) {
            on = Identity(go)  pairs = Reshape(state, by_two)  next = Reshape(pairs, flat) }> }"""
    source = save(text, trips=np.int64(3), by_two=ints(-1, 2), flat=ints(-1))
    same(source, "--dim=n=6", {"x": normal(10)})


def test_a_state_that_grows_needs_its_bound(save, lowtide):
    text = """(float[n] x) => (float[?] y) {
        y = Loop(trips, "", x) <body = b (int64 i, bool go, float[?] state) => (bool on, float[?] next) {
            on = Identity(go)  next = Concat<axis=0>(state, x) }> }"""
    assert "--dim state.0=N" in lowtide("report", save(text, trips=np.int64(3)), "--dim=n=6", status=2).stderr


def test_the_width_of_what_attention_attends_to_is_written(save, same):
    text = f"""(float[1,n,8] x) => (float[1,n,3] y) {{ {mlp("x", "v")}
        a = Attention<q_num_heads=1, kv_num_heads=1>(x, x, v)  y = MatMul(a, w) }}"""
    source = save(text, 23, 11, w=normal(8, 3), **mlp_weights())
    same(source, "--dim=n=64 --budget=40%", {"x": normal(1, 9, 8)})
    onnx.checker.check_model(source.with_name("once.onnx"), full_check=True)
    assert is_chunked(source)


def test_a_plan_for_another_target_is_not_written_with_types_that_onnx_lacks(save, lowtide):
    text = "(float[4,64] x) => (float[4,8192] y) { t = DequantizeLinear(w, s)  y = MatMul(x, t) }"
    source = save(text, w=normal(64, 8192, dtype=F8), s=np.float32(0.5))
    done = lowtide("opt", source, "--target=arena", "--budget=30%", "-o", source.with_name("out.onnx"), status=2)
    assert "--target onnxruntime" in done.stderr


def test_the_bytes_of_strings_are_asked_for_as_such(save, lowtide):
    source = save("(string[4] x) => (string[4] y) { y = Identity(x) }")
    assert "the size in bytes of `x`, which holds strings" in lowtide("report", source, status=2).stderr


@pytest.mark.parametrize("length", ["y = Slice(x, zero, end, one, two)", "y = Concat<axis=1>(tail, head)"])
def test_a_loop_in_a_loop_takes_its_length_from_its_operand(save, same, length):
    text = f"""(float[2,n,8] x) => (float[2,?,8] z) {{
        head = Slice(x, zero, two, one)  tail = Slice(x, two, end, one)  {length}
        z = Loop(trips, "", y) <body = b (int64 i, bool go, float[2,?,8] state) => (bool on, float[2,?,8] next) {{
            on = Identity(go)  {mlp("state", "next")} }}> }}"""
    source = save(text, zero=ints(0), one=ints(1), two=ints(2), end=ints(2**31), trips=np.int64(1), **mlp_weights())
    same(source, "--dim=n=200 --budget=30%", {"x": normal(2, 1, 8)}, {"x": normal(2, 201, 8)})


def test_a_later_convolution_may_rule_out_a_branch(save, same):
    text = """(float[1,2,n] x) => (float[1,2,?] y) {
        s = Shape(x)  d = Gather(s, two)  is_one = Equal(d, one)
        q = If(is_one) <then_branch = a () => (float[?,?] q1) { q1 = Squeeze(x, last) },
                        else_branch = b () => (float[?,?,?] q2) { q2 = Identity(x) }>
        t = Tanh(q)  dims = Shape(t)  rank = Size(dims)  is_lower = Less(rank, three)
        u = If(is_lower) <then_branch = c () => (float[] u1) { u1 = Unsqueeze(t, last) },
                          else_branch = e () => (float[] u2) { u2 = Identity(t) }>
        v = Conv<strides=[2]>(u, w)  f = Constant<value=float {2}>()  g = Constant<value=float {2}>()
        h = Mul(v, f)  y = Add(h, g) }"""
    numbers = {"one": np.int64(1), "two": np.int64(2), "three": np.int64(3)}
    same(save(text, last=ints(2), w=normal(2, 2, 3), **numbers), "--dim=n=16", {"x": normal(1, 2, 3)})


def test_a_model_of_other_domains_alone_imports_the_standard_ops_that_it_gains(save, same):
    source = save("(float[4,2] x) => (float[4,2] y) { y = ai.onnx.ml.Binarizer(x) }")
    model = onnx.load(source)
    del model.opset_import[0]
    onnx.save(model, source)
    same(source, "--passes=unpattern{when=always}", {"x": normal(4, 2)})
    written = onnx.load(source.with_name("once.onnx"))
    assert written.graph.node[-1].op_type == "If"
    onnx.checker.check_model(written, full_check=True)


def test_a_branch_that_the_runtime_inlines_is_not_wrapped(save, same):
    text = """(float[4,2] x) => (float[2,4] y) {
        a = If(c) <then_branch = t () => (float[4,2] p) { p = Sin(x) },
                   else_branch = e () => (float[4,2] q) { q = Cos(x) }>
        s = Shape(a)  first = Gather(s, zero)  count = Cast<to=1>(first)
        b = Transpose(a)  y = Mul(b, count)
    }"""
    same(save(text, c=np.array(True), zero=np.int64(0)), "--passes=unpattern{when=always}", {"x": normal(4, 2)})


def test_a_signed_zero_point_from_outside_a_branch_stays_outside_its_loop(save, same):
    text = """(float[256,8] x, bool c) => (float[256,8] y) { y = If(c) <
        then_branch = a () => (float[256,8] p) {
            q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)  r = Reshape(d, rows)
            m = Reshape(r, flat)  h = MatMul(m, u)  t = Tanh(h)  p = MatMul(t, v)
        },
        else_branch = b () => (float[256,8] n) { n = Neg(x) }> }"""
    shapes = {"rows": ints(-1, 2, 4), "flat": ints(-1, 8)}
    source = save(text, step=np.float32(0.05), zero=np.int8(3), u=normal(8, 512), v=normal(512, 8), **shapes)
    same(source, "--budget=2% --skip=rewrite", {"x": normal(256, 8), "c": np.array(True)}, status=1)


def test_a_frozen_product_of_signed_levels_still_loads(save, lowtide):
    text = """(float[batch,5,8] x) => (float[batch,5,4] y) {
        q = QuantizeLinear(x, step, zero)  d = DequantizeLinear(q, step, zero)  p = MatMul(d, w)  y = Add(p, b)
    }"""
    source = save(text, step=np.float32(0.05), zero=np.int8(3), w=normal(8, 4), b=normal(4))
    result = source.with_name("frozen.onnx")
    lowtide("opt", source, "--dim=batch=2", "--freeze", "-o", result)
    feed = {"x": normal(2, 5, 8)}
    expected, found = (ort.InferenceSession(path).run(None, feed) for path in (source, result))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_what_a_later_node_of_a_branch_rules_out_is_known_from_the_start(save, same):
    text = """(float[1,1,n] x, bool c) => (int64[?] y, float[1,1,?] z) { y, z = If(c) <
        then_branch = a () => (int64[?] p, float[1,1,?] q) {
            s = Shape(x)  length = Gather(s, two)  less = Sub(length, two)  count = Div(hundred, less)
            unread = Neg(x)  p = Range(zero, count, two)  q = Conv(x, w)
        },
        else_branch = b () => (int64[?] r, float[1,1,?] t) { r = Shape(x)  t = Neg(x) }> }"""
    source = save(text, zero=np.int64(0), two=np.int64(2), hundred=np.int64(100), w=normal(1, 1, 5))
    same(source, "--dim=n=12", {"x": normal(1, 1, 9), "c": np.array(True)})
