"""The axis along which a node can be computed piece by piece.

A tensor is cut only along its outermost axis in memory. A piece is then laid out as the whole is, so that views stay
views and kernels take the same paths.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from . import in_place, nodes
from .nodes import aten

REDUCE_NONE, REDUCE_MEAN, REDUCE_SUM = range(3)

Way = list[int | None]
"""The axis of each operand and then of each result. None leaves an operand whole, and sums a result."""

_PRODUCTS: dict[Any, list[Way]] = {aten.mm: [[0, None, 0], [1, 0, None], [None, 1, 1]], aten.bmm: [[0, 0, 0]]}


def ways(node: Node) -> list[Way]:
    given = nodes.tensors(node)
    if nodes.has_effect(node) or not nodes.operands(node):
        return []
    if not all(nodes.results(operand)[0] for operand in nodes.operands(node)):
        return []
    if not all(result.is_dense for result in nodes.results(node) if result):
        return []

    def is_outermost(way: Way) -> bool:
        cut = [(item, axis) for item, axis in zip(given, way, strict=True) if item and axis is not None]
        return bool(cut) and all(item.order[0] == axis and item.shape[axis] > 1 for item, axis in cut)

    return [way for way in _logical_ways(node) if is_outermost(way)]


def spell(node: Node) -> str | None:
    """The ways as a graph file's field `axes`."""
    found, count = ways(node), len(nodes.operands(node))
    entries = []
    for position, item in enumerate(nodes.tensors(node)):
        labels = {way[position]: label for label, way in zip("abc", found, strict=False)}
        entries.append(" ".join(labels.get(axis, "_") for axis in range(len(item.shape) if item else 1)))
    return f"{', '.join(entries[:count])} -> {', '.join(entries[count:])}" if found else None


def call_on_piece(node: Node, values: Sequence[Any]) -> Sequence[Any]:
    """Runs a node whose arguments may spell out the shape of the whole."""
    if not nodes.is_view(node):
        return nodes.call(node, values)
    source, result = nodes.layout(node.args[0]), nodes.layout(node)
    piece = values[0].permute(source.order).reshape(-1, *(result.shape[axis] for axis in result.order[1:]))
    return (piece.permute([result.order.index(axis) for axis in range(piece.dim())]),)


def _logical_ways(node: Node) -> list[Way]:
    """The ways that the op's meaning allows, wherever the elements lie."""
    op, given = nodes.family(node), nodes.tensors(node)
    shapes = [item.shape if item else () for item in given]
    if nodes.is_view(node):
        return [] if node.meta["is_tuple"] else _view_ways(node)
    if in_place.is_elementwise(node):
        return [_broadcast(shapes, shapes[-1], axis) for axis in range(len(shapes[-1]))]
    if op in in_place.ROW_WISE:
        across = nodes.argument(node, "dim") % max(len(shapes[0]), 1)
        return [[axis] * len(shapes) for axis in range(len(shapes[0])) if axis != across]
    if op in _PRODUCTS:
        return _PRODUCTS[op]
    if op is aten.addmm:
        return [[*_broadcast(shapes[:1], shapes[-1], 0), 0, None, 0]]
    if op in (aten.native_layer_norm, aten.native_layer_norm_backward):
        rank = len(shapes[0])
        rows = range(rank - len(nodes.argument(node, "normalized_shape")))
        return [[axis if len(shape) == rank else None for shape in shapes] for axis in rows]
    if node.target in (aten.sum.default, aten.sum.dim_IntList, aten.mean.dim):
        return _reduction_ways(node, len(shapes[0]))
    if (
        op in (aten.nll_loss_forward, aten.nll_loss_backward)
        and len(nodes.layout(nodes.argument(node, "self")).shape) > 1
    ):
        return _loss_ways(node, shapes)
    return []


def _broadcast(shapes: Sequence[tuple[int, ...]], to: tuple[int, ...], axis: int) -> Way:
    aligned = [axis + len(shape) - len(to) for shape in shapes]
    return [own if own >= 0 and shape[own] > 1 else None for own, shape in zip(aligned, shapes, strict=True)]


def _view_ways(node: Node) -> list[Way]:
    source, result = nodes.layout(node.args[0]), nodes.layout(node)
    is_same_run = source.is_dense and (source.count, source.dtype) == (result.count, result.dtype) and source.count > 1
    if (
        not is_same_run
        or len(nodes.operands(node)) > 1
        or nodes.family(node) in (aten.as_strided, aten._conj, aten._neg_view)
    ):
        return []
    short, long = sorted(item.shape[item.order[0]] for item in (source, result))
    return [[source.order[0], result.order[0]]] if long % short == 0 else []


def _reduction_ways(node: Node, rank: int) -> list[Way]:
    reduced = {axis % max(rank, 1) for axis in nodes.argument(node, "dim") or range(rank)}
    dropped = set() if nodes.argument(node, "keepdim") else reduced
    kept: list[Way] = [[axis, axis - sum(d < axis for d in dropped)] for axis in range(rank) if axis not in reduced]
    is_summed = nodes.family(node) is aten.sum and nodes.layout(node).dtype != torch.bool
    return kept + [[axis, None] for axis in sorted(reduced) if is_summed and rank]


def _loss_ways(node: Node, shapes: Sequence[tuple[int, ...]]) -> list[Way]:
    if nodes.family(node) is aten.nll_loss_forward and nodes.argument(node, "reduction") == REDUCE_MEAN:
        return []
    way: Way = [0 if shape else None for shape in shapes]
    if weight := nodes.argument(node, "weight"):
        way[nodes.operands(node).index(weight)] = None
    return [way]
