"""Replays a planned graph file with PyTorch's kernels."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .._binary import LowtideError
from . import axes, in_place, nodes, rng
from .describe import FENCE, GET_STATE, TURN, Description, name_of
from .layout import Layout
from .region import Region

CHUNKED = "lowtide.Chunked"

Entry = dict[str, Any]
Values = dict[str, Any]


@dataclass
class _Step:
    call: Callable[[list[Any]], Sequence[Any]]
    inputs: list[str]
    outputs: list[str]


class _Sequence:
    """Steps that let go of each value after its last reader."""

    def __init__(self, steps: list[_Step], kept: Collection[str]) -> None:
        needed = set(kept)
        self.steps: list[tuple[_Step, set[str]]] = []
        for step in reversed(steps):
            self.steps.append((step, {*step.inputs, *step.outputs} - needed))
            needed = (needed | {*step.inputs}) - {*step.outputs}
        self.steps.reverse()
        self.needs = needed

    def run(self, values: Values) -> None:
        for step, dead in self.steps:
            values.update(zip(step.outputs, step.call([values[name] for name in step.inputs]), strict=False))
            for name in dead:
                del values[name]


class Program:
    """The two passes of one plan."""

    def __init__(self, description: Description, planned: Entry) -> None:
        joint, entries = description.joint, planned["nodes"]
        self.joint, self.origins = joint, {node.name: node for node in joint.graph.nodes}
        self.constants = {
            node.name: functools.reduce(getattr, node.target.split("."), joint.module)
            for node in joint.graph.find_nodes(op="get_attr", sort=False)
        }
        self.inputs = [node.name for node in joint.inputs]
        position = next(index for index, entry in enumerate(entries) if entry["op"] == TURN)
        turn, before, after = entries[position], entries[:position], entries[position + 1 :]
        if not turn.get("workspace") and joint.tangents:
            # What the results do not wait for is left to a backward pass that may never be asked for.
            while before and before[-1].get("pure") and not {*before[-1]["out"]} & {*turn["in"]}:
                after.insert(0, before.pop())
        self.results = dict(zip(description.results, turn["in"], strict=False))
        self.tangents = dict(zip(description.tangents, turn["out"], strict=False))
        self.gradients = [name_of(node) if isinstance(node, Node) else None for node in joint.gradients]
        self._backward = self._sequence(after, [name for name in self.gradients if name])
        self.saved = self._backward.needs - {*self.tangents.values()}
        self._forward = self._sequence(before, self.saved | {*self.results.values()})

    def forward(self, inputs: Sequence[Any]) -> tuple[list[Any], Values]:
        """The results, and what the backward pass needs."""
        values = {**self.constants, **dict(zip(self.inputs, inputs, strict=True))}
        self._forward.run(values)
        results = [values[self.results[node]] if isinstance(node, Node) else node for node in self.joint.results]
        return results, {name: values[name] for name in self.saved}

    def backward(self, values: Values, tangents: list[Any]) -> list[Any]:
        """Empties both its arguments, so that it can free their tensors as it goes."""
        values.update({name: tangents[index] for index, name in self.tangents.items() if name in self._backward.needs})
        tangents.clear()
        self._backward.run(values)
        gradients = [name and values[name] for name in self.gradients]
        values.clear()
        return gradients

    def _sequence(self, entries: list[Entry], kept: Collection[str], is_piece: bool = False) -> _Sequence:
        # The length of a nested region is computed by standard ops, but can be read off its operands.
        needed, steps = set(kept), []
        for entry in reversed(entries):
            if not is_piece or needed & {*entry["out"]}:
                steps.append(self._chunked(entry) if entry["op"] == CHUNKED else self._step(entry, is_piece))
                needed.update(steps[-1].inputs)
        return _Sequence(steps[::-1], kept)

    def origin(self, entry: Entry) -> Node:
        if node := self.origins.get(entry.get("metadata", {}).get("fx")):
            return node
        raise LowtideError(f"the plan has a new `{entry['op']}` node, for which the PyTorch backend has no kernel")

    def _step(self, entry: Entry, is_piece: bool) -> _Step:
        inputs, outputs = entry["in"], entry["out"]
        if entry["op"] == FENCE:
            return _Step(lambda _: [], inputs, outputs)
        if entry["op"] == GET_STATE:
            device = torch.device(entry["attrs"]["device"])
            return _Step(lambda _: [rng.get_state(device)], inputs, outputs)
        node = self.origin(entry)
        if nodes.is_random(node):
            return _Step(functools.partial(_draw, node, entry.get("recomputed", False)), inputs, outputs)
        if overwritten := entry.get("overwrites", {}).get(outputs[0] if outputs else None):
            slot = next(slot for slot in in_place.candidates(node) if inputs[slot] == overwritten)
            return _Step(functools.partial(in_place.call, node, slot), inputs, outputs)
        return _Step(functools.partial(axes.call_on_piece if is_piece else nodes.call, node), inputs, outputs)

    def _chunked(self, entry: Entry) -> _Step:
        body = entry["bodies"]["body"]
        sequence = self._sequence(list(_sparing_inputs(body)), body["outputs"], is_piece=True)
        windows = zip(body["inputs"], entry["attrs"]["operand_cuts"], strict=True)
        cuts = {item["name"]: (axis, pace) for item, (axis, pace) in windows}
        captures = sorted(sequence.needs - {*cuts})
        wholes = {name: self._layout(body, name) for name in body["outputs"]}
        region = Region(sequence.run, entry["attrs"]["size"], cuts, captures, wholes, self.sums(entry).keys())
        return _Step(region.run, [*entry["in"][: len(cuts)], *captures], entry["out"])

    def sums(self, region: Entry) -> dict[str, Layout]:
        """The outputs of a region's body that are added up. The others are joined."""
        body = region["bodies"]["body"]
        ways = zip(body["outputs"], region["attrs"]["combine"], strict=True)
        return {name: self._layout(body, name) for name, way in ways if way == "sum"}

    def _layout(self, body: Entry, name: str) -> Layout:
        """The layout that an output of a body had when it was whole."""
        entry = next(entry for entry in body["nodes"] if name in entry["out"])
        index = entry["out"].index(name)
        if entry["op"] == CHUNKED:
            return self._layout(entry["bodies"]["body"], entry["bodies"]["body"]["outputs"][index])
        whole = nodes.results(self.origin(entry))[index]
        assert whole is not None
        return whole


def _sparing_inputs(body: Entry) -> Iterator[Entry]:
    """A plan takes a body's inputs for copies, which it may overwrite. Here they are windows on the whole."""
    windows = {item["name"] for item in body["inputs"]}
    for entry in body["nodes"]:
        windows.update(name for name, source in entry.get("views", {}).items() if source in windows)
        yield {**entry, "overwrites": {}} if windows & {*entry.get("overwrites", {}).values()} else entry


def _draw(node: Node, is_repeat: bool, values: list[Any]) -> list[Any]:
    with rng.rewound({nodes.layout(node).device: values[-1]} if is_repeat else {}):
        return [*nodes.call(node, values), None]
