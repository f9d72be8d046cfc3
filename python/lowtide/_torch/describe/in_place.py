"""Kernels that write their result over an operand."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from .. import private
from ..trace import nodes
from ..trace.nodes import aten
from ..trace.sizes import Sizes

# They have read a whole row before they write it.
ROW_WISE = (aten._softmax, aten._log_softmax, aten._softmax_backward_data, aten._log_softmax_backward_data)

# Element-wise ops that lack the tag.
_UNTAGGED = (
    *(aten._to_copy, aten.native_dropout_backward, aten.gelu, aten.gelu_backward, aten.silu_backward, aten.hardswish),
    *(aten.hardswish_backward, aten.hardtanh_backward, aten.leaky_relu_backward, aten.elu_backward),
    *(aten.masked_fill, aten.softplus_backward, aten.mish_backward, torch.ops.prims.convert_element_type),
)


def is_elementwise(node: Node) -> bool:
    return nodes.has_tag(node, torch.Tag.pointwise) or nodes.family(node) in _UNTAGGED


def candidates(node: Node) -> list[int]:
    """The slots of the operands that are laid out as the result is, and for which there is a kernel."""
    if node.meta["is_tuple"] or nodes.is_random(node):
        return []
    if not is_elementwise(node) and nodes.family(node) not in ROW_WISE:
        return []
    result = nodes.results(node)[0]
    alike = [
        slot
        for slot, operand in enumerate(nodes.operands(node))
        if result and (given := nodes.results(operand)[0]) and given.is_like(result)
    ]
    return [slot for slot in alike if _kernel(node.target, _is_first(node, slot))]


def call(node: Node, slot: int, values: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
    kernel, keyword = _kernel(node.target, _is_first(node, slot))
    args, kwargs = nodes.bind(node, values, sizes)
    return (kernel(*args, **kwargs, **({keyword: values[slot]} if keyword else {})),)


def _is_first(node: Node, slot: int) -> bool:
    return slot == 0 and isinstance(node.args[0], Node)


@functools.cache
def _kernel(op: Any, is_first: bool) -> Any:
    """The overload that takes the same arguments, and the keyword for its destination unless that is the first."""

    def signature(overload: Any) -> list[tuple[str, str]]:
        return [(item.name, str(item.type)) for item in private.schema(overload).arguments if not item.is_out]

    if op.namespace != "aten":
        return None
    trailing = getattr(aten, f"{op.overloadpacket.__name__}_", None) if is_first else None
    for packet in filter(None, (trailing, op.overloadpacket)):
        for overload in (getattr(packet, name) for name in packet.overloads()):
            arguments = private.schema(overload).arguments
            written = [item for item in arguments if item.alias_info and item.alias_info.is_write]
            # A generated overload computes the result apart, and copies it.
            if len(written) == 1 and torch.Tag.generated not in overload.tags and signature(overload) == signature(op):
                return overload, written[0].name if written[0].is_out else None
    return None
