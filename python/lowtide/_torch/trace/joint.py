"""The forward and the backward pass as one graph, and its form for one use of the outputs."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from ..._binary import LowtideError
from .. import private
from . import nodes
from .layout import Layout
from .sizes import SYMBOLIC, Size, Symbols, size_of


@dataclass(frozen=True)
class Joint:
    """The graph returns the forward results, and then a gradient or None for each input."""

    module: GraphModule
    graph: Graph
    input_count: int
    result_count: int
    updates: dict[int, int]
    """For each forward result that is the new contents of an input, the position of that input."""
    symbols: Symbols

    @staticmethod
    def of(module: GraphModule, input_count: int, result_count: int) -> "Joint":
        """AOTAutograd goes on reading its own graph, so this is a copy."""
        inputs = list(module.graph.find_nodes(op="placeholder"))[:input_count]
        symbols = Symbols([node.meta.get("val") for node in inputs])
        joint = Joint(module, module.graph, input_count, result_count, private.updated_inputs(module), symbols).copy()
        for node in list(joint.graph.nodes):
            _annotate(node, symbols)
        joint.drop_plain_copies()
        joint.remove_dead_nodes()
        return joint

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

    @functools.cached_property
    def by_name(self) -> dict[str, Node]:
        """Only for a graph that is no longer edited."""
        return {node.name: node for node in self.graph.nodes}

    @functools.cached_property
    def device(self) -> torch.device:
        """The accelerator, if it uses one."""
        devices = [item.device for node in self.graph.nodes for item in node.meta.get("results", ()) if item]
        return next((device for device in devices if device.type not in ("cpu", "meta")), torch.device("cpu"))

    def lengths(self) -> set[Size]:
        """The lengths of axes that differ from call to call."""
        layouts = {item for node in self.graph.nodes for item in node.meta.get("results", ()) if item}
        return {length for item in layouts for length in item.shape if isinstance(length, Size)}

    def returned(self) -> dict[int, Node]:
        """The tensors that the caller gets, by their positions among the results."""
        results = ((index, node) for index, node in enumerate(self.results) if index not in self.updates)
        return {index: node for index, node in results if isinstance(node, Node) and nodes.results(node)[0]}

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
            if node.op == "call_function" and not node.users and (nodes.is_member(node) or not nodes.has_effect(node)):
                self.graph.erase_node(node)

    def drop_plain_copies(self) -> None:
        """Tracing may copy where eager mode does not, as for a dropout of 0. Within the graph nobody can tell."""
        outward = [self.graph.output_node(), *(node for node in self.calls if not nodes.is_pure(node))]
        known_outside = {nodes.owner(item) for node in outward for item in node.all_input_nodes}
        for copy in self.graph.find_nodes(op="call_function", target=nodes.aten.clone.default):
            source = copy.args[0]
            is_private = known_outside.isdisjoint([copy, nodes.owner(source)])
            # A layout does not show a pending conjugation or negation, which a copy carries out.
            is_pending = source.meta["val"].is_conj() or source.meta["val"].is_neg()
            is_plain = nodes.layout(copy) == nodes.layout(source) and not is_pending
            if is_private and is_plain and nodes.fills_new_storage(source):
                copy.replace_all_uses_with(source)

    def given(self, present: Collection[int]) -> "Joint":
        """A copy in which only the tangents at these positions arrive."""
        joint = self.copy()
        joint.drop_absent([tangent for index, tangent in enumerate(joint.tangents) if index in present])
        joint.own_gradients()
        joint.remove_dead_nodes()
        return joint

    def drop_absent(self, present: list[Node]) -> None:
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

    def own_gradients(self) -> None:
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


def _annotate(node: Node, symbols: Symbols) -> None:
    """Notes all that later stages read of a node. One that only computes a size gives way to that size."""
    if node.op == "output":
        return
    value = node.meta.get("val")
    values = nodes.members(value)
    if any(isinstance(item, torch.Tensor) and item.layout != torch.strided for item in values):
        raise LowtideError(f"`{node.name}` is a sparse tensor, whose size cannot be planned")
    if (schema := private.schema(node.target)) and schema.is_mutable:
        raise LowtideError(f"`{node.name}` ({node.target}) changes a tensor in a way that cannot be planned")
    node.meta["results"] = tuple(map(Layout.of, values))
    node.meta["is_tuple"] = isinstance(value, list | tuple | dict)
    node.meta["origin"] = nodes.origin(node)
    if nodes.is_member(node) and isinstance(named := node.args[0].meta.get("val"), dict):
        node.update_arg(1, list(named).index(node.args[1]))

    def is_known(length: Any) -> bool:
        return not isinstance(length, Size) or length.expr.free_symbols <= symbols.places.keys()

    if not all(is_known(length) for item in nodes.results(node) if item for length in item.shape):
        raise LowtideError(
            f"`{node.target}` gives a size that depends on data, which cannot be planned. "
            "Without fullgraph=True it becomes a graph break"
        )
    if isinstance(value, SYMBOLIC) and is_known(size := size_of(value)):
        for user in list(node.users):
            user.args, user.kwargs = map_arg((user.args, user.kwargs), lambda item: size if item is node else item)
        if node.op != "placeholder":
            node.graph.erase_node(node)
