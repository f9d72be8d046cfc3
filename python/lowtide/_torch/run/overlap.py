"""A trace knows which inputs overlap one that it changes, but Dynamo's guards let other overlaps through."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from ..options import Options
from .piece import Piece
from .storages import storages_of


def guarded(module: GraphModule, examples: Sequence[Any], options: Options) -> Callable[..., Any]:
    """Runs a graph, and traces it anew for each way in which a changed input shares its storage with another."""
    first = Piece(module, examples, options)
    if not first.written:
        return first.run
    pieces = {} if _overlaps(examples, first.written) else {(): first}

    def run(*inputs: Any) -> Any:
        key = _overlaps(inputs, first.written)
        if key not in pieces:
            pieces[key] = Piece(module, inputs, options)
        return pieces[key].run(*inputs)

    return run


def _overlaps(inputs: Sequence[Any], written: set[int]) -> tuple[Any, ...]:
    """Nothing, if no changed input shares its storage. Otherwise all that a trace on real inputs depends on."""
    storages = [tuple(storages_of([value])) for value in inputs]
    sharers = Counter(storages)
    if all(sharers[storages[index]] == 1 for index in written):
        return ()
    key = []
    for value, storage in zip(inputs, storages, strict=True):
        is_tensor = isinstance(value, torch.Tensor)
        key.append(
            (value.shape, value.stride(), value.storage_offset(), storages.index(storage)) if is_tensor else value
        )
    return tuple(map(repr, key))
