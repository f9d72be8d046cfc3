"""Measures the placement of bare buffers, beside MiniMalloc and SuperMalloc."""

import csv
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

CAPACITY = 1048576


@dataclass(frozen=True)
class Process:
    """What a program printed, and what it took."""

    stdout: str
    status: int
    seconds: float
    mebibytes: float


@dataclass(frozen=True)
class Buffer:
    lower: int
    upper: int
    size: int


def execute(*command: object) -> Process:
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        assert process.stdout is not None
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    return Process(stdout, process.returncode, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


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


def place(lowtide: Path, buffers: Sequence[Buffer], *flags: object) -> tuple[int, float, float]:
    """The worst arena, CPU seconds and resident MiB over the forms of an instance."""
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "buffers.csv")
        for form in forms(buffers):
            rows = (f"{index},{b.lower},{b.upper},{b.size}\n" for index, b in enumerate(form))
            path.write_text("id,lower,upper,size\n" + "".join(rows))
            runs.append(execute(lowtide, "place", path, "-o", Path(folder, "placed.csv"), "--format", "json", *flags))
    arena = max(json.loads(run.stdout)["arena_bytes"] for run in runs)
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
    result = json.loads(run.stdout)
    return f"{result['arena']:,}", f"{result['cpu_s']:.2f}"


def excess(arena: int, bound: int) -> str:
    """How far an arena is above the bound. Only the bound itself shows as zero."""
    percent = 100 * (arena - bound) / bound
    return "0" if arena == bound else f"+{arena - bound:,} B" if percent < 0.01 else f"+{percent:.2f}%"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def challenging(lowtide: Path, data: Path, peers: dict[str, Path]) -> str:
    def row(path: Path) -> list[object]:
        buffers = read_buffers(path)
        bound = max_load(buffers)
        fitted, to_fit, _ = place(lowtide, buffers, "--capacity", CAPACITY)
        smallest, to_minimize, _ = place(lowtide, buffers)
        fitting = [f"{to_fit:.2f}" if fitted <= CAPACITY else "no fit", minimalloc(peers.get("minimalloc"), path)]
        minimizing = [f"{smallest:,}", f"{to_minimize:.2f}", *supermalloc(peers.get("supermalloc"), path)]
        return [path.name.split(".")[0], *fitting, f"{bound:,}", *minimizing]

    header = ["instance", "to fit, s", "MiniMalloc, s", "bound", "smallest arena", "s", "SuperMalloc", "s"]
    return table(header, map(row, sorted(data.glob("buffers/challenging/*.csv"))))


def programs(lowtide: Path, data: Path) -> str:
    def row(path: Path) -> list[object]:
        buffers = read_buffers(path)
        arena, seconds, mebibytes = place(lowtide, buffers)
        return [path.stem, f"{len(buffers):,}", excess(arena, max_load(buffers)), f"{seconds:.2f}", f"{mebibytes:.0f}"]

    paths = [path for path in sorted(data.glob("buffers/*/*.csv")) if path.parent.name != "challenging"]
    return table(["instance", "buffers", "above the bound", "s", "MiB"], map(row, paths))
