"""What the backend takes from PyTorch's private parts is all in one file, and is as that file expects."""

import ast
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from lowtide._torch import private


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_no_other_file_has_a_private_name():
    found = []
    for path in set(Path(private.__file__).parent.rglob("*.py")) - {Path(private.__file__)}:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Attribute) and is_private(node.attr):
                # The names of ATen's ops are public, with or without an underscore.
                found += [(path.name, node.attr)] * (ast.unparse(node.value) not in ("self", "aten"))
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                names = [*node.module.split("."), *(alias.name for alias in node.names)]
                found += [(path.name, name) for name in names if is_private(name)]
    assert found == []


def test_every_dotted_name_in_it_exists():
    tree = ast.parse(Path(private.__file__).read_text("utf-8"))
    names = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    for name in names:
        if name.startswith("torch.") and name.replace(".", "").isidentifier():
            eval(name)
    assert private.LETS_GO_OF_TANGENTS


def test_what_is_read_with_a_default_is_there():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.count, self.scale = nn.Linear(4, 4), nn.Buffer(torch.zeros(1)), 0.5

        def forward(self, x):
            self.count.add_(1)
            y = checkpoint(self.inner, x * self.scale, use_reentrant=False)
            torch._dynamo.graph_break()
            return y.sum()

    breaks, floats, joints = [], [], []

    def partition(module, *args, **kwargs):
        joints.append(module)
        assert len(private.updated_inputs(module)) == len(private.written_inputs(module)) == (len(joints) == 1)
        if len(joints) == 1:
            forward = [node for node in module.graph.nodes if private.is_forward(node)]
            backward = [node for node in module.graph.nodes if node.target is torch.ops.aten.mm.default]
            assert any(private.checkpoint_of(node) is not None for node in forward)
            assert backward and not any(map(private.is_forward, backward))
            assert all("inner" in private.module_path(node) for node in backward)
        return torch._functorch.partitioners.default_partition(module, *args, **kwargs)

    def backend(module, inputs):
        breaks.append(private.ends_at_graph_break(module))
        with private.fixed_floats(module, lambda name, value: not floats.append(value)):
            return private.trace(module, inputs, partition_fn=partition, fw_compiler=lambda graph, _: graph)

    torch.compile(Model(), backend=backend, dynamic=True)(torch.randn(3, 4)).backward()
    assert breaks == [True, False] and floats == [0.5]


def test_autograd_shows_what_it_saves():
    x = torch.randn(4, requires_grad=True)
    y = x.exp()
    before = private.holders(y.untyped_storage())
    assert [item.data_ptr() for item in private.saved_by(y.grad_fn)] == [y.data_ptr()]
    view = y.detach()
    assert private.holders(view.untyped_storage()) == before + 1
    assert not private.is_in_checkpoint() and not private.is_in_backward()
    seen = []
    x.register_hook(lambda _: seen.append(private.is_in_backward()))
    checkpoint(lambda x: seen.append(private.is_in_checkpoint()) or x + 1, x, use_reentrant=False).sum().backward()
    assert seen == [True, True]


def test_kernels_are_put_back_after_tracing():
    op = torch.ops.aten.cudnn_batch_norm.default
    before = dict(op.py_kernels)
    with private.eager_kernels(is_exact=True):
        assert op.py_kernels != before
    assert op.py_kernels == before


@pytest.mark.parametrize("mode", ["linear", "bilinear", "bicubic", "trilinear", "nearest", "nearest-exact"])
def test_upsampling_is_traced_with_the_layouts_that_it_gives(mode):
    def strides(x):
        y = nn.functional.interpolate(x.requires_grad_(), scale_factor=2, mode=mode)
        return y.stride(), torch.autograd.grad(y, x, torch.ones_like(y))[0].stride()

    for rank in {"linear": [3], "bilinear": [4], "bicubic": [4], "trilinear": [5]}.get(mode, [3, 4, 5]):
        for x in torch.ones([3] * rank), torch.ones([3] * rank).movedim(-1, 1):
            dispatcher = torch._dispatch.python.enable_python_dispatcher()
            with private.eager_kernels(False), dispatcher, torch._subclasses.FakeTensorMode() as fake:
                traced = strides(fake.from_tensor(x))
            assert traced == strides(x)
