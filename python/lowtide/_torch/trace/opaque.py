"""Keeps an op from outside ATen in its graph though its backward pass cannot be traced, as when that reads data.

That backward pass becomes one op, `lowtide::backward`, which has autograd run it in eager mode.
"""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from .. import private
from . import nodes

_OPERAND = ...

# An op takes no functions, so `lowtide::backward` is given a key to these: an op, and its arguments but for tensors.
_calls: dict[str, tuple[Any, Any]] = {}


def hide_backward_passes(module: GraphModule) -> bool:
    """Edits a graph of Dynamo's. Returns whether it had such ops."""
    found = [node for node in module.graph.nodes if private.is_foreign_function(node.target) and _can_hide(node)]
    for node in found:
        operands, arguments = nodes.operands(node), map_arg((node.args, node.kwargs), lambda _: _OPERAND)
        key = f"{node.target}{arguments}"
        _calls[key] = node.target, arguments
        node.target, node.args, node.kwargs = _hidden, (key, *operands), {}
    module.recompile()
    return bool(found)


def _can_hide(node: Node) -> bool:
    """Whether it takes and gives only tensors, and has a backward pass."""
    results = nodes.members(node.meta.get("example_value"))
    values = [*results, *(operand.meta.get("example_value") for operand in nodes.operands(node))]
    return all(isinstance(value, Tensor) for value in values) and any(result.requires_grad for result in results)


def _hidden(key: str, *operands: Tensor) -> Any:
    return _Hidden.apply(key, *operands)


def _call(key: str, operands: Any) -> Any:
    op, arguments = _calls[key]
    supply = iter(operands)
    args, kwargs = map_aggregate(arguments, lambda item: next(supply) if item is _OPERAND else item)
    return op(*args, **kwargs)


class _Hidden(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, key: str, *operands: Tensor) -> Any:
        given = _call(key, operands)
        ctx.key = key
        ctx.save_for_backward(*operands, *nodes.members(given))
        return tuple(given) if isinstance(given, list) else given

    @staticmethod
    def backward(ctx: Any, *tangents: Tensor) -> tuple[Tensor | None, ...]:
        wanted = list(ctx.needs_input_grad[1:])
        operands, results = ctx.saved_tensors[: len(wanted)], ctx.saved_tensors[len(wanted) :]
        gradients = iter(_backward(ctx.key, list(operands), wanted, list(results), list(tangents)))
        return None, *(next(gradients) if is_wanted else None for is_wanted in wanted)


@torch.library.custom_op("lowtide::backward", mutates_args=())
def _backward(
    key: str, operands: list[Tensor], wanted: list[bool], results: list[Tensor], tangents: list[Tensor]
) -> list[Tensor]:
    leaves = [operand.detach().requires_grad_(is_wanted) for operand, is_wanted in zip(operands, wanted, strict=True)]
    trained = [leaf for leaf in leaves if leaf.requires_grad]
    with private.with_autograd():
        # Autograd must see the call again, but the kernel need not run.
        with private.Answering(_calls[key][0], [result.detach() for result in results]):
            again = nodes.members(_call(key, leaves))
        pairs = [(result, tangent) for result, tangent in zip(again, tangents, strict=True) if result.requires_grad]
        outputs, given = zip(*pairs, strict=True)
        gradients = torch.autograd.grad(outputs, trained, given, materialize_grads=True)

    # The trace was promised new tensors that are laid out as the operands are.
    taken = {private.storage_id(tensor.untyped_storage()) for tensor in (*operands, *results, *tangents)}
    fresh = []
    for leaf, gradient in zip(trained, gradients, strict=True):
        is_shared = private.storage_id(gradient.untyped_storage()) in taken
        if (
            is_shared
            or gradient.storage_offset()
            or gradient.stride() != torch.empty_like(leaf, device="meta").stride()
        ):
            gradient = torch.empty_like(leaf).copy_(gradient)
        taken.add(private.storage_id(gradient.untyped_storage()))
        fresh.append(gradient.detach())
    return fresh


@_backward.register_fake
def _(key: str, operands: list[Tensor], wanted: list[bool], *_: Any) -> list[Tensor]:
    return [torch.empty_like(operand) for operand, is_wanted in zip(operands, wanted, strict=True) if is_wanted]
