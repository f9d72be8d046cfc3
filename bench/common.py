"""What the benchmarks share: the binary, timers and tables. $LOWTIDE_BIN selects another build than the release."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20
REPO = Path(__file__).parents[1]
LOWTIDE = Path(os.environ.get("LOWTIDE_BIN", REPO / "target/release/lowtide"))

# A child inherits its parent's peak, so a small process starts the one that is measured.
_METER = """
import os, sys
_, status, usage = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
figures = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
print("|", *figures, file=sys.stderr)
"""


@dataclass(frozen=True)
class Process:
    """What a program printed, and its CPU seconds and peak of resident memory."""

    stdout: str
    stderr: str
    status: int
    seconds: float
    mebibytes: float

    def json(self) -> Any:
        return json.loads(self.stdout)


def execute(*command: object) -> Process:
    arguments = [sys.executable, "-S", "-c", _METER, *map(str, command)]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    stderr, _, figures = done.stderr.rpartition("|")
    status, seconds, mebibytes = figures.split()
    return Process(done.stdout, stderr, int(status), float(seconds), float(mebibytes))


def run_lowtide(*arguments: object) -> Process:
    """A run that came to an answer, even if a check said no."""
    if not LOWTIDE.is_file():
        raise SystemExit(f"{LOWTIDE} is not there; run `cargo build --release`, or set LOWTIDE_BIN")
    run = execute(LOWTIDE, *arguments)
    if run.status not in (0, 1):
        raise RuntimeError(run.stderr or f"lowtide ended with status {run.status}")
    return run


def dim_flags(dims: Mapping[str, int]) -> list[str]:
    return [f"--dim={name}={size}" for name, size in dims.items()]


def cpu_seconds(run: Callable[[], object]) -> float:
    """What a call takes, in this process and its children."""
    start = sum(os.times()[:4])
    run()
    return sum(os.times()[:4]) - start


def parser_for(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints each row in Markdown as soon as it is there."""
    print("|", " | ".join(header), "|\n|---" + "|--:" * (len(header) - 1) + "|", flush=True)
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
