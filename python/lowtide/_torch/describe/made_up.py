"""Operands that a kernel accepts, for trying it before there is any data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from ..trace import nodes
from ..trace.layout import Layout
from ..trace.nodes import aten
from ..trace.sizes import SYMBOLIC
from . import axes, in_place

# A prime, so that the rows of a tensor differ.
_PERIOD = 4099

# Their integers are indices, seeds or plain data, for all of which 0 will do.
_TAKING_ZEROS = (
    *(aten.embedding, aten.embedding_dense_backward, aten.index, aten.index_put, aten.index_select, aten.index_add),
    *(aten.gather, aten.scatter, aten.scatter_add, aten.scatter_reduce, aten.masked_scatter),
    *(*axes.LOSSES, aten.nll_loss_backward, aten.nll_loss2d_backward),
    *(aten.max_pool2d_with_indices_backward, aten.max_pool3d_with_indices_backward, aten.adaptive_max_pool2d_backward),
    *(aten._scaled_dot_product_flash_attention_backward, aten._scaled_dot_product_efficient_attention_backward),
    *(aten._scaled_dot_product_cudnn_attention_backward, aten.cudnn_batch_norm_backward),
    *(aten.sum, aten.cumsum, aten.any, aten.all, aten.cat, aten.sort, aten.constant_pad_nd, aten.take),
    *(nodes.copy_as, nodes.spread),
)

# Fake tensors have these seeds on the device, but the kernels make and read them on the host.
_SEEDED_ON_HOST = (aten._scaled_dot_product_efficient_attention_backward, aten._efficient_attention_backward)


def is_valid(node: Node) -> bool:
    """Whether the kernel is known to accept them. Any takes fractions, but integers may be offsets or counts."""
    dtypes = [item.dtype for operand in nodes.operands(node) for item in nodes.results(operand) if item]
    if all(dtype.is_floating_point or dtype.is_complex for dtype in dtypes):
        return True
    if nodes.family(node) is aten.index_put and torch.bool in dtypes:
        return False
    return in_place.is_elementwise(node) or nodes.family(node) in _TAKING_ZEROS


def operands(node: Node, layouts: Sequence[Layout | None]) -> list[Any]:
    values = []
    for operand, like in zip(nodes.operands(node), layouts, strict=True):
        if like:
            values.append(_tensor(node, operand, as_read(node, operand, like)))
        else:
            number = operand.meta.get("val")
            values.append(1 if isinstance(number, SYMBOLIC) else number)
    return values


def as_read(node: Node, operand: Node, like: Layout) -> Layout:
    """An operand's layout as the kernel expects it."""
    is_on_host = nodes.family(node) in _SEEDED_ON_HOST and _is_argument(node, operand, "philox_seed", "philox_offset")
    return replace(like, device=torch.device("cpu")) if is_on_host else like


def _is_argument(node: Node, operand: Node, *names: str) -> bool:
    return any(nodes.argument(node, name) is operand for name in names)


def _tensor(node: Node, operand: Node, like: Layout) -> torch.Tensor:
    flat = torch.zeros(like.span, dtype=like.dtype, device=like.device)
    if like.dtype.is_floating_point:
        pattern = 0.1 + torch.arange(_PERIOD, device=like.device) * 1597 % _PERIOD * (0.8 / _PERIOD)
        rest = like.span % _PERIOD
        flat[:rest].copy_(pattern[:rest])
        flat[rest:].view(-1, _PERIOD).copy_(pattern)
    elif like.dtype == torch.bool:
        # Each true value of this op's mask needs an element of its source.
        flat[::2].fill_(nodes.family(node) is not aten.masked_scatter)
    elif in_place.is_elementwise(node) or _is_argument(node, operand, "pivots", "LU_pivots"):
        # These may be divisors, or count from 1.
        flat.fill_(1)
    return flat.as_strided(like.shape, like.strides)
