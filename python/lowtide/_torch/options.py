"""The `options` of `torch.compile`."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from .._binary import LowtideError, StrPath
from .._plan import Plan
from .plan import binary


@dataclass(frozen=True)
class Options:
    """`docs/pytorch.md` has their meanings."""

    budget: int | None = None
    fraction: float | None = None
    """A budget that was given as a percentage."""
    total_budget: int | str | None = None
    largest_batch: tuple[int, ...] = ()
    over_budget: str = "raise"
    exact: bool = False
    inductor: bool = False
    progress: bool = True
    cache: Path | None = None
    on_plan: Callable[[Plan], object] | None = None
    binary: StrPath | None = None
    flags: dict[str, Any] = field(default_factory=dict)
    """All others, which go to `lowtide opt`."""

    @staticmethod
    def of(given: Mapping[str, Any]) -> "Options":
        names = {item.name for item in fields(Options)} - {"fraction", "flags"}
        own = {name: value for name, value in given.items() if name in names and value is not None}
        flags = {name: value for name, value in given.items() if name not in names}
        if own.get("exact"):
            flags["exact"] = True
        if own.get("budget") == "auto" and "total_budget" not in own:
            own["total_budget"] = own.pop("budget")
        if "budget" in own and "total_budget" in own:
            raise LowtideError("give either `budget` or `total_budget`, not both")
        if own.get("exact") and own.get("inductor"):
            raise LowtideError("`exact` rules out `inductor`, whose kernels round otherwise than eager mode's")
        if own.get("over_budget", "raise") not in ("raise", "warn"):
            raise LowtideError(f'`over_budget` must be "raise" or "warn", not {own["over_budget"]!r}')
        if _is_percentage(own.get("total_budget")):
            raise LowtideError('`total_budget` must be a size, such as "2GB", or "auto"')

        size = own.get("budget", own.get("total_budget"))
        parsed = binary.read_budget(None if size == "auto" else size, flags, own.get("binary"))
        if _is_percentage(size):
            own["budget"], own["fraction"] = None, (parsed or 0) / binary.HUNDRED_PERCENT
        elif parsed is not None:
            own["budget" if "budget" in own else "total_budget"] = parsed
        own["largest_batch"] = _shape(own.get("largest_batch", ()))
        own["cache"] = _cache_folder(own.get("cache", True))
        return Options(**own, flags=flags)

    @property
    def limits(self) -> tuple[Any, ...]:
        """Graphs that agree in these share a ledger."""
        return self.budget, self.fraction, self.total_budget

    @property
    def has_budget(self) -> bool:
        return any(limit is not None for limit in self.limits)


def _is_percentage(size: object) -> bool:
    return isinstance(size, str) and size.strip().endswith("%")


def _shape(given: Any) -> tuple[int, ...]:
    shape = (given,) if isinstance(given, int) else given
    if not isinstance(shape, list | tuple) or not all(isinstance(length, int) and length > 0 for length in shape):
        raise LowtideError(f"`largest_batch` must be the leading sizes of a batch, such as (8, 2048), not {given!r}")
    return tuple(shape)


def _cache_folder(given: Any) -> Path | None:
    if given is False:
        return None
    if given is not True:
        if not isinstance(given, str | os.PathLike):
            raise LowtideError(f"`cache` must be True, False or a folder, not {given!r}")
        return Path(given)
    if folder := os.environ.get("LOWTIDE_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lowtide")
