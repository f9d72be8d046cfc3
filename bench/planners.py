"""Reruns every benchmark of the planners, one process at a time, and prints the tables of docs/planners.md."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import large_graphs
import placement
from placement import execute, table


@dataclass(frozen=True)
class Plan:
    """One run of `lowtide opt`."""

    report: dict[str, Any]
    seconds: float
    mebibytes: float

    @property
    def peak(self) -> int:
        return int(self.report["after"]["peak_memory_usage"])

    @property
    def share(self) -> str:
        """The arena, or else the peak, as a share of the peak before."""
        return f"{(self.report['after']['arena_bytes'] or self.peak) / self.report['before']['peak_memory_usage']:.1%}"

    @property
    def extra_cost(self) -> float:
        """In percent."""
        return float(100 * (self.report["after"]["cost"] / self.report["before"]["cost"] - 1))

    @property
    def fits(self) -> str:
        return "yes" if self.report["budget"]["met"] else "no"

    @property
    def usage(self) -> list[str]:
        return [f"{self.seconds:.2f}", f"{self.mebibytes:.0f}"]


def opt(lowtide: Path, graph: Path, *flags: object) -> Plan:
    run = execute(lowtide, "opt", graph, "--format", "json", *flags)
    if run.status not in (0, 1):
        raise SystemExit(f"lowtide failed on {graph} with status {run.status}")
    return Plan(json.loads(run.stdout), run.seconds, run.mebibytes)


def order(lowtide: Path, data: Path) -> str:
    rows = []
    for case in json.loads((data / "remat/reference.json").read_text())["reorder_only"]:
        plan = opt(lowtide, data / f"remat/{case['graph']}.json", "-p", "schedule")
        remarks = [remark["message"] for run in plan.report["passes"] for remark in run["remarks"]]
        reference = f"{case['peak']:,}" + (" (optimal)" if case["proved"] else "")
        found = f"{plan.peak:,}" + (" (optimal)" if "the order is optimal" in remarks else "")
        ratio = f"{plan.peak / case['peak']:.3f}"
        rows.append([case["graph"], f"{plan.report['before']['nodes']:,}", reference, found, ratio, plan.usage[0]])
    return table(["graph", "nodes", "reference peak", "lowtide", "ratio", "s"], rows)


def against(lowtide: Path, cases: list[tuple[Path, dict[str, Any]]], peer: str, *flags: str) -> tuple[str, list[float]]:
    """A table of extra costs beside those that `peer` paid for the same budgets, and their ratios."""
    rows, ratios = [], []
    for path, case in cases:
        plan = opt(lowtide, path, "--budget", case["budget"], *flags)
        ratios.append(plan.extra_cost / case["extra_cost_percent"])
        costs = [f"{case['extra_cost_percent']:.3f}%", f"{plan.extra_cost:.3f}%", f"{ratios[-1]:.3f}"]
        rows.append([case["graph"], f"{case['percent']}%", plan.fits, *costs, plan.usage[0]])
    return table(["graph", "budget", "met", peer, "lowtide", "ratio", "s"], rows), ratios


def recompute(lowtide: Path, data: Path) -> str:
    points = json.loads((data / "remat/reference.json").read_text())["recompute_in_given_order"]
    cases = [(data / f"remat/{case['graph']}.json", case) for case in points]
    text, ratios = against(lowtide, cases, "reference", "-p", "schedule,recompute")
    return f"{text}\nThe highest ratio is {max(ratios):.4f}.\n"


def training(lowtide: Path, data: Path) -> str:
    points = map(json.loads, (data / "training/greedy.jsonl").read_text().splitlines())
    cases = [(data / f"training/{case['graph']}.ron", case) for case in points]
    text, ratios = against(lowtide, cases, "greedy", "--skip", "place")
    return f"{text}\nThe geometric mean of the ratios is {statistics.geometric_mean(ratios):.3f}.\n"


def fragmentation(lowtide: Path, data: Path) -> str:
    models = json.loads((data / "onnx/reference.json").read_text())
    rows = []
    for path in [*sorted(data.glob("training/*.ron")), *sorted(data.glob("onnx/*.onnx"))]:
        dims = models[path.stem]["dims"] if path.suffix == ".onnx" else {}
        sizes = [f"--dim={name}={size}" for name, size in dims.items()]
        plans = [opt(lowtide, path, *sizes, *flags) for flags in [["-p", "place"], [], ["--budget", "50%"]]]
        rows.append([path.name, *(f"{plan.report['after']['fragmentation_ratio']:.2%}" for plan in plans)])
    return table(["graph", "`-p place`", "default pipeline", "`--budget 50%`"], rows)


@contextmanager
def generated(family: str, nodes: int) -> Iterator[Path]:
    """A graph file. Another process makes it, since this one's size would count towards those that it starts."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        subprocess.run([sys.executable, large_graphs.__file__, family, str(nodes)], stdout=file, check=True)
        yield Path(file.name)


def scale(lowtide: Path, _: Path) -> str:
    def plan(family: str, nodes: int) -> Plan:
        with generated(family, nodes) as path:
            return opt(lowtide, path, "--budget", "50%")

    rows = []
    for family in large_graphs.WITH_A_BUDGET:
        small, large = plan(family.__name__, 10_000), plan(family.__name__, 100_000)
        result, growth = [large.fits, large.share, f"{large.extra_cost:+.1f}%"], large.seconds / small.seconds
        rows.append([family.__name__, *result, *large.usage, small.usage[0], f"{growth:.1f}"])
    return table(["100,000 nodes", "met", "arena", "cost", "s", "MiB", "10,000 nodes, s", "ratio"], rows)


def million(lowtide: Path, _: Path) -> str:
    def usage(family: str, nodes: int) -> list[str]:
        with generated(family, nodes) as path:
            runs = [execute(lowtide, command, path) for command in ["report", "opt"]]
        return ["failed" if run.status else f"{run.seconds:.1f} s, {run.mebibytes:,.0f} MiB" for run in runs]

    names = [family.__name__ for family in large_graphs.EXTREMES]
    rows = [[name, *usage(name, 100_000), *usage(name, 1_000_000)] for name in names]
    return table(["graph", "100,000: `report`", "`opt`", "1,000,000: `report`", "`opt`"], rows)


def main() -> None:
    parts: dict[str, Callable[[Path, Path], str]] = {
        "challenging": lambda lowtide, data: placement.challenging(lowtide, data, peers),
        "programs": placement.programs,
        **{part.__name__: part for part in [fragmentation, order, recompute, training, scale, million]},
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with buffers/, onnx/, remat/ and training/")
    parser.add_argument("--lowtide", type=Path, default=Path(__file__).parents[1] / "target/release/lowtide")
    parser.add_argument("--minimalloc", type=Path, help="MiniMalloc's binary")
    parser.add_argument("--supermalloc", type=Path, help="a program that runs SuperMalloc on a CSV file")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the tables to make")
    args = parser.parse_args()
    if not args.lowtide.is_file():
        parser.error(f"{args.lowtide} is not there; run `cargo build --release`, or give --lowtide")
    if not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")
    peers = {name: path for name in ["minimalloc", "supermalloc"] if (path := getattr(args, name))}
    for name in args.only:
        print(f"## {name}\n\n{parts[name](args.lowtide, args.data)}", flush=True)


if __name__ == "__main__":
    main()
