"""Rewrites that let `chunk` cut a loss together with its gradients.

The backward pass cannot start before the forward pass has returned the loss and been given its tangent. But where it
is linear in that scalar, it can start from 1 instead, and have its results scaled once the real tangent is known.
"""

from dataclasses import replace

import torch
from torch.fx import Graph, Node

from ..trace import nodes
from ..trace.joint import Joint
from ..trace.nodes import aten
from . import axes, rows, selection
from .linear import is_linear


def for_chunking(joint: Joint) -> Joint:
    joint = joint.copy()
    for node in joint.calls:
        # In float16, the sum of the losses could overflow where their mean does not.
        if nodes.family(node) in axes.LOSSES and nodes.layout(node).dtype != torch.float16:
            _sum_then_divide(joint.graph, node)
        elif node.target in (aten.new_zeros.default, aten.zeros.default):
            # It is then cut like any other node, and waits for no operand.
            node.target, node.args, node.kwargs = nodes.zeros_as, (nodes.layout(node),), {}
        elif node.target is aten.mean.default and nodes.layout(node).dtype != torch.float16:
            _sum_for_mean(joint.graph, node)
    rows.as_matrices(joint)
    selection.move_choices(joint)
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
    scalar, targets = nodes.layout(loss).reshaped(()), nodes.layout(target)
    if not targets.shape:
        return
    targets = targets.reshaped(targets.shape)
    with graph.inserting_before(loss):
        shares = counts = nodes.add(graph, aten.ne.Scalar, (target, ignored), replace(targets, dtype=torch.bool))
        if weight:
            classes = nodes.add(graph, aten.mul.Tensor, (target, counts), targets)
            shares = nodes.add(graph, aten.take.default, (weight, classes), replace(targets, dtype=scalar.dtype))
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


def _sum_for_mean(graph: Graph, mean: Node) -> None:
    """The sums of chunks add up, and their means do not."""
    with graph.inserting_before(mean):
        total = nodes.add(graph, aten.sum.default, mean.args, nodes.layout(mean), **mean.kwargs)
    mean.target, mean.args, mean.kwargs = aten.div.Scalar, (total, nodes.layout(mean.args[0]).count), {}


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
        if read and unscaled.issuperset(read) and node.op != "output" and is_linear(node, read):
            unscaled.add(node)
            continue
        with graph.inserting_before(node):
            for operand in [operand for operand in node.all_input_nodes if operand in unscaled]:
                node.replace_input_with(operand, scale(operand))
