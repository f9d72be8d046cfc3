"""Reruns every benchmark of the planners, one process at a time, and prints the tables of planners.md."""

import json
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import large_graphs
import placement
from common import dim_flags, parser_for, print_table, run_lowtide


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


def opt(graph: Path, *flags: object) -> Plan:
    run = run_lowtide("opt", graph, "--format", "json", *flags)
    return Plan(run.json(), run.seconds, run.mebibytes)


def order(data: Path) -> None:
    rows = []
    for case in json.loads((data / "remat/reference.json").read_text())["reorder_only"]:
        plan = opt(data / f"remat/{case['graph']}.json", "-p", "schedule")
        remarks = [remark["message"] for run in plan.report["passes"] for remark in run["remarks"]]
        reference = f"{case['peak']:,}" + (" (optimal)" if case["proved"] else "")
        found = f"{plan.peak:,}" + (" (optimal)" if "the order is optimal" in remarks else "")
        ratio = f"{plan.peak / case['peak']:.3f}"
        rows.append([case["graph"], f"{plan.report['before']['nodes']:,}", reference, found, ratio, plan.usage[0]])
    print_table(["graph", "nodes", "reference peak", "lowtide", "ratio", "s"], rows)


def against(cases: list[tuple[Path, dict[str, Any]]], peer: str, *flags: str) -> list[float]:
    """Prints the extra costs beside those that `peer` paid for the same budgets, and returns their ratios."""
    rows, ratios = [], []
    for path, case in cases:
        plan = opt(path, "--budget", case["budget"], *flags)
        ratios.append(plan.extra_cost / case["extra_cost_percent"])
        costs = [f"{case['extra_cost_percent']:.3f}%", f"{plan.extra_cost:.3f}%", f"{ratios[-1]:.3f}"]
        rows.append([case["graph"], f"{case['percent']}%", plan.fits, *costs, plan.usage[0]])
    print_table(["graph", "budget", "met", peer, "lowtide", "ratio", "s"], rows)
    return ratios


def recompute(data: Path) -> None:
    points = json.loads((data / "remat/reference.json").read_text())["recompute_in_given_order"]
    cases = [(data / f"remat/{case['graph']}.json", case) for case in points]
    ratios = against(cases, "reference", "-p", "schedule,recompute")
    print(f"The highest ratio is {max(ratios):.4f}.\n")


def training(data: Path) -> None:
    points = map(json.loads, (data / "training/greedy.jsonl").read_text().splitlines())
    cases = [(data / f"training/{case['graph']}.ron", case) for case in points]
    ratios = against(cases, "greedy", "--skip", "place")
    print(f"The geometric mean of the ratios is {statistics.geometric_mean(ratios):.3f}.\n")


def fragmentation(data: Path) -> None:
    models = json.loads((data / "onnx/reference.json").read_text())
    rows = []
    for path in [*sorted(data.glob("training/*.ron")), *sorted(data.glob("onnx/*.onnx"))]:
        dims = models[path.stem]["dims"] if path.suffix == ".onnx" else {}
        plans = [opt(path, *dim_flags(dims), *flags) for flags in [["-p", "place"], [], ["--budget", "50%"]]]
        rows.append([path.name, *(f"{plan.report['after']['fragmentation_ratio']:.2%}" for plan in plans)])
    print_table(["graph", "`-p place`", "default pipeline", "`--budget 50%`"], rows)


@contextmanager
def generated(family: large_graphs.Family, nodes: int) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.json")
        path.write_text(json.dumps(family(nodes)))
        yield path


def scale(_: Path) -> None:
    def plan(family: large_graphs.Family, nodes: int) -> Plan:
        with generated(family, nodes) as path:
            return opt(path, "--budget", "50%")

    rows = []
    for family in large_graphs.WITH_A_BUDGET:
        small, large = plan(family, 10_000), plan(family, 100_000)
        result, growth = [large.fits, large.share, f"{large.extra_cost:+.1f}%"], large.seconds / small.seconds
        rows.append([family.__name__, *result, *large.usage, small.usage[0], f"{growth:.1f}"])
    print_table(["100,000 nodes", "met", "arena", "cost", "s", "MiB", "10,000 nodes, s", "ratio"], rows)


def million(_: Path) -> None:
    def row(family: large_graphs.Family) -> list[str]:
        flags = ["--budget", "50%"] if family in large_graphs.WITH_A_BUDGET else []
        with generated(family, 1_000_000) as path:
            plan = opt(path, *flags)
        return [family.__name__, plan.fits if flags else "", plan.share, f"{plan.extra_cost:+.1f}%", *plan.usage]

    families = large_graphs.WITH_A_BUDGET + large_graphs.EXTREMES
    print_table(["1,000,000 nodes", "met", "arena", "cost", "s", "MiB"], map(row, families))


def main() -> None:
    parts: dict[str, Callable[[Path], None]] = {
        "challenging": lambda data: placement.challenging(data, peers),
        "programs": placement.programs,
        **{part.__name__: part for part in [fragmentation, order, recompute, training, scale, million]},
    }
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path, help="the folder with buffers/, onnx/, remat/ and training/")
    parser.add_argument("--minimalloc", type=Path, help="MiniMalloc's binary")
    parser.add_argument("--supermalloc", type=Path, help="a program that runs SuperMalloc on a CSV file")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the tables to make")
    args = parser.parse_args()
    if not args.data.is_dir():
        parser.error(f"{args.data} is not a folder")
    peers = {name: path for name in ["minimalloc", "supermalloc"] if (path := getattr(args, name))}
    for name in args.only:
        print(f"## {name}\n")
        parts[name](args.data)


if __name__ == "__main__":
    main()
