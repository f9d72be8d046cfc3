"""Puts one graph, at one set of sizes, before the binary.

A graph has up to three *forms*: as it was traced, with its checkpoints written out, and rearranged for chunking. The
binary plans a form. What is left to do here is to offer the next form where the first will not do.
"""

import functools
import math
from dataclasses import dataclass

from ... import _binary
from ..._commands import Report
from ..describe import axes, checkpoints, early, probe
from ..describe.cost import cost
from ..describe.document import Description, Entry, Use, describe
from ..options import Options
from ..run.program import CHUNKED, origin_of
from ..trace.joint import Joint
from ..trace.sizes import Sizes
from . import binary
from .demand import Demand

# Eager mode's very bits are worth this share of a step's cost.
_PRICE_OF_BITS = 0.03

# How often the aim is lowered, where kernels need more for a chunk than their share.
_CORRECTIONS = 3


class Forms:
    """What is the same at every size."""

    def __init__(self, joint: Joint, tangents: tuple[int, ...]) -> None:
        self.traced = joint.given(tangents)

    @functools.cached_property
    def rearranged(self) -> Joint:
        return early.for_chunking(self.traced)


@dataclass(frozen=True)
class Attempt:
    description: Description
    planned: binary.Document
    report: Report
    peak: int
    keeps_bits: bool

    @property
    def cost(self) -> float:
        return float(self.report["after"]["cost"]) * (1 if self.keeps_bits else 1 + _PRICE_OF_BITS)

    @property
    def overhead(self) -> float:
        """The share by which it costs more than its form does without a plan."""
        return float(self.report["after"]["cost"]) / max(float(self.report["before"]["cost"]), 1) - 1

    @property
    def is_chunked(self) -> bool:
        return any(entry["op"] == CHUNKED for entry in self.planned["nodes"])


class Search:
    def __init__(self, forms: Forms, use: Use, sizes: Sizes, options: Options, room: int | None) -> None:
        self.forms, self.use, self.sizes, self.options = forms, use, sizes, options
        self.limit = math.inf if room is None else room
        self.traced = describe(forms.traced, use, sizes, self.limit)

    @functools.cached_property
    def _rearranged(self) -> Description:
        return describe(self.forms.rearranged, self.use, self.sizes, self.limit)

    @functools.cached_property
    def demand(self) -> Demand:
        return Demand.of(self.traced, self.options)

    def aiming_at(self, budget: int | None, hold: int | None = None) -> Attempt:
        """The cheapest plan of any form that fits, or else the smallest. `hold` bounds what it saves."""

        def held(description: Description) -> Description:
            if budget is None or hold is None:
                return description
            return description.leaving(budget - hold - description.passing)

        def rank(attempt: Attempt) -> tuple[int, float]:
            return max(attempt.peak, budget or 0), attempt.cost

        has_checkpoints = checkpoints.has_checkpoints(self.traced.joint) and not self.use.is_restart
        form = checkpoints.with_repeats(self.traced) if has_checkpoints and budget is None else self.traced
        best = self._unchunked(held(form), budget)
        if has_checkpoints and budget is not None and best.peak > budget:
            best = min(best, self._unchunked(held(checkpoints.with_repeats(self.traced)), budget), key=rank)
        is_met = budget is not None and best.peak <= budget
        if self.options.exact or (is_met and best.overhead <= _PRICE_OF_BITS):
            return best
        # The search takes longest where it finds nothing. If chunks could only save work, a glance decides.
        if is_met and "effort" not in self.options.flags:
            glance = self._attempt(held(self._rearranged), budget, effort="low")
            if not glance.is_chunked:
                return best
        other = self._chunked(held(self._rearranged), budget)
        if other.is_chunked or (budget is not None and not is_met):
            return min(best, other, key=rank)
        return best

    def _unchunked(self, description: Description, budget: int | None) -> Attempt:
        """A kernel may round differently for another number of rows, so no chunk at all is sure to keep the bits."""
        return self._attempt(description, budget, **_binary.extended(self.options.flags, "skip", "chunk"))

    def _chunked(self, description: Description, budget: int | None) -> Attempt:
        aim = budget
        for _ in range(_CORRECTIONS):
            attempt = self._attempt(description, aim)
            if budget is None or aim is None or attempt.peak <= budget or attempt.report.peak_bytes > aim:
                break
            aim = max(budget - (attempt.peak - attempt.report.peak_bytes), 0)
        return attempt

    def _attempt(self, description: Description, budget: int | None, **flags: object) -> Attempt:
        target = "torch" if description.joint.device.type == "cpu" else "torch{accelerator=true}"
        flags = {"target": target, **self.options.flags, **flags, "budget": budget}
        report, planned = binary.optimize(description.document, flags, self.options.binary, self.options.cache)
        regions = [entry for entry in planned["nodes"] if entry["op"] == CHUNKED]
        excess = max((_excess(description, region) for region in regions), default=0)
        keeps_bits = description.joint is self.forms.traced
        return Attempt(description, planned, report, report.peak_bytes + excess, keeps_bits)


def _excess(description: Description, region: Entry) -> int:
    """What a region needs beyond its plan, where a workspace does not shrink with the chunk."""
    excess, sizes = 0, description.sizes
    for entry in region["bodies"]["body"]["nodes"]:
        if entry["op"] == CHUNKED:
            excess = max(excess, _excess(description, entry))
        elif entry.get("cost") and "metadata" in entry:
            node = origin_of(description.joint, entry)
            share = entry["cost"] / cost(node, sizes)
            needed = max(probe.on_chunk(node, sizes, cut, share).workspace for cut in axes.cuts(node))
            excess = max(excess, needed - entry.get("workspace", 0))
    return excess
