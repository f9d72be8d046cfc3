"""Turns the largest tensors into matrices with a row for each token, so that they can be cut between any two tokens.

Logits leave their product as such a matrix. A loss then splits the rows into sequences, transposes them or drops the
last position, and from there on they could be cut only between sequences, if at all. This follows each such value's
*columns*, the axis that came out of the product. A node that works along them, or element by element, is run on the
matrices instead. A slice of the tokens becomes a choice of rows, which `selection` then moves out of the way.
"""

import math
import operator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from ..trace import nodes
from ..trace.joint import Joint
from ..trace.layout import Layout
from ..trace.nodes import aten
from ..trace.sizes import Length, hint
from . import axes, in_place
from .axes import Shape

# A product is among the largest if it has at least one part in this many of the elements of the very largest.
_LARGE = 2

_LOSSES = {
    aten.nll_loss_forward: aten.nll_loss_forward.default,
    aten.nll_loss2d_forward: aten.nll_loss_forward.default,
    aten.nll_loss_backward: aten.nll_loss_backward.default,
    aten.nll_loss2d_backward: aten.nll_loss_backward.default,
}

# They give the same elements in the same order, if they give as many.
_KEEPING_ORDER = (
    *(aten.view, aten._unsafe_view, aten.alias, aten.detach, aten.squeeze, aten.unsqueeze, aten.select, aten.slice),
    *(aten.clone, aten.expand, aten.select_backward, aten.slice_backward),
)


@dataclass(frozen=True)
class _Form:
    matrix: Node
    columns: int | None
    """The value's axis that the matrix has as its columns. None if there is one number for each token."""


def as_matrices(joint: Joint) -> None:
    backward = joint.downstream(joint.tangents)
    products = [node for node in joint.calls if nodes.family(node) in (aten.mm, aten.addmm) and node not in backward]
    largest = max((hint(nodes.layout(node).count) for node in products), default=0)
    rewriter = _Rewriter(joint)
    for node in joint.calls:
        if node in products and hint(nodes.layout(node).count) * _LARGE >= largest:
            if nodes.layout(node).is_contiguous and 1 not in nodes.layout(node).shape:
                rewriter.forms[node] = _Form(node, 1)
        elif any(operand in rewriter.forms for operand in node.all_input_nodes):
            with joint.graph.inserting_before(node):
                rewriter.follow(node)
    joint.remove_dead_nodes()


