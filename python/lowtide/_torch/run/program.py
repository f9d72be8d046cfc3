"""Replays a planned graph file with PyTorch's kernels."""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node

from ..._binary import LowtideError
from .. import rng
from ..describe import axes, in_place
from ..describe.document import FENCE, GET_STATE, TURN, Description, Entry, name_of
from ..trace import nodes
from ..trace.joint import Joint
from ..trace.layout import Layout
from ..trace.sizes import Length, Sizes
from . import fused
from .region import Region
from .sequence import Extent, Step, Steps, Values

CHUNKED = "lowtide.Chunked"


class Program:
    """The two passes of one plan, at any sizes."""

    def __init__(self, description: Description, planned: Entry, margin: int | None) -> None:
        """With a `margin`, straight runs go to inductor if they need no more than that beyond the plan."""
        joint, entries = description.joint, planned["nodes"]
        self.joint = joint
        self._allowance = None if margin is None else fused.Allowance(margin, description.sizes)
        self.constants = {
            node.name: functools.reduce(getattr, node.target.split("."), joint.module)
            for node in joint.graph.find_nodes(op="get_attr", sort=False)
        }
        self.returned = [index for index, node in joint.returned().items() if nodes.owner(node).op == "call_function"]
        """The positions of the results that the caller gets and that take memory of their own."""
        self.can_restart = not any(map(nodes.must_run_once, joint.calls))
        self._inputs = [node.name for node in joint.inputs]
        position = next(index for index, entry in enumerate(entries) if entry["op"] == TURN)
        turn, before, after = entries[position], entries[:position], entries[position + 1 :]
        names = dict(zip(description.results, turn["in"], strict=False))
        self._results = [names[node] if isinstance(node, Node) else node for node in joint.results]
        self._tangents = dict(zip(description.use.tangents, turn["out"], strict=False))
        self._gradients = [name_of(node) if isinstance(node, Node) else None for node in joint.gradients]
        self._backward = self._steps(after, [name for name in self._gradients if name])
        self._saved = self._backward.needs - {*self._tangents.values()}
        self._forward = self._steps(before, self._saved | {*names.values()})

    def forward(self, inputs: Sequence[Any], sizes: Sizes) -> tuple[list[Any], Values]:
        """The results, and what the backward pass needs."""
        values = {**self.constants, **dict(zip(self._inputs, inputs, strict=True))}
        self._forward.run(values, Extent(sizes))
        results = [values[result] if isinstance(result, str) else sizes(result) for result in self._results]
        return results, {name: values[name] for name in self._saved}

    def backward(self, values: Values, tangents: list[Any], sizes: Sizes) -> list[Any]:
        """Empties `values` and `tangents`, so that it can free their tensors as it goes."""
        values.update({name: tangents[index] for index, name in self._tangents.items() if name in self._backward.needs})
        tangents.clear()
        self._backward.run(values, Extent(sizes))
        gradients = [name and values[name] for name in self._gradients]
        values.clear()
        return gradients

    def _steps(self, entries: list[Entry], kept: Collection[str], is_chunk: bool = False) -> Steps:
        # The length of a nested region is computed by standard ops, but can be read off its operands.
        needed, steps = set(kept), []
        for entry in reversed(entries):
            if not is_chunk or needed & {*entry["out"]}:
                steps.append(self._region(entry) if entry["op"] == CHUNKED else self._step(entry, is_chunk))
                needed.update(steps[-1].inputs)
        steps.reverse()
        if self._allowance:
            steps = fused.straight_runs(steps, kept, self._allowance)
        return Steps(steps, kept)

    def _step(self, entry: Entry, is_chunk: bool) -> Step:
        inputs, outputs = entry["in"], entry["out"]
        if entry["op"] == FENCE:
            return Step(lambda *_: [], inputs, outputs)
        if entry["op"] == GET_STATE:
            device = torch.device(entry["attrs"]["device"])
            return Step(lambda *_: [rng.get_state(device)], inputs, outputs)
        node = origin_of(self.joint, entry)
        if nodes.is_random(node):
            return Step(functools.partial(_draw, node, entry.get("recomputed", False)), inputs, outputs)
        call = functools.partial(_call_on_chunk if is_chunk else _call, node)
        if overwritten := entry.get("overwrites", {}).get(outputs[0] if outputs else None):
            slot = next(slot for slot in in_place.candidates(node) if inputs[slot] == overwritten)
            call = functools.partial(_call_in_place, node, slot)
        return Step(call, inputs, outputs, node, is_chunk, entry.get("workspace", 0))

    def _region(self, entry: Entry) -> Step:
        body, attrs = entry["bodies"]["body"], entry["attrs"]
        if any(attrs.get("halo", ())) or not {*attrs["combine"]} <= {"concat", "sum"}:
            raise LowtideError("the plan has a kind of chunked region that the PyTorch backend cannot run")
        steps = self._steps(list(_sparing_inputs(body)), body["outputs"], is_chunk=True)
        cuts = {item["name"]: axis for item, (axis, _) in zip(body["inputs"], attrs["operand_cuts"], strict=True)}
        captures = sorted(steps.needs - {*cuts})
        wholes = {name: self._layout(body, name) for name in body["outputs"]}
        joins = {name: cut[0] for name, cut in zip(body["outputs"], attrs["result_cuts"], strict=True) if cut}
        region = Region(steps, attrs["size"], cuts, captures, wholes, joins, set(self._reshaped_lengths(body)))
        return Step(region.run, [*entry["in"][: len(cuts)], *captures], entry["out"])

    def _reshaped_lengths(self, body: Entry) -> Iterator[Length]:
        """The lengths of the cut axis on both sides of each reshape. Nothing else changes that length."""
        for entry in body["nodes"]:
            if entry["op"] == CHUNKED:
                yield from self._reshaped_lengths(entry["bodies"]["body"])
            elif "fx" in entry.get("metadata", {}) and axes.is_reshape(node := origin_of(self.joint, entry)):
                yield from (item.shape[item.order[0]] for item in nodes.tensors(node) if item)

    def _layout(self, body: Entry, name: str) -> Layout:
        """The layout that an output of a body had when it was whole."""
        entry = next(entry for entry in body["nodes"] if name in entry["out"])
        index = entry["out"].index(name)
        if entry["op"] == CHUNKED:
            return self._layout(entry["bodies"]["body"], entry["bodies"]["body"]["outputs"][index])
        whole = nodes.results(origin_of(self.joint, entry))[index]
        assert whole is not None
        return whole


