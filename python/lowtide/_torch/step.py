"""Runs a graph at fixed sizes: AOTAutograd traces it and calls us, and planned programs do the work.

Which outputs get a gradient is known only when the backward pass starts, so the forward pass goes by a guess. Whenever
what it saved is of no use, the backward pass *restarts* from the inputs under a plan of its own. That covers a wrong
guess, a second backward pass, and an output that was changed in place.
"""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx import Graph, GraphModule, Node

from .._binary import LowtideError
from .._plan import BudgetWarning
from . import nodes, planning, rng
from .joint import Joint
from .pending import Pending, waiting
from .program import Program

_OVERLAP = (
    "the budget cannot be kept: a compiled graph is running while another still waits for its backward pass, and each "
    "may take the whole budget. The cause is a graph break, which fullgraph=True points out, or a second forward pass"
)


class Step:
    joint: Joint
    guess: tuple[int, ...]
    drawing: set[torch.device]

    def __init__(self, module: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.options = options
        self.programs: dict[tuple[tuple[int, ...], bool], Program] = {}
        trace = aot_autograd(
            partition_fn=self.partition,
            fw_compiler=lambda *_: _boxed(self.forward),
            bw_compiler=lambda *_: _boxed(self.backward),
            inference_compiler=self.for_inference,
        )
        # Left alone, AOTAutograd expects `backward()` inside of autocast, which PyTorch tells its users to avoid.
        autocast = config.backward_pass_autocast
        try:
            with config.patch(backward_pass_autocast="off" if autocast == "same_as_forward" else autocast):
                self.traced = trace(module, inputs)
        except (DataDependentOutputException, DynamicOutputShapeException) as error:
            raise LowtideError(
                f"`{error.func}` gives a size or a number that depends on data, which cannot be planned. "
                "Without fullgraph=True it becomes a graph break"
            ) from error

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        outputs = self.traced(*inputs)
        for pending in waiting:
            pending.watch(outputs)
        return outputs

    def for_inference(self, module: GraphModule, inputs: Sequence[Any]) -> Callable[[list[Any]], list[Any]]:
        self.joint = Joint.of(module, len(inputs), len(module.graph.output_node().args[0]))
        return _boxed(lambda inputs: self.program(()).forward(inputs)[0])

    def partition(
        self, module: GraphModule, inputs: Any, *, num_fwd_outputs: int, **_: Any
    ) -> tuple[GraphModule, GraphModule]:
        """Keeps the joint graph, and hands back two outlines that save nothing."""
        primals, _tangents = inputs
        self.joint = joint = Joint.of(module, len(primals), num_fwd_outputs)
        self.drawing = joint.drawing_devices()
        # A model that returns a loss is trained on it, whatever else it returns.
        losses = tuple(index for index, node in enumerate(joint.tangents) if nodes.layout(node).shape == ())
        self.guess = losses or tuple(range(len(joint.tangents)))
        return _outline(joint.inputs, joint.results), _outline(joint.tangents, joint.gradients)

    def program(self, present: tuple[int, ...], is_restart: bool = False) -> Program:
        if (present, is_restart) not in self.programs:
            self.programs[present, is_restart] = planning.plan(self.joint, list(present), is_restart, self.options)
        return self.programs[present, is_restart]

    def forward(self, inputs: list[Any]) -> list[Any]:
        program, context = self.program(self.guess), _autograd_context()
        if waiting and self.options.get("budget") is not None:
            warnings.warn(_OVERLAP, BudgetWarning, stacklevel=1)
        # These inputs are about to get their new contents, but a node that is repeated must see the old.
        for index in self.joint.updates.values():
            inputs[index] = inputs[index].clone()
        states = {device: rng.get_state(device) for device in self.drawing}
        results, saved = program.forward(inputs)
        context.lowtide = Pending(program, saved, inputs, states)
        context.register_prehook(_refuse_create_graph)
        context.set_materialize_grads(False)
        # Autograd links what it is given to the context, which must not lead back to it.
        return [result.detach() if isinstance(result, torch.Tensor) else result for result in results]

    def backward(self, tangents: list[Any]) -> list[Any]:
        context = _autograd_context()
        pending: Pending | None = context.lowtide
        if pending is None:
            raise RuntimeError("Trying to backward through the graph a second time. Specify retain_graph=True.")
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            context.lowtide = None
        present = tuple(index for index, tangent in enumerate(tangents) if tangent is not None)
        is_intact = pending.start_backward()
        if not present:
            return [None] * len(self.joint.gradients)
        self.guess = present
        # Every cast is in the graph already.
        with torch._C._DisableAutocast():
            if is_intact and present == tuple(pending.program.tangents):
                return pending.program.backward(pending.saved, tangents)
            return self.restart(pending, present, tangents)

    def restart(self, pending: Pending, present: tuple[int, ...], tangents: list[Any]) -> list[Any]:
        pending.saved.clear()
        if not pending.has_its_inputs():
            raise LowtideError("an input or a weight that the backward pass needs was modified by an inplace operation")
        program = self.program(present, is_restart=True)
        with rng.rewound(pending.states):
            return program.backward(program.forward(pending.inputs)[1], tangents)


def _boxed(run: Callable[[list[Any]], list[Any]]) -> Callable[[list[Any]], list[Any]]:
    """Has the arguments come as one list, of which the caller keeps no copy."""

    def boxed(arguments: list[Any]) -> list[Any]:
        return run(arguments)

    vars(boxed)["_boxed_call"] = True
    return boxed


def _refuse_create_graph(_tangents: Any) -> None:
    """The saved values have no history, so second derivatives would lack terms."""
    if torch.is_grad_enabled():
        raise LowtideError("a planned backward pass cannot be differentiated, so create_graph=True is not supported")


def _autograd_context() -> Any:
    """The context of the autograd function that is calling, which AOTAutograd does not pass on."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        # Reading a frame's locals makes it hold them longer, so only that function's are read.
        if frame.f_code.co_name in ("forward", "backward") and frame.f_code.co_varnames[0] == "ctx":
            return frame.f_locals["ctx"]
    raise LowtideError(f"PyTorch {torch.__version__} calls a compiled graph in a way that lowtide does not know")


def _outline(inputs: list[Node], outputs: list[Any]) -> GraphModule:
    """A graph with these inputs and outputs, which is never run."""
    graph = Graph()
    copies = {node: graph.node_copy(node) for node in inputs}
    for node in outputs:
        if isinstance(node, Node) and node not in copies:
            copies[node] = graph.call_function(nodes.aten.empty.memory_format, ([],))
            copies[node].meta = dict(node.meta)
    graph.output(tuple(copies[node] if isinstance(node, Node) else node for node in outputs))
    return GraphModule({}, graph)
