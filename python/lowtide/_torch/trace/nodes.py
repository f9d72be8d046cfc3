"""What the nodes of a traced graph are: their results, storage, effects and origin."""

import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate, map_arg

from .. import private
from .layout import Layout, Results
from .sizes import Size, Sizes

aten = torch.ops.aten

# They return their operand's bytes, though their schemas do not say so.
_UNDECLARED_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)

# They update running statistics, though their schemas do not say so.
_UNDECLARED_WRITERS = (
    *(aten.cudnn_batch_norm, aten.miopen_batch_norm, aten.batch_norm_update_stats),
    *(aten.batch_norm_gather_stats, aten.batch_norm_gather_stats_with_counts),
)

# The words with which Dynamo spells its way from one module to the next.
_NOT_MODULES = ("L", "G", "getattr", "__dict__", "_modules", "_orig_mod")

_TORCH = str(Path(torch.__file__).parent)


def members(result: Any) -> Sequence[Any]:
    """A Triton kernel gives its results by name."""
    if isinstance(result, dict):
        return list(result.values())
    return result if isinstance(result, list | tuple) else (result,)


def add(graph: Graph, target: Callable[..., Any], args: tuple[Any, ...], result: Layout, **kwargs: Any) -> Node:
    """A new node, which comes from the same line of the model as its first operand."""
    node = graph.call_function(target, args, kwargs)
    node.meta["results"], node.meta["is_tuple"] = (result,), False
    for operand in node.all_input_nodes[:1]:
        node.meta["origin"] = operand.meta.get("origin", {})
    return node


def origin(node: Node) -> dict[str, str]:
    """A node's module and source line, as a graph file's `scope` and `location`."""
    found = {"scope": _scope(private.module_path(node) or ""), "location": _location(node.stack_trace or "")}
    return {key: text for key, text in found.items() if text}


@functools.lru_cache(4096)
def _scope(code: str) -> str:
    """`L['self']._modules['layers'][0]` is `layers.0`, as in `named_modules()`."""
    words = [word for word in re.findall(r"\w+", code) if word not in _NOT_MODULES]
    return ".".join(words[1:] if words[:1] in (["self"], ["fn"]) else words)


@functools.lru_cache(4096)
def _location(stack: str) -> str:
    """The innermost line that is not PyTorch's own."""
    frames = [frame for frame in re.findall(r'File "(.*)", line (\d+)', stack) if not frame[0].startswith(_TORCH)]
    return f"{Path(frames[-1][0]).name}:{frames[-1][1]}" if frames else ""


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


def bind(node: Node, values: Sequence[Any], sizes: Sizes) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments, with a value in the place of each operand and a number in that of each size."""
    supply = iter(values)

    def resolve(item: Any) -> Any:
        if isinstance(item, Node):
            return next(supply)
        if isinstance(item, Size):
            return sizes(item)
        return item.at(sizes) if isinstance(item, Layout) else item

    return map_aggregate((node.args, node.kwargs), resolve)


def call(node: Node, values: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
    args, kwargs = bind(node, values, sizes)
    return members(node.target(*args, **kwargs))


@functools.cache
def parameters(op: Any) -> dict[str, tuple[int, Any]]:
    """The position and the default of each argument in an op's schema."""
    declared = schema.arguments if (schema := private.schema(op)) else []
    return {item.name: (position, item.default_value) for position, item in enumerate(declared)}


def argument(node: Node, name: str) -> Any:
    """An argument by its name in the op's schema, or None if there is none."""
    if name not in parameters(node.target):
        return None
    position, default = parameters(node.target)[name]
    return node.args[position] if position < len(node.args) else node.kwargs.get(name, default)


def set_argument(node: Node, name: str, value: Any) -> None:
    position, _ = parameters(node.target)[name]
    if position < len(node.args):
        node.update_arg(position, value)
    else:
        node.update_kwarg(name, value)


def family(node: Node) -> Any:
    """The op without its overload."""
    return getattr(node.target, "overloadpacket", node.target)


def has_tag(node: Node, tag: torch.Tag) -> bool:
    return tag in getattr(node.target, "tags", ())


def is_member(node: Node) -> bool:
    """Whether it picks one result of a tuple."""
    return node.target is operator.getitem


def step_of(value: Node) -> Node:
    """The node that runs the kernel which gives a value."""
    return value.args[0] if is_member(value) else value


def is_view(node: Node) -> bool:
    if is_member(node):
        return is_view(node.args[0])
    return getattr(node.target, "is_view", False) or family(node) in _UNDECLARED_VIEWS


def owner(node: Node) -> Node:
    """The value in whose storage a value lies."""
    while is_view(node):
        node = node.args[0]
    return node


def fills_new_storage(value: Node) -> bool:
    """Whether it is the whole of a storage that a pure node has made."""
    whole = owner(value)
    return whole.op == "call_function" and is_pure(step_of(whole)) and layout(whole).nbytes == layout(value).nbytes


def is_pure(node: Node) -> bool:
    """Whether it may be moved, repeated and tried on made-up data. Of other people's ops, nothing is assumed."""
    if not private.schema(node.target):
        return node.target in (copy_as, zeros_as, row_numbers, spread)
    has_state = family(node) in _UNDECLARED_WRITERS or argument(node, "generator") or argument(node, "dropout_state")
    return _is_builtin_function(node.target) and not has_state


@functools.cache
def _is_builtin_function(op: Any) -> bool:
    """An op without results is a check."""
    return op.namespace in ("aten", "prims") and bool(private.schema(op).returns)


def must_run_once(node: Node) -> bool:
    """Whether even a whole second run of the forward pass would do harm: other ranks would not join a collective."""
    return family(node) in _UNDECLARED_WRITERS or "c10d" in getattr(node.target, "namespace", "")


def is_random(node: Node) -> bool:
    # Fused attention has the tag even when its dropout is off.
    return has_tag(node, torch.Tag.nondeterministic_seeded) and is_pure(node) and argument(node, "dropout_p") != 0


def has_effect(node: Node) -> bool:
    """Whether it may do more than give its results, if only to move a generator on."""
    return is_random(node) or not is_pure(node)


def copy_as(source: torch.Tensor, like: Layout) -> torch.Tensor:
    return like.empty().copy_(source)


def zeros_as(like: Layout) -> torch.Tensor:
    return torch.zeros(like.span, dtype=like.dtype, device=like.device).as_strided(like.shape, like.strides)


def row_numbers(tokens: Sequence[int], dim: int, start: int, length: int, step: int, like: Layout) -> torch.Tensor:
    """The positions of the tokens that a slice keeps."""
    numbers = torch.arange(math.prod(tokens), device=like.device).view(tokens)
    return aten.slice(numbers, dim, start, None, step).narrow(dim, 0, length).flatten().clone()


def spread(rows: torch.Tensor, axis: int, positions: torch.Tensor, like: Layout) -> torch.Tensor:
    """Zeros, but for these rows at these positions."""
    return zeros_as(like).index_copy_(axis, positions, rows)
