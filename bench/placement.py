"""Measures the placement of bare buffers, beside MiniMalloc and SuperMalloc."""

import csv
import os
import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from common import execute, print_table, run_lowtide

CAPACITY = 1048576


@dataclass(frozen=True)
class Buffer:
    lower: int
    upper: int
    size: int


def read_buffers(path: Path) -> list[Buffer]:
    with path.open() as file:
        return [Buffer(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in csv.DictReader(file)]


def max_load(buffers: Sequence[Buffer]) -> int:
    live = peak = 0
    for _, change in sorted([(b.lower, b.size) for b in buffers] + [(b.upper, -b.size) for b in buffers]):
        live += change
        peak = max(peak, live)
    return peak


def forms(buffers: Sequence[Buffer]) -> Iterator[Sequence[Buffer]]:
    """The instance as it is, with its rows shuffled, and with time reversed."""
    end = max(buffer.upper for buffer in buffers)
    yield buffers
    yield random.Random(0).sample(buffers, len(buffers))
    yield [Buffer(end - buffer.upper, end - buffer.lower, buffer.size) for buffer in buffers]


def place(buffers: Sequence[Buffer], *flags: object) -> tuple[int, float, float]:
    """The worst arena, CPU seconds and resident MiB over the forms of an instance."""
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "buffers.csv")
        for form in forms(buffers):
            rows = (f"{index},{b.lower},{b.upper},{b.size}\n" for index, b in enumerate(form))
            path.write_text("id,lower,upper,size\n" + "".join(rows))
            runs.append(run_lowtide("place", path, "-o", Path(folder, "placed.csv"), "--format", "json", *flags))
    arena = max(run.json()["arena_bytes"] for run in runs)
    return arena, max(run.seconds for run in runs), max(run.mebibytes for run in runs)


def minimalloc(program: Path | None, path: Path) -> str:
    """The CPU seconds that MiniMalloc takes to fit the capacity."""
    if program is None:
        return "-"
    run = execute(program, f"--input={path}", f"--output={os.devnull}", f"--capacity={CAPACITY}", "--timeout=120s")
    return f"{run.seconds:.2f}" if run.status == 0 else "gave up"


def supermalloc(program: Path | None, path: Path) -> tuple[str, str]:
    """SuperMalloc's arena and CPU seconds. `program FILE.csv` prints them as `{"arena": N, "cpu_s": S}`."""
    if program is None:
        return "-", "-"
    run = execute(program, path)
    if run.status != 0:
        return "failed", f"{run.seconds:.2f}"
    result = run.json()
    return f"{result['arena']:,}", f"{result['cpu_s']:.2f}"


def excess(arena: int, bound: int) -> str:
    """How far an arena is above the bound. Only the bound itself shows as zero."""
    percent = 100 * (arena - bound) / bound
    return "0" if arena == bound else f"+{arena - bound:,} B" if percent < 0.01 else f"+{percent:.2f}%"


def challenging(data: Path, peers: dict[str, Path]) -> None:
    def row(path: Path) -> list[object]:
        buffers = read_buffers(path)
        bound = max_load(buffers)
        fitted, to_fit, _ = place(buffers, "--capacity", CAPACITY)
        smallest, to_minimize, _ = place(buffers)
        fitting = [f"{to_fit:.2f}" if fitted <= CAPACITY else "no fit", minimalloc(peers.get("minimalloc"), path)]
        minimizing = [f"{smallest:,}", f"{to_minimize:.2f}", *supermalloc(peers.get("supermalloc"), path)]
        return [path.name.split(".")[0], *fitting, f"{bound:,}", *minimizing]

    header = ["instance", "to fit, s", "MiniMalloc, s", "bound", "smallest arena", "s", "SuperMalloc", "s"]
    print_table(header, map(row, sorted(data.glob("buffers/challenging/*.csv"))))


def programs(data: Path) -> None:
    def row(path: Path) -> list[object]:
        buffers = read_buffers(path)
        arena, seconds, mebibytes = place(buffers)
        return [path.stem, f"{len(buffers):,}", excess(arena, max_load(buffers)), f"{seconds:.2f}", f"{mebibytes:.0f}"]

    paths = [path for path in sorted(data.glob("buffers/*/*.csv")) if path.parent.name != "challenging"]
    print_table(["instance", "buffers", "above the bound", "s", "MiB"], map(row, paths))
