"""Moves a choice of rows from the logits, which it would keep whole, to the small tensors on either side of them.

Rows that are dropped need not be computed, so the choice moves up through any node that can be cut along them. Its
gradient spreads rows out among zeros, and that moves down through any such node that is linear in them.
"""

from torch.fx import Graph, Node
from torch.fx.node import map_arg

from ..trace import nodes
from ..trace.joint import Joint
from ..trace.layout import Layout
from ..trace.nodes import aten
from ..trace.sizes import hint
from . import axes
from .linear import is_linear

# A choice has come far enough at a tensor that has at most one part in this many of the elements that it started with.
_SMALL = 2


def move_choices(joint: Joint) -> None:
    graph = joint.graph
    spreads = [node for node in joint.calls if node.target is nodes.spread]
    while spreads:
        spread = spreads.pop()
        for user in list(spread.users):
            spreads += _sink(graph, spread, user)
    joint.remove_dead_nodes()
    largest = max((hint(nodes.layout(node).count) for node in joint.calls if _is_choice(node)), default=0)
    for node in reversed(joint.calls):
        if node.users and all(map(_is_choice, node.users)) and hint(nodes.layout(node).count) * _SMALL > largest:
            _hoist(graph, node)
    joint.remove_dead_nodes()


def _sink(graph: Graph, spread: Node, user: Node) -> list[Node]:
    """Runs a reader on the chosen rows alone, and gives its own spread result if that is still large."""
    rows, axis, chosen, whole = spread.args
    if user.op != "call_function" or user.meta["is_tuple"] or nodes.operands(user).count(spread) > 1:
        return []
    slot = nodes.operands(user).index(spread)
    cut = next((cut for cut in axes.cuts(user) if cut[slot] == axis), None)
    if cut is None or not _keeps_length(user, cut) or not is_linear(user, [spread]):
        return []
    like = nodes.layout(user)
    with graph.inserting_before(user):
        result = _restricted(graph, user, cut, chosen, {spread: rows})
        if cut[-1] is not None:
            result = nodes.add(graph, nodes.spread, (result, cut[-1], chosen, like), like)
    user.replace_all_uses_with(result)
    graph.erase_node(user)
    return [result] if cut[-1] is not None and _is_large(like, whole) else []


def _is_choice(node: Node) -> bool:
    return node.target is aten.index_select.default and node.args[2].target is nodes.row_numbers


def _hoist(graph: Graph, node: Node) -> None:
    """Has a node compute only the rows that all its readers choose."""
    choices = {user.args[1:] for user in node.users}
    if len(choices) > 1 or node.target is nodes.row_numbers:
        return
    ((axis, chosen),) = choices
    cut = next((cut for cut in axes.cuts(node) if cut[-1] == axis), None)
    if cut is None or not _keeps_length(node, cut):
        return
    with graph.inserting_before(node):
        result = _restricted(graph, node, cut, chosen, {})
    for user in list(node.users):
        user.replace_all_uses_with(result)
        graph.erase_node(user)
    graph.erase_node(node)


def _restricted(graph: Graph, node: Node, cut: axes.Cut, chosen: Node, ready: dict[Node, Node]) -> Node:
    """A copy of a node that works on the chosen positions along a cut."""
    for operand, axis in zip(nodes.operands(node), cut, strict=False):
        if axis is not None and operand not in ready:
            ready[operand] = _choose(graph, operand, axis, chosen)
    args, kwargs = map_arg((node.args, node.kwargs), lambda operand: ready.get(operand, operand))
    like = nodes.layout(node) if cut[-1] is None else _shortened(nodes.layout(node), cut[-1], chosen)
    copy = nodes.add(graph, node.target, args, like, **kwargs)
    copy.meta["origin"] = node.meta.get("origin", {})
    return copy


def _choose(graph: Graph, source: Node, axis: int, chosen: Node) -> Node:
    """A transposed matrix stays one, so that it can still be cut."""
    like = _shortened(nodes.layout(source), axis, chosen)
    if source.target is aten.t.default and axis == 1:
        return nodes.add(graph, aten.t.default, (_choose(graph, source.args[0], 0, chosen),), like)
    return nodes.add(graph, aten.index_select.default, (source, axis, chosen), like.reshaped(like.shape))


def _shortened(like: Layout, axis: int, chosen: Node) -> Layout:
    return like.resized(axis, nodes.layout(chosen).count).packed(like.order)


def _keeps_length(node: Node, cut: axes.Cut) -> bool:
    """Whether the node can run unchanged on fewer rows."""
    is_sized = nodes.family(node) in (aten.view, aten._unsafe_view, nodes.copy_as, nodes.zeros_as)
    lengths = {
        item.shape[axis] for item, axis in zip(nodes.tensors(node), cut, strict=True) if item and axis is not None
    }
    return len(lengths) == 1 and not is_sized and "input_sizes" not in nodes.parameters(node.target)


def _is_large(like: Layout, start: Layout) -> bool:
    return hint(like.count) * _SMALL > hint(start.count)
