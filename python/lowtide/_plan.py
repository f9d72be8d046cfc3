"""What the PyTorch backend tells its user. None of it needs PyTorch to be imported."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _binary
from ._binary import StrPath
from ._commands import Report


class BudgetWarning(UserWarning):
    """Each compiled graph keeps to the budget, but the step as a whole may not."""


@dataclass(frozen=True, repr=False)
class Plan:
    """The plan for one graph at one set of sizes. It prints and shows as its report."""

    peak_bytes: int
    """The predicted peak."""
    report: Report
    """What the passes did, and who holds the memory."""
    _graph: dict[str, Any]
    _binary: StrPath | None

    def save_graph(self, path: StrPath) -> None:
        """Writes the graph as it was before planning, as `.ron` or `.json`."""
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "step.json")
            source.write_text(json.dumps(self._graph), "utf-8")
            _binary.run("opt", source, {"passes": "", "output": path}, self._binary)

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()
