"""`lowtide run` on files that NumPy and safetensors wrote, and beside ONNX Runtime."""

import json
import os
import pty
import subprocess

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import safetensors.numpy

TYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f8e4m3fn": ml_dtypes.float8_e4m3fn,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "i64": np.int64,
    "u16": np.uint16,
    "i8": np.int8,
    "u4": ml_dtypes.uint4,
    "bool": np.bool_,
    "c64": np.complex64,
}

BLOCK = """
<ir_version: 10, opset_import: ["": 21]>
block (float[batch, 3, 16, 16] x, int64 trips) => (float[batch, 8, 64] y, float[batch, 8, 64] z)
<int64[3] rows = {0, 8, -1}>
{
    features = Conv<pads = [1, 1, 1, 1]>(x, kernel)
    gate = Sigmoid(features)
    gated = Mul(features, gate)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(gated)
    tokens = Reshape(pooled, rows)
    keys = Transpose<perm = [0, 2, 1]>(tokens)
    scores = MatMul(tokens, keys)
    attention = Softmax(scores)
    y = MatMul(attention, tokens)
    z = Loop(trips, , y) <body = step (int64 i, bool on, float[batch, 8, 64] a) => (bool go, float[batch, 8, 64] c) {
        go = Identity(on)
        b = Add(a, tokens)
        c = Tanh(b)
    }>
}
"""


def passing_through(path, types):
    """Writes a graph whose inputs are its outputs."""
    inputs = [{"name": name, "type": ty} for name, ty in types.items()]
    path.write_text(json.dumps({"inputs": inputs, "outputs": list(types)}))
    return path


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_every_type_comes_back_as_it_went_in(lowtide, tmp_path, save):
    arrays = {f"a/{name}:0": np.arange(9).reshape(3, 3).astype(dtype) for name, dtype in TYPES.items()}
    graph = passing_through(tmp_path / "g.json", {f"a/{name}:0": f"{name}[3, 3]" for name in TYPES})
    save(tmp_path / "in.npz", **arrays)
    lowtide("run", graph, "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz")
    outputs = np.load(tmp_path / "out.npz")
    for name, array in arrays.items():
        assert (outputs[name].shape, outputs[name].tobytes()) == (array.shape, array.tobytes()), name


def test_any_layout_is_read(lowtide, tmp_path):
    cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    arrays = {"fortran": np.asfortranarray(cube), "big": cube.astype(">f4"), "scalar": cube[1, 1, 1], "no": cube[:0]}
    graph = passing_through(tmp_path / "g.json", {name: f"f32{list(array.shape)}" for name, array in arrays.items()})
    np.savez(tmp_path / "in.npz", **arrays)
    lowtide("run", graph, "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz")
    outputs = np.load(tmp_path / "out.npz")
    for name, array in arrays.items():
        np.testing.assert_array_equal(outputs[name], array.astype("<f4"), strict=True)


def test_pickled_objects_are_refused(lowtide, tmp_path):
    np.savez(tmp_path / "in.npz", x=np.array([{}], dtype=object))
    graph = passing_through(tmp_path / "g.json", {"x": "f32[1]"})
    assert "`|O` is not supported" in lowtide("run", graph, "--inputs", tmp_path / "in.npz", status=2).stderr


@pytest.mark.parametrize("flags", [[], ["--poison"], ["--poison", "--allocator", "pool"]])
def test_a_model_matches_onnx_runtime_before_and_after_opt(lowtide, tmp_path, flags):
    random = np.random.default_rng(0)
    kernel, other_kernel = random.standard_normal((2, 8, 3, 3, 3), np.float32) / 5
    inputs = {"x": random.standard_normal((2, 3, 16, 16), np.float32), "trips": np.array(3)}

    def with_kernel(data):
        model = onnx.parser.parse_model(BLOCK)
        model.graph.initializer.append(onnx.numpy_helper.from_array(data, "kernel"))
        return model

    onnx.save(with_kernel(kernel), tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **inputs)
    safetensors.numpy.save_file({"kernel": other_kernel}, tmp_path / "w.safetensors")
    lowtide("opt", "m.onnx", "--dim", "batch=2", "--check", "numeric", "-o", "planned.ron", cwd=tmp_path)
    for file in ["m.onnx", "planned.ron"]:
        for data, weights in [(kernel, []), (other_kernel, ["--weights", "w.safetensors"])]:
            lowtide("run", file, "--inputs", "in.npz", "--outputs", "out.npz", *weights, *flags, cwd=tmp_path)
            expected = onnxruntime.InferenceSession(with_kernel(data).SerializeToString()).run(None, inputs)
            for name, array in zip("yz", expected, strict=True):
                np.testing.assert_allclose(np.load(tmp_path / "out.npz")[name], array, atol=1e-4 * abs(array).max())


def test_a_long_run_shows_a_bar_on_a_terminal(tmp_path):
    graph = tmp_path / "g.ron"
    graph.write_text(
        '(inputs: [(name: "x", type: "f32[99999]")], nodes: [(op: "Sin", in: ["x"], out: ["y"])], outputs: ["y"])'
    )
    ours, theirs = pty.openpty()
    command = [os.environ["LOWTIDE_BIN"], "run", graph, "--runs", "100000"]
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env={"TERM": "xterm"}) as process:
        os.close(theirs)
        try:
            shown = b""
            while b"%" not in shown:
                shown += os.read(ours, 4096)
        finally:
            process.kill()
            os.close(ours)
    assert b"run [" in shown
