"""Numbers that differ from call to call, such as the length of a batch."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch

from .. import private

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Size:
    """An expression of symbols. Two that compare equal are equal in every call."""

    expr: sympy.Basic
    hint: Any
    """Its value while it was traced."""

    def __mul__(self, other: "Length") -> "Length":
        return _product(self, other)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return str(self.expr)


Length: TypeAlias = Any
"""An `int` or a `Size`."""


def size_of(number: Any) -> Length:
    return _normal(*private.expression(number)) if isinstance(number, SYMBOLIC) else number


def stride_of(number: Any) -> Length:
    """PyTorch keeps the strides of an empty tensor at 1 or more, which would hide that they are products of sizes."""
    size = size_of(number)
    return _without_floors(size) if isinstance(size, Size) else size


def hint(length: Length) -> int:
    return length.hint if isinstance(length, Size) else length


@functools.lru_cache(4096)
def _normal(expr: sympy.Basic, value: Any) -> Length:
    if not expr.free_symbols:
        return _number(expr)
    return Size(sympy.expand(expr) if getattr(expr, "is_integer", False) else expr, value)


@functools.lru_cache(4096)
def _without_floors(size: Size) -> Length:
    def is_floor(part: sympy.Basic) -> bool:
        return type(part).__name__ == "Max" and len(part.args) == 2 and part.args[0] == 1

    return _normal(size.expr.replace(is_floor, lambda part: part.args[1]), size.hint)


@functools.lru_cache(4096)
def _product(size: Size, other: Length) -> Length:
    return _normal(size.expr * (other.expr if isinstance(other, Size) else other), size.hint * hint(other))


def _number(expr: sympy.Basic) -> int | float | bool:
    if expr in (sympy.true, sympy.false) and expr.is_Boolean:
        return bool(expr)
    return int(expr) if expr.is_Integer else float(expr)


class Sizes:
    """A value for each symbol."""

    def __init__(self, values: Mapping[sympy.Symbol, int]) -> None:
        self.values = dict(values)
        self._substitutes = {symbol: sympy.Integer(value) for symbol, value in values.items()}
        self._known: dict[Size, Any] = {}

    def __call__(self, length: Length) -> Any:
        if not isinstance(length, Size):
            return length
        if length not in self._known:
            self._known[length] = _number(length.expr.xreplace(self._substitutes))
        return self._known[length]

    def are_within(self, other: "Sizes", lengths: Iterable[Size]) -> bool:
        return all(self(length) <= other(length) for length in lengths)

    def meet(self, conditions: Iterable[sympy.Basic]) -> bool:
        return all(condition.xreplace(self._substitutes) is not sympy.false for condition in conditions)


class Symbols:
    """Where in a graph's inputs each of its symbols is found."""

    def __init__(self, examples: Sequence[Any]) -> None:
        self.places: dict[sympy.Symbol, tuple[int, int]] = {}
        """The position of an input, and of the symbol among that input's numbers."""
        self.conditions: list[sympy.Basic] = []
        for position, example in enumerate(examples):
            for index, number in enumerate(_numbers(example)):
                if isinstance(number, torch.SymInt) and (symbol := private.expression(number)[0]).is_Symbol:
                    self.places.setdefault(symbol, (position, index))
                    self.conditions = self.conditions or private.conditions(number)
        self._sizes = functools.lru_cache(256)(lambda values: Sizes(dict(zip(self.places, values, strict=True))))

    def at(self, values: Mapping[sympy.Symbol, int], otherwise: Sizes) -> Sizes:
        """These values, if the trace holds for them."""
        sizes = self._sizes(tuple(values[symbol] for symbol in self.places))
        return sizes if sizes.meet(self.conditions) else otherwise

    def read(self, inputs: Sequence[Any]) -> Sizes:
        return self._sizes(tuple(_numbers(inputs[position])[index] for position, index in self.places.values()))


def _numbers(value: Any) -> tuple[Any, ...]:
    if isinstance(value, torch.Tensor):
        return (*value.shape, *value.stride(), value.storage_offset())
    return (value,)
