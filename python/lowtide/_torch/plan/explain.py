"""Tells the user of a plan, or of a budget out of reach, in terms of the model and of `options`."""

from collections import Counter

from torch.fx import Node

from ..._commands import BudgetError
from ..._plan import Plan, format_bytes
from ..describe.document import GET_STATE, SET_ASIDE, TURN, Entry, Use
from ..options import Options
from ..trace import nodes
from ..trace.joint import Joint
from ..trace.sizes import Sizes
from .room import BETWEEN, EAGER, EAGER_ADVICE, Room
from .search import Attempt

# A result is worth dropping if it takes this share of the plan.
_LARGE_RESULT = 0.2

# A plan that costs this much more than none is worth a word.
_COSTLY = 0.25

# How many of the largest holders of memory are named.
_HOLDERS = 5

_UNPLACED = {TURN: "the loss and the gradients of the results", GET_STATE: "random generators"}


def plan(attempt: Attempt, peak: int, room: Room | None, options: Options) -> Plan:
    split = {**room.taken, **room.expected} if room else {}
    split = {kind: size for kind, size in split.items() if size} | {"this graph's passes": peak}
    advice = _returns(attempt)
    if room is None:
        advice.append('For a smaller plan, give a "budget", or a "max_overhead" such as "20%".')
    elif attempt.overhead > _COSTLY:
        more = 'drop "exact" to allow chunks, or ' if options.exact else ""
        advice.append(f'This plan costs {attempt.overhead:.0%} more than none: {more}raise "{_name(options)}".')
    return Plan(peak, attempt.report, attempt.description.document, options.binary, split, tuple(advice))


def _name(options: Options) -> str:
    return "budget" if options.total_budget is None else "total_budget"


def missed(attempt: Attempt, room: Room, lowest: int, options: Options) -> BudgetError:
    others = {kind: size for kind, size in {**room.taken, **room.expected}.items() if size}
    lowest += sum(others.values())
    name = _name(options)
    lines = [f"no plan was found within {room.budget:,} bytes; the lowest {name} that can be met is {lowest:,}"]
    if BETWEEN in others:
        lines[0] += " as far as this graph. The rest of the step may need more"
    if others:
        parts = ", ".join(f"{kind} {format_bytes(size)}" for kind, size in others.items())
        lines.append(f"Besides this graph's {format_bytes(attempt.peak)}, the step holds: {parts}.")
    if holders := _holders(attempt):
        parts = "; ".join(f"{format_bytes(size)} from {where}" for where, size in holders.items())
        lines.append(f"Most of the peak: {parts}.")
    lines += _returns(attempt)
    if EAGER in others:
        lines.append(EAGER_ADVICE)
    if options.exact:
        lines.append('Without "exact", large tensors could be computed in chunks.')
    if options.over_budget == "raise":
        lines.append(f'Take a smaller batch, raise "{name}", or go on regardless with "over_budget": "warn".')
    return BudgetError("\n  ".join(lines), lowest, attempt.report)


def side_results(joint: Joint, use: Use, sizes: Sizes) -> dict[int, Node]:
    """The results beside a loss that are no scalars, such as logits."""
    is_on_loss = bool(use.tangents) and all(nodes.layout(joint.tangents[index]).count == 1 for index in use.tangents)
    results = joint.returned().items() if is_on_loss else ()
    return {index: node for index, node in results if sizes(nodes.layout(node).count) > 1}


def _returns(attempt: Attempt) -> list[str]:
    description = attempt.description
    advice = []
    for node in side_results(description.joint, description.use, description.sizes).values():
        like = nodes.layout(node).at(description.sizes)
        if nodes.owner(node).op == "call_function" and like.nbytes >= _LARGE_RESULT * attempt.peak:
            advice.append(
                f"The graph returns {like} ({format_bytes(like.nbytes)}){_whence(node)} beside its loss, so that must "
                "exist whole. If you only need the loss, compile a function that returns nothing else: "
                'torch.compile(lambda **batch: model(**batch).loss, backend="lowtide", ...).'
            )
    return advice


def _holders(attempt: Attempt) -> dict[str, int]:
    """What the report finds live at the peak, by the module and the line that it comes from."""
    entries = attempt.planned["nodes"]
    makers = {name: entry for entry in entries for name in entry["out"]}
    after, found = attempt.report["after"], Counter[str]()
    for buffer in after["live_at_peak"]:
        if buffer["name"] in makers:
            found[_place(makers[buffer["name"]], buffer["name"])] += buffer["bytes"]
        elif buffer["name"] != SET_ASIDE and after["peak_node"] in makers:
            found[_place(makers[after["peak_node"]], None)] += buffer["bytes"]
    return dict(found.most_common(_HOLDERS))


def _place(entry: Entry, output: str | None) -> str:
    """Where an output comes from, or else a workspace. That of a region is put down to its costliest node."""
    if body := entry.get("bodies", {}).get("body"):
        if output is None:
            return _place(max(body["nodes"], key=lambda inner: inner.get("cost", 0)), None)
        output = body["outputs"][entry["out"].index(output)]
        return _place(next(inner for inner in body["nodes"] if output in inner["out"]), output)
    op: str = entry["op"]
    return " at ".join(entry[key] for key in ("scope", "location") if key in entry) or _UNPLACED.get(op, op)


def _whence(node: Node) -> str:
    origin = nodes.step_of(nodes.owner(node)).meta.get("origin", {})
    return f" from {' at '.join(origin.values())}" if origin else ""
