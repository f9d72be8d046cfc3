"""Measures a training step from the profiler's events, so that every method is judged alike."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from torch.profiler import ProfilerActivity, profile


def peak_of(step: Callable[[], object]) -> int:
    """The most bytes that `step` holds in the CPU's allocator. It may compile meanwhile."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        step()
    events = [event for event in run.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate((event.nbytes() for event in events), initial=0))


def observe(step: Callable[[], object]) -> tuple[int, int]:
    """The most bytes that `step` holds in the CPU's allocator, and its FLOPs."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True, record_shapes=True) as run:
        step()
    live = peak = flops = counted_until = 0
    for event in sorted(run.profiler.kineto_results.events(), key=lambda e: e.start_ns()):
        if event.name() == "[memory]":
            live += event.nbytes()
            peak = max(peak, live)
        elif event.start_ns() >= counted_until and (
            work := _flops(event.name(), event.shapes(), event.concrete_inputs())
        ):
            flops, counted_until = flops + work, event.end_ns()
    return peak, flops


def _flops(name: str, shapes: list[Any], args: list[Any]) -> int:
    """FLOPs of a matrix product, convolution or fused attention; 0 for anything else."""
    op = name.removeprefix("aten::").rstrip("_")
    if op in ("mm", "bmm"):
        return 2 * math.prod(shapes[0]) * shapes[1][-1]
    if op in ("addmm", "baddbmm"):
        return 2 * math.prod(shapes[1]) * shapes[2][-1]
    if op == "convolution":
        x, w, (stride, pad, dilation, transposed) = shapes[0], shapes[1], args[3:7]
        sides = zip(x[2:], w[2:], stride, pad, dilation, strict=True)
        places = x[2:] if transposed else [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in sides]
        return 2 * x[0] * math.prod(places) * math.prod(w)
    if op == "convolution_backward":
        small = shapes[1] if args[7] else shapes[0]
        return 2 * small[0] * math.prod(small[2:]) * math.prod(shapes[2]) * sum(args[10][:2])
    if op == "_scaled_dot_product_flash_attention_for_cpu":
        return 4 * math.prod(shapes[0]) * shapes[1][-2]
    if op == "_scaled_dot_product_flash_attention_for_cpu_backward":
        return 10 * math.prod(shapes[1]) * shapes[2][-2]
    return 0
