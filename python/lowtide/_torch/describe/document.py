"""Writes a joint graph as a lowtide graph file.

The inputs are `weights`, since the budget leaves them out. One impure node, the *turn*, stands for all that happens
between the two passes: it is handed the forward results, and gives the tangents.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Node

from .. import private, rng
from ..trace import nodes
from ..trace.joint import Joint
from ..trace.sizes import Sizes
from . import axes, probe
from .cost import cost

TURN, GET_STATE, FENCE = "torch.Turn", "torch.GetState", "torch.Fence"

# Left for the scalars that training loops make, and for putting a generator's state aside.
SET_ASIDE = "set aside"
_SPARE_BYTES = 16384

# The backward pass of a cross-entropy holds two tensors as large as the logits, besides their gradient.
_LOSS_TENSORS = 2

_NOTHING = "u8[0]"

Entry = dict[str, Any]
"""A node of a graph file."""


@dataclass(frozen=True)
class Use:
    """What the caller does with a graph's results."""

    tangents: tuple[int, ...] = ()
    """The positions of the tangents that arrive."""
    dropped: frozenset[int] = frozenset()
    """The positions of the results that it lets go of before the backward pass."""
    is_restart: bool = False
    """Whether the forward pass has returned and saved nothing, so that the backward pass starts from the inputs."""


@dataclass(frozen=True)
class Description:
    joint: Joint
    use: Use
    sizes: Sizes
    document: dict[str, Any]
    results: list[Node]
    """The values that the turn is handed, in the order of its operands."""
    passing: int
    """The bytes at the turn that are not saved for the backward pass: results, tangents and what is set aside."""

    def with_nodes(self, entries: list[Entry]) -> "Description":
        return replace(self, document={**self.document, "nodes": entries})

    def leaving(self, free: int) -> "Description":
        """The same graph, but this many bytes must be free between the passes."""
        entries = self.document["nodes"]
        return self.with_nodes([
            {**entry, "workspace": max(entry["workspace"], free)} if entry["op"] == TURN else entry for entry in entries
        ])  # fmt: skip


def name_of(value: Node) -> str:
    return f"{value.args[0].name}.{value.args[1]}" if nodes.is_member(value) else value.name


def _output_names(node: Node) -> list[str]:
    return [f"{node.name}.{i}" for i in range(len(nodes.results(node)))] if node.meta["is_tuple"] else [node.name]


def describe(joint: Joint, use: Use, sizes: Sizes, limit: float) -> Description:
    """`limit` is the most bytes that trying a kernel should take."""
    # An input that is updated is copied first.
    copies = [sizes(nodes.layout(joint.inputs[i]).nbytes) for i in joint.updates.values() if joint.tangents]
    spare = _SPARE_BYTES + sum(copies)
    if use.is_restart:
        joint = joint.copy()
        joint.set_outputs([None] * joint.result_count, joint.gradients)
        joint.remove_dead_nodes()
    writer = _Writer(joint, use, sizes, limit)
    results = [node for node in joint.results if isinstance(node, Node)]
    forward, backward = ([], joint.calls) if use.is_restart else split(joint)
    for node in forward:
        writer.add(node)
    writer.add_turn(results)
    for node in backward:
        writer.add(node)

    sources = [*joint.inputs, *joint.graph.find_nodes(op="get_attr", sort=False)]
    gradients = [name_of(node) for node in joint.gradients if isinstance(node, Node)]
    document = {
        "name": "training step" if joint.tangents else "inference",
        "inputs": [{"name": SET_ASIDE, "type": f"u8[{spare}]"}],
        "weights": [{"name": node.name, "type": writer.types(node)[0]} for node in sources],
        "nodes": writer.entries,
        "outputs": list(dict.fromkeys([SET_ASIDE, *writer.kept, *gradients])),
    }
    passing = {*map(nodes.owner, results), *(joint.tangents[index] for index in use.tangents)} - {*sources}
    passing_bytes = sum(sizes(item.nbytes) for node in passing for item in nodes.results(node) if item)
    return Description(joint, use, sizes, document, results, spare + passing_bytes)


def split(joint: Joint) -> tuple[list[Node], list[Node]]:
    """The steps before the turn and after it, in the order of the trace."""
    steps = joint.calls
    # An effect belongs to the pass that it was traced in, even if it reads no tangent.
    late = [node for node in steps if joint.tangents and nodes.has_effect(node) and not private.is_forward(node)]
    backward = joint.downstream([*joint.tangents, *late])
    positions = {node: position for position, node in enumerate(steps)}
    first_backward = min((positions[node] for node in steps if node in backward), default=len(steps))
    results = [nodes.step_of(node) for node in joint.results if isinstance(node, Node)]
    turn = max([first_backward, *(positions.get(node, -1) + 1 for node in results)])
    before = [node for node in steps[:turn] if node not in backward]
    return before, [node for node in steps if positions[node] >= turn or node in backward]


