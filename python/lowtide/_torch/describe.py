"""Writes a joint graph as a lowtide graph file.

The inputs are `weights`, since the budget leaves them out. One impure node, the *turn*, stands for all that happens
between the two passes: it is handed the forward results, and gives the tangents.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from . import axes, nodes, probe, rng
from .joint import Joint

TURN, GET_STATE, FENCE = "torch.Turn", "torch.GetState", "torch.Fence"

# Left for the scalars that training loops make, and for putting a generator's state aside.
_SPARE_BYTES = 16384

# The backward pass of a cross-entropy holds two tensors as large as the logits, besides their gradient.
_LOSS_TENSORS = 2

_NOTHING = "u8[0]"


@dataclass(frozen=True)
class Description:
    joint: Joint
    document: dict[str, Any]
    results: list[Node]
    """The values that the turn is handed, in the order of its operands."""
    tangents: list[int]
    """The positions of the tangents that it gives, in the order of its outputs."""


def name_of(value: Node) -> str:
    return f"{value.args[0].name}.{value.args[1]}" if nodes.is_member(value) else value.name


def describe(joint: Joint, present: list[int], is_restart: bool, limit: float) -> Description:
    """`is_restart` asks for a backward pass that starts from the inputs, after the forward pass has returned."""
    spare = _SPARE_BYTES + sum(nodes.layout(joint.inputs[i]).nbytes for i in joint.updates.values() if joint.tangents)
    if is_restart:
        spare += _held_bytes(joint)
        joint = joint.copy()
        joint.set_outputs([None] * joint.result_count, joint.gradients)
        joint.remove_dead_nodes()
    writer = _Writer(joint, limit)
    results = [node for node in joint.results if isinstance(node, Node)]
    steps = joint.calls
    # An effect belongs to the pass that it was traced in, even if it reads no tangent.
    late = [node for node in steps if joint.tangents and nodes.has_effect(node) and not _is_forward(node)]
    backward = joint.downstream([*joint.tangents, *late])
    positions = {node: position for position, node in enumerate(steps)}
    first_backward = min((positions[node] for node in steps if node in backward), default=len(steps))
    last_result = max((positions.get(_step_of(node), -1) for node in results), default=-1)
    turn = 0 if is_restart else max(first_backward, last_result + 1)
    for node in steps[:turn]:
        if node not in backward:
            writer.add(node)
    writer.add_turn(results, present, is_restart)
    for node in steps:
        if positions[node] >= turn or node in backward:
            writer.add(node)

    sources = [*joint.inputs, *joint.graph.find_nodes(op="get_attr", sort=False)]
    gradients = [name_of(node) for node in joint.gradients if isinstance(node, Node)]
    document = {
        "name": "training step" if joint.tangents else "inference",
        "inputs": [{"name": "set aside", "type": f"u8[{spare}]"}],
        "weights": [{"name": node.name, "type": str(nodes.results(node)[0] or _NOTHING)} for node in sources],
        "nodes": writer.entries,
        "outputs": list(dict.fromkeys(["set aside", *writer.kept, *gradients])),
    }
    return Description(joint, document, results, present)


def _is_forward(node: Node) -> bool:
    """AOTAutograd tags all of the forward pass, but not all of the backward pass."""
    return node.meta.get("partitioner_tag") in ("is_forward", "must_be_in_forward")


def _step_of(value: Node) -> Node:
    return value.args[0] if nodes.is_member(value) else value


def _returned(joint: Joint) -> list[Node]:
    """The results that the caller gets, and is taken to hold until the backward pass is over."""
    results = (node for index, node in enumerate(joint.results) if index not in joint.updates)
    return list(dict.fromkeys(node for node in results if isinstance(node, Node) and nodes.results(node)[0]))


def _held_bytes(joint: Joint) -> int:
    owners = {nodes.owner(node) for node in _returned(joint)}
    return sum(nodes.layout(node).nbytes for node in owners if node.op == "call_function")


class _Writer:
    def __init__(self, joint: Joint, limit: float) -> None:
        self.joint, self.limit = joint, limit
        self.entries: list[dict[str, Any]] = []
        self.kept: list[str] = []
        self.last_draw: list[str] = []
        # An op that we do not know may keep its operands, or read them later, as a collective does.
        self.lent = {
            nodes.owner(item) for node in joint.calls if not nodes.is_pure(node) for item in node.all_input_nodes
        }

    def add(self, node: Node) -> None:
        results, operands = nodes.results(node), nodes.operands(node)
        outputs = [f"{node.name}.{i}" for i in range(len(results))] if node.meta["is_tuple"] else [node.name]
        inputs, kernel = list(map(name_of, operands)), probe.kernel(node, self.limit)
        entry: dict[str, Any] = {
            "op": str(node.target) if hasattr(node.target, "_schema") else f"torch.{node.target.__name__}",
            "in": inputs,
            "out": outputs,
            "types": [str(result or _NOTHING) for result in results],
            "attrs": {"args": _spell_arguments(node)},
            "pure": nodes.is_pure(node),
            "cost": nodes.cost(node),
            "workspace": kernel.workspace,
            "may_overwrite": list(dict.fromkeys(inputs[i] for i in kernel.overwritable if self._is_ours(operands[i]))),
            "axes": axes.spell(node),
            "metadata": {"fx": node.name},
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
        owner = nodes.owner(operand)
        is_made = owner.op == "call_function" and nodes.is_pure(_step_of(owner)) and owner not in self.lent
        return is_made and nodes.layout(owner).nbytes == nodes.layout(operand).nbytes

    def _seed(self, entry: dict[str, Any], name: str, device: torch.device) -> None:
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

    def add_turn(self, results: list[Node], present: list[int], is_restart: bool) -> None:
        self._finish_draws()
        tangents = [self.joint.tangents[index] for index in present]
        views = {f"{name_of(node)}.returned": node for node in _returned(self.joint)}
        outputs = {**{node.name: node for node in tangents}, **views}
        sizes = [nodes.layout(node).nbytes for node in tangents if nodes.layout(node).count > 1]
        self.entries.append({
            "op": TURN,
            "name": "turn",
            "in": list(map(name_of, results)),
            "out": list(outputs),
            "types": [str(nodes.layout(node)) for node in outputs.values()],
            "pure": False,
            "cost": 0,
            "workspace": 0 if is_restart else _LOSS_TENSORS * max(sizes, default=0),
            "views": {name: name_of(node) for name, node in views.items()},
        })  # fmt: skip
        # Autograd has only lately learned to let go of the tangents.
        lets_go = hasattr(torch.autograd.Function, "boxed_grads_call")
        self.kept = list(views if lets_go else outputs)


def _spell_arguments(node: Node) -> str:
    args, kwargs = nodes.bind(node, ["_"] * len(nodes.operands(node)))
    words = [*map(str, args), *(f"{name}={value}" for name, value in kwargs.items())]
    return ", ".join(words).replace("'_'", "_")
