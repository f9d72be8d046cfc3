"""What `total_budget` counts beyond the passes: weights, gradients from earlier passes, and the optimizer's state."""

import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..._binary import LowtideError
from .. import private
from .storages import Storages, bytes_on, storages_of

# Until an optimizer has stepped, it is taken to keep this many tensors for each trained weight, as Adam does.
_MOMENTS = 2
_COUNTER_BYTES = 8

# `"auto"` leaves this share of the free memory for what allocators round up and libraries take.
_AUTO_MARGIN = 0.1


class Resident:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._weights: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        self._optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self._buckets = self._others = 0
        # The hook must not keep this object alive.
        optimizers = self._optimizers
        hook = register_optimizer_step_post_hook(lambda optimizer, *_: optimizers.add(optimizer))
        weakref.finalize(self, hook.remove)

    def meet(self, inputs: Iterable[Any]) -> None:
        self._weights.update({id(item): item for item in inputs if isinstance(item, torch.nn.Parameter)})
        if (buckets := private.bucket_bytes()) is not None:
            self._buckets = buckets

    def survey(self, known: int) -> None:
        """Notes what else the device's allocator holds, if `known` bytes are accounted for."""
        if self.device.type != "cpu":
            self._others = max(torch.accelerator.memory_allocated(self.device) - known + self._others, 0)

    def kinds(self) -> tuple[dict[str, int], Storages]:
        """The bytes of each kind, and all the storages that those are in."""
        weights = [*self._weights.values(), *self._optimized()]
        states = [
            value for optimizer in self._optimizers for state in optimizer.state.values() for value in state.values()
        ]
        found = {
            "weights": storages_of(weights),
            "gradients so far": storages_of(weight.grad for weight in weights if weight.is_leaf),
            "optimizer state": storages_of(states),
        }
        kinds = {kind: bytes_on(self.device, storages.values()) for kind, storages in found.items()}
        kinds |= {"DDP's buckets": self._buckets, "other tensors": self._others}
        return kinds, {key: storage for storages in found.values() for key, storage in storages.items()}

    def expected(self) -> dict[str, int]:
        if self._optimizers:
            return {}
        trained = storages_of(weight for weight in self._weights.values() if weight.requires_grad)
        state = _MOMENTS * bytes_on(self.device, trained.values()) + _COUNTER_BYTES * len(trained)
        return {"optimizer state (assumed, as for Adam)": state}

    def update_bytes(self) -> int | None:
        """An estimate of the peak while an optimizer steps, once one has."""
        if not self._optimizers:
            return None
        kinds, _ = self.kinds()
        temporaries = gradients = 0
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                trained = storages_of(weight for weight in group["params"] if weight.requires_grad)
                sizes = [bytes_on(self.device, [storage]) for storage in trained.values()]
                gradients += sum(sizes)
                is_one_by_one = group.get("foreach") is False or (
                    self.device.type == "cpu" and not group.get("foreach")
                )
                if optimizer.state and not group.get("fused"):
                    temporaries = max(temporaries, _MOMENTS * max(sizes, default=0) if is_one_by_one else sum(sizes))
        return sum(kinds.values()) - kinds["gradients so far"] + gradients + temporaries

    def _optimized(self) -> list[torch.Tensor]:
        return [
            weight for optimizer in self._optimizers for group in optimizer.param_groups for weight in group["params"]
        ]

    def capacity(self, known: int) -> int:
        """What the device has free, and what the step holds already."""
        if self.device.type == "cpu":
            return known + int(_free_on_host() * (1 - _AUTO_MARGIN))
        free, _ = torch.accelerator.get_memory_info(self.device)
        allocated = torch.accelerator.memory_allocated(self.device)
        cached = torch.accelerator.memory_reserved(self.device) - allocated
        return allocated + int((free + cached) * (1 - _AUTO_MARGIN))


def _free_on_host() -> int:
    try:
        lines = Path("/proc/meminfo").read_text("ascii").splitlines()
    except OSError:
        raise LowtideError('on the CPU, "auto" needs Linux: give `total_budget` as a size') from None
    free = 1024 * next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable:"))
    # A container may have less, of which the cached files can be had. Without a limit the file says "max".
    with suppress(OSError, ValueError, KeyError):
        group = Path("/sys/fs/cgroup")
        used = dict(line.split() for line in (group / "memory.stat").read_text("ascii").splitlines())
        free = min(free, int((group / "memory.max").read_text("ascii")) - int(used["anon"]) - int(used["shmem"]))
    return free
