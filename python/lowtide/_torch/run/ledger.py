"""One account of a training step's memory, for all the graphs that were compiled with the same budget.

A step holds two kinds of thing outside the piece that is running. What is *pinned* stays: results, gradients, and what
eager mode saved between the pieces. What a waiting piece saved can be dropped, since its backward pass can restart.
So the budget holds in a step of any shape. Once a step has been seen whole, the budget is shared out to avoid that.
"""

import warnings
import weakref
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..._commands import BudgetError
from ..._plan import BudgetWarning, format_bytes
from .. import private
from ..options import Options
from ..plan.demand import Demand
from ..plan.room import BETWEEN, EAGER, EAGER_ADVICE, Room, Share
from . import shares
from .eager import EagerOps
from .pending import Pending
from .resident import Resident
from .shares import Call
from .storages import bytes_on, storages_of

# The share of its room that a plan aims for: while a step of several pieces is new, and under `total_budget`.
_CAUTIOUS, _NEARLY_ALL = 0.75, 0.99

# The share of the budget that is left for what happens between pieces, such as adding up gradients.
_BETWEEN = 0.03

# The budget is shared out anew once a step's demand on it has grown by this factor.
_GROWTH = 1.1

# A miss is told of if it needs this many times what the last did.
_WORSE = 1.25

# Eager mode is worth a warning once it has saved this share of the budget.
_MUCH_EAGER = 0.1


@dataclass
class _Record:
    """What earlier steps have taught of a piece."""

    step_peak: int = 0
    """The largest unplanned peak of a step that it was in."""
    share: Share | None = None
    pressure: float = 0.0
    """That peak over the budget, when the share was given."""


