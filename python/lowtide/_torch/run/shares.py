"""Shares a budget out among the pieces of a step, from what they took in the step before.

Every piece may save the same part of what it would without a plan: the largest part that leaves each room to work in.
The binary then chooses what each piece computes again.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ..plan.demand import Demand
from ..plan.room import Share

# The parts that are tried, from all down to nothing.
_PARTS = [step / 20 for step in range(20, -1, -1)]

# This share of the budget is left for what differs from step to step.
_SLACK = 0.01

# What saves nothing still keeps a few scalars and generators' states.
_LEAST_HOLD = 1 << 16


@dataclass
class Call:
    piece: Hashable
    demand: Demand
    pinned: int
    """The most that the rest of the step held and could not let go of, during either of this call's passes."""


def unplanned_peak(calls: Sequence[Call]) -> int:
    peak = saved = 0
    for call in calls:
        peak = max(peak, call.pinned + saved + call.demand.peak)
        saved += call.demand.saved
    return peak


def divide(budget: int, calls: Sequence[Call]) -> dict[Hashable, Share]:
    for part in _PARTS:
        rooms = _rooms(budget, calls, part)
        needs = [min(call.demand.peak, part * call.demand.saved + call.demand.working) for call in calls]
        if all(room >= need for room, need in zip(rooms, needs, strict=True)):
            break
    shares = {}
    for piece in {call.piece for call in calls}:
        own = [index for index, call in enumerate(calls) if call.piece == piece]
        saved = max(calls[index].demand.saved for index in own)
        # Nothing runs while the last call waits for its backward pass.
        is_free = part == 1 or own == [len(calls) - 1] or saved <= _LEAST_HOLD
        hold = None if is_free else max(int(part * saved), _LEAST_HOLD)
        shares[piece] = Share(max(min(rooms[index] for index in own), 0), hold)
    return shares


def _rooms(budget: int, calls: Sequence[Call], part: float) -> list[int]:
    rooms, saved = [], 0
    for call in calls:
        rooms.append(int(budget * (1 - _SLACK)) - call.pinned - saved)
        saved += max(int(part * call.demand.saved), min(call.demand.saved, _LEAST_HOLD))
    return rooms