class _Rewriter:
    def __init__(self, joint: Joint) -> None:
        self.graph = joint.graph
        self.forms: dict[Node, _Form] = {}
        # A copy that the caller gets must stay one.
        self._escaping = {nodes.owner(node) for node in joint.graph.output_node().all_input_nodes}
        self._choices: dict[tuple[Any, ...], Node] = {}

    def follow(self, node: Node) -> None:
        """Gives the results of a node that reads a matrix their own forms, if they have any."""
        if nodes.has_effect(node) or not all(nodes.tensors(node)):
            return
        first = nodes.operands(node)[0]
        if first in self.forms and node not in self._escaping and (form := self._rearranged(node, self.forms[first])):
            self._adopt(node, form)
        elif forms := self._on_matrices(node):
            for value in list(node.users) if node.meta["is_tuple"] else [node]:
                self._adopt(value, forms[0 if value is node else value.args[1]])
        elif nodes.family(node) in (aten.mm, aten.addmm, aten.sum):
            self._read_matrices(node)

    def _read_matrices(self, node: Node) -> None:
        """Products and sums give the same layout however their operands lie, and a total takes any shape too."""
        for operand in node.all_input_nodes:
            form, shape = self.forms.get(operand), nodes.layout(operand).shape
            if (form and node.target is aten.sum.default) or (form and len(shape) == 2 and form.columns == 1):
                node.replace_input_with(operand, form.matrix)
            elif form and len(shape) == 2 and form.columns == 0:
                turned = replace(nodes.layout(form.matrix), shape=shape, strides=(1, shape[0]))
                node.replace_input_with(operand, nodes.add(self.graph, aten.t.default, (form.matrix,), turned))

    def _on_matrices(self, node: Node) -> list[_Form]:
        known = [operand for operand in node.all_input_nodes if operand in self.forms]
        for operand in known:
            if (columns := self.forms[operand].columns) is not None:
                if in_place.is_elementwise(node):
                    columns += len(nodes.layout(node).shape) - len(nodes.layout(operand).shape)
                return self._converted(node, columns)
        is_thin = all(nodes.layout(operand).count == nodes.layout(node).count for operand in known)
        return self._converted(node, None) if is_thin else []

    def _adopt(self, value: Node, form: _Form) -> None:
        """Has a value's readers take it from the matrix. A view of another order is left to its own operand."""
        like = nodes.layout(value)
        is_last = form.columns is None or math.prod(like.shape[form.columns + 1 :]) == 1
        if is_last and like.is_contiguous:
            restored = self._view(form.matrix, like.shape)
        elif nodes.is_view(value):
            restored = value
        else:
            restored = nodes.add(self.graph, nodes.copy_as, (self._unfolded(form, like.shape), like), like)
        value.replace_all_uses_with(restored)
        if like.shape:
            self.forms.setdefault(restored, form)

    def _unfolded(self, form: _Form, shape: Shape) -> Node:
        if form.columns is None:
            return self._view(form.matrix, shape)
        last = self._view(form.matrix, (*_without(shape, form.columns), shape[form.columns]))
        order = list(range(len(shape) - 1))
        order.insert(form.columns, len(shape) - 1)
        like = nodes.layout(last)
        like = replace(like, shape=shape, strides=tuple(like.strides[axis] for axis in order))
        return nodes.add(self.graph, aten.permute.default, (last, order), like)

    def _rearranged(self, node: Node, form: _Form) -> _Form | None:
        """The form of a node that only moves elements."""
        op = nodes.family(node)
        if node.meta["is_tuple"] or nodes.layout(node).dtype != nodes.layout(node.args[0]).dtype:
            return None
        source, result = nodes.layout(node.args[0]).shape, nodes.layout(node).shape
        if op in _KEEPING_ORDER and math.prod(source) == math.prod(result):
            if form.columns is None:
                return form
            place = source[form.columns], math.prod(source[: form.columns])
            found = [axis for axis, length in enumerate(result) if (length, math.prod(result[:axis])) == place]
            return _Form(form.matrix, found[0]) if found else None
        if form.columns is None:
            return None
        if op in (aten.t, aten.transpose, aten.permute):
            order = _order(node, len(source))
            tokens = [axis for axis in order if axis != form.columns and source[axis] != 1]
            return _Form(form.matrix, order.index(form.columns)) if tokens == sorted(tokens) else None
        if (
            op in (aten.slice, aten.slice_backward)
            and (dim := nodes.argument(node, "dim") % len(source)) != form.columns
        ):
            whole, part = (source, result) if op is aten.slice else (result, source)
            chosen = self._chosen_rows(node, _without(whole, form.columns), dim - (dim > form.columns), part[dim])
            like = nodes.layout(form.matrix).reshaped((math.prod(_without(result, form.columns)), result[form.columns]))
            if op is aten.slice:
                return _Form(
                    nodes.add(self.graph, aten.index_select.default, (form.matrix, 0, chosen), like), form.columns
                )
            return _Form(nodes.add(self.graph, nodes.spread, (form.matrix, 0, chosen, like), like), form.columns)
        return None

    def _chosen_rows(self, node: Node, tokens: Shape, dim: int, length: Length) -> Node:
        """A slice and its gradient get the same node."""
        start, step = nodes.argument(node, "start") or 0, nodes.argument(node, "step")
        key = (tokens, dim, start, length, step)
        if key not in self._choices:
            count = math.prod(_without(tokens, dim)) * length
            like = Layout((count,), (1,), torch.int64, nodes.layout(node).device)
            with self.graph.inserting_after(list(self.graph.find_nodes(op="placeholder"))[-1]):
                self._choices[key] = nodes.add(self.graph, nodes.row_numbers, (*key, like), like)
        return self._choices[key]

    def _converted(self, node: Node, columns: int | None) -> list[_Form]:
        """The results of a node that is run on matrices, or none if it mixes tokens."""
        shape = _working_shape(node, columns)
        if shape is None:
            return []
        tokens = shape if columns is None else _without(shape, columns)
        matrices = {}
        for operand in node.all_input_nodes:
            is_shared = nodes.family(node) in _LOSSES and operand is nodes.argument(node, "weight")
            matrices[operand] = operand if is_shared else self._operand(node, operand, shape, columns)
        if None in matrices.values():
            return []
        args, kwargs = map_arg((node.args, node.kwargs), matrices.get)
        results = []
        for like in nodes.results(node):
            assert like is not None
            width = (like.shape[columns],) if columns is not None and len(like.shape) == len(shape) else ()
            results.append(like.reshaped((math.prod(tokens), *width)) if like.shape else like)
        new = nodes.add(self.graph, _LOSSES.get(nodes.family(node), node.target), args, results[0], **kwargs)
        new.meta.update(results=tuple(results), is_tuple=node.meta["is_tuple"], origin=node.meta.get("origin", {}))
        if nodes.family(node) in axes.ALONG_DIM:
            nodes.set_argument(new, "dim", 1 if isinstance(nodes.argument(node, "dim"), int) else [1])
        values = [new]
        if node.meta["is_tuple"]:
            values = [nodes.add(self.graph, operator.getitem, (new, index), like) for index, like in enumerate(results)]
        return [_Form(value, columns if nodes.layout(value).shape[1:] not in ((), (1,)) else None) for value in values]

    def _operand(self, node: Node, operand: Node, shape: Shape, columns: int | None) -> Node | None:
        """An operand as the node on matrices takes it."""
        own = nodes.layout(operand).shape
        if not own:
            return operand
        if in_place.is_elementwise(node):
            own = (1,) * (len(shape) - len(own)) + own
        if columns is None or len(own) < len(shape):
            tokens = shape if columns is None else _without(shape, columns)
            return self._thin(operand, tokens, (math.prod(tokens),))
        tokens = _without(shape, columns)
        if own[columns] == 1:
            return self._thin(operand, (*shape[:columns], 1, *shape[columns + 1 :]), (math.prod(tokens), 1))
        if math.prod(own) == own[columns] and nodes.layout(operand).is_contiguous:
            return self._view(operand, (1, own[columns]))
        if _without(own, columns) != tokens or own != nodes.layout(operand).shape:
            return None
        return self._wide(operand, columns)

    def _thin(self, operand: Node, tokens: Shape, shape: Shape) -> Node:
        """An operand that has at most one number for each token."""
        like = nodes.layout(operand)
        if like.count == math.prod(tokens) and operand in self.forms and self.forms[operand].columns is None:
            return self._view(self.forms[operand].matrix, shape)
        if like.count != math.prod(tokens) or not like.is_contiguous:
            operand = nodes.add(self.graph, nodes.copy_as, (operand, like.reshaped(tokens)), like.reshaped(tokens))
        return self._view(operand, shape)

    def _wide(self, operand: Node, columns: int) -> Node | None:
        """The matrix of an operand with all the columns. It may come of no product, as a `gather`'s gradient."""
        if operand in self.forms:
            return self.forms[operand].matrix if self.forms[operand].columns == columns else None
        like = nodes.layout(operand)
        tokens = _without(like.shape, columns)
        matrix = like.reshaped((math.prod(tokens), like.shape[columns]))
        if operand.target is nodes.zeros_as:
            return nodes.add(self.graph, nodes.zeros_as, (matrix,), matrix)
        if nodes.family(operand) is aten.expand and like.strides[columns] == 0:
            thin = self._thin(
                operand.args[0], (*like.shape[:columns], 1, *like.shape[columns + 1 :]), (matrix.shape[0], 1)
            )
            return nodes.add(self.graph, nodes.copy_as, (thin, matrix), matrix)
        is_kernel = operand.op == "call_function" and not nodes.is_member(operand) and not nodes.has_effect(operand)
        if is_kernel and (forms := self._converted(operand, columns)):
            self.forms[operand] = forms[0]
            return forms[0].matrix
        is_ready = like.is_contiguous and math.prod(like.shape[columns + 1 :]) == 1
        return self._view(operand, matrix.shape) if is_ready else None

    def _view(self, source: Node, shape: Shape) -> Node:
        if nodes.layout(source).shape == shape:
            return source
        return nodes.add(self.graph, aten.view.default, (source, list(shape)), nodes.layout(source).reshaped(shape))


