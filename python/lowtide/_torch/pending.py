"""What a forward pass leaves for its backward pass, and whether that is still as it was left."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from .program import Program, Values

waiting: "weakref.WeakSet[Pending]" = weakref.WeakSet()
"""The forward passes whose backward pass has not started."""


class Pending:
    def __init__(
        self, program: Program, saved: Values, inputs: list[Any], states: dict[torch.device, torch.Tensor]
    ) -> None:
        self.program, self.saved, self.inputs, self.states = program, saved, inputs, states
        self._input_versions, self._saved_versions = _versions(inputs), _versions(saved.values())
        self._storages = {storage_of(tensor) for tensor, _ in self._saved_versions}
        waiting.add(self)

    def watch(self, values: Iterable[Any]) -> None:
        """An output may lie in a saved storage and yet count its changes apart, as `_unsafe_view` does."""
        aliases = (tensor.detach() for tensor, _ in _versions(values) if storage_of(tensor) in self._storages)
        self._saved_versions += _versions(aliases)

    def start_backward(self) -> bool:
        """Whether the saved values are still there, and unchanged."""
        is_intact = self in waiting and _are_current(self._saved_versions)
        waiting.discard(self)
        self._saved_versions.clear()
        return is_intact

    def has_its_inputs(self) -> bool:
        return _are_current(self._input_versions)


def storage_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _versions(values: Iterable[Any]) -> list[tuple[torch.Tensor, int]]:
    return [(value, value._version) for value in values if isinstance(value, torch.Tensor) and not value.is_inference()]


def _are_current(versions: list[tuple[torch.Tensor, int]]) -> bool:
    return all(tensor._version == version for tensor, version in versions)
