"""Steps that run one after another, on values that have names."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from ..trace.sizes import Sizes

Values = dict[str, Any]


@dataclass(frozen=True)
class Extent:
    """How much a step works on."""

    sizes: Sizes
    share: float = 1.0
    """Within a chunked region, the share of the whole that the chunk is."""


@dataclass
class Step:
    call: Callable[[list[Any], Extent], Sequence[Any]]
    """It may empty the list of its operands, to free them sooner."""
    inputs: list[str]
    outputs: list[str]
    node: Node | None = None
    """Its node, if it is no more than a call of that."""
    is_chunk: bool = False
    workspace: int = 0


class Steps:
    """Lets go of each value at its last reader."""

    def __init__(self, steps: list[Step], kept: Collection[str]) -> None:
        needed = set(kept)
        self.steps: list[tuple[Step, set[str], set[str]]] = []
        """With each step, the operands that it is the last to read and the results that none reads."""
        for step in reversed(steps):
            self.steps.append((step, {*step.inputs} - needed, {*step.outputs} - needed))
            needed.difference_update(step.outputs)
            needed.update(step.inputs)
        self.steps.reverse()
        self.needs = needed

    def run(self, values: Values, extent: Extent) -> None:
        for step, spent, unread in self.steps:
            operands = [values[name] for name in step.inputs]
            for name in spent:
                del values[name]
            values.update(zip(step.outputs, step.call(operands, extent), strict=False))
            for name in unread:
                del values[name]