def _working_shape(node: Node, columns: int | None) -> Shape | None:
    """The shape that a node works on, if it treats each token by itself."""
    if not all(nodes.tensors(node)):
        return None
    if in_place.is_elementwise(node):
        is_for_images = node.kwargs.get("memory_format") in (torch.channels_last, torch.channels_last_3d)
        return None if node.meta["is_tuple"] or is_for_images else nodes.layout(node).shape
    if columns is None or nodes.is_view(node) or "input_sizes" in nodes.parameters(node.target):
        return None
    if nodes.family(node) in _LOSSES:
        return nodes.layout(nodes.argument(node, "self")).shape if columns == 1 else None
    if nodes.family(node) not in axes.ALONG_DIM:
        return None
    shape, dim = nodes.layout(nodes.operands(node)[0]).shape, nodes.argument(node, "dim")
    dims = [dim] if isinstance(dim, int) else dim or []
    tokens = {_without(item.shape, columns) for item in nodes.tensors(node) if item and len(item.shape) == len(shape)}
    is_along_columns = len(shape) > 1 and [axis % len(shape) for axis in dims] == [columns]
    return shape if is_along_columns and len(tokens) == 1 else None


def _order(node: Node, rank: int) -> list[int]:
    """For each axis of a transposed tensor, the one that it was."""
    if nodes.family(node) is aten.permute:
        return [axis % rank for axis in node.args[1]]
    order = list(range(rank))
    first, second = node.args[1:] if nodes.family(node) is aten.transpose else (0, -1)
    order[first], order[second] = order[second], order[first]
    return order


def _without(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])
