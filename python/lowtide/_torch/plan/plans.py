"""The plans of one piece. A plan serves every call in which no tensor is larger than it was planned for."""

import functools
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from ..._commands import BudgetError
from ..describe.document import Use
from ..options import Options
from ..run.program import Program
from ..trace import nodes
from ..trace.joint import Joint
from ..trace.sizes import Sizes
from . import explain, progress
from .demand import Demand, largest_step
from .room import Room, Share, Surroundings
from .search import Attempt, Forms, Search

# A plan that costs this much more than none is made anew once there is that much more room.
_COSTLY = 0.02
_ROOMIER = 1.2

# A length that has grown is rounded up to one of this many steps in each doubling.
_STEPS = 4

# With `inductor`, this share of the room is left for what its kernels need beyond the plan.
_INDUCTOR_MARGIN = 0.1


@dataclass(frozen=True)
class Kept:
    program: Program
    use: Use
    sizes: Sizes
    peak: int
    overhead: float
    demand: Demand
    room: int
    """The bytes that it could have taken."""
    hold: int | None
    miss: BudgetError | None
    """Set if it is the smallest there is, and was still too large."""


class Plans:
    def __init__(self, joint: Joint, options: Options, step: Surroundings) -> None:
        self.joint, self.options, self._step = joint, options, step
        self._lengths = joint.lengths()
        self._forms = functools.cache(functools.partial(Forms, joint))
        self._kept: list[Kept] = []
        self._surveyed: Search | None = None
        self._missed: list[tuple[Use, Sizes, Share]] = []

    def demand(self, use: Use, sizes: Sizes) -> Demand:
        if serving := self._serving(use, sizes):
            return min((kept.demand for kept in serving), key=lambda demand: demand.peak)
        # The budget will follow from the answer, and is about this much at least.
        least = int(2 * (self.options.fraction or 1) * largest_step(self._forms(use.tangents).traced, sizes))
        self._surveyed = self._search(use, sizes, least)
        return self._surveyed.demand

    def choose(self, use: Use, sizes: Sizes, room: Room | None, share: Share | None) -> Kept:
        """A plan that is at hand, or else a new one."""
        serving = self._serving(use, sizes)
        if room is None:
            if serving:
                return min(serving, key=lambda kept: kept.overhead)
            with self._showing():
                search = self._search(use, self._rounded_up(use, sizes), None)
                return self._keep(search, search.aiming_at(None), None, 0)
        if share:
            shared = self._for_share(serving, use, sizes, room, share)
            if shared and shared.peak <= room.bytes:
                return shared
        fitting = [kept for kept in serving if kept.peak <= room.bytes]
        if fitting:
            best = min(fitting, key=lambda kept: kept.overhead)
            return self._improved(best, use, room) if self._is_outgrown(best, fitting, use, room.wanted) else best
        smallest = [kept for kept in serving if kept.miss]
        if smallest and (self.options.over_budget == "warn" or not room.is_binding):
            return smallest[0]
        with self._showing():
            return self._with_headroom(use, sizes, room) or self._plan(use, sizes, room)

    def _showing(self) -> AbstractContextManager[None]:
        return progress.showing(f"planning {len(self.joint.calls):,} ops", self.options.progress)

    def _improved(self, best: Kept, use: Use, room: Room) -> Kept:
        with self._showing():
            search = self._search(use, best.sizes, room.bytes)
            attempt = search.aiming_at(self._less_margin(room.wanted))
        if attempt.peak <= self._less_margin(room.wanted):
            return self._keep(search, attempt, room, room.wanted)
        # Noting that this room was tried keeps it from being tried at every step.
        self._kept.append(replace(best, room=room.wanted + self._dropped_bytes(use, best.sizes), hold=None))
        return best

    def _serving(self, use: Use, sizes: Sizes) -> list[Kept]:
        """A result that is held after all counts against the room for the backward pass, so any plan is safe."""
        alike = [kept for kept in self._kept if replace(kept.use, dropped=use.dropped) == use]
        return [kept for kept in alike if sizes.are_within(kept.sizes, self._lengths)]

    def _is_outgrown(self, best: Kept, others: list[Kept], use: Use, room: int) -> bool:
        """Whether a much cheaper plan may be had now. One that was made for a share is held back on purpose."""
        tried = [kept.room + self._dropped_bytes(kept.use, best.sizes) for kept in others if kept.hold is None]
        if best.overhead <= _COSTLY or not tried:
            return False
        return room + self._dropped_bytes(use, best.sizes) > _ROOMIER * max(tried)

    def _dropped_bytes(self, use: Use, sizes: Sizes) -> int:
        results = self.joint.returned()
        return sum(sizes(nodes.layout(results[index]).nbytes) for index in use.dropped)

    def _for_share(self, serving: list[Kept], use: Use, sizes: Sizes, room: Room, share: Share) -> Kept | None:
        def meets(kept: Kept) -> bool:
            holds = share.hold is None or (kept.hold is not None and kept.hold <= share.hold)
            is_cramped = kept.overhead > _COSTLY and _ROOMIER * kept.room < share.peak and share.hold is None
            return holds and kept.peak <= share.peak and not is_cramped

        if best := min(filter(meets, serving), key=lambda kept: kept.overhead, default=None):
            return best
        if self._has_missed(use, sizes, share):
            return None
        larger = self._rounded_up(use, sizes)
        with self._showing():
            for tried in dict.fromkeys([larger, sizes]):
                search = self._search(use, tried, share.peak)
                attempt = search.aiming_at(self._less_margin(share.peak), share.hold)
                if attempt.peak <= self._less_margin(share.peak):
                    return self._keep(search, attempt, room, share.peak, share.hold)
        self._missed.append((use, sizes, share))
        return None

    def _has_missed(self, use: Use, sizes: Sizes, share: Share) -> bool:
        missed = [other for other_use, other, asked in self._missed if (other_use, asked) == (use, share)]
        return any(other.are_within(sizes, self._lengths) for other in missed)

    def _with_headroom(self, use: Use, sizes: Sizes, room: Room) -> Kept | None:
        """Batches that have grown will grow again, so a plan for somewhat larger ones is tried first."""
        larger, whole = self._rounded_up(use, sizes), Share(room.budget, None)
        if larger is sizes or self._has_missed(use, larger, whole):
            return None
        search = self._search(use, larger, room.bytes)
        attempt = search.aiming_at(self._less_margin(room.wanted))
        if attempt.peak > self._less_margin(room.wanted):
            self._missed.append((use, larger, whole))
            return None
        return self._keep(search, attempt, room, room.wanted)

    def _rounded_up(self, use: Use, sizes: Sizes) -> Sizes:
        earlier = [kept.sizes for kept in self._kept if kept.use.is_restart == use.is_restart]
        if not earlier:
            return sizes
        values = dict(sizes.values)
        for symbol in {symbol for length in self._lengths for symbol in length.expr.free_symbols}:
            if values[symbol] > max(other.values[symbol] for other in earlier):
                step = max((1 << values[symbol].bit_length() - 1) // _STEPS, 1)
                values[symbol] += -values[symbol] % step
        larger = self.joint.symbols.at(values, sizes)
        return larger if values != sizes.values and sizes.are_within(larger, self._lengths) else sizes

    def _plan(self, use: Use, sizes: Sizes, room: Room) -> Kept:
        search = self._search(use, sizes, room.bytes)
        wanted, most = self._less_margin(room.wanted), self._less_margin(room.bytes)
        if wanted < most and (attempt := search.aiming_at(wanted)).peak <= wanted:
            return self._keep(search, attempt, room, room.wanted)
        attempt = search.aiming_at(most)
        if attempt.peak <= most:
            return self._keep(search, attempt, room, room.bytes)

        # Most callers drop what they do not train on. Whether this one does is seen when the backward pass starts.
        hopeful = replace(use, dropped=use.dropped | explain.side_results(self.joint, use, sizes).keys())
        if hopeful != use and self.joint.tangents and not self._kept:
            other = self._search(hopeful, sizes, room.bytes)
            if (lighter := other.aiming_at(most)).peak <= most:
                return self._keep(other, lighter, room, room.bytes)
        miss = explain.missed(
            attempt, room, self._lowest(search, attempt) if room.is_binding else attempt.peak, self.options
        )
        if room.is_binding:
            self._step.tell_of_miss(miss)
        return self._keep(search, attempt, room, room.bytes, miss=miss)

    def _lowest(self, search: Search, smallest: Attempt) -> int:
        """With more room, kernels are tried on larger tensors. So the figure is tried before it is promised."""
        lowest = smallest.peak
        while self.options.over_budget == "raise":
            again = Search(search.forms, search.use, search.sizes, self.options, lowest)
            if (reached := again.aiming_at(lowest).peak) <= lowest:
                break
            lowest = reached
        return int(lowest / (1 - _INDUCTOR_MARGIN)) + 2 if self.options.inductor else lowest

    def _less_margin(self, room: int) -> int:
        return int(room * (1 - _INDUCTOR_MARGIN)) if self.options.inductor else room

    def _search(self, use: Use, sizes: Sizes, room: int | None) -> Search:
        surveyed, self._surveyed = self._surveyed, None
        if surveyed and (surveyed.use, surveyed.sizes) == (use, sizes):
            return surveyed
        forms = self._forms(use.tangents)
        # Trying a kernel in place takes its tensors twice.
        self._step.free(2 * largest_step(forms.traced, sizes))
        return Search(forms, use, sizes, self.options, room)

    def _keep(
        self,
        search: Search,
        attempt: Attempt,
        room: Room | None,
        size: int,
        hold: int | None = None,
        miss: BudgetError | None = None,
    ) -> Kept:
        margin = None
        if self.options.inductor:
            # Fused runs may have the room that the plan leaves, within reason.
            margin = min(max(size - attempt.peak, int(attempt.peak * _INDUCTOR_MARGIN)), attempt.peak // 2)
        program, peak = Program(attempt.description, attempt.planned, margin), attempt.peak + (margin or 0)
        kept = Kept(program, search.use, search.sizes, peak, attempt.overhead, search.demand, size, hold, miss)
        self._kept.append(kept)
        if self.options.on_plan:
            self.options.on_plan(explain.plan(attempt, peak, room, self.options))
        return kept
