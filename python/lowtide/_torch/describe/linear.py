"""The operands in which a node is linear."""

import operator

from torch.fx import Node

from ..trace import nodes
from ..trace.nodes import aten

# Ops that are linear in their first argument, in either factor, and in all their terms together.
_SCALING = (
    *(aten.sum, aten.mean, aten.neg, aten.clone, aten._to_copy, aten.div, aten.index_select),
    *(nodes.copy_as, nodes.spread, operator.getitem),
)
_PRODUCTS = (aten.mul, aten.mm, aten.bmm)
_SUMS = (aten.add, aten.sub)

# Ops that are linear in the operands at these positions, if the others among them are zeros.
_CHOOSING = {
    aten.where: (1, 2),
    aten.masked_fill: (0, 2),
    aten.scatter: (0, 3),
    aten.scatter_add: (0, 3),
    aten.slice_scatter: (0, 1),
    aten.select_scatter: (0, 1),
}


def is_linear(node: Node, read: list[Node]) -> bool:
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
    if op in _CHOOSING:
        terms = [node.args[position] for position in _CHOOSING[op]]
        return [term for term in terms if not _is_zero(term)] == read and "reduce" not in node.kwargs
    is_derivative = op.__name__.endswith(("_backward", "_backward_data"))
    return read == [node.args[0]] and (op in _SCALING or is_derivative or nodes.is_view(node))


def _is_zero(term: object) -> bool:
    if not isinstance(term, Node):
        return term == 0
    if term.target is aten.scalar_tensor.default:
        return term.args[0] == 0
    return nodes.family(nodes.owner(term)) in (nodes.zeros_as, aten.zeros_like)
