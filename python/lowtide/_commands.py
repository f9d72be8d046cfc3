"""`lowtide report` and `lowtide opt` as functions."""

import html
import json
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _binary
from ._binary import LowtideError, StrPath


@dataclass(frozen=True, repr=False)
class Report:
    """A report in three forms. It prints as text, shows as a page in a notebook, and is indexed like its `data`."""

    data: dict[str, Any]
    """Every figure, as in `--format json`."""
    text: str
    """One screen, as the command prints it."""
    html: str
    """A whole page with charts, which needs no network."""

    @property
    def peak_bytes(self) -> int:
        """The peak of the graph as it ends up."""
        return int(self.data.get("after", self.data["before"])["peak_memory_usage"])

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and scripts apart from the notebook's.
        page = html.escape(self.html)
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width:100%;height:40em;border:0"></iframe>'


class BudgetError(LowtideError):
    """No plan was found within the budget."""

    lowest_bytes: int
    """A budget that can be met."""
    report: Report
    """The report of the smallest plan."""

    def __init__(self, message: str, lowest_bytes: int, report: Report) -> None:
        super().__init__(message, lowest_bytes, report)
        self.lowest_bytes, self.report = lowest_bytes, report

    def __str__(self) -> str:
        return str(self.args[0])


def report(path: StrPath, *, binary: StrPath | None = None, **options: object) -> Report:
    """Analyses a graph file. Keywords are the flags of `lowtide report`, such as `dims={"batch": 8}`."""
    return run("report", path, options, binary)


def optimize(
    path: StrPath, output: StrPath | None = None, *, binary: StrPath | None = None, **options: object
) -> Report:
    """Plans a graph file, and writes the result to `output`.

    Keywords are the flags of `lowtide opt`, such as `budget="512MiB"`. `binary` names a build of lowtide with your own
    passes. If the budget is missed, the smallest plan is written all the same, and `BudgetError` is raised.
    """
    result = run("opt", path, {**options, "output": output}, binary)
    if (budget := result.data.get("budget")) and not budget["met"]:
        lowest = result["after"]["arena_bytes"] or result.peak_bytes
        summary = f"no plan was found within {budget['bytes']:,} bytes; the smallest needs {lowest:,}"
        raise BudgetError("\n  ".join([summary, *budget["obstacles"]]), lowest, result)
    if (budget := result.data.get("process_budget")) and not budget["met"]:
        lowest = result.data.get("measured", [result["after"]])[-1]["process_bytes"]
        summary = f"no plan was found whose process takes {budget['bytes']:,} bytes; the smallest needs {lowest:,}"
        raise BudgetError(summary, lowest, result)
    return result


def run(command: str, path: StrPath, options: Mapping[str, object], binary: StrPath | None) -> Report:
    """The report of a command. Its notes and debugging output go on to standard error."""
    with tempfile.TemporaryDirectory() as folder:
        data, page = Path(folder, "report.json"), Path(folder, "report.html")
        text, remarks = _binary.run(command, path, _binary.extended(options, "save_report", data, page), binary)
        sys.stderr.write(remarks)
        return Report(json.loads(data.read_bytes()), text, page.read_text("utf-8"))
