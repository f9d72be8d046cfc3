"""What the nodes of a traced graph are: their results, storage, randomness and cost."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils.flop_counter import flop_registry

from .._binary import LowtideError
from .layout import Layout, Results

aten = torch.ops.aten

# What moving a byte costs, and drawing a random number, in FLOPs.
_FLOPS_PER_BYTE = 10
_FLOPS_PER_DRAW = 500

# They return their operand's bytes, though their schemas do not say so.
_UNDECLARED_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)

# They update running statistics, though their schemas do not say so.
_UNDECLARED_WRITERS = (
    *(aten.miopen_batch_norm, aten.batch_norm_update_stats),
    *(aten.batch_norm_gather_stats, aten.batch_norm_gather_stats_with_counts),
)

# The FLOPs of kernels that PyTorch's counter lacks: the slots of the query and the key, and the products made.
_ATTENTION = {
    aten._scaled_dot_product_flash_attention_for_cpu: (0, 1, 2),
    aten._scaled_dot_product_flash_attention_for_cpu_backward: (1, 2, 5),
}


def annotate(graph: Graph) -> None:
    """Notes each node's results as layouts, which are all that later stages read."""
    for node in graph.nodes:
        value = node.meta.get("val")
        values = members(value)
        if any(isinstance(item, torch.Tensor) and item.layout != torch.strided for item in values):
            raise LowtideError(f"`{node.name}` is a sparse tensor, whose size cannot be planned")
        node.meta["results"], node.meta["is_tuple"] = tuple(map(Layout.of, values)), isinstance(value, list | tuple)


def members(result: Any) -> Sequence[Any]:
    return result if isinstance(result, list | tuple) else (result,)


def add(graph: Graph, target: Callable[..., Any], args: tuple[Any, ...], result: Layout, **kwargs: Any) -> Node:
    node = graph.call_function(target, args, kwargs)
    node.meta["results"], node.meta["is_tuple"] = (result,), False
    return node


def results(node: Node) -> Results:
    return node.meta["results"]


def layout(node: Node) -> Layout:
    """The layout of a node's first result, which must be a tensor."""
    first = results(node)[0]
    assert first is not None
    return first


def operands(node: Node) -> list[Node]:
    """The nodes among the arguments, repeats included."""
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return found


def tensors(node: Node) -> list[Layout | None]:
    """The operands and then the results."""
    return [*(results(operand)[0] for operand in operands(node)), *results(node)]


def bind(node: Node, values: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments, with a value in the place of each operand."""
    supply = iter(values)
    return map_arg((node.args, node.kwargs), lambda _: next(supply))


def call(node: Node, values: Sequence[Any]) -> Sequence[Any]:
    args, kwargs = bind(node, values)
    return members(node.target(*args, **kwargs))


def argument(node: Node, name: str) -> Any:
    """An argument by its name in the op's schema, or None if there is none."""
    for position, declared in enumerate(node.target._schema.arguments):
        if declared.name == name:
            return node.args[position] if position < len(node.args) else node.kwargs.get(name, declared.default_value)
    return None


def family(node: Node) -> Any:
    """The op without its overload."""
    return getattr(node.target, "overloadpacket", node.target)


def has_tag(node: Node, tag: torch.Tag) -> bool:
    return tag in getattr(node.target, "tags", ())


def is_member(node: Node) -> bool:
    """Whether it picks one result of a tuple."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    if is_member(node):
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or family(node) in _UNDECLARED_VIEWS


def owner(node: Node) -> Node:
    """The value in whose storage a value lies."""
    while is_view(node):
        node = node.args[0]
    return node


def is_pure(node: Node) -> bool:
    """Whether it may be moved, repeated and tried on made-up data. Of other people's ops, nothing is assumed."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.target in (copy_as, zeros_as)
    is_check = not node.target._schema.returns
    has_state = family(node) in _UNDECLARED_WRITERS or argument(node, "generator") or argument(node, "dropout_state")
    return node.target.namespace in ("aten", "prims") and not is_check and not has_state


def is_random(node: Node) -> bool:
    # Fused attention has the tag even when its dropout is off.
    return has_tag(node, torch.Tag.nondeterministic_seeded) and is_pure(node) and argument(node, "dropout_p") != 0


def has_effect(node: Node) -> bool:
    """Whether it may do more than give its results, if only to move a generator on."""
    return is_random(node) or not is_pure(node)


def cost(node: Node) -> int:
    """An estimate in FLOPs of the arithmetic and the memory traffic."""
    if is_view(node):
        return 0
    read = [item for operand in operands(node) for item in results(operand) if item]
    written = [item for item in results(node) if item]
    traffic = sum(min(item.count, item.span) * item.dtype.itemsize for item in read + written)
    draws = written[0].count if is_random(node) else 0
    return _flops(node) + _FLOPS_PER_BYTE * traffic + _FLOPS_PER_DRAW * draws


def _flops(node: Node) -> int:
    if family(node) in _ATTENTION:
        query, key, products = _ATTENTION[family(node)]
        return 2 * products * layout(node.args[query]).count * layout(node.args[key]).shape[-2]
    if family(node) not in flop_registry or not is_pure(node):
        return 0

    def hollow(of: Node) -> Any:
        tensors = [item and torch.empty(item.shape, device="meta") for item in results(of)]
        return tensors if of.meta["is_tuple"] else tensors[0]

    args, kwargs = map_arg((node.args, node.kwargs), hollow)
    return math.ceil(flop_registry[family(node)](*args, **kwargs, out_val=hollow(node)))


def copy_as(source: torch.Tensor, like: Layout) -> torch.Tensor:
    return like.empty().copy_(source)


def zeros_as(like: Layout) -> torch.Tensor:
    return torch.zeros(like.span, dtype=like.dtype, device=like.device).as_strided(like.shape, like.strides)
