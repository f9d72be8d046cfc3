"""`.tflite` files in the stock TFLite Micro interpreter: the same bytes come out, in the arena that was predicted."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from micro.builder import VALID, Builder, fields
from micro.interpreter import loads, macs, op_name, outputs, runtime, sample, schema, smallest_arena, unpack
from micro.networks import network

FIRST, _, END = os.environ.get("LOWTIDE_SEEDS", "0..30").rpartition("..")
SEEDS = range(int(FIRST or 0), int(END))
HOST = "tflite-micro{device=host}"
STRIPES = "tflite-micro{device=host,loops=false}"


@pytest.fixture
def plan(lowtide, tmp_path):
    """Gives the planned model and the report."""

    def run(model, *flags, target=HOST, status=0):
        given, planned = tmp_path / "given.tflite", tmp_path / "planned.tflite"
        given.write_bytes(model)
        done = lowtide("opt", given, "-o", planned, "--target", target, "--format=json", *flags, status=status)
        return planned.read_bytes(), json.loads(done.stdout)

    return run


def real_arena(model, predicted):
    real = smallest_arena(model, predicted)
    assert real <= predicted <= max(1.03 * real, real + 512)
    return real


def assert_sound(model, planned, report):
    """Gives the real arena before and after."""
    before = real_arena(model, report["before"]["resident_bytes"])
    after = real_arena(planned, report["after"]["resident_bytes"])
    assert after <= before
    assert outputs(planned, after) == outputs(model)
    return before, after


def ops_of(data):
    model = unpack(data)
    return [op_name(model, operator) for graph in model.subgraphs for operator in graph.operators]


def bottlenecks(dtype="int8"):
    b = Builder(dtype)
    x = b.conv(b.input(b.activation([1, 61, 45, 3])), 8, (3, 3))
    for stride in (2, 1):
        y = b.conv(b.conv(b.conv(x, 32), 0, (3, 3), (stride, stride)), 8)
        x = b.binary("ADD", x, y) if stride == 1 else y
    b.graph.outputs.append(x)
    return b


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", [HOST, STRIPES])
def test_seeded_networks_give_the_same_feature_maps(plan, seed, target):
    model = network(seed)
    assert len(set(outputs(model)[-1])) > 16, "the network has lost its signal"
    planned, report = plan(model, "--max-overhead=60%", target=target)
    assert_sound(model, planned, report)
    assert report["check"]["results"] == "proved"
    assert target == HOST or "WHILE" not in ops_of(planned)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
@pytest.mark.parametrize(("target", "share", "op"), [(HOST, 0.3, "WHILE"), (STRIPES, 0.55, "CONCATENATION")])
def test_a_budget_is_on_the_whole_arena(plan, dtype, target, share, op):
    model = bottlenecks(dtype).pack()
    budget = int(share * smallest_arena(model)) // 16 * 16
    planned, report = plan(model, f"--budget={budget}", target=target)
    assert loads(planned, budget)
    assert_sound(model, planned, report)
    assert op in ops_of(planned)
    assert macs(planned) / macs(model) == pytest.approx(report["after"]["cost"] / report["before"]["cost"], abs=0.03)


def test_a_budget_that_only_the_tensors_would_meet_is_missed(plan):
    model = bottlenecks().pack()
    _, report = plan(model, "--budget=1", status=1)
    plan(model, f"--budget={report['after']['arena_bytes']}", status=1)


def test_a_result_grows_into_its_operand(plan):
    b = Builder()
    b.graph.outputs.append(b.conv(b.input(b.activation([1, 96, 64, 16])), 16, (3, 3)))
    model = b.pack()
    _, after = assert_sound(model, *plan(model))
    assert after < 1.15 * 96 * 64 * 16


def test_a_planned_file_is_read_with_its_plan(plan):
    model = bottlenecks().pack()
    once, first = plan(model)
    twice, second = plan(once)
    assert second["before"]["resident_bytes"] == first["after"]["resident_bytes"]
    assert_sound(once, twice, second)


def test_a_plan_can_be_stored_as_text_on_the_way(plan, lowtide, tmp_path):
    model = bottlenecks().pack()
    direct, _ = plan(model)
    lowtide("opt", "given.tflite", "--target", HOST, "-o", "planned.ron", cwd=tmp_path)
    lowtide("opt", "planned.ron", "--target", HOST, "-p", "", "-o", "again.tflite", cwd=tmp_path)
    assert (tmp_path / "again.tflite").read_bytes() == direct


def stateful():
    """A wide layer, then a branch and a resource variable, with names, a signature and metadata."""
    b = Builder("float32")
    x = b.input(b.activation([1, 40, 24, 2]))
    y = b.conv(b.conv(x, 32, (3, 3)), 2, (3, 3), (4, 4), VALID)
    shape = b.shape(y)
    chosen = b.op(
        "IF", [b.constant([True], "bool"), y], b.activation(shape), "If", thenSubgraphIndex=1, elseSubgraphIndex=2
    )
    handle = b.tensor([], "int32")
    b.graph.tensors[handle].type = schema.TensorType.RESOURCE
    b.op("VAR_HANDLE", [], handle, "VarHandle", container="", sharedName="total")
    total = b.binary("ADD", b.op("READ_VARIABLE", [handle], b.activation(shape)), chosen)
    b.op("ASSIGN_VARIABLE", [handle, total], 0)
    b.graph.operators[-1].outputs = []
    b.graph.outputs.append(total)
    b.graph.name = "main"
    for name in ("ADD", "MUL"):
        b.subgraph().name = name
        operand = b.input(b.activation(shape))
        b.graph.outputs.append(b.binary(name, b.binary(name, operand, operand), operand))
    ends = {"inputs": [fields("TensorMap", name="image", tensorIndex=x)]}
    ends["outputs"] = [fields("TensorMap", name="total", tensorIndex=total)]
    b.model.signatureDefs = [fields("SignatureDef", signatureKey="serve", **ends)]
    b.model.metadata = [fields("Metadata", name="owner", buffer=b.buffer("Zoë".encode()))]
    b.model.description = "a test"
    return b


def test_subgraphs_variables_signatures_and_metadata_pass_through(plan):
    model = stateful().pack()
    planned, report = plan(model, "--max-overhead=50%")
    before, after = assert_sound(model, planned, report)
    assert after < before / 2
    old, new = unpack(model), unpack(planned)
    assert [graph.name for graph in new.subgraphs[:3]] == [b"main", b"ADD", b"MUL"]
    assert new.description == b"a test"
    assert bytes(new.buffers[new.metadata[0].buffer].data).decode() == "Zoë"
    for side in ("inputs", "outputs"):
        [was], [entry] = (getattr(model.signatureDefs[0], side) for model in (old, new))
        assert [entry.tensorIndex] == getattr(new.subgraphs[0], side).tolist()
        assert entry.name == was.name
        assert new.subgraphs[0].tensors[entry.tensorIndex].name == old.subgraphs[0].tensors[was.tensorIndex].name


def plain(table):
    """A table as lists and dictionaries, which compare by value."""
    if isinstance(table, list | np.ndarray):
        return [plain(item) for item in table]
    return {name: plain(value) for name, value in vars(table).items()} if hasattr(table, "__dict__") else table


def resolved(data):
    """A model with buffers and op codes in the place of their numbers, which may change."""
    model = plain(unpack(data))
    buffers, codes = model.pop("buffers"), model.pop("operatorCodes")
    for graph in model["subgraphs"]:
        for operator in graph["operators"]:
            operator["opcodeIndex"] = codes[operator["opcodeIndex"]]
        for tensor in graph["tensors"]:
            tensor["buffer"] = buffers[tensor["buffer"]]
    for entry in model["metadata"]:
        entry["buffer"] = buffers[entry["buffer"]]
    return model


def test_converting_changes_nothing_even_of_ops_that_are_unknown(plan):
    b = stateful()
    b.graph = b.model.subgraphs[0]
    x = b.graph.outputs[0]
    state = b.tensor([4], "float32", isVariable=True, shapeSignature=[-1])
    b.op("CUSTOM", [x, -1, state], b.activation([3]))
    b.model.operatorCodes[-1].customCode = "Mine"
    b.model.operatorCodes[-1].version = 3
    b.graph.operators[-1].customOptions = [1, 2, 3]
    b.graph.operators[-1].intermediates = [b.tensor([0], "int8")]
    b.op("BUCKETIZE", [x], b.activation([3]), "Bucketize", boundaries=[0.5, 1.5])
    b.op("RANDOM_UNIFORM", [x], b.activation([3]), "Random", seed=-(2**40), seed2=7)
    b.op("FAKE_QUANT", [x], b.activation([3]), "FakeQuant", min=-1.5, numBits=4, narrowRange=True)
    b.model.operatorCodes[-1].builtinCode = 999
    b.model.operatorCodes[-1].deprecatedBuiltinCode = 127
    b.tensor([2], "int16")
    model = b.pack()
    converted, report = plan(model, "-p", "")
    assert resolved(converted) == resolved(model)
    assert any("does not know" in line and "Mine" in line for line in report["instructions"])


def test_weights_are_aligned_in_the_file(plan):
    planned, _ = plan(bottlenecks().pack())
    start = np.frombuffer(planned, np.uint8).ctypes.data
    buffers = [buffer.data for buffer in unpack(planned).buffers if buffer.data is not None]
    assert buffers
    assert all((data.ctypes.data - start) % 16 == 0 for data in buffers)


def test_the_report_lists_each_op_to_register(plan):
    planned, report = plan(bottlenecks().pack())
    calls = [line for line in report["instructions"] if line.startswith("resolver.")]
    assert len(calls) == len(set(ops_of(planned)))
    assert {"resolver.AddDepthwiseConv2D();", "resolver.AddDynamicUpdateSlice();"} <= set(calls)
    assert f"tensor_arena[{report['after']['resident_bytes']}]" in report["instructions"][0]
    assert any(f"{len(planned)} bytes of flash" in line for line in report["instructions"])


@pytest.mark.parametrize("suffix", ["c", "cc"])
def test_a_c_array_compiles_to_the_model(plan, lowtide, tmp_path, suffix):
    planned, _ = plan(bottlenecks().pack())
    lowtide("opt", "given.tflite", "--target", HOST, "-o", f"my-model.{suffix}", cwd=tmp_path)
    (tmp_path / "main.c").write_text(
        "#include <stdio.h>\n"
        "extern const unsigned char g_my_model[];\nextern const unsigned int g_my_model_len;\n"
        "int main(void) { fwrite(g_my_model, 1, g_my_model_len, stdout); return (size_t)g_my_model % 16; }\n"
    )
    subprocess.run(["cc", "main.c", f"my-model.{suffix}", "-o", "dump"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "dump"], capture_output=True, check=True).stdout == planned


@pytest.mark.parametrize("flags", [(), ("--skip=chunk",), ("--passes=dce",)])
def test_a_kept_input_gives_the_same_outputs_again(plan, flags):
    b = bottlenecks()
    b.graph.outputs[0] = b.mean(b.graph.outputs[0], [1, 2])
    planned, report = plan(b.pack(), "--keep-inputs", *flags)
    interpreter = runtime.Interpreter.from_bytes(planned, arena_size=report["after"]["resident_bytes"])
    interpreter.set_input(sample([1, 61, 45, 3], np.int8, np.random.default_rng(0), 8), 0)
    for _ in range(2):
        interpreter.invoke()
        assert interpreter.get_output(0).tobytes() == outputs(b.pack())[0]


def test_a_result_that_is_planned_again_does_not_grow(plan):
    camera = Path(__file__).parents[2] / "examples" / "camera.tflite"
    once, _ = plan(camera.read_bytes(), "--max-overhead=25%", target=STRIPES)
    _, report = plan(once, "--budget=100%")
    assert report["after"]["resident_bytes"] <= report["before"]["resident_bytes"]


def test_a_value_may_be_joined_with_itself(plan):
    b = Builder("int8")
    y = b.conv(b.input(b.activation([1, 16, 16, 3])), 8, (3, 3))
    both = b.op("CONCATENATION", [y, y], b.activation([1, 32, 16, 8], like=y), "Concatenation", axis=1)
    b.graph.outputs.append(b.conv(both, 2))
    assert_sound(b.pack(), *plan(b.pack(), "--skip=chunk"))


def test_regions_are_written_without_a_plan_too(plan):
    model = bottlenecks().pack()
    planned, _ = plan(model, "--passes=chunk", "--max-overhead=60%")
    assert "WHILE" in ops_of(planned)
    assert outputs(planned) == outputs(model)


def product(b, x, adj_x, adj_y):
    return b.op("BATCH_MATMUL", [x, x], b.activation(b.shape(x)), "BatchMatMul", adjX=adj_x, adjY=adj_y)


def lookup(b, x):
    return b.op("EMBEDDING_LOOKUP", [b.constant([1, 0]), x], b.activation(b.shape(x), like=x))


def all_positive(b, x):
    signs = b.op("GREATER", [x, b.constant([0], "float32")], b.tensor(b.shape(x), "bool"))
    b.graph.outputs.append(b.op("REDUCE_ALL", [signs, b.constant([1, 2])], b.tensor([2], "bool"), "Reducer"))
    return b.binary("ADD", x, x)


@pytest.mark.parametrize(
    ("dtype", "layer"),
    [
        ("float32", lambda b, x: b.op("ADD_N", [x] * 5, b.activation(b.shape(x)))),
        ("int8", lambda b, x: b.op("ADD_N", [x] * 3, b.activation(b.shape(x)))),
        ("float32", lambda b, x: product(b, x, False, False)),
        ("int8", lambda b, x: product(b, x, True, False)),
        ("int8", lambda b, x: product(b, x, False, True)),
        ("int16", lambda b, x: product(b, x, True, True)),
        ("int8", lookup),
        ("float32", all_positive),
    ],
)
def test_the_needs_of_rarer_ops_are_known(plan, dtype, layer):
    b = Builder(dtype)
    x = b.input(b.activation([2, 24, 24]))
    # With this many, a few bytes too few for each exceed the margin.
    for _ in range(12):
        x = layer(b, x)
    b.graph.outputs.append(x)
    planned, report = plan(b.pack())
    assert_sound(b.pack(), planned, report)
    assert not any("does not know" in line for line in report["instructions"])


@pytest.mark.parametrize(
    ("dtype", "filter_type", "filter_shape", "scratch"),
    [
        ("int8", "INT8", [32, 3, 3, 8], [1152, 1152]),
        ("int8", "INT8", [32, 1, 1, 8], [128, 128]),
        ("int8", "INT8", [32, 1, 1, 32], [0, 0]),
        ("int8", "INT8", [1, 3, 3, 32], [0, 4464]),
        ("int8", "INT4", [1, 3, 3, 32], [576, 4464]),
        ("int16", "INT8", [1, 3, 3, 32], [0, 0]),
    ],
)
def test_a_convolution_has_the_scratch_that_cmsis_asks_for(plan, dtype, filter_type, filter_shape, scratch):
    """The package has no such kernels, so the sizes are those of the source of CMSIS-NN."""
    b = Builder(dtype)
    x = b.input(b.activation([1, 8, 8, 32]))
    is_depthwise = filter_shape[0] == 1
    b.graph.outputs.append(b.conv(x, 0 if is_depthwise else 32, filter_shape[1:3]))
    weights = b.graph.tensors[b.graph.operators[0].inputs[1]]
    weights.shape, weights.type = filter_shape, getattr(schema.TensorType, filter_type)
    weights.buffer = b.buffer(bytes(int(np.prod(filter_shape)) // (2 if filter_type == "INT4" else 1)))
    for device, expected in zip(["cortex-m4", "cortex-m55"], scratch, strict=True):
        _, report = plan(b.pack(), "-p", "", target=f"tflite-micro{{device={device}}}")
        assert report["before"]["peak_memory_usage"] == 2 * 8 * 8 * 32 * np.dtype(dtype).itemsize + expected
