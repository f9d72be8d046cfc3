"""Runs each distinct kernel once on made-up data, to learn its workspace and whether it works in place."""

import functools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from .. import private, rng
from ..trace import nodes
from ..trace.layout import Layout
from ..trace.sizes import Sizes
from . import axes, in_place, made_up

# A kernel with larger tensors is tried on a chunk first, which is enough if it needs no workspace.
_QUICK_BYTES = 1 << 25

# However low the budget, a trial may take this much. Scaling up from less would multiply a kernel's fixed needs.
_LEAST_BYTES = 1 << 22


@dataclass(frozen=True)
class Kernel:
    workspace: int = 0
    overwritable: tuple[int, ...] = ()


_known: dict[str, Kernel] = {}


def kernel(node: Node, sizes: Sizes, limit: float) -> Kernel:
    """What a node's kernel needs. If trying it would take more than `limit`, that is scaled up from a chunk."""
    if nodes.is_view(node) or not nodes.is_pure(node):
        return Kernel()
    size, limit = sum(sizes(item.nbytes) for item in nodes.tensors(node) if item), max(limit, _LEAST_BYTES)
    quick = min(limit / 2, _QUICK_BYTES)
    if size <= quick or not (cuts := axes.trial_cuts(node)):
        return on_chunk(node, sizes, None, 1)
    parts = zip(nodes.tensors(node), cuts[0], strict=True)
    length = min(sizes(item.shape[axis]) for item, axis in parts if item and axis is not None)
    share = math.ceil(length * quick / size / 2) / length
    chunk = on_chunk(node, sizes, cuts[0], share)
    scaled = math.ceil(chunk.workspace / share)
    if scaled == 0 or size + min(scaled, size) > limit:
        return Kernel(scaled, chunk.overwritable)
    return on_chunk(node, sizes, None, 1)


def on_chunk(node: Node, sizes: Sizes, cut: axes.Cut | None, share: float) -> Kernel:
    """What a node's kernel needs for a share of its tensors."""
    given = [item and item.at(sizes) for item in nodes.tensors(node)]
    for position, axis in enumerate(cut or []):
        if (whole := given[position]) and axis is not None:
            given[position] = axes.chunk_of(whole, axis, sizes, share)
    count = len(nodes.operands(node))
    settings = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark
    key = repr((node.target, nodes.bind(node, given[:count], sizes), given[count:], settings))
    if key not in _known:
        call = functools.partial(axes.call_on_chunk, share=share) if cut else nodes.call
        _known[key] = _Trial(node, sizes, given[:count], given[count:], call).run()
    return _known[key]


@dataclass
class _Trial:
    node: Node
    sizes: Sizes
    operands: list[Layout | None]
    results: list[Layout | None]
    call: Callable[[Node, Sequence[Any], Sizes], Sequence[Any]]

    def run(self) -> Kernel:
        # A kernel may reject the data, as a solver does a singular matrix. Such kernels tend to work on a copy.
        untried = Kernel(sum(item.nbytes for item in self.operands if item))
        if self.accelerator and not made_up.is_valid(self.node):
            # There it would do so by an assertion, from which a process cannot recover.
            return untried
        try:
            if self.accelerator:
                # The stream and cuDNN's choice of algorithms belong to the thread.
                return self._measure()
            # A new thread is free of the caller's profiler.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(self._measure).result()
        except Exception:
            return untried

    @property
    def devices(self) -> set[torch.device]:
        return {item.device for item in self.operands + self.results if item}

    @property
    def accelerator(self) -> torch.device | None:
        return next((device for device in self.devices if device.type not in ("cpu", "meta")), None)

    def _measure(self) -> Kernel:
        states = {device: rng.get_state(device) for device in self.devices if nodes.is_random(self.node)}
        with private.undisturbed(), rng.rewound(states):
            if self.accelerator:
                # A first call may search for an algorithm, or make a library's workspace, which stays.
                self.call(self.node, made_up.operands(self.node, self.operands), self.sizes)
            workspace, expected = self._workspace(self.call, sum(item.nbytes for item in self.results if item))
            slots = [slot for slot in in_place.candidates(self.node) if self._works_over(slot, workspace, expected[0])]
        return Kernel(workspace, tuple(slots))

    def _works_over(self, slot: int, workspace: int, expected: torch.Tensor) -> bool:
        try:
            needed, got = self._workspace(lambda node, values, sizes: in_place.call(node, slot, values, sizes), 0)
        except RuntimeError:
            return False
        return needed <= workspace and torch.equal(got[0], expected)

    def _workspace(self, call: Callable[..., Sequence[Any]], size: int) -> tuple[int, Sequence[Any]]:
        """The most bytes that a call holds in the allocator besides the `size` of its results, and those results."""
        run = functools.partial(call, self.node, made_up.operands(self.node, self.operands), self.sizes)
        if device := self.accelerator:
            torch.accelerator.reset_peak_memory_stats(device)
            results = run()
            return torch.accelerator.max_memory_allocated(device) - torch.accelerator.memory_allocated(device), results
        peak, results = private.cpu_peak(run)
        return max(peak - size, 0), results
