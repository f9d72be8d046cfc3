"""Runs a chunked region: cuts its operands into windows, and joins or adds up the results."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .layout import Layout

# A piece is added to a wider total in this many parts, since the CPU first widens a copy of it.
_PARTS = 8


@dataclass
class Region:
    body: Callable[[dict[str, Any]], None]
    size: int
    cuts: dict[str, tuple[int, int]]
    captures: list[str]
    wholes: dict[str, Layout]
    """The layout of each output."""
    sums: Collection[str]

    def run(self, operands: list[Any]) -> list[Any]:
        axis, pace = next(iter(self.cuts.values()))
        length = operands[0].shape[axis] // pace
        totals: dict[str, torch.Tensor] = {}
        for start in range(0, length, self.size):
            count = min(self.size, length - start)
            values = dict(self._window(operands, start, count))
            self.body(values)
            for name, whole in self.wholes.items():
                if name in self.sums:
                    totals[name] = _add(totals.get(name), values.pop(name), whole)
                else:
                    totals[name] = _join(totals.get(name), values.pop(name), whole, range(start, start + count), length)
        return [totals.pop(name).to(whole.dtype) for name, whole in self.wholes.items()]

    def _window(self, operands: list[Any], start: int, count: int) -> Iterator[tuple[str, Any]]:
        for (name, (axis, pace)), whole in zip(self.cuts.items(), operands, strict=False):
            yield name, whole.narrow(axis, start * pace, count * pace)
        yield from zip(self.captures, operands[len(self.cuts) :], strict=True)


def widening_bytes(sums: Iterable[Layout]) -> int:
    """What it takes to keep these totals in float32, beyond their own size."""
    return sum(4 * total.count - total.nbytes + 4 * total.count // _PARTS for total in sums if total.is_half)


def _add(total: torch.Tensor | None, piece: torch.Tensor, whole: Layout) -> torch.Tensor:
    """In half precision a total would drift by several percent, and stop growing after 256 pieces."""
    if total is None:
        return piece.float() if whole.is_half else piece
    if not whole.is_half or not whole.shape:
        return total.add_(piece)
    axis = whole.shape.index(max(whole.shape))
    for part, term in zip(total.chunk(_PARTS, axis), piece.chunk(_PARTS, axis), strict=True):
        part.add_(term)
    return total


def _join(total: torch.Tensor | None, piece: torch.Tensor, whole: Layout, units: range, length: int) -> torch.Tensor:
    axis = whole.order[0]
    pace = piece.shape[axis] // len(units)
    if total is None:
        total = whole.resized(axis, length * pace).empty()
    total.narrow(axis, units.start * pace, len(units) * pace).copy_(piece)
    return total
