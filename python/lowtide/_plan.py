"""What the PyTorch backend tells its user. None of it needs PyTorch to be imported."""

import json
import tempfile
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import _binary
from ._binary import StrPath
from ._commands import Report


class BudgetWarning(UserWarning):
    """The step may take more than its budget."""


@dataclass(frozen=True, repr=False)
class Plan:
    """The plan for one graph up to one set of sizes. It prints and shows as its report."""

    peak_bytes: int
    """The predicted peak."""
    report: Report
    """What the passes did, and who holds the memory."""
    _graph: dict[str, Any]
    _binary: StrPath | None
    split: dict[str, int] = field(default_factory=dict)
    """The bytes that count against the budget, by kind. The last is `peak_bytes`."""
    advice: tuple[str, ...] = ()
    """What other options, or a change to the model, would save."""

    def save_graph(self, path: StrPath) -> None:
        """Writes the graph as it was before planning, as `.ron` or `.json`."""
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "step.json")
            source.write_text(json.dumps(self._graph), "utf-8")
            _binary.run("opt", source, {"passes": "", "output": path}, self._binary)

    def __repr__(self) -> str:
        lines = [self.report.text.rstrip()]
        if len(self.split) > 1:
            sizes = {**self.split, "in all": sum(self.split.values())}
            lines += ["", "  The whole step", *(f"    {format_bytes(size):>9}  {kind}" for kind, size in sizes.items())]
        if self.advice:
            lines += ["", "  What would help"]
            lines += [
                textwrap.fill(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 6) for text in self.advice
            ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def format_bytes(size: int) -> str:
    scaled = float(size)
    for unit in "B", "KiB", "MiB", "GiB":
        if scaled < 1024 or unit == "GiB":
            break
        scaled /= 1024
    return f"{scaled:.0f} {unit}" if scaled >= 100 or unit == "B" else f"{scaled:.3g} {unit}"
