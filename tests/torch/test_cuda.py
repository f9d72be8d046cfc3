"""What can be told of CUDA without a GPU, from fake tensors. `bench/gpu_check.py` does the rest."""

import operator
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from lowtide._torch import private
from lowtide._torch.describe import made_up, probe
from lowtide._torch.describe.document import Use
from lowtide._torch.options import Options
from lowtide._torch.plan.search import Forms, Search
from lowtide._torch.run.program import Program
from lowtide._torch.trace import nodes
from lowtide._torch.trace.joint import Joint
from lowtide._torch.trace.sizes import Sizes

aten = torch.ops.aten

FIXED = Sizes({})


def joint_of(module):
    for node in module.graph.nodes:
        node.meta["desc"] = [] if node.op == "output" else node.name
    count = len(list(module.graph.find_nodes(op="placeholder")))
    return Joint.of(module, count, len(module.graph.output_node().args[0]))


def traced(function, *inputs, device="cuda"):
    """Each input is a shape and an element type."""
    with FakeTensorMode():
        fakes = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in inputs]
        return joint_of(make_fx(lambda *given: [function(*given)])(*fakes))


def operands_of(node):
    return [nodes.results(operand)[0] for operand in nodes.operands(node)]


@pytest.fixture(autouse=True)
def fresh_probes(monkeypatch):
    monkeypatch.setattr(probe, "_known", {})


def test_the_seeds_of_efficient_attention_are_made_up_on_the_host():
    def attention(x):
        out, sums, seed, offset = aten._scaled_dot_product_efficient_attention(x, x, x, None, True, 0.1)
        wanted = [True, True, True, False]
        return aten._scaled_dot_product_efficient_attention_backward(
            x, x, x, x, None, out, sums, seed, offset, 0.1, wanted
        )[0]

    node = traced(attention, ((2, 2, 32, 8), torch.float16)).calls[-1]
    devices = [made_up.as_read(node, item, nodes.layout(item)).device.type for item in nodes.operands(node)]
    assert {like.device.type for like in operands_of(node)} == {"cuda"}
    assert made_up.is_valid(node) and devices == ["cuda"] * 6 + ["cpu"] * 2


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (aten.masked_scatter, [((64,), torch.float32), ((64,), torch.bool), ((3,), torch.float32)]),
        (aten.linalg_lu_solve, [((4, 4), torch.float32), ((4,), torch.int32), ((4, 2), torch.float32)]),
        (aten.remainder, [((4,), torch.int64), ((4,), torch.int64)]),
    ],
)
def test_kernels_that_check_their_operands_accept_the_made_up_ones(function, inputs):
    (node,) = traced(function, *inputs, device="cpu").calls
    nodes.call(node, made_up.operands(node, operands_of(node)), FIXED)


def test_a_kernel_that_might_assert_is_not_tried_on_a_gpu(monkeypatch):
    tried = []
    monkeypatch.setattr(probe._Trial, "_measure", lambda trial: tried.append(trial.node) or probe.Kernel())
    (node,) = traced(lambda n: aten.repeat_interleave(n, output_size=9), ((4,), torch.int64)).calls
    assert probe.kernel(node, FIXED, 1e9).workspace == 32 and not tried


def test_a_probe_that_fails_gives_an_estimate():
    (node,) = traced(torch.sin, ((4,), torch.float32), device="cuda:7").calls
    assert probe.kernel(node, FIXED, 1e9) == probe.Kernel(16)


def test_a_gpus_kernel_is_warmed_up_and_measured_on_the_callers_thread(monkeypatch):
    import threading

    threads, levels = [], iter([5000, 1000])
    (node,) = traced(lambda x: x.cumsum(0), ((4,), torch.float32)).calls
    monkeypatch.setattr(made_up, "operands", lambda *_: [])
    monkeypatch.setattr(nodes, "call", lambda *_: [threads.append(threading.current_thread())])
    counters = {"max_memory_allocated": lambda _: next(levels), "memory_allocated": lambda _: next(levels)}
    monkeypatch.setattr(torch, "accelerator", SimpleNamespace(reset_peak_memory_stats=lambda _: None, **counters))
    assert probe.kernel(node, FIXED, 1e9).workspace == 4000 and threads == [threading.current_thread()] * 2


def test_a_kernel_may_give_its_results_by_name_as_tritons_do():
    def kernel(*, kwargs):
        return {"first": kwargs["x"] + 1, "second": kwargs["x"] * 3}

    graph, x = Graph(), torch.ones(4)
    given = graph.placeholder("x")
    call = graph.call_function(kernel, (), {"kwargs": {"x": given}})
    second = graph.call_function(operator.getitem, (call, "second"))
    graph.output([second])
    given.meta["val"], call.meta["val"], second.meta["val"] = x, kernel(kwargs={"x": x}), x
    attempt = Search(Forms(joint_of(GraphModule({}, graph)), ()), Use(), FIXED, Options(), None).aiming_at(None)
    assert Program(attempt.description, attempt.planned, None).forward([x], FIXED)[0][0].tolist() == [3] * 4


def test_launches_cost_more_on_a_gpu_so_it_gets_fewer_chunks(monkeypatch):
    monkeypatch.setattr(probe._Trial, "run", lambda _: probe.Kernel())
    peaks = {}
    for device in "cpu", "cuda":
        shapes = ((65536, 64), torch.float32), ((64, 4096), torch.float32)
        joint = traced(lambda x, w: (x @ w).softmax(-1).sin().sum(-1), *shapes, device=device)
        attempt = Search(Forms(joint, ()), Use(), FIXED, Options(), None).aiming_at(None)
        assert attempt.is_chunked
        peaks[device] = attempt.peak
    assert peaks["cuda"] > 10 * peaks["cpu"]


def test_exact_keeps_cudnns_batch_norm():
    def ops(is_exact):
        def norm(x, w):
            return aten.cudnn_batch_norm(x, w, w, None, None, True, 0.1, 1e-5)[0]

        with private.eager_kernels(is_exact), torch._dispatch.python.enable_python_dispatcher():
            joint = traced(norm, ((2, 3, 4, 4), torch.float32), ((3,), torch.float32))
        return {nodes.family(node) for node in joint.calls}

    assert aten.cudnn_batch_norm in ops(True) - ops(False)