class _Writer:
    def __init__(self, joint: Joint, use: Use, sizes: Sizes, limit: float) -> None:
        self.joint, self.use, self.sizes, self.limit = joint, use, sizes, limit
        self.entries: list[Entry] = []
        self.kept: list[str] = []
        self.last_draw: list[str] = []
        # An op that we do not know may keep its operands, or read them later, as a collective does.
        impure = [node for node in joint.calls if not nodes.is_pure(node)]
        self.lent = {nodes.owner(item) for node in impure for item in node.all_input_nodes}
        # The caller may hold a result after all.
        self.lent.update(nodes.owner(node) for index, node in joint.returned().items() if index in use.dropped)

    def types(self, node: Node) -> list[str]:
        return [str(result.at(self.sizes)) if result else _NOTHING for result in nodes.results(node)]

    def add(self, node: Node) -> None:
        operands, outputs = nodes.operands(node), _output_names(node)
        inputs, kernel = list(map(name_of, operands)), probe.kernel(node, self.sizes, self.limit)
        entry: Entry = {
            "op": str(node.target) if private.schema(node.target) else f"torch.{node.target.__name__}",
            "in": inputs,
            "out": outputs,
            "types": self.types(node),
            "attrs": {"args": _spell_arguments(node, self.sizes)},
            "pure": nodes.is_pure(node),
            "cost": cost(node, self.sizes),
            "workspace": kernel.workspace,
            "may_overwrite": list(dict.fromkeys(inputs[i] for i in kernel.overwritable if self._is_ours(operands[i]))),
            "axes": axes.spell(node),
            "metadata": {"fx": node.name},
            **node.meta.get("origin", {}),
        }
        if nodes.is_view(node):
            entry["views"] = dict.fromkeys(outputs, inputs[0])
        if nodes.is_random(node):
            self._seed(entry, node.name, nodes.layout(node).device)
        elif not entry["pure"]:
            self._finish_draws()
        self.entries.append(entry)

    def _is_ours(self, operand: Node) -> bool:
        """Whether it fills a storage that only this graph knows of."""
        return nodes.fills_new_storage(operand) and nodes.owner(operand) not in self.lent

    def _seed(self, entry: Entry, name: str, device: torch.device) -> None:
        """Makes a random node a function of the generator's state. An empty value keeps the first runs in order."""
        state, drawn, size = f"{name}.state", f"{name}.drawn", rng.get_state(device).nbytes
        getter = {"op": GET_STATE, "in": self.last_draw, "out": [state], "types": [f"u8[{size}]"]}
        self.entries.append({**getter, "pure": False, "cost": 0, "attrs": {"device": str(device)}})
        entry["in"].append(state)
        entry["out"].append(drawn)
        entry["types"].append(_NOTHING)
        self.last_draw = [drawn]

    def _finish_draws(self) -> None:
        """The next impure node may draw random numbers too, so it comes after the draws so far."""
        if self.last_draw:
            self.entries.append({"op": FENCE, "in": self.last_draw, "out": [], "types": [], "pure": False, "cost": 0})
        self.last_draw = []

    def add_turn(self, results: list[Node]) -> None:
        self._finish_draws()
        tangents = [self.joint.tangents[index] for index in self.use.tangents]
        held = [node for index, node in self.joint.returned().items() if index not in self.use.dropped]
        views = {f"{name_of(node)}.returned": node for node in held}
        outputs = {**{node.name: node for node in tangents}, **views}
        sizes = [self.sizes(like.nbytes) for like in map(nodes.layout, tangents) if like.count != 1]
        self.entries.append({
            "op": TURN,
            "name": "turn",
            "in": list(map(name_of, results)),
            "out": list(outputs),
            "types": [self.types(node)[0] for node in outputs.values()],
            "pure": False,
            "cost": 0,
            "workspace": 0 if self.use.is_restart else _LOSS_TENSORS * max(sizes, default=0),
            "views": {name: name_of(node) for name, node in views.items()},
        })  # fmt: skip
        self.kept = list(views if private.LETS_GO_OF_TANGENTS else outputs)


def _spell_arguments(node: Node, sizes: Sizes) -> str:
    args, kwargs = nodes.bind(node, ["_"] * len(nodes.operands(node)), sizes)
    words = [*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())]
    return ", ".join(words).replace("'_'", "_")
