"""What is known of a tensor before it exists."""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch

_ELEMENTS = {
    **{torch.float64: "f64", torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.bool: "bool"},
    **{torch.int64: "i64", torch.int32: "i32", torch.int16: "i16", torch.int8: "i8"},
    **{torch.complex128: "c128", torch.complex64: "c64"},
}

Results: TypeAlias = "tuple[Layout | None, ...]"
"""The members of a node's result. None stands for anything but a tensor."""


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(value: Any) -> "Layout | None":
        if not isinstance(value, torch.Tensor):
            return None
        return Layout(tuple(value.shape), value.stride(), value.dtype, value.device)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize

    @property
    def is_half(self) -> bool:
        """Whether its elements are floats of at most half the usual width."""
        return self.dtype.is_floating_point and self.dtype.itemsize < 4

    @property
    def span(self) -> int:
        """The elements from its first to its last."""
        return self.count and 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))

    @property
    def order(self) -> list[int]:
        """The axes, from the outermost in memory to the innermost. Those of length 1 come last."""
        return sorted(range(len(self.shape)), key=lambda axis: (self.shape[axis] < 2, -self.strides[axis]))

    @property
    def is_dense(self) -> bool:
        """Whether it has neither gaps nor repeats, in some order of its axes."""
        return self.is_like(self.packed(self.order))

    @property
    def is_contiguous(self) -> bool:
        return self.is_like(self.packed(list(range(len(self.shape)))))

    def packed(self, order: list[int]) -> "Layout":
        strides = {axis: math.prod(self.shape[inner] for inner in order[i + 1 :]) for i, axis in enumerate(order)}
        return replace(self, strides=tuple(strides[axis] for axis in sorted(strides)))

    def is_like(self, other: "Layout") -> bool:
        """Whether they differ only in strides that are never used."""
        if (self.shape, self.dtype, self.device) != (other.shape, other.dtype, other.device):
            return False
        return all(size < 2 or a == b for size, a, b in zip(self.shape, self.strides, other.strides, strict=True))

    def resized(self, axis: int, length: int) -> "Layout":
        return replace(self, shape=(*self.shape[:axis], length, *self.shape[axis + 1 :]))

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def __str__(self) -> str:
        """As a graph file spells the type. Any other element type goes by its width."""
        element = _ELEMENTS.get(self.dtype, f"u{8 * self.dtype.itemsize}")
        return f"{element}[{', '.join(map(str, self.shape))}]"
