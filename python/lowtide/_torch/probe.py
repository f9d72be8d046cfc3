"""Runs each distinct kernel once on made-up data, to learn its workspace and whether it works in place."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from . import axes, in_place, nodes, rng
from .layout import Layout

# A prime, so that the rows of a tensor differ.
_PERIOD = 4099

# A kernel with larger tensors is tried on a piece first, which is enough if it needs no workspace.
_QUICK_BYTES = 1 << 25

# However low the budget, a trial may take this much. Scaling up from less would multiply a kernel's fixed needs.
_LEAST_BYTES = 1 << 22

# On a GPU they reject made-up data by an assertion, from which a process cannot recover.
_ASSERTING = (nodes.aten.repeat_interleave,)


@dataclass(frozen=True)
class Kernel:
    workspace: int = 0
    overwritable: tuple[int, ...] = ()


_known: dict[str, Kernel] = {}


def kernel(node: Node, limit: float) -> Kernel:
    """What a node's kernel needs. If its tensors alone take more than `limit`, that is scaled up from a piece."""
    size, limit = sum(item.nbytes for item in nodes.tensors(node) if item), max(limit, _LEAST_BYTES)
    if size <= min(limit, _QUICK_BYTES) or not (ways := axes.ways(node)):
        return on_piece(node, None, 1)
    cut = zip(nodes.tensors(node), ways[0], strict=True)
    length = min(item.shape[axis] for item, axis in cut if item and axis is not None)
    share = math.ceil(length * min(limit, _QUICK_BYTES) / size / 2) / length
    piece = on_piece(node, ways[0], share)
    if piece.workspace == 0:
        return piece
    if size <= limit:
        return on_piece(node, None, 1)
    return Kernel(math.ceil(piece.workspace / share), piece.overwritable)


def on_piece(node: Node, way: axes.Way | None, share: float) -> Kernel:
    """What a node's kernel needs for a share of its tensors, cut in this way."""
    if nodes.is_view(node) or not nodes.is_pure(node):
        return Kernel()
    given = nodes.tensors(node)
    for position, axis in enumerate(way or []):
        if (whole := given[position]) and axis is not None:
            given[position] = whole.resized(axis, max(round(whole.shape[axis] * share), 1))
    count = len(nodes.operands(node))
    settings = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    key = repr((node.target, nodes.bind(node, given[:count]), settings))
    if key not in _known:
        # A new thread is free of the caller's autocast, dispatch modes and profiler.
        with ThreadPoolExecutor(1) as thread:
            _known[key] = thread.submit(_measure, node, given[:count], given[count:]).result()
    return _known[key]


def _measure(node: Node, operands: list[Layout | None], results: list[Layout | None]) -> Kernel:
    devices = {item.device for item in operands + results if item}
    size = sum(item.nbytes for item in results if item)

    # A kernel may reject the data, as a solver does a singular matrix. Such kernels tend to work on a copy.
    untried = Kernel(sum(item.nbytes for item in operands if item))
    if nodes.family(node) in _ASSERTING:
        return untried

    def made_up() -> list[Any]:
        given = zip(nodes.operands(node), operands, strict=True)
        return [_made_up(item) if item else operand.meta.get("val") for operand, item in given]

    with rng.rewound({device: rng.get_state(device) for device in devices if nodes.is_random(node)}):
        try:
            workspace, expected = _workspace(functools.partial(nodes.call, node, made_up()), devices, size)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, IndexError, TypeError, ValueError):
            return untried

    def works_over(slot: int) -> bool:
        try:
            needed, got = _workspace(functools.partial(in_place.call, node, slot, made_up()), devices, 0)
        except RuntimeError:
            return False
        return needed <= workspace and torch.equal(got[0], expected[0])

    return Kernel(workspace, tuple(filter(works_over, in_place.candidates(node))))


def _made_up(like: Layout) -> torch.Tensor:
    """Fractions, alternating truth values, or zeros, which are valid as indices."""
    flat = torch.zeros(like.span, dtype=like.dtype, device=like.device)
    if like.dtype.is_floating_point:
        pattern = 0.1 + torch.arange(_PERIOD, device=like.device) * 1597 % _PERIOD * (0.8 / _PERIOD)
        rest = like.span % _PERIOD
        flat[:rest], flat[rest:].view(-1, _PERIOD)[:] = pattern[:rest], pattern
    elif like.dtype == torch.bool:
        flat[::2] = True
    return flat.as_strided(like.shape, like.strides)


def _workspace(run: Callable[[], Sequence[Any]], devices: set[torch.device], size: int) -> tuple[int, Sequence[Any]]:
    """The most bytes that a call holds in the allocator besides the `size` of its results, and those results."""
    if accelerator := next((device for device in devices if device.type not in ("cpu", "meta")), None):
        torch.accelerator.reset_peak_memory_stats(accelerator)
        results = run()
        peak = torch.accelerator.max_memory_allocated(accelerator)
        return peak - torch.accelerator.memory_allocated(accelerator), results

    # The CPU's allocator keeps no statistics. The legacy profiler hears it, and can run beside the user's own.
    profiler = torch._C._profiler
    config = profiler.ProfilerConfig(
        profiler.ProfilerState.CPU, False, True, False, False, False, profiler._ExperimentalConfig()
    )
    torch.autograd._enable_profiler_legacy(config)
    try:
        results = run()
    finally:
        threads = torch.autograd._disable_profiler_legacy()
    changes = [[event.cpu_memory_usage() for event in events] for events in threads]
    return max(sum(max(itertools.accumulate(thread, initial=0)) for thread in changes) - size, 0), results
