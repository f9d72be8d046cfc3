"""The axes along which a node can be computed chunk by chunk.

A tensor is cut only along its outermost axis in memory. A chunk is then laid out as the whole is, so that views stay
views and kernels take the same paths.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from ..trace import nodes
from ..trace.layout import Layout
from ..trace.nodes import aten
from ..trace.sizes import Length, Sizes, hint
from . import in_place

REDUCE_NONE, REDUCE_MEAN, REDUCE_SUM = range(3)

Cut = list[int | None]
"""The axis of each operand and then of each result. None leaves an operand whole, and sums a result."""

Shape = tuple[Length, ...]

LOSSES = (aten.nll_loss_forward, aten.nll_loss2d_forward)
_LOSS_GRADIENTS = (aten.nll_loss_backward, aten.nll_loss2d_backward)

_PRODUCTS: dict[Any, list[Cut]] = {aten.mm: [[0, None, 0], [1, 0, None], [None, 1, 1]], aten.bmm: [[0, 0, 0]]}

# They work along the axes in their argument `dim`, and treat each position along the others by itself.
ALONG_DIM = (
    *in_place.ROW_WISE,
    *(aten.sum, aten.mean, aten.prod, aten.amax, aten.amin, aten.max, aten.min, aten.argmax, aten.argmin),
    *(aten.any, aten.all, aten.logsumexp, aten.var, aten.std, aten.var_mean, aten.linalg_vector_norm),
    *(aten.cumsum, aten.logcumsumexp, aten.topk, aten.sort, aten.cat, aten.gather, aten.scatter, aten.scatter_add),
    *(aten.slice, aten.slice_backward, aten.slice_scatter, aten.select, aten.select_backward, aten.select_scatter),
)

# Each element of the result comes of the elements at its position, if of any.
_BY_POSITION = (aten.zeros_like, aten.ones_like, aten.full_like, aten.empty_like, aten.fill, aten.copy, nodes.copy_as)

# Views that any layout allows, and that give each axis its stride.
_STRIDED_VIEWS = (aten.t, aten.transpose, aten.permute, aten.unsqueeze, aten.alias, aten.detach)


def cuts(node: Node) -> list[Cut]:
    """The cuts that a chunked region may use."""
    is_mean_loss = nodes.family(node) in LOSSES and nodes.argument(node, "reduction") == REDUCE_MEAN
    return [] if nodes.has_effect(node) or is_mean_loss else trial_cuts(node)


def trial_cuts(node: Node) -> list[Cut]:
    """The cuts on which a kernel runs, though its results may not add up to the whole's."""
    given = nodes.tensors(node)

    def is_outermost(item: Layout, axis: int) -> bool:
        return hint(item.shape[axis]) > 1 and (item.order[0] == axis or item.strides[axis] == 0)

    def is_usable(cut: Cut) -> bool:
        parts = [(item, axis) for item, axis in zip(given, cut, strict=True) if item and axis is not None]
        return bool(parts) and all(is_outermost(item, axis) for item, axis in parts)

    return [cut for cut in logical_cuts(node) if is_usable(cut)]


def spell(node: Node) -> str | None:
    """The cuts as a graph file's field `axes`."""
    found, count = cuts(node), len(nodes.operands(node))
    if not found:
        return None
    entries = []
    for position, item in enumerate(nodes.tensors(node)):
        labels = {cut[position]: label for label, cut in zip("abc", found, strict=False)}
        entries.append(" ".join(labels.get(axis, "_") for axis in range(len(item.shape) if item else 1)))
    return f"{', '.join(entries[:count])} -> {', '.join(entries[count:])}"


def is_reshape(node: Node) -> bool:
    """Whether it is a view of the same run of bytes, whose outermost axis may have another length."""
    if not nodes.is_view(node) or node.meta["is_tuple"] or len(nodes.operands(node)) > 1:
        return False
    source, result = nodes.layout(node.args[0]), nodes.layout(node)
    is_same_run = source.is_dense and result.is_dense and (source.count, source.dtype) == (result.count, result.dtype)
    return is_same_run and nodes.family(node) not in (aten.as_strided, aten._conj, aten._neg_view)


def call_on_chunk(node: Node, values: Sequence[Any], sizes: Sizes, share: float) -> Sequence[Any]:
    """Runs a node on a share of its tensors, though its arguments may spell out the shape of the whole."""
    if is_reshape(node):
        source, result = nodes.layout(node.args[0]), nodes.layout(node)
        chunk = values[0].permute(source.order).reshape(-1, *(sizes(result.shape[axis]) for axis in result.order[1:]))
        return (chunk.permute([result.order.index(axis) for axis in range(len(result.shape))]),)
    args, kwargs = nodes.bind(node, values, sizes)
    if node.target in (nodes.zeros_as, nodes.copy_as):
        args = (*args[:-1], chunk_of(nodes.layout(node), nodes.layout(node).order[0], sizes, share))
    elif "input_sizes" in nodes.parameters(node.target):
        args = (args[0], chunk_of(nodes.layout(node), nodes.layout(node).order[0], sizes, share).shape, *args[2:])
    return nodes.members(node.target(*args, **kwargs))


