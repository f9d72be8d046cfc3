"""What a forward pass leaves for its backward pass, and whether that is still as it was left."""

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from .. import private
from ..plan.plans import Kept
from ..trace.sizes import Sizes
from .sequence import Values
from .storages import storages_of


class Pending:
    def __init__(
        self,
        plan: Kept,
        sizes: Sizes,
        inputs: list[Any],
        saved: Values,
        results: list[Any],
        states: dict[torch.device, torch.Tensor],
    ) -> None:
        self.plan, self.sizes, self.inputs, self.saved, self.states = plan, sizes, inputs, saved, states
        self._input_versions, self._saved_versions = _versions(inputs), _versions(saved.values())
        self._is_saved = True
        self._storages = {key: storage.nbytes() for key, storage in storages_of(saved.values()).items()}
        shared = storages_of([*inputs, *results, *plan.program.constants.values()])
        self.own_bytes = sum(size for key, size in self._storages.items() if key not in shared)
        """What dropping the saved values would free."""
        self._results: dict[int, tuple[weakref.ref[torch.UntypedStorage], int]] = {}

    def hand_out(self, results: list[Any]) -> list[Any]:
        """Takes the results out of their list, and gives the caller tensors of its own on their storages.

        Autograd links those to its context, which leads here and so must not lead back to them.
        """
        handed = [item.detach() if isinstance(item, torch.Tensor) else item for item in results]
        results.clear()
        places = {i: handed[i].untyped_storage() for i in self.plan.program.returned}
        for index, storage in places.items():
            sharers = sum(other is storage for other in places.values())
            self._results[index] = weakref.ref(storage), private.holders(storage) - sharers
        return handed

    def watch(self, values: Iterable[Any]) -> None:
        """An output may lie in a saved storage and yet count its changes apart, as `_unsafe_view` does."""
        tensors = [
            tensor for tensor, _ in _versions(values) if not self._storages.keys().isdisjoint(storages_of([tensor]))
        ]
        self._saved_versions += _versions(tensor.detach() for tensor in tensors)

    def spare(self, changing: list[Any]) -> None:
        """Copies the inputs that a later piece is about to change, since a restart would need them as they are."""
        doomed = storages_of(changing).keys()
        if self.has_its_inputs() and not doomed.isdisjoint(storages_of(self.inputs)):
            self.inputs = [item if doomed.isdisjoint(storages_of([item])) else item.clone() for item in self.inputs]
            self._input_versions = _versions(self.inputs)

    @property
    def can_drop(self) -> bool:
        return self.own_bytes > 0 and self.plan.program.can_restart and self.has_its_inputs()

    def drop(self) -> None:
        """Lets go of the saved values, so that the backward pass must restart."""
        self.saved.clear()
        self._saved_versions.clear()
        # Only the storage's own Python object is left to us.
        self._results = {index: (reference, 1) for index, (reference, _) in self._results.items()}
        self._storages.clear()
        self._is_saved, self.own_bytes = False, 0

    def start_backward(self) -> bool:
        """Whether the saved values are still there, and unchanged."""
        is_intact = self._is_saved and _are_current(self._saved_versions)
        self._saved_versions.clear()
        self._storages.clear()
        self._is_saved, self.own_bytes = False, 0
        return is_intact

    def held_results(self) -> dict[int, torch.UntypedStorage]:
        """The results that somebody else still holds, by their positions."""
        alive = {index: (reference(), ours) for index, (reference, ours) in self._results.items()}
        return {
            i: storage
            for i, (storage, ours) in alive.items()
            if storage is not None and private.holders(storage) > ours
        }

    def has_its_inputs(self) -> bool:
        return _are_current(self._input_versions)


def _versions(values: Iterable[Any]) -> list[tuple[torch.Tensor, int]]:
    tensors = [value for value in values if isinstance(value, torch.Tensor) and not value.is_inference()]
    return [(tensor, private.version(tensor)) for tensor in tensors]


def _are_current(versions: list[tuple[torch.Tensor, int]]) -> bool:
    return all(private.version(tensor) == version for tensor, version in versions)
