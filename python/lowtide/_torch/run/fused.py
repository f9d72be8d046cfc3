"""Hands a plan's straight runs to inductor, so that their kernels are fused.

Inductor decides anew what lives when, and frees no operand. So a run is first replayed as planned, to see what that
takes. Its fused form is used only if its buffers take no more than that and a margin. Otherwise each half gets a try.
"""

import operator
import traceback
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Proxy
from torch.fx.proxy import GraphAppendingTracer

from .. import private
from ..describe import axes
from ..trace import nodes
from ..trace.sizes import Length, Size, Sizes
from .sequence import Extent, Step, Steps
from .storages import storages_of

# The most steps in a run. A longer one holds more of its operands past their last use.
_LONGEST = 64


@dataclass(frozen=True)
class Allowance:
    margin: int
    """The bytes that a run may take beyond the plan."""
    sizes: Sizes
    """The sizes that were planned for."""
    levels: dict[int, "Level"] = field(default_factory=dict)
    """By the `id` of each step that has been replayed."""


@dataclass(frozen=True)
class Level:
    """The bytes before a step and while it ran, in a replay of the plan."""

    before: int
    during: int
    share: float
    """The share of the whole that the replay worked on."""


def straight_runs(
    steps: list[Step], kept: Collection[str], allowance: Allowance, longest: int = _LONGEST
) -> list[Step]:
    groups: list[list[Step]] = []
    for step in steps:
        if groups and _can_join(step) and _can_join(groups[-1][0]) and len(groups[-1]) < longest:
            groups[-1].append(step)
        else:
            groups.append([step])
    needed, joined = set(kept), []
    for group in reversed(groups):
        if _gains(group):
            run = _Run(group, [name for step in group for name in step.outputs if name in needed], allowance)
            joined.append(Step(run.call, run.inputs, run.outputs))
        else:
            joined += reversed(group)
        needed.update(name for step in group for name in step.inputs)
    return joined[::-1]


def _can_join(step: Step) -> bool:
    """A graph for inductor takes tensors, and leaves out what spells out a layout."""
    node = step.node
    if node is None or not step.inputs or not private.schema(node.target) or not nodes.is_pure(node):
        return False
    is_sized = "input_sizes" in nodes.parameters(node.target)
    return not (is_sized and step.is_chunk) and all(nodes.results(item)[0] for item in nodes.operands(node))


def _gains(group: list[Step]) -> bool:
    return sum(step.node is not None and not nodes.is_view(step.node) for step in group) > 1


class _TooLarge(Exception):
    pass


@dataclass
class _Symbols(Sizes):
    """Stands in for the sizes while a graph is built, and makes each an input of that graph."""

    tracer: GraphAppendingTracer
    proxies: dict[Size, Proxy] = field(default_factory=dict)

    def __call__(self, length: Length) -> Any:
        if isinstance(length, Size) and length not in self.proxies:
            graph = self.tracer.graph
            with graph.inserting_after(list(graph.find_nodes(op="placeholder"))[-1]):
                self.proxies[length] = Proxy(graph.placeholder(f"size{len(self.proxies)}"), self.tracer)
        return self.proxies[length] if isinstance(length, Size) else length


class _Run:
    def __init__(self, steps: list[Step], outputs: list[str], allowance: Allowance) -> None:
        self.steps, self.outputs, self.allowance = steps, outputs, allowance
        self.plain = Steps(steps, outputs)
        self.inputs = list(dict.fromkeys(name for step in steps for name in step.inputs if name in self.plain.needs))
        self.compiled: Any = None
        self.sizes: list[Size] = []
        self.growth = 1.0
        """How much larger than those of the present call its tensors may get."""
        self.is_split = False

    def call(self, operands: list[Any], extent: Extent) -> Sequence[Any]:
        level = self.allowance.levels.get(id(self.steps[0]))
        if level and not self.is_split:
            self.growth = self._growth(extent.sizes) * max(level.share / extent.share, 1)
            if self.compiled is None:
                # Lightning deep-copies these arguments, and a method would take this whole object along.
                self.compiled = torch.compile(self._module(), backend=lambda *a: self._compile(*a), fullgraph=True)
            try:
                return self.compiled(*operands, *map(extent.sizes, self.sizes))
            except Exception as error:
                if not self.is_split and not private.is_recompile_limit(error):
                    raise
                # The traceback holds the operands.
                traceback.clear_frames(error.__traceback__)
                self.is_split = True
                halves = straight_runs(self.steps, self.outputs, self.allowance, (len(self.steps) + 1) // 2)
                self.plain = Steps(halves, self.outputs)
        values = dict(zip(self.inputs, operands, strict=True))
        operands.clear()
        if level:
            self.plain.run(values, extent)
        else:
            self._measure(values, extent)
        return [values[name] for name in self.outputs]

    def _measure(self, values: dict[str, Any], extent: Extent) -> None:
        def held() -> int:
            return sum(storage.nbytes() for storage in storages_of(values.values()).values())

        for step, spent, unread in self.plain.steps:
            before = held()
            values.update(zip(step.outputs, step.call([values[name] for name in step.inputs], extent), strict=False))
            self.allowance.levels[id(step)] = Level(before, held() + step.workspace, extent.share)
            for name in spent | unread:
                del values[name]

    def _growth(self, sizes: Sizes) -> float:
        if sizes is self.allowance.sizes:
            return 1.0
        counts = {item.count for step in self.steps if step.node for item in nodes.results(step.node) if item}
        return max((self.allowance.sizes(count) / max(sizes(count), 1) for count in counts), default=1.0)

    def _module(self) -> GraphModule:
        graph = Graph()
        symbols = _Symbols(GraphAppendingTracer(graph))
        values = {name: Proxy(graph.placeholder(f"operand{i}"), symbols.tracer) for i, name in enumerate(self.inputs)}
        for step in self.steps:
            assert step.node is not None
            operands = [values[name] for name in step.inputs]
            if step.is_chunk:
                (result,) = axes.call_on_chunk(step.node, operands, symbols, 1.0)
            else:
                (result,) = nodes.call(step.node, operands, symbols)
            for index, name in enumerate(step.outputs):
                values[name] = operator.getitem(result, index) if step.node.meta["is_tuple"] else result
        graph.output(tuple(values[name].node for name in self.outputs))
        self.sizes = list(symbols.proxies)
        return GraphModule({}, graph)

    def _compile(self, module: GraphModule, examples: Sequence[Any]) -> Any:
        def check(peak: int) -> None:
            levels = [self.allowance.levels[id(step)] for step in self.steps]
            planned = max(level.during for level in levels) - levels[0].before
            workspace = max(step.workspace for step in self.steps)
            if peak * self.growth + workspace > planned + self.allowance.margin:
                self.is_split = True
                raise _TooLarge

        return private.compile_with_inductor(module, examples, check)
