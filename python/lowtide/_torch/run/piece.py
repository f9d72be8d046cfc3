"""One graph of Dynamo's: AOTAutograd traces it and calls us for each pass, and planned programs do the work.

What the caller does with the results is known only when the backward pass starts, so the forward pass goes by what it
did last time. Whenever what was saved is of no use, the backward pass *restarts* from the inputs under a plan of its
own. That covers a wrong guess, a second backward pass, a result that was changed in place, and a want of room.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..._binary import LowtideError
from ..._plan import BudgetWarning
from .. import private, rng
from ..describe.document import Use
from ..options import Options
from ..plan import progress
from ..plan.plans import Kept, Plans
from ..trace import nodes
from ..trace.joint import Joint
from ..trace.sizes import Size, Sizes
from . import ledger
from .pending import Pending
from .shares import Call
from .storages import by_id, storages_of


class Piece:
    def __init__(self, module: GraphModule, inputs: Sequence[Any], options: Options) -> None:
        self.options = options
        self.is_partial = private.ends_at_graph_break(module)
        """Whether more of the step may follow it: it ends at a graph break, or gives no loss."""
        activity = f"tracing the backward pass of {len(module.graph.nodes):,} ops"
        with progress.showing(activity, options.progress), private.eager_kernels(options.exact):
            self._traced = private.trace(
                module,
                inputs,
                partition_fn=self._partition,
                fw_compiler=lambda *_: private.boxed(self._forward),
                bw_compiler=lambda *_: private.boxed(self._backward),
                inference_compiler=self._for_inference,
            )

    def run(self, *inputs: Any) -> Sequence[Any]:
        outputs = self._traced(*inputs)
        for pending in self.ledger.waiting[-1:]:
            pending.watch(outputs)
        return outputs

    def _adopt(self, module: GraphModule, input_count: int, result_count: int) -> None:
        self.joint = joint = Joint.of(module, input_count, result_count)
        self.written = private.written_inputs(module)
        self.ledger = ledger.for_options(self.options, joint.device)
        self.plans = Plans(joint, self.options, self.ledger)
        self.drawing = joint.drawing_devices()
        # A model that returns a loss is trained on it, whatever else it returns.
        losses = tuple(index for index, node in enumerate(joint.tangents) if nodes.layout(node).shape == ())
        self.use = Use(tuple(range(len(joint.tangents))) if self.is_partial or not losses else losses)
        self.is_partial |= bool(joint.tangents) and not losses

    def _for_inference(self, module: GraphModule, inputs: Sequence[Any]) -> private.Boxed:
        self._adopt(module, len(inputs), len(module.graph.output_node().args[0]))
        return private.boxed(self._infer)

    def _partition(
        self, module: GraphModule, inputs: Any, *, num_fwd_outputs: int, **_: Any
    ) -> tuple[GraphModule, GraphModule]:
        """Keeps the joint graph, and hands back two outlines that save nothing."""
        count = len(inputs[0])
        self._adopt(module, count, num_fwd_outputs)
        sources, ends = list(module.graph.find_nodes(op="placeholder")), module.graph.output_node().args[0]
        return _outline(sources[:count], ends[:num_fwd_outputs]), _outline(sources[count:], ends[num_fwd_outputs:])

    def _begin(self, inputs: list[Any]) -> tuple[Kept, Sizes, int]:
        """A plan for a forward pass, which now has room; the sizes; and what the rest of the step has pinned."""
        self.ledger.enter(self, inputs)
        sizes = self.joint.symbols.read(inputs)
        largest = self._largest(inputs, sizes)
        if self.options.fraction is not None:
            self.ledger.expect(self, self.plans.demand(self.use, largest))
        room = self.ledger.room(self, self.is_partial)
        plan = self.plans.choose(self.use, largest, room, self.ledger.share(self))
        self.ledger.free(plan.peak)
        if self.joint.updates:
            for pending in self.ledger.waiting:
                pending.spare([inputs[index] for index in self.joint.updates.values()])
        return plan, sizes, sum(room.taken.values()) if room else 0

    def _largest(self, inputs: list[Any], sizes: Sizes) -> Sizes:
        """The sizes that this call would have with the largest batch that the user has stated."""
        largest = self.options.largest_batch
        values = dict(sizes.values)
        for node, given in zip(self.joint.inputs, inputs, strict=True) if largest else ():
            if not isinstance(given, torch.Tensor) or private.is_weight(given) or given.dim() < len(largest):
                continue
            lengths = nodes.layout(node).shape[: len(largest)]
            if self.ledger.batch is None and any(isinstance(length, Size) for length in lengths):
                self.ledger.batch = given.shape[: len(largest)]
            if given.shape[: len(largest)] == self.ledger.batch:
                for length, most in zip(lengths, largest, strict=True):
                    if isinstance(length, Size) and length.expr in values:
                        values[length.expr] = max(values[length.expr], most)
        if largest and self.ledger.batch is None and not self.ledger.waiting and not self.joint.symbols.places:
            message = "`largest_batch` cannot be planned for while sizes are fixed: pass dynamic=True to torch.compile"
            warnings.warn(message, BudgetWarning, stacklevel=1)
        return sizes if values == sizes.values else self.joint.symbols.at(values, sizes)

    def _infer(self, inputs: list[Any]) -> list[Any]:
        plan, sizes, _ = self._begin(inputs)
        results, _ = plan.program.forward(inputs, sizes)
        self.ledger.pin(results, but=inputs)
        return results

    def _forward(self, inputs: list[Any]) -> list[Any]:
        plan, sizes, pinned = self._begin(inputs)
        # These inputs are about to get their new contents, but a node that is repeated must see the old.
        for index in self.joint.updates.values():
            inputs[index] = inputs[index].clone()
            self.ledger.pin([inputs[index]])
        states = {device: rng.get_state(device) for device in self.drawing}
        results, saved = plan.program.forward(inputs, sizes)
        self.ledger.pin(results, but=inputs)
        pending = Pending(plan, sizes, inputs, saved, results, states)
        if private.is_in_checkpoint() and pending.can_drop:
            pending.drop()
        call = Call(self, plan.demand, pinned)
        self.ledger.wait(pending, call)
        context = private.calling_context()
        context.lowtide = pending, call
        context.register_prehook(_refuse_create_graph)
        context.set_materialize_grads(False)
        return pending.hand_out(results)

    def _backward(self, tangents: list[Any]) -> list[Any]:
        context = private.calling_context()
        if context.lowtide is None:
            raise RuntimeError("Trying to backward through the graph a second time. Specify retain_graph=True.")
        pending, call = context.lowtide
        if not private.retains_graph():
            context.lowtide = None
        self.ledger.turn(pending)
        is_intact = pending.start_backward()
        present = tuple(index for index, tangent in enumerate(tangents) if tangent is not None)
        if not present:
            pending.drop()
            return [None] * len(self.joint.gradients)
        held = pending.held_results()
        self.use = Use(present, frozenset(pending.plan.program.returned) - held.keys())
        own = self._counted(pending, tangents, held)
        del held
        room = self.ledger.room(self, self.is_partial, own)
        if room:
            call.pinned = max(call.pinned, sum(room.taken.values()))
        plan = pending.plan
        if plan.miss and self.ledger.is_alone:
            self.ledger.tell_of_miss(plan.miss)
        fits = room is None or plan.peak <= room.bytes or plan.miss is not None or not plan.program.can_restart
        # Every cast is in the graph already.
        with private.without_autocast():
            if is_intact and fits and present == plan.use.tangents:
                self.ledger.free(plan.peak, own)
                gradients = plan.program.backward(pending.saved, tangents, pending.sizes)
            else:
                gradients = self._restart(pending, tangents)
        self.ledger.pin(gradients, but=pending.inputs)
        return gradients

    def _counted(self, pending: Pending, tangents: list[Any], held: dict[int, torch.UntypedStorage]) -> set[int]:
        """The storages that the plan of a forward pass counts itself when it goes backward."""
        results = by_id(storage for index, storage in held.items() if index not in pending.plan.use.dropped)
        unexpected = by_id(held.values()).keys() - results.keys()
        copies = [pending.inputs[index] for index in self.joint.updates.values()]
        saved = storages_of(pending.saved.values()).keys() - storages_of(pending.inputs).keys() - unexpected
        return {*results, *saved, *storages_of([*tangents, *copies])}

    def _restart(self, pending: Pending, tangents: list[Any]) -> list[Any]:
        pending.drop()
        if not pending.has_its_inputs():
            raise LowtideError("an input or a weight that the backward pass needs was modified by an inplace operation")
        own = {*storages_of([*tangents, *(pending.inputs[index] for index in self.joint.updates.values())])}
        use = replace(self.use, dropped=frozenset(), is_restart=True)
        plan = self.plans.choose(use, pending.sizes, self.ledger.room(self, self.is_partial, own), None)
        if plan.miss and self.ledger.is_alone:
            self.ledger.tell_of_miss(plan.miss)
        self.ledger.free(plan.peak, own)
        with rng.rewound(pending.states):
            _, saved = plan.program.forward(pending.inputs, pending.sizes)
            return plan.program.backward(saved, tangents, pending.sizes)


def _refuse_create_graph(_tangents: Any) -> None:
    """The saved values have no history, so second derivatives would lack terms."""
    if torch.is_grad_enabled():
        raise LowtideError("a planned backward pass cannot be differentiated, so create_graph=True is not supported")


def _outline(inputs: Sequence[Node], outputs: Sequence[Any]) -> GraphModule:
    """A graph with these inputs and outputs, which is never run."""
    graph = Graph()
    copies = {node: graph.node_copy(node) for node in inputs}
    for node in outputs:
        if isinstance(node, Node) and node not in copies:
            copies[node] = graph.call_function(nodes.aten.empty.memory_format, ([],))
            copies[node].meta = dict(node.meta)
    graph.output(tuple(copies[node] if isinstance(node, Node) else node for node in outputs))
    return GraphModule({}, graph)