def origin_of(joint: Joint, entry: Entry) -> Node:
    if node := joint.by_name.get(entry.get("metadata", {}).get("fx")):
        return node
    raise LowtideError(f"the plan has a new `{entry['op']}` node, for which the PyTorch backend has no kernel")


def _sparing_inputs(body: Entry) -> Iterator[Entry]:
    """A plan takes a body's inputs for copies, which it may overwrite. Here they are windows on the whole."""
    windows = {item["name"] for item in body["inputs"]}
    for entry in body["nodes"]:
        windows.update(name for name, source in entry.get("views", {}).items() if source in windows)
        yield {**entry, "overwrites": {}} if windows & {*entry.get("overwrites", {}).values()} else entry


def _call(node: Node, values: list[Any], extent: Extent) -> Sequence[Any]:
    return nodes.call(node, values, extent.sizes)


def _call_on_chunk(node: Node, values: list[Any], extent: Extent) -> Sequence[Any]:
    return axes.call_on_chunk(node, values, extent.sizes, extent.share)


def _call_in_place(node: Node, slot: int, values: list[Any], extent: Extent) -> Sequence[Any]:
    return in_place.call(node, slot, values, extent.sizes)


def _draw(node: Node, is_repeat: bool, values: list[Any], extent: Extent) -> list[Any]:
    with rng.rewound({nodes.layout(node).device: values[-1]} if is_repeat else {}):
        return [*nodes.call(node, values, extent.sizes), None]
