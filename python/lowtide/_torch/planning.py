"""Has the binary plan a joint graph."""

import json
import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _binary, _commands
from .._commands import BudgetError, Report
from .._plan import Plan
from . import axes, early, nodes, probe
from .describe import Description, describe
from .joint import Joint
from .program import CHUNKED, Entry, Program
from .region import widening_bytes

# Eager mode's very bits are worth this share of a step's cost.
_PRICE_OF_BITS = 0.03

# How often the aim is lowered, where kernels need more for a chunk than their share.
_CORRECTIONS = 3


@dataclass(frozen=True)
class _Attempt:
    description: Description
    program: Program
    report: Report
    peak: int
    is_chunked: bool

    @property
    def cost(self) -> float:
        return float(self.report["after"]["cost"]) * (1 + _PRICE_OF_BITS * self.is_chunked)


def plan(joint: Joint, present: list[int], is_restart: bool, options: Mapping[str, Any]) -> Program:
    """The cheapest program within the budget, where the tangents at the positions `present` arrive."""
    options = {"target": "torch", **options}
    on_plan, joint = options.pop("on_plan", None), joint.given(present)
    best, budget = _search(joint, present, is_restart, options)
    if on_plan:
        on_plan(Plan(best.peak, best.report, best.description.document, options.get("binary")))
    if budget is None or best.peak <= budget:
        return best.program

    # The search takes another path for another budget, so the figure is tried before it is promised.
    lowest = best.peak
    while (reached := _search(joint, present, is_restart, {**options, "budget": lowest})[0].peak) > lowest:
        lowest = reached
    summary = f"no plan was found within {budget:,} bytes; the lowest budget that can be met is {lowest:,}"
    raise BudgetError("\n  ".join([summary, *best.report["budget"]["obstacles"]]), lowest, best.report)


def _search(
    joint: Joint, present: list[int], is_restart: bool, options: Mapping[str, Any]
) -> tuple[_Attempt, int | None]:
    """The better of a plan that keeps eager mode's bits and one with chunks, and the budget in bytes."""
    limit = _probing_limit(options)
    # A kernel may round differently for another number of rows, so no chunk at all is sure to keep the bits.
    best = _attempt(describe(joint, present, is_restart, limit), _binary.extended(options, "skip", "chunk"))
    budget = (best.report.data.get("budget") or {}).get("bytes")
    is_met = budget is not None and best.peak <= budget
    if options.get("exact") or (is_met and best.cost <= best.report["before"]["cost"] * (1 + _PRICE_OF_BITS)):
        return best, budget
    description = describe(early.for_chunking(joint), present, is_restart, limit)
    # The search takes longest where it finds nothing. If chunks could only save work, a glance decides.
    if is_met and "effort" not in options and not _attempt(description, {**options, "effort": "low"}).is_chunked:
        return best, budget
    if (other := _chunked(description, options, budget)).is_chunked:
        best = min(best, other, key=lambda attempt: (max(attempt.peak, budget or 0), attempt.cost))
    return best, budget


def _probing_limit(options: Mapping[str, Any]) -> float:
    """The budget, if it is in bytes. Asking for it on an empty graph also finds a bad option before any work."""
    empty = {"inputs": [{"name": "x", "type": "u8[0]"}], "nodes": [], "outputs": ["x"]}
    report, _ = _optimize(empty, options)
    return (report.data.get("budget") or {}).get("bytes") or math.inf


def _chunked(description: Description, options: Mapping[str, Any], budget: int | None) -> _Attempt:
    aim = budget
    for _ in range(_CORRECTIONS):
        attempt = _attempt(description, {**options, "budget": aim})
        if budget is None or aim is None or attempt.peak <= budget or attempt.report.peak_bytes > aim:
            break
        aim = max(budget - (attempt.peak - attempt.report.peak_bytes), 0)
    return attempt


def _attempt(description: Description, options: Mapping[str, Any]) -> _Attempt:
    report, planned = _optimize(description.document, options)
    program = Program(description, planned)
    regions = [entry for entry in planned["nodes"] if entry["op"] == CHUNKED]
    excess = max((_excess(program, region) for region in regions), default=0)
    return _Attempt(description, program, report, report.peak_bytes + excess, bool(regions))


def _excess(program: Program, region: Entry) -> int:
    """What a region needs beyond its plan: wider totals, and workspaces that do not shrink with the chunk."""
    excess = 0
    for entry in region["bodies"]["body"]["nodes"]:
        if entry["op"] == CHUNKED:
            excess = max(excess, _excess(program, entry))
        elif entry.get("cost") and "metadata" in entry:
            node = program.origin(entry)
            share = entry["cost"] / nodes.cost(node)
            needed = max(probe.on_piece(node, way, share).workspace for way in axes.ways(node))
            excess = max(excess, needed - entry.get("workspace", 0))
    return excess + widening_bytes(program.sums(region).values())


def _optimize(document: Entry, options: Mapping[str, Any]) -> tuple[Report, Entry]:
    flags = dict(options)
    binary: _binary.StrPath | None = flags.pop("binary", None)
    with tempfile.TemporaryDirectory() as folder:
        given, planned = Path(folder, "step.json"), Path(folder, "planned.json")
        given.write_text(json.dumps(document), "utf-8")
        report = _commands.run("opt", given, {"no_advice": True, **flags, "output": planned}, binary)
        return report, json.loads(planned.read_bytes())
