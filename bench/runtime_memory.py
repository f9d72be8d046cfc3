"""Measures what `lowtide opt` saves in a stock ONNX Runtime, and prints the table of docs/onnxruntime.md.

    PYTHONPATH=python python bench/runtime_memory.py FOLDER [NAME ...] [--max-overhead NAME=PERCENT]

FOLDER is as for onnx_models.py. Each model is run in a process of its own, on one thread.
"""

import json
import tempfile
from pathlib import Path

from common import MIB, dim_flags, parser_for, print_table, run_lowtide
from onnx_models import with_weights

import lowtide

ROUNDS = 3


def memory(run: lowtide.Measurement, original: lowtide.Measurement) -> int:
    """The peak of the runs, and whatever the loaded session has grown by."""
    if run.peak_bytes is None or run.session_bytes is None or original.session_bytes is None:
        raise SystemExit("memory is measured on Linux only")
    return run.peak_bytes + max(0, run.session_bytes - original.session_bytes)


def row(path: Path, dims: dict[str, int], overhead: str | None, folder: Path) -> list[str]:
    limit = ["--max-overhead", overhead] if overhead else []
    source, small = with_weights(path, folder), folder / "small.onnx"
    planning = run_lowtide("opt", source, "-o", small, "--format=json", *dim_flags(dims), *limit)
    report = planning.json()
    # Rounds take turns, so that a busy moment slows both alike.
    rounds = [lowtide.measure(source, small, dims=dims) for _ in range(ROUNDS)]
    before, after = rounds[0]
    [unpatterned] = lowtide.measure(source, dims=dims, session_options={"enable_mem_pattern": False})
    times = [min(pair[side].cpu_seconds for pair in rounds) for side in (0, 1)]
    whole = memory(before, before)
    return [
        f"`{path.stem}`" + (f", overhead {overhead}" if overhead else ""),
        f"{report['before']['peak_memory_usage'] / MIB:.0f} → {report['after']['peak_memory_usage'] / MIB:.0f}",
        f"{whole / MIB:.0f} → {memory(after, before) / MIB:.0f}",
        f"{memory(after, before) / whole:.2f}",
        f"{times[1] / times[0]:.2f}",
        f"{memory(unpatterned, before) / whole:.2f}",
        f"{after.max_rel_diff:.0e}" if after.max_rel_diff else "0",
        f"{planning.seconds:.1f} s",
    ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--max-overhead", action="append", default=[], metavar="NAME=PERCENT")
    args = parser.parse_args()
    overheads = dict(entry.split("=") for entry in args.max_overhead)
    models = json.loads((args.folder / "reference.json").read_text())

    def measured(name: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            return row(args.folder / f"{name}.onnx", models[name]["dims"], overheads.get(name), Path(folder))

    header = ["model", "live MiB", "real MiB", "memory", "time", "patterns off", "difference", "planning"]
    print_table(header, map(measured, args.names or models))


if __name__ == "__main__":
    main()
