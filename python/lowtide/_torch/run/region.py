"""Runs a chunked region: cuts its operands into windows, and joins or adds up the results."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from ..trace.layout import Layout
from ..trace.sizes import Length
from .sequence import Extent, Steps

# A chunk is added to a wider total in this many parts, since the CPU first widens a copy of it. The target `torch`
# counts on that.
_PARTS = 8


@dataclass
class Region:
    body: Steps
    size: int
    """The units in a chunk."""
    cuts: dict[str, int]
    """The axis of each operand that is cut."""
    captures: list[str]
    wholes: dict[str, Layout]
    """The layout of each output."""
    joins: dict[str, int]
    """The axis of each output that is joined. The others are added up."""
    lengths: set[Length]
    """The lengths that the axis has within the body. A unit is a whole number of elements in each."""

    def run(self, operands: list[Any], extent: Extent) -> list[Any]:
        cut = list(zip(self.cuts.items(), operands, strict=False))
        inner = [round(extent.sizes(length) * extent.share) for length in self.lengths]
        units = math.gcd(*inner, *(whole.shape[axis] for (_, axis), whole in cut))
        totals: dict[str, torch.Tensor] = {}
        for start in range(0, units, self.size):
            chunk = range(start, min(start + self.size, units))
            values = {name: _window(whole, axis, chunk, units) for (name, axis), whole in cut}
            values.update(zip(self.captures, operands[len(cut) :], strict=True))
            self.body.run(values, Extent(extent.sizes, extent.share * len(chunk) / units))
            for name, whole in self.wholes.items():
                if name not in self.joins:
                    totals[name] = _add(totals.get(name), values.pop(name))
                    continue
                axis = self.joins[name]
                if start == 0:
                    totals[name] = _joined(whole, values[name], axis, values[name].shape[axis] // len(chunk) * units)
                _window(totals[name], axis, chunk, units).copy_(values.pop(name))
        return [totals.pop(name).to(whole.dtype) for name, whole in self.wholes.items()]


def _window(whole: torch.Tensor, axis: int, chunk: range, units: int) -> torch.Tensor:
    pace = whole.shape[axis] // units
    return whole.narrow(axis, chunk.start * pace, len(chunk) * pace)


def _joined(whole: Layout, chunk: torch.Tensor, axis: int, length: int) -> torch.Tensor:
    """Room for an output, with its axes in the order that they had when it was whole."""
    like = Layout(tuple(chunk.shape), (), whole.dtype, whole.device)
    return like.resized(axis, length).packed(whole.order).empty()


def _add(total: torch.Tensor | None, chunk: torch.Tensor) -> torch.Tensor:
    """In half precision a total would drift by several percent, and stop growing after 256 chunks."""
    is_half = chunk.dtype.is_floating_point and chunk.dtype.itemsize < 4
    if total is None:
        return chunk.float() if is_half else chunk
    if not is_half or not chunk.shape:
        return total.add_(chunk)
    axis = chunk.shape.index(max(chunk.shape))
    for part, term in zip(total.chunk(_PARTS, axis), chunk.chunk(_PARTS, axis), strict=True):
        part.add_(term)
    return total
