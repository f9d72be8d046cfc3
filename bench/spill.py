"""Holds `spill` to a solver's least traffic, and gives the traffic of whole models in a small fast memory.

    spill.py --optima DATA/remat
    spill.py DATA/onnx/mobilenet_v2.onnx=512KiB DATA/onnx/resnet50.onnx=2MiB

The folder has graphs, and a `spill.jsonl` with a `graph`, a `budget`, the least `traffic` and that of `furthest_first`.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import MIB, parser_for, print_table, run_lowtide

SPACES = ["--space", "dram", "--space", "weights", "--target", "cpu"]


def traffic(plan: Any) -> int:
    return sum(space["traffic_bytes"] for space in plan["after"]["spaces"].values())


def optima(folder: Path) -> Iterator[list[object]]:
    for line in (folder / "spill.jsonl").read_text().splitlines():
        point = json.loads(line)
        flags = ["-p", "spill", "--space", "dram", "--budget", point["budget"]]
        with tempfile.TemporaryDirectory() as scratch:
            planned = Path(scratch, "planned.json")
            run = run_lowtide("opt", folder / f"{point['graph']}.json", *flags, "-o", planned)
            moved = run_lowtide("report", planned, "--analysis", "traffic", "--format", "json").json()["traffic"]
        others = moved["bytes"]["dram"], point["furthest_first"]
        excess = [f"{100 * (other / point['traffic'] - 1):.2f}%" for other in others]
        yield [point["graph"], point["budget"], "met" if run.status == 0 else "MISSED", *excess, f"{run.seconds:.2f}"]


def around_every_node(model: str) -> int:
    """The bytes of loading each node's operands, weights included, and of storing its results."""
    plan = run_lowtide("report", model, "--analysis", "plan", "--format", "json").json()["plan"]
    steps = [step for step in plan["steps"] if not step["is_free"]]
    return sum(plan["values"][name]["bytes"] for step in steps for name in {*step["in"], *step["out"]} if name)


def whole_model(model: str, budget: str) -> list[object]:
    with tempfile.TemporaryDirectory() as scratch:
        planned = Path(scratch, "planned.ron")
        run = run_lowtide("opt", model, *SPACES, "--budget", budget, "-o", planned, "--format", "json")
        numeric = run_lowtide("verify", model, planned, "--numeric", "--format", "json").json()["check"]["results"]
    plan = run.json()
    megabytes = [f"{moved / MIB:.1f}" for moved in (traffic(plan), around_every_node(model))]
    verdicts = f"{plan['check']['results']}, {numeric}"
    return [Path(model).stem, budget, plan["after"]["arena_bytes"], *megabytes, verdicts, f"{run.seconds:.1f}"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--optima", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL=BUDGET")
    arguments = parser.parse_args()
    if arguments.optima:
        header = ["graph", "budget", "fits", "above the least", "furthest first", "s"]
        print_table(header, optima(arguments.optima))
    if arguments.models:
        header = ["model", "fast memory", "arena, bytes", "traffic, MiB", "around every node", "results", "s"]
        print_table(header, (whole_model(*case.rsplit("=", 1)) for case in arguments.models))


if __name__ == "__main__":
    main()
