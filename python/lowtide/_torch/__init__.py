"""The `lowtide` backend of `torch.compile`. It translates and replays; the binary plans.

Dynamo cuts a model into graphs, and hands each to `backend`. Each becomes a *piece* of the training step:

    trace/     once, while Dynamo compiles: AOTAutograd gives one *joint* graph of both passes, on symbolic sizes
    describe/  when no plan serves a call: that graph at the call's sizes, as a graph file
    plan/      the binary plans the file. The plan is kept, and serves all calls that are no larger
    run/       at each call: the *ledger* says how much room the step has left, and a plan that fits is replayed

`docs/design/pytorch.md` follows a step through them. All that is private to PyTorch is in `private.py`.
"""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from .._binary import LowtideError
from .._plan import BudgetWarning
from . import private
from .options import Options
from .run import ledger, overlap
from .trace import opaque

# Dynamo tries each caller of a function in turn, and Python's own filter forgets what it has shown meanwhile.
_told: set[str] = set()

# The value that each of a model's floats had when it was first seen.
_floats: dict[str, float] = {}


def backend(
    module: GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None, **_: Any
) -> Callable[..., Any]:
    try:
        chosen = Options.of(options or {})
        with private.fixed_floats(module, _is_steady):
            return _compiled(module, example_inputs, chosen)
    except LowtideError as error:
        return _raising(error)
    except private.UNTRACEABLE as error:
        if chosen.has_budget:
            _warn_of_eager_mode(f"a function that uses `{getattr(error, 'func', error)}`", "its sizes depend on data")
        raise


def _compiled(module: GraphModule, inputs: Sequence[Any], options: Options) -> Callable[..., Any]:
    try:
        return overlap.guarded(module, inputs, options)
    except private.READS_DATA:
        if not opaque.hide_backward_passes(module):
            raise
    return overlap.guarded(module, inputs, options)


def _is_steady(name: str, value: float) -> bool:
    """Under `dynamic=True` even a norm's epsilon is a symbol, which doubles the time to trace."""
    return _floats.setdefault(name, value) == value


def _raising(error: LowtideError) -> Callable[..., Any]:
    """Dynamo would wrap the error in one of its own, or suppress it."""

    def run(*_: Any) -> Any:
        raise error

    return run


def _warn_of_eager_mode(what: str, why: str) -> None:
    message = f"{what} runs in eager mode, where the budget cannot be kept: {why}"
    if message not in _told:
        _told.add(message)
        warnings.warn(message, BudgetWarning, stacklevel=1)


def _reset() -> None:
    ledger.forget_all()
    _told.clear()
    _floats.clear()


def _on_recompile_limit(function: str) -> None:
    if ledger.any_has_budget():
        why = 'Dynamo compiled it too often. Try dynamic=True, and see why with TORCH_LOGS="recompiles"'
        _warn_of_eager_mode(function, why)


def _mute_advice() -> None:
    """Transformers logs advice in the middle of models such as GPT-2, and Dynamo would break the graph there."""
    methods = (getattr(logging.Logger, name, None) for name in ("warning_once", "info_once"))
    private.skip_logging(filter(None, methods))


_mute_advice()
private.on_each_compile(backend, _mute_advice)
private.on_recompile_limit(_on_recompile_limit)
# `torch.compiler.reset` calls this.
vars(backend)["reset"] = _reset
