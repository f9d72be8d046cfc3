"""The `lowtide` backend of `torch.compile`."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from .._plan import BudgetWarning
from .pending import storage_of
from .step import Step


def backend(
    module: GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None, **_: Any
) -> Callable[..., Any]:
    """Takes a graph from Dynamo, whose sizes may be symbols, and plans it for each set of sizes that it is run on.

    Fixing the sizes with guards would do as well, but after eight of them Dynamo runs the model without a backend.
    """
    chosen = dict(options or {})
    reason = getattr(module, "compile_subgraph_reason", None)
    if reason and reason.graph_break and chosen.get("budget") is not None:
        place = "".join(f" at {frame.filename}:{frame.lineno}" for frame in reason.user_stack[-1:])
        cause = reason.reason.strip().partition("\n")[0]
        message = f"the budget cannot be kept across the graph break{place} ({cause}): each piece may take all of it"
        warnings.warn(message, BudgetWarning, stacklevel=1)
    numbers = _unwrap_numbers(module)
    steps: dict[tuple[Any, ...], Step] = {}
    written: set[int] = set()

    def run(*given: Any) -> Any:
        inputs = [value.item() if index in numbers else value for index, value in enumerate(given)]
        if (step := steps.get(_signature(inputs, written))) is None:
            step = Step(module, inputs, chosen)
            written.update(step.joint.written)
            steps[_signature(inputs, written)] = step
        return step.run(inputs)

    return run


def _mute_advice() -> None:
    """Transformers logs advice in the middle of models such as GPT-2, and Dynamo would break the graph there."""
    methods = (getattr(logging.Logger, name, None) for name in ("warning_once", "info_once"))
    torch._dynamo.config.ignore_logging_functions.update(filter(None, methods))


_mute_advice()
# Dynamo calls this at each `torch.compile`, by when Transformers may have been imported.
vars(backend)["_dynamo_backend_init"] = _mute_advice


def _unwrap_numbers(module: GraphModule) -> set[int]:
    """Dynamo passes a float that has changed as a tensor. Makes the graph take the float, and gives its positions."""
    positions = set()
    for index, node in enumerate(module.graph.find_nodes(op="placeholder")):
        is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
        if is_wrapped and node.users and all(user.target == "item" for user in node.users):
            positions.add(index)
            for user in list(node.users):
                user.replace_all_uses_with(node)
                module.graph.erase_node(user)
    module.recompile()
    return positions


def _signature(inputs: list[Any], written: set[int]) -> tuple[Any, ...]:
    """What a trace depends on and Dynamo may not have fixed: numbers, layouts, and which tensors share storage.

    Where an input at one of the positions `written` shares its storage, the trace also knows where each tensor starts.
    """
    storages = [storage_of(value) if isinstance(value, torch.Tensor) else None for value in inputs]
    sharers = Counter(storages)
    labels = {storage: label for label, storage in enumerate(sharers)}
    contested = {storages[index] for index in written if sharers[storages[index]] > 1}

    def of(value: Any, storage: int | None) -> Any:
        if storage is None:
            return repr(value) if isinstance(value, int | float) else None
        return value.shape, value.stride(), labels[storage], storage in contested and value.storage_offset()

    return tuple(map(of, inputs, storages))
