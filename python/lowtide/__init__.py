"""Makes tensor graphs need less memory. All the planning is done by the `lowtide` binary, which this package drives."""

import importlib.metadata
import sys

from ._binary import LowtideError
from ._commands import BudgetError, Report, optimize, report
from ._measure import Measurement, measure
from ._plan import BudgetWarning, Plan

__all__ = [
    "BudgetError",
    "BudgetWarning",
    "LowtideError",
    "Measurement",
    "Plan",
    "Report",
    "measure",
    "optimize",
    "report",
]

# PyTorch finds an installed package's backend by itself, which spares everyone else the time to import it.
if "torch" in sys.modules and not importlib.metadata.entry_points(group="torch_dynamo_backends", name="lowtide"):
    from torch._dynamo import register_backend

    from ._torch import backend

    register_backend(backend, name="lowtide")