def chunk_of(whole: Layout, axis: int, sizes: Sizes, share: float) -> Layout:
    return whole.at(sizes).resized(axis, max(round(sizes(whole.shape[axis]) * share), 1))


def logical_cuts(node: Node) -> list[Cut]:
    """The cuts that the op's meaning allows, wherever the elements lie."""
    op, given = nodes.family(node), nodes.tensors(node)
    if not nodes.is_pure(node) or not all(nodes.results(operand)[0] for operand in nodes.operands(node)):
        return []
    shapes = [item.shape if item else () for item in given]
    if is_reshape(node):
        return _reshape_cuts(node)
    if op in _STRIDED_VIEWS:
        return _strided_cuts(node)
    if not nodes.is_view(node) and not all(result.is_dense for result in nodes.results(node) if result):
        return []
    if in_place.is_elementwise(node) or op in _BY_POSITION or op is nodes.zeros_as:
        return [_broadcast(shapes, shapes[-1], axis) for axis in range(len(shapes[-1]))]
    if op in ALONG_DIM:
        return _cuts_beside_dim(node, shapes)
    if op in _PRODUCTS:
        return _PRODUCTS[op]
    if op is aten.index_select and len(shapes[1]) == 1 and shapes[0]:
        return [[None, 0, nodes.argument(node, "dim") % len(shapes[0])]]
    if op is aten.addmm:
        return [[*_broadcast(shapes[:1], shapes[-1], 0), 0, None, 0]]
    if op in (aten.native_layer_norm, aten.native_layer_norm_backward):
        rank = len(shapes[0])
        rows = range(rank - len(nodes.argument(node, "normalized_shape")))
        return [[axis if len(shape) == rank else None for shape in shapes] for axis in rows]
    if op in (*LOSSES, *_LOSS_GRADIENTS) and len(nodes.layout(nodes.argument(node, "self")).shape) > 1:
        cut: Cut = [0 if shape else None for shape in shapes]
        if weight := nodes.argument(node, "weight"):
            cut[nodes.operands(node).index(weight)] = None
        return [cut]
    return []


def _broadcast(shapes: Sequence[Shape], to: Shape, axis: int) -> Cut:
    aligned = [axis + len(shape) - len(to) for shape in shapes]
    return [own if own >= 0 and shape[own] != 1 else None for own, shape in zip(aligned, shapes, strict=True)]


def _reshape_cuts(node: Node) -> list[Cut]:
    source, result = nodes.layout(node.args[0]), nodes.layout(node)
    if hint(source.count) < 2:
        return []
    short, long = sorted(hint(item.shape[item.order[0]]) for item in (source, result))
    return [[source.order[0], result.order[0]]] if long % short == 0 else []


def _strided_cuts(node: Node) -> list[Cut]:
    """A tensor with repeats is left out: once joined from chunks, it would be laid out otherwise."""
    source, result = nodes.layout(node.args[0]), nodes.layout(node)
    return [[source.order[0], result.order[0]]] if source.shape and 0 not in source.strides else []


def _cuts_beside_dim(node: Node, shapes: Sequence[Shape]) -> list[Cut]:
    """A tensor of a lower rank lacks the axes in `dim`."""
    rank, dim = max(map(len, shapes)), nodes.argument(node, "dim")
    dims = [dim] if isinstance(dim, int) else dim or range(rank)
    if rank == 0 or not all(isinstance(axis, int) for axis in dims):
        return []
    if nodes.is_view(node) and 0 in nodes.layout(node).strides:
        return []
    along = {axis % rank for axis in dims}
    if any(len(shape) not in (rank, rank - len(along)) for shape in shapes):
        return []
    found: list[Cut] = []
    for axis in sorted(set(range(rank)) - along):
        lower = axis - sum(other < axis for other in along)
        cut = [axis if len(shape) == rank else lower for shape in shapes]
        # An index may be shorter than what it is gathered from.
        if len({shape[own] for shape, own in zip(shapes, cut, strict=True)}) == 1:
            found.append([*cut])
    if nodes.family(node) is aten.sum and nodes.layout(node).dtype != torch.bool:
        found += [[axis, None] for axis in sorted(along)]
    return found
