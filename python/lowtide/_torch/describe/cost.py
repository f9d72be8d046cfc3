"""An estimate in FLOPs of a node's arithmetic and memory traffic."""

import math
from typing import Any

import torch
from torch.fx import Node
from torch.utils.flop_counter import flop_registry

from ..trace import nodes
from ..trace.nodes import aten
from ..trace.sizes import Sizes

# What moving a byte costs, and drawing a random number, in FLOPs.
_FLOPS_PER_BYTE = 10
_FLOPS_PER_DRAW = 500

# The FLOPs of kernels that PyTorch's counter lacks: the slots of the query and the key, and the products made.
_ATTENTION = {
    aten._scaled_dot_product_flash_attention_for_cpu: (0, 1, 2),
    aten._scaled_dot_product_flash_attention_for_cpu_backward: (1, 2, 5),
}


def cost(node: Node, sizes: Sizes) -> int:
    if nodes.is_view(node):
        return 0
    tensors = [item.at(sizes) for item in nodes.tensors(node) if item]
    traffic = sum(min(item.count, item.span) * item.dtype.itemsize for item in tensors)
    draws = sizes(nodes.layout(node).count) if nodes.is_random(node) else 0
    return _flops(node, sizes) + _FLOPS_PER_BYTE * traffic + _FLOPS_PER_DRAW * draws


def _flops(node: Node, sizes: Sizes) -> int:
    if nodes.family(node) in _ATTENTION:
        query, key, products = _ATTENTION[nodes.family(node)]
        return 2 * products * sizes(nodes.layout(node.args[query]).count * nodes.layout(node.args[key]).shape[-2])
    if nodes.family(node) not in flop_registry or not nodes.is_pure(node):
        return 0

    def hollow(of: Node) -> Any:
        tensors = [item and torch.empty(item.at(sizes).shape, device="meta") for item in nodes.results(of)]
        return tensors if of.meta["is_tuple"] else tensors[0]

    args, kwargs = nodes.bind(node, list(map(hollow, nodes.operands(node))), sizes)
    return math.ceil(flop_registry[nodes.family(node)](*args, **kwargs, out_val=hollow(node)))
