"""What eager mode holds for the ops that it runs between the pieces of a step, as autograd's graph shows it."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from .. import private


class EagerOps:
    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._trained: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

    def saved_for(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        """What the ops that lead to these inputs have saved, unless it was asked for before."""
        functions = [item.grad_fn for item in inputs if isinstance(item, torch.Tensor) and item.grad_fn]
        saved = []
        while functions:
            function = functions.pop()
            if hasattr(function, "variable"):
                if function.variable.grad is None:
                    self._trained[id(function.variable)] = function.variable
            elif (number := private.sequence_number(function)) not in self._seen:
                self._seen.add(number)
                saved += [item for item in private.saved_by(function) if not private.is_weight(item)]
                functions += [earlier for earlier, _ in function.next_functions if earlier]
        return saved

    def gradients(self) -> list[torch.Tensor | None]:
        """Those that this step has made of the weights on the way."""
        return [weight.grad for weight in self._trained.values()]
