"""Makes tensor graphs need less memory. All the planning is done by the `lowtide` binary, which this package drives."""

from ._binary import LowtideError
from ._commands import BudgetError, Report, optimize, report
from ._measure import Measurement, measure

__all__ = ["BudgetError", "LowtideError", "Measurement", "Report", "measure", "optimize", "report"]
