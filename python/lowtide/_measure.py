"""Real memory, time and results of ONNX files in ONNX Runtime."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._binary import LowtideError, StrPath, run


@dataclass(frozen=True)
class Measurement:
    """What one file did in a process of its own. Memory is resident set, and is None on systems other than Linux."""

    path: str
    """The file, as it was given."""
    peak_bytes: int | None
    """The most that any run took above the loaded session and its inputs. Outputs count."""
    run_peak_bytes: list[int] | None
    """The same for each run. ONNX Runtime allocates its memory pattern in the second."""
    session_bytes: int | None
    """What the loaded session holds, weights included."""
    load_peak_bytes: int | None
    """The most that loading took."""
    load_cpu_seconds: float
    """The CPU time of loading."""
    seconds: float
    """The wall time of the fastest run."""
    cpu_seconds: float
    """The least CPU time of a run, over all threads."""
    finite: bool
    """Whether the outputs are free of NaN and infinity."""
    max_abs_diff: float
    """The largest difference of an output element from the first file's."""
    max_rel_diff: float
    """The same, over the largest magnitude in that output of the first file."""
    process_bytes: int | None = None
    """The most that the whole process took, while it loaded or ran."""


def measure(
    *paths: StrPath,
    dims: Mapping[str, int] | None = None,
    inputs: Mapping[str, Any] | None = None,
    runs: int = 3,
    threads: int = 1,
    session_options: Mapping[str, object] | None = None,
) -> list[Measurement]:
    """Runs each ONNX file on the CPU in the installed ONNX Runtime, and compares its outputs with the first file's.

    `inputs` maps names to arrays. Any that is left out is made up from a fixed seed, with named dimensions from `dims`.
    Each file is run `runs` times, on `threads` threads.
    `session_options` sets attributes of `onnxruntime.SessionOptions`, such as `{"enable_cpu_mem_arena": False}`.
    """
    if runs < 1:
        raise LowtideError(f"runs must be at least 1, not {runs}")
    options = {"intra_op_num_threads": threads, "log_severity_level": 3, **(session_options or {})}
    with tempfile.TemporaryDirectory() as folder:
        seeded = _seeded(paths[0], dims or {}, Path(folder)) if paths else {}
        request = {"dims": dict(dims or {}), "inputs": {**seeded, **(inputs or {})}, "runs": runs, "options": options}
        return [_in_new_process(os.fspath(path), request, Path(folder)) for path in paths]


def _seeded(path: StrPath, dims: Mapping[str, int], folder: Path) -> dict[str, Any]:
    """Inputs in the ranges that the graph needs. Where the binary cannot tell those, the session makes some up."""
    file = folder / "seeded.npz"
    with suppress(LowtideError):
        run("measure", path, {"dims": dims, "save_inputs": file}, None)
    if not file.exists():
        return {}
    import numpy as np

    with np.load(file) as arrays:
        return dict(arrays)


def _in_new_process(path: str, request: dict[str, Any], folder: Path) -> Measurement:
    """An earlier session would leave its heap behind, and spoil the figures."""
    (folder / "request").write_bytes(pickle.dumps({**request, "path": path}))
    # The child must find the same packages as we do.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "lowtide._session", str(folder)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        lines = done.stderr.strip().splitlines() or [f"the process ended with status {done.returncode}"]
        raise LowtideError(f"{path}: {lines[-1]}")
    return Measurement(path=path, **pickle.loads((folder / "reply").read_bytes()))
