"""Checks budgets and gradients on a GPU, with the kernels that differ there. It needs PyTorch alone.

    pip install ".[torch]"
    python bench/gpu_check.py [--device cuda] [CHECK ...]

Each check runs three steps under a share of eager mode's peak, and exits with 1 if a step is over its budget or a
gradient is off. The first step, which compiles, may take a quarter more.
"""

import copy
import gc
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from common import parser_for, print_table
from torch import Tensor, nn
from torch.nn import functional
from torch_meter import peak_of

import lowtide  # noqa: F401

WORDS = 8000

# The allocator rounds each block up, which the budget does not count.
ROUNDING = 1.02


class Net(nn.Module):
    def __init__(self, function: Callable[..., Tensor], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(self.layers, x)


@dataclass
class Check:
    model: nn.Module
    shapes: Sequence[tuple[int, ...]]
    """Of the input in each step. The first is the largest."""
    options: dict[str, Any] = field(default_factory=dict)
    share: float = 0.6
    tolerance: float = 1e-4
    autocast: bool = False


def whole(layers: nn.Module, x: Tensor) -> Tensor:
    return layers(x).float().square().mean()


def with_breaks(layers: nn.Sequential, x: Tensor) -> Tensor:
    def apply(layer: nn.Module, x: Tensor) -> Tensor:
        torch._dynamo.graph_break()
        return layer(x)

    for layer in layers:
        x = apply(layer, x)
    return x.square().mean()


def next_token(layers: nn.Module, x: Tensor) -> Tensor:
    target = (x[:, 1:, 0].abs() * 1000).long().clamp(max=WORDS - 1)
    return functional.cross_entropy(layers(x)[:, :-1].float().transpose(1, 2), target)


def scattering(layers: nn.Module, x: Tensor) -> Tensor:
    """Its mask has as few true values as its source has elements."""
    mask = torch.arange(x.numel(), device=x.device).view_as(x) < 4
    return whole(layers, x.masked_scatter(mask, x[0, :4] * 2))


def solving(layers: nn.Module, x: Tensor) -> Tensor:
    factors, pivots = torch.linalg.lu_factor(x[:64] + 9 * torch.eye(64, device=x.device))
    return whole(layers, x) + torch.linalg.lu_solve(factors, pivots, layers(x[:64])).mean()


def encoder() -> list[nn.Module]:
    return [nn.TransformerEncoderLayer(64, 2, 256, 0.1, batch_first=True) for _ in range(4)]


def convolutions() -> list[nn.Module]:
    blocks = [nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()) for _ in range(8)]
    return [*blocks, nn.MaxPool2d(4), nn.Upsample(scale_factor=2, mode="bilinear")]


def mlp() -> list[nn.Module]:
    return [nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64)) for _ in range(8)]


TOKENS, IMAGES, ROWS = [(8, 256, 64), (8, 200, 64), (5, 256, 64)], [(8, 16, 96, 96)] * 3, [(8192, 64)] * 3

CHECKS: dict[str, Callable[[], Check]] = {
    "attention": lambda: Check(Net(whole, *encoder()), TOKENS, {"exact": True}),
    "attention_bf16": lambda: Check(Net(whole, *encoder()), TOKENS, tolerance=3e-2, autocast=True),
    "convolutions": lambda: Check(Net(whole, *convolutions()), IMAGES, tolerance=1e-2),
    "exact_convolutions": lambda: Check(Net(whole, *convolutions()), IMAGES, {"exact": True}, share=0.9),
    "loss": lambda: Check(Net(next_token, nn.Linear(64, WORDS)), TOKENS, share=0.2),
    "graph_breaks": lambda: Check(Net(with_breaks, *mlp()), ROWS),
    "masked_scatter": lambda: Check(Net(scattering, *mlp()), ROWS),
    "lu_solve": lambda: Check(Net(solving, *mlp()), ROWS),
    "inductor": lambda: Check(Net(whole, *mlp()[:4]), ROWS, {"inductor": True}, share=0.8),
}


def measure(step: Callable[[], object], device: torch.device) -> int:
    if device.type == "cpu":
        return peak_of(step)
    # Trying kernels resets the peak, so each reset is noted first.
    peaks, reset = [], torch.accelerator.reset_peak_memory_stats

    def noting(index: Any = None) -> None:
        peaks.append(torch.accelerator.max_memory_allocated(device))
        reset(index)

    gc.collect()
    reset(device)
    start = torch.accelerator.memory_allocated(device)
    torch.accelerator.reset_peak_memory_stats = noting
    try:
        step()
    finally:
        torch.accelerator.reset_peak_memory_stats = reset
    return max([*peaks, torch.accelerator.max_memory_allocated(device)]) - start


def steps(check: Check, model: nn.Module, device: torch.device) -> Iterator[tuple[int, list[Tensor]]]:
    for seed, shape in enumerate(check.shapes):
        torch.manual_seed(seed)
        x = torch.randn(shape, device=device)

        def step(x: Tensor = x) -> None:
            with torch.autocast(device.type, torch.bfloat16, enabled=check.autocast):
                loss = model(x)
            loss.backward()

        model.zero_grad()
        yield measure(step, device), [weight.grad.cpu() for weight in model.parameters()]


def run(name: str, device: torch.device) -> list[str]:
    torch.compiler.reset()
    torch.manual_seed(0)
    check = CHECKS[name]()
    model = check.model.to(device)
    # The first round lets libraries make their workspaces and choose their algorithms.
    list(steps(check, copy.deepcopy(model), device))
    eager = list(steps(check, copy.deepcopy(model), device))
    budget = int(check.share * eager[0][0])
    model.compile(backend="lowtide", dynamic=len(set(check.shapes)) > 1, options={"budget": budget, **check.options})
    ours = list(steps(check, model, device))

    largest = max(float(gradient.abs().max()) for _, gradients in eager for gradient in gradients)
    pairs = [pair for got, want in zip(ours, eager, strict=True) for pair in zip(got[1], want[1], strict=True)]
    off = float(torch.stack([(got - want).abs().max() for got, want in pairs]).max()) / largest
    first, *later = (peak for peak, _ in ours)
    holds = first <= 1.25 * budget and max(later) <= ROUNDING * budget and off <= check.tolerance
    sizes = [f"{size / 1e6:.1f}" for size in (eager[0][0], budget, first, max(later))]
    return [name, *sizes, f"{off:.0e}", "ok" if holds else "FAILED"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=", ".join(CHECKS))
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    if unknown := set(args.checks) - set(CHECKS):
        parser.error(f"unknown check {min(unknown)}")
    device = torch.device(args.device)
    if device.type != "cpu" and not torch.accelerator.is_available():
        parser.error("PyTorch finds no accelerator; `--device cpu` runs the same checks on the CPU")
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name(device) if device.type == 'cuda' else device}")

    rows = []
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for name in args.checks or CHECKS:
            try:
                rows.append(run(name, device))
            except Exception:
                traceback.print_exc()
                rows.append([name, *[""] * 5, "FAILED"])
    print_table(("check", "eager MB", "budget", "first step", "later steps", "gradients off", "verdict"), rows)
    sys.exit(int(any(row[-1] != "ok" for row in rows)))


if __name__ == "__main__":
    main()
