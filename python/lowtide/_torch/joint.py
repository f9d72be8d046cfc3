"""The forward and the backward pass as one graph, and its form for one use of the outputs."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .._binary import LowtideError
from . import nodes
from .layout import Layout


@dataclass(frozen=True)
class Joint:
    """The graph returns the forward results, and then a gradient or None for each input."""

    module: GraphModule
    graph: Graph
    input_count: int
    result_count: int
    updates: dict[int, int]
    """For each forward result that is the new contents of an input, the position of that input."""
    written: set[int]
    """The positions of those inputs among the caller's, of which AOTAutograd may merge or split some."""

    @staticmethod
    def of(module: GraphModule, input_count: int, result_count: int) -> "Joint":
        nodes.annotate(module.graph)
        for node in module.graph.nodes:
            if (schema := getattr(node.target, "_schema", None)) and schema.is_mutable:
                raise LowtideError(f"`{node.name}` ({node.target}) changes a tensor in a way that cannot be planned")
        sources = [node.meta.get("desc") for node in module.graph.find_nodes(op="placeholder")]
        purposes = module.graph.output_node().meta.get("desc") or []
        mutated = {index: item.mutated_input for index, item in enumerate(purposes) if hasattr(item, "mutated_input")}
        updates = {index: sources.index(source) for index, source in mutated.items()}
        return Joint(module, module.graph, input_count, result_count, updates, set(map(_position, mutated.values())))

    @property
    def inputs(self) -> list[Node]:
        return list(self.graph.find_nodes(op="placeholder"))[: self.input_count]

    @property
    def tangents(self) -> list[Node]:
        """The gradients of the forward results, which the backward pass is given."""
        return list(self.graph.find_nodes(op="placeholder"))[self.input_count :]

    @property
    def results(self) -> list[Any]:
        return list(self.graph.output_node().args[0][: self.result_count])

    @property
    def gradients(self) -> list[Any]:
        return list(self.graph.output_node().args[0][self.result_count :])

    @property
    def calls(self) -> list[Node]:
        """The nodes that run a kernel."""
        return [node for node in self.graph.nodes if node.op == "call_function" and not nodes.is_member(node)]

    def drawing_devices(self) -> set[torch.device]:
        """The devices whose generators it may draw from."""
        tensors = [item for node in self.calls if nodes.has_effect(node) for item in nodes.tensors(node) if item]
        devices = {item.device for item in tensors if item.device.type != "meta"}
        return devices and devices | {torch.device("cpu")}

    def set_outputs(self, results: list[Any], gradients: list[Any]) -> None:
        self.graph.output_node().args = ([*results, *gradients],)

    def copy(self) -> "Joint":
        graph = Graph()
        graph.output(graph.graph_copy(self.graph, {}))
        return replace(self, graph=graph)

    def downstream(self, sources: Collection[Node]) -> set[Node]:
        found = set(sources)
        for node in self.graph.nodes:
            if node.op != "output" and not found.isdisjoint(node.all_input_nodes):
                found.add(node)
        return found

    def remove_dead_nodes(self) -> None:
        """Random nodes stay, since they move the generator on."""
        for node in reversed(self.graph.nodes):
            if not node.users and (nodes.is_member(node) or not nodes.has_effect(node)):
                self.graph.erase_node(node)

    def given(self, present: Collection[int]) -> "Joint":
        """A copy in which only the tangents at these positions arrive."""
        joint = self.copy()
        joint._drop_absent([tangent for index, tangent in enumerate(joint.tangents) if index in present])
        joint._own_gradients()
        joint.remove_dead_nodes()
        return joint

    def _drop_absent(self, present: list[Node]) -> None:
        """As in eager mode, work that no gradient reaches is not done, and its inputs get None."""
        absent = self.downstream(self.tangents) - self.downstream(present)
        self.set_outputs(self.results, [None if gradient in absent else gradient for gradient in self.gradients])
        for node in [node for node in self.graph.nodes if node not in absent]:
            missing = [operand for operand in node.all_input_nodes if operand in absent]
            with self.graph.inserting_before(node):
                if missing and node.target is nodes.aten.add.Tensor and not node.kwargs:
                    (term,), total = (arg for arg in node.args if arg not in absent), nodes.layout(node)
                    is_ready = nodes.layout(term).is_like(total)
                    node.replace_all_uses_with(term if is_ready else self._copy(term, total))
                    self.graph.erase_node(node)
                    continue
                for operand in missing:
                    like = nodes.layout(operand)
                    node.replace_input_with(operand, nodes.add(self.graph, nodes.zeros_as, (like,), like))
        for node in reversed(self.graph.nodes):
            if node in absent and node.op != "placeholder":
                self.graph.erase_node(node)

    def _own_gradients(self) -> None:
        """Autograd copies a gradient that is shared or laid out unlike its tensor. Doing so here lets it be planned."""
        taken = {*self.inputs, *self.tangents, *(nodes.owner(node) for node in self.results if isinstance(node, Node))}
        gradients = self.gradients
        for index, (tensor, gradient) in enumerate(zip(self.inputs, gradients, strict=False)):
            if isinstance(gradient, Node) and (wanted := nodes.results(tensor)[0]) and wanted.is_dense:
                got = nodes.layout(gradient)
                is_foreign = nodes.owner(gradient) in taken or not got.is_like(wanted)
                if is_foreign and got.shape == wanted.shape:
                    with self.graph.inserting_before(self.graph.output_node()):
                        gradients[index] = self._copy(gradient, wanted)
                taken.add(nodes.owner(gradients[index]))
        self.set_outputs(self.results, gradients)

    def _copy(self, source: Node, like: Layout) -> Node:
        return nodes.add(self.graph, nodes.copy_as, (source, like), like)


def _position(source: Any) -> int:
    """The caller's input that one of AOTAutograd's descriptors stands for, is the base of, or is a part of."""
    while not hasattr(source, "idx"):
        source = source.base_of if hasattr(source, "base_of") else source.base
    return source.idx
