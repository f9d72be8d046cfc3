"""Measures training steps on the CPU: eager, with a checkpoint for each block, and under lowtide's budgets.

    pip install ".[torch]" torchvision transformers timm
    python bench/training.py [MODEL ...]

It prints the table in docs/pytorch.md. Times are CPU seconds on one thread, the planner's included.
"""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch_models
import transformers  # noqa: F401 (before the backend, which then keeps its logging from breaking graphs)
from common import cpu_seconds, parser_for, print_table
from torch_meter import observe

import lowtide

# The peak of checkpointing, and a budget far below it, in MB. The other models get half of their eager peak.
BUDGETS = {"gpt": (622, 100), "vit": (59, 30), "resnet": (80, 45), "unet": (121, 70)}
COLUMNS = ("model", "method", "peak MB", "predicted", "extra FLOPs", "step s", "compile s", "difference")


def difference(got: list[Any], want: list[Any]) -> float:
    """The largest difference in any tensor, over the largest magnitude in it."""
    pairs = [(a.double(), b.double()) for a, b in zip(got, want, strict=True) if a is not None or b is not None]
    ratios = [float((a - b).abs().max() / b.abs().max().clamp(min=1e-30)) for a, b in pairs]
    return max(math.inf if math.isnan(ratio) else ratio for ratio in ratios)


class Trial:
    def __init__(self, original: torch.nn.Module, loss: torch_models.Loss, wrap: Callable[[Any], Any]) -> None:
        model = copy.deepcopy(original)
        call = wrap(model)

        def measured(meter: Callable[[Callable[[], object]], Any]) -> Any:
            model.zero_grad()
            model.load_state_dict(original.state_dict())
            torch.manual_seed(1)
            return meter(lambda: loss(call).backward())

        first = measured(cpu_seconds)
        self.seconds = min(measured(cpu_seconds) for _ in range(3))
        self.compile_seconds = first - self.seconds
        self.peak, self.flops = measured(observe)
        self.tensors = [*(parameter.grad for parameter in model.parameters()), *model.buffers()]


def checkpointed(model: torch_models.Net) -> torch_models.Net:
    model.checkpointed = True
    return model


def compare(name: str) -> Iterator[list[str]]:
    model, loss = torch_models.build(name)
    eager = Trial(model, loss, lambda model: model)

    def row(method: str, trial: Trial, plan: lowtide.Plan | None = None) -> list[str]:
        cells = [name, method, f"{trial.peak / 1e6:.1f}", f"{plan.peak_bytes / 1e6:.1f}" if plan else ""]
        cells += [f"{trial.flops / eager.flops - 1:.1%}", f"{trial.seconds:.2f}"]
        cells += [f"{trial.compile_seconds:.1f}" if plan else "", f"{difference(trial.tensors, eager.tensors):.1g}"]
        return cells

    yield row("eager", eager)
    if name in BUDGETS:
        yield row("checkpoints", Trial(model, loss, checkpointed))
    for megabytes in BUDGETS.get(name, [eager.peak // 2_000_000]):
        plans: list[lowtide.Plan] = []
        torch.compiler.reset()
        options = {"budget": f"{megabytes}MB", "on_plan": plans.append, "cache": False, "progress": False}
        trial = Trial(model, loss, torch.compile(backend="lowtide", options=options))
        yield row(f"{megabytes} MB", trial, plans[-1])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(torch_models.NAMES))
    names = parser.parse_args().models or torch_models.NAMES
    if unknown := set(names) - set(torch_models.NAMES):
        parser.error(f"unknown model {min(unknown)}")
    torch.set_num_threads(1)
    print_table(COLUMNS, (row for name in names for row in compare(name)))


if __name__ == "__main__":
    main()