class Ledger:
    def __init__(self, options: Options, device: torch.device) -> None:
        self.options, self.device = options, device
        self.batch: tuple[int, ...] | None = None
        """The leading sizes of the batch that the step started with."""
        self._resident = None if options.total_budget is None else Resident(device)
        self._budget = options.total_budget if isinstance(options.total_budget, int) else options.budget or 0
        self._records: weakref.WeakKeyDictionary[Hashable, _Record] = weakref.WeakKeyDictionary()
        self._waiting: weakref.WeakKeyDictionary[Pending, None] = weakref.WeakKeyDictionary()
        self._pinned: weakref.WeakValueDictionary[int, torch.UntypedStorage] = weakref.WeakValueDictionary()
        self._eager: set[int] = set()
        """Those of the pinned storages that eager mode has saved."""
        self._calls: list[Call] = []
        self._last_calls: list[Call] = []
        self._has_turned = self._has_warned = self._has_checked_update = False
        self._highest_miss = 0
        self._eager_ops = EagerOps()
        self._has_pieces = False
        """Whether the step is known to have more than one."""

    def enter(self, piece: Hashable, inputs: Sequence[Any]) -> None:
        """A forward pass begins. It starts a step if none is waiting for its backward pass, or one has had it."""
        is_first = (self._has_turned or not self._waiting) and not private.is_in_backward()
        if is_first:
            self._close_step()
        self._has_pieces |= not is_first or self._record(piece).share is not None
        if self._has_pieces and self.options.has_budget:
            self._pin_eager(inputs)
        if self._resident:
            self._resident.meet(inputs)
            self.pin(item for item in inputs if not isinstance(item, torch.nn.Parameter))
            if is_first:
                self._resident.survey(sum(self._taken(()).values()))
            if self.options.total_budget == "auto" and not self._budget:
                self._budget = self._resident.capacity(sum(self._taken(()).values()))
            if is_first and not self._has_checked_update:
                self._check_update(self._resident.update_bytes())

    def expect(self, piece: Hashable, demand: Demand) -> None:
        """A percentage is of the unplanned peak, as far as that is known."""
        record = self._record(piece)
        calls = [*self._calls, Call(piece, demand, sum(self._taken(()).values()))]
        record.step_peak = max(record.step_peak, shares.unplanned_peak(calls))

    def room(self, piece: Hashable, is_partial: bool, own: Collection[int] = ()) -> Room | None:
        """`own` has the storages that the piece's plan counts itself."""
        if not self.options.has_budget:
            return None
        record = self._record(piece)
        if self.options.fraction is not None:
            self._budget = int(self.options.fraction * record.step_peak)
        is_new = record.share is None and (is_partial or bool(self._waiting))
        aim = _CAUTIOUS if self._waiting else _NEARLY_ALL if self._resident else 1.0
        expected = self._resident.expected() if self._resident else {}
        return Room(self._budget, self._taken(own), expected, aim, self.options.fraction is None or not is_new)

    def share(self, piece: Hashable) -> Share | None:
        """The last calls of a step need none, once all that is still to come fits without a plan."""
        position = len(self._calls)
        if position < len(self._last_calls) and self._last_calls[position].piece is piece:
            saved = sum(pending.own_bytes for pending in self._waiting)
            if saved + shares.unplanned_peak(self._last_calls[position:]) <= self._budget:
                return None
        return self._record(piece).share

    def free(self, size: int, own: Collection[int] = ()) -> None:
        """Has waiting pieces drop what they saved until this many bytes are free. The oldest is needed last."""
        if not self._waiting or not self.options.has_budget:
            return
        droppable = [pending for pending in self._waiting if pending.can_drop]
        free = self._budget - sum(self._taken(own).values()) - sum(pending.own_bytes for pending in droppable)
        for pending in droppable:
            if free < size:
                free += pending.own_bytes
                pending.drop()

    def tell_of_miss(self, error: BudgetError) -> None:
        """Once a step is over its budget, so is each of its later pieces. Only a much worse miss is news."""
        if self.options.over_budget == "raise":
            raise error
        if error.lowest_bytes > _WORSE * self._highest_miss:
            self._highest_miss = error.lowest_bytes
            warnings.warn(f"{error}\n  Going on with the smallest plan.", BudgetWarning, stacklevel=1)

    def pin(self, values: Iterable[Any], but: Iterable[Any] = ()) -> None:
        if self.options.has_budget:
            storages = storages_of(values)
            self._pinned.update({key: storages[key] for key in storages.keys() - storages_of(but).keys()})

    def wait(self, pending: Pending, call: Call) -> None:
        self._waiting[pending] = None
        if not private.is_in_backward():
            self._calls.append(call)

    def turn(self, pending: Pending) -> None:
        """A backward pass begins."""
        self._waiting.pop(pending, None)
        self._has_turned = True
        self.pin(self._eager_ops.gradients())

    @property
    def is_alone(self) -> bool:
        return not self._has_pieces

    @property
    def waiting(self) -> list[Pending]:
        return list(self._waiting)

    def _check_update(self, needed: int | None) -> None:
        """No plan has a say in the optimizer's step."""
        self._has_checked_update = needed is not None
        if needed is not None and needed > self._budget:
            message = (
                f"the optimizer's step is estimated to take {format_bytes(needed)} with the weights, gradients and "
                'state, which is over "total_budget". With fused=True it needs no temporaries'
            )
            warnings.warn(message, BudgetWarning, stacklevel=1)

    def _record(self, piece: Hashable) -> _Record:
        return self._records.setdefault(piece, _Record())

    def _taken(self, own: Collection[int]) -> dict[str, int]:
        kinds, counted = self._resident.kinds() if self._resident else ({}, {})
        pinned = {key: storage for key, storage in self._pinned.items() if key not in own and key not in counted}
        eager = bytes_on(self.device, (storage for key, storage in pinned.items() if key in self._eager))
        stuck = sum(pending.own_bytes for pending in self._waiting if not pending.can_drop)
        kind = "inputs, buffers and results" if self._resident else "results of other graphs"
        kinds |= {kind: bytes_on(self.device, pinned.values()) - eager + stuck, EAGER: eager}
        if self._has_pieces:
            kinds[BETWEEN] = int(_BETWEEN * self._budget)
        return kinds

    def _close_step(self) -> None:
        calls, self._calls = self._calls, []
        if len(calls) > 1 and self._has_turned and self.options.has_budget:
            self._share_out(calls)
            self._last_calls = calls
        if not self._resident:
            self._pinned.clear()
        self.batch, self._has_turned = None, False
        self._eager.clear()
        self._eager_ops, self._has_pieces = EagerOps(), False

    def _share_out(self, calls: list[Call]) -> None:
        peak = shares.unplanned_peak(calls)
        records = {call.piece: self._record(call.piece) for call in calls}
        for record in records.values():
            record.step_peak = max(record.step_peak, peak)
        budget = self._budget if self.options.fraction is None else int(self.options.fraction * peak)
        pressure = peak / max(budget, 1)
        if all(record.share and pressure <= _GROWTH * record.pressure for record in records.values()):
            return
        for piece, share in shares.divide(budget, calls).items():
            if pressure > records[piece].pressure:
                records[piece].share, records[piece].pressure = share, pressure

    def _pin_eager(self, inputs: Sequence[Any]) -> None:
        made = [item for item in inputs if isinstance(item, torch.Tensor) and item.grad_fn]
        self.pin(item for item in made if not private.is_weight(item))
        saved = self._eager_ops.saved_for(made)
        self._eager.update(storages_of(saved).keys() - self._pinned.keys())
        self.pin(saved)
        if saved and not self._has_warned and (size := self._taken(())[EAGER]) > _MUCH_EAGER * self._budget:
            self._has_warned = True
            message = (
                f"ops between the compiled graphs run in eager mode, and have saved {format_bytes(size)} so far. That "
                f"is counted, but what they need while they run is not. {EAGER_ADVICE}"
            )
            warnings.warn(message, BudgetWarning, stacklevel=1)


_ledgers: "weakref.WeakValueDictionary[Hashable, Ledger]" = weakref.WeakValueDictionary()


def for_options(options: Options, device: torch.device) -> Ledger:
    return _ledgers.setdefault((options.limits, options.over_budget, device), Ledger(options, device))


def any_has_budget() -> bool:
    return any(ledger.options.has_budget for ledger in _ledgers.values())


def forget_all() -> None:
    _ledgers.clear()
