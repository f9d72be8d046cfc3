"""Memory is counted by storages, which tensors may share."""

from collections.abc import Iterable
from typing import Any

import torch

from .. import private

Storages = dict[int, torch.UntypedStorage]


def storages_of(values: Iterable[Any]) -> Storages:
    tensors = [plain for value in values if isinstance(value, torch.Tensor) for plain in private.plain_tensors(value)]
    return by_id(tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided)


def by_id(storages: Iterable[torch.UntypedStorage]) -> Storages:
    return {private.storage_id(storage): storage for storage in storages}


def bytes_on(device: torch.device, storages: Iterable[torch.UntypedStorage]) -> int:
    return sum(storage.nbytes() for storage in storages if storage.device == device)
