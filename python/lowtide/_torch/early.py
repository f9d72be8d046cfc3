"""Rewrites that let `chunk` cut a loss together with its gradients.

The backward pass cannot start before the forward pass has returned the loss and been given its tangent. But where it
is linear in that scalar, it can start from 1 instead, and have its results scaled once the real tangent is known.
"""

import operator
from dataclasses import replace

import torch
from torch.fx import Graph, Node

from . import axes, in_place, nodes
from .joint import Joint
from .nodes import aten

# Ops that are linear in their first argument, in either factor, and in all their terms together.
_SCALING = (aten.sum, aten.mean, aten.neg, aten.clone, aten._to_copy, aten.div, nodes.copy_as, operator.getitem)
_PRODUCTS = (aten.mul, aten.mm, aten.bmm)
_SUMS = (aten.add, aten.sub)

_RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.detach.default)


def for_chunking(joint: Joint) -> Joint:
    joint = joint.copy()
    for node in list(joint.graph.nodes):
        # In float16, the sum of the losses could overflow where their mean does not.
        if node.target is aten.nll_loss_forward.default and nodes.layout(node).dtype != torch.float16:
            _sum_then_divide(joint.graph, node)
    for node in list(joint.graph.nodes):
        if node.target in _RESHAPES:
            _shorten_view(joint.graph, node)
    joint.remove_dead_nodes()
    used = [tangent for tangent in joint.tangents if tangent.users]
    # Floats with a short exponent need their loss scale from the start, or small gradients vanish.
    tensors = (item for node in joint.calls for item in nodes.results(node) if item)
    is_narrow = any(item.is_half and item.dtype != torch.bfloat16 for item in tensors)
    if len(used) == 1 and nodes.layout(used[0]).shape == () and not is_narrow:
        _start_from_one(joint, used[0])
        joint.remove_dead_nodes()
    return joint


def _sum_then_divide(graph: Graph, loss: Node) -> None:
    """The total weight comes from the targets alone, so the gradient of a row need not wait for the other rows."""
    _, target, weight, reduction, ignored = loss.args
    scalar, rows = replace(nodes.layout(loss), shape=(), strides=()), nodes.layout(target)
    if not rows.shape:
        return
    rows = rows.packed([0])
    with graph.inserting_before(loss):
        shares = counts = nodes.add(graph, aten.ne.Scalar, (target, ignored), replace(rows, dtype=torch.bool))
        if weight:
            classes = nodes.add(graph, aten.mul.Tensor, (target, counts), rows)
            shares = nodes.add(
                graph, aten.index_select.default, (weight, 0, classes), replace(rows, dtype=scalar.dtype)
            )
            shares = nodes.add(graph, aten.mul.Tensor, (shares, counts), nodes.layout(shares))
        divisor = nodes.add(graph, aten.sum.default, (shares,), scalar, dtype=scalar.dtype)
    for member in list(loss.users):
        if member.args[1] == 1:
            member.replace_all_uses_with(divisor)
        elif reduction == axes.REDUCE_MEAN:
            with graph.inserting_after(member):
                mean = nodes.add(graph, aten.div.Tensor, (member, divisor), scalar)
            member.replace_all_uses_with(mean, lambda user, mean=mean: user is not mean)
    if reduction == axes.REDUCE_MEAN:
        loss.update_arg(3, axes.REDUCE_SUM)


def _shorten_view(graph: Graph, view: Node) -> None:
    """Rows that are split into sequences and joined again could be cut only between the sequences."""
    source, wanted = view, nodes.layout(view)
    while source.target in _RESHAPES:
        source = source.args[0]
        if nodes.layout(source).is_like(wanted):
            view.replace_all_uses_with(source)
            return
    # A cast may lie between the two.
    is_unary = source.op == "call_function" and in_place.is_elementwise(source) and len(nodes.operands(source)) == 1
    if not is_unary or source is not view.args[0] or len(source.users) > 1 or nodes.is_random(source):
        return
    split = nodes.operands(source)[0]
    if split.target in _RESHAPES:
        rows = nodes.layout(split.args[0])
        if rows.is_contiguous and wanted.is_contiguous and rows.shape == wanted.shape:
            source.replace_input_with(split, split.args[0])
            source.meta["results"] = (wanted,)
            view.replace_all_uses_with(source)
            graph.erase_node(view)


def _start_from_one(joint: Joint, tangent: Node) -> None:
    graph, scalar = joint.graph, nodes.layout(tangent)
    backward = joint.downstream([tangent])
    with graph.inserting_before(next(node for node in graph.nodes if tangent in node.all_input_nodes)):
        one = nodes.add(graph, aten.ones.default, ([],), scalar, dtype=scalar.dtype, device=scalar.device)
    tangent.replace_all_uses_with(one)
    unscaled, scaled = {one}, {one: tangent}

    def scale(node: Node) -> Node:
        """Views are made anew of the scaled storage, which keeps their layout."""
        if node not in scaled and nodes.is_view(node):
            scaled[node] = graph.node_copy(node, lambda operand: scale(operand) if operand in unscaled else operand)
        elif node not in scaled:
            scaled[node] = nodes.add(graph, aten.mul.Tensor, (node, tangent), nodes.layout(node))
        return scaled[node]

    for node in [node for node in graph.nodes if node in backward or node.op == "output"]:
        read = [operand for operand in nodes.operands(node) if operand in backward or operand is one]
        if read and unscaled.issuperset(read) and node.op != "output" and _is_linear(node, read):
            unscaled.add(node)
            continue
        with graph.inserting_before(node):
            for operand in [operand for operand in node.all_input_nodes if operand in unscaled]:
                node.replace_input_with(operand, scale(operand))


def _is_linear(node: Node, read: list[Node]) -> bool:
    """Whether scaling these operands scales the results alike."""
    op = nodes.family(node)
    is_exact = nodes.is_member(node) or not nodes.has_effect(node)
    if not is_exact or node.kwargs.get("rounding_mode") or node.target is aten.view.dtype:
        return False
    if not all(item.dtype.is_floating_point for item in nodes.results(node) if item):
        return False
    if op in _SUMS:
        return list(node.args) == read
    if op in _PRODUCTS:
        return len(read) == 1
    is_derivative = op.__name__.endswith(("_backward", "_backward_data"))
    return read == [node.args[0]] and (op in _SCALING or is_derivative or nodes.is_view(node))
