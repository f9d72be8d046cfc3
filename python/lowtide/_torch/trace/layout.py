"""What is known of a tensor before it exists."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch

from .sizes import Length, Sizes, hint, size_of, stride_of

_ELEMENTS = {
    **{torch.float64: "f64", torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.bool: "bool"},
    **{torch.int64: "i64", torch.int32: "i32", torch.int16: "i16", torch.int8: "i8"},
    **{torch.complex128: "c128", torch.complex64: "c64"},
}

Results: TypeAlias = "tuple[Layout | None, ...]"
"""The members of a node's result. None stands for anything but a tensor."""


@dataclass(frozen=True)
class Layout:
    """Its lengths may be symbolic. What it says of itself then holds at every size."""

    shape: tuple[Length, ...]
    strides: tuple[Length, ...]
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(value: Any) -> "Layout | None":
        if not isinstance(value, torch.Tensor):
            return None
        shape, strides = tuple(map(size_of, value.shape)), tuple(map(stride_of, value.stride()))
        return _shared(Layout(shape, strides, value.dtype, value.device))

    def at(self, sizes: Sizes) -> "Layout":
        if not sizes.values:
            return self
        return Layout(tuple(map(sizes, self.shape)), tuple(map(sizes, self.strides)), self.dtype, self.device)

    @functools.cached_property
    def count(self) -> Length:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> Length:
        return self.count * self.dtype.itemsize

    @property
    def is_half(self) -> bool:
        """Whether its elements are floats of at most half the usual width."""
        return self.dtype.is_floating_point and self.dtype.itemsize < 4

    @property
    def span(self) -> int:
        """The elements from its first to its last. Its lengths must be numbers."""
        return self.count and 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))

    @functools.cached_property
    def order(self) -> list[int]:
        """The axes, from the outermost in memory to the innermost. Those of length 1 come last."""
        return sorted(range(len(self.shape)), key=lambda axis: (hint(self.shape[axis]) < 2, -hint(self.strides[axis])))

    @functools.cached_property
    def is_dense(self) -> bool:
        """Whether it has neither gaps nor repeats, in some order of its axes."""
        return self.is_like(self.packed(self.order))

    @functools.cached_property
    def is_contiguous(self) -> bool:
        return self.is_like(self.reshaped(self.shape))

    def reshaped(self, shape: tuple[Length, ...]) -> "Layout":
        """A contiguous tensor of this shape."""
        return replace(self, shape=shape).packed(list(range(len(shape))))

    def packed(self, order: list[int]) -> "Layout":
        strides = {axis: math.prod(self.shape[inner] for inner in order[i + 1 :]) for i, axis in enumerate(order)}
        return replace(self, strides=tuple(strides[axis] for axis in sorted(strides)))

    def is_like(self, other: "Layout") -> bool:
        """Whether they differ only in strides that are never used."""
        if (self.shape, self.dtype, self.device) != (other.shape, other.dtype, other.device):
            return False
        return all(n in (0, 1) or a == b for n, a, b in zip(self.shape, self.strides, other.strides, strict=True))

    def resized(self, axis: int, length: int) -> "Layout":
        return replace(self, shape=(*self.shape[:axis], length, *self.shape[axis + 1 :]))

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def __str__(self) -> str:
        """As a graph file spells the type. Any other element type goes by its width."""
        element = _ELEMENTS.get(self.dtype, f"u{8 * self.dtype.itemsize}")
        return f"{element}[{', '.join(map(str, self.shape))}]"


@functools.lru_cache(4096)
def _shared(layout: Layout) -> Layout:
    """A model's layers repeat a few layouts, whose properties are then worked out once."""
    return layout
