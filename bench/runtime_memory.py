"""Measures what `lowtide opt` saves in a stock ONNX Runtime, and prints the tables of docs/onnxruntime.md.

    PYTHONPATH=python python bench/runtime_memory.py FOLDER [NAME ...] [--max-overhead PERCENT] [--threads N] [--limits]

FOLDER is as for onnx_models.py. A model's entry may also have `small` and `other`: the sizes of a small request, and of
another shape of about the same volume. Each model is run in a process of its own.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import MIB, dim_flags, parser_for, print_table, run_lowtide
from onnx_models import with_weights

import lowtide

Entry = dict[str, Any]

ROUNDS = 2
SMALL_RUNS = 6
HEADER = ["model", "real MiB", "predicted", "memory", "patterns off", "other shape", "time", "small", "difference"]


def memory(run: lowtide.Measurement, original: lowtide.Measurement) -> int:
    """The peak of the runs, and whatever the loaded session has grown by."""
    if run.peak_bytes is None or run.session_bytes is None or original.session_bytes is None:
        raise SystemExit("memory is measured on Linux only")
    return run.peak_bytes + max(0, run.session_bytes - original.session_bytes)


def ratio(before: lowtide.Measurement, after: lowtide.Measurement) -> float:
    return memory(after, before) / memory(before, before)


def plan(source: Path, result: Path, entry: Entry, *flags: str) -> Entry:
    return run_lowtide(
        "opt", source, "-o", result, "--format=json", "--no-advice", *dim_flags(entry["dims"]), *flags
    ).json()


def savings(source: Path, result: Path, entry: Entry, args: argparse.Namespace) -> tuple[float, list[str]]:
    """The share of the memory that is left, and the cells of the table."""
    report = plan(source, result, entry, f"--max-overhead={args.max_overhead}")

    def measure(sizes: str, runs: int = 2) -> list[lowtide.Measurement]:
        return lowtide.measure(source, result, dims=entry[sizes], runs=runs, threads=args.threads)

    def slowdown(rounds: list[list[lowtide.Measurement]]) -> str:
        times = [min(pair[side].cpu_seconds for pair in rounds) for side in (0, 1)]
        return f"{times[1] / times[0]:.2f}"

    # Rounds take turns, so that a busy moment slows both alike.
    rounds = [measure("dims") for _ in range(ROUNDS)]
    before, after = rounds[0]
    options = {"enable_mem_pattern": False}
    [unpatterned] = lowtide.measure(source, dims=entry["dims"], runs=2, threads=args.threads, session_options=options)
    return ratio(before, after), [
        f"{memory(before, before) / MIB:.0f} → {memory(after, before) / MIB:.0f}",
        f"{report['before']['resident_bytes'] / MIB:.0f} → {report['after']['resident_bytes'] / MIB:.0f}",
        f"{ratio(before, after):.2f}",
        f"{ratio(before, unpatterned):.2f}",
        f"{ratio(*measure('other')):.2f}" if "other" in entry else "",
        slowdown(rounds),
        slowdown([measure("small", SMALL_RUNS)]) if "small" in entry else "",
        f"{after.max_rel_diff:.0e}" if after.max_rel_diff else "0",
    ]


def limits(source: Path, result: Path, entry: Entry) -> list[str]:
    """Three limits, from the least that a plan is estimated to keep to up to the original's, with what each took."""
    report = plan(source, result, entry, "--max-overhead=50%")
    least, most = (report[side]["process_bytes"] for side in ("after", "before"))
    cells = []
    for step in range(3):
        limit = least + (most - least) * step // 3
        is_met = plan(source, result, entry, f"--process-budget={limit}")["process_budget"]["met"]
        [run] = lowtide.measure(result, dims=entry["dims"], runs=2)
        cells.append(f"{(run.process_bytes or 0) / MIB:.0f} of {limit / MIB:.0f}" + ("" if is_met else ", not met"))
    return cells


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--max-overhead", default="5%", metavar="PERCENT")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--limits", action="store_true", help="hold --process-budget to real processes instead")
    args = parser.parse_args()
    entries = json.loads((args.folder / "reference.json").read_text())
    shares = []

    def rows() -> Iterator[list[str]]:
        for name in args.names or entries:
            with tempfile.TemporaryDirectory() as folder:
                source, result = with_weights(args.folder / f"{name}.onnx", Path(folder)), Path(folder, "small.onnx")
                if args.limits:
                    yield [f"`{name}`", *limits(source, result, entries[name])]
                    continue
                share, cells = savings(source, result, entries[name], args)
                shares.append(share)
                yield [f"`{name}`", *cells]

    print_table(["model", "tight, MiB", "middle", "loose"] if args.limits else HEADER, rows())
    if shares:
        print(f"geometric mean of memory: {statistics.geometric_mean(shares):.2f}")


if __name__ == "__main__":
    main()
