"""The process in which one file is measured. It stands alone, since the binary holds a copy of it.

Given a folder, it reads `request` there and writes `reply`. The binary also gives the file and its settings, and
reads JSON.
"""

import ctypes
import gc
import json
import math
import pickle
import sys
import time
from pathlib import Path
from typing import Any

NO_RUNTIME = 4

try:
    import numpy as np
    import onnxruntime
except ImportError as error:
    print(f"{error}: run `pip install onnxruntime`", file=sys.stderr)
    sys.exit(NO_RUNTIME)

MADV_POPULATE_READ = 22
M_MMAP_THRESHOLD = -3
NUMPY_NAMES = {"float": "float32", "double": "float64"}


def status_bytes(*keys: str) -> int:
    fields = (line.split() for line in Path("/proc/self/status").read_text().splitlines())
    return sum(int(field[1]) * 1024 for field in fields if field[0].rstrip(":") in keys)


def call_libc(name: str, *arguments: object) -> None:
    """Calls a function that only tunes the measurement, if this C library has it."""
    if function := getattr(ctypes.CDLL(None), name, None):
        function(*arguments)


class ResidentSet:
    """Linux's high-water mark, above the heap as it was when this object was made."""

    def __init__(self) -> None:
        gc.collect()
        call_libc("malloc_trim", 0)
        self.heap = status_bytes("RssAnon")
        self.restart()

    def restart(self) -> None:
        # Mapped weights and code are paged in now, or the next run would be charged for them. No run needs NumPy's.
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, access, _, _, inode, *_ = line.split()
            if inode != "0" and access.startswith("r") and "numpy" not in line:
                start, end = (int(address, 16) for address in span.split("-"))
                call_libc("madvise", ctypes.c_void_p(start), ctypes.c_size_t(end - start), MADV_POPULATE_READ)
        self.floor = self.heap + status_bytes("RssFile", "RssShmem")
        Path("/proc/self/clear_refs").write_text("5")

    def peak(self) -> int:
        return max(status_bytes("VmHWM") - self.floor, status_bytes("RssAnon") - self.heap)


def made_up(name: str, kind: str, shape: list[int]) -> np.ndarray:
    """Masks of ones, token types of zeros, other integers below 1000, and normal floats."""
    element = kind.removeprefix("tensor(").removesuffix(")")
    if (dtype := np.sctypeDict.get(NUMPY_NAMES.get(element, element))) is None:
        sys.exit(f"cannot make up a {kind}: give `{name}` in inputs")
    if "mask" in name or "token_type" in name:
        return np.full(shape, "mask" in name, dtype)
    random = np.random.default_rng(list(name.encode()))
    if np.issubdtype(dtype, np.integer):
        return random.integers(0, 1000, shape).astype(dtype)
    return random.standard_normal(shape, np.float32).astype(dtype, copy=False)


def feeds_for(session: onnxruntime.InferenceSession, inputs: dict[str, Any], dims: dict[str, int]) -> dict[str, Any]:
    feeds = dict(inputs)
    for value in session.get_inputs():
        if value.name not in feeds and not value.type.startswith("optional"):
            shape = [dims.get(size, size) for size in value.shape]
            if unknown := [str(size or "its unnamed axes") for size in shape if not isinstance(size, int)]:
                sys.exit(f"give `{value.name}` in inputs, or sizes in dims for {', '.join(unknown)}")
            feeds[value.name] = made_up(value.name, value.type, shape)
    return feeds


def arrays_in(output: Any) -> list[np.ndarray]:
    """The tensors of an output, which may be a sequence or a map."""
    if isinstance(output, list | dict):
        items = output.values() if isinstance(output, dict) else output
        return [array for item in items for array in arrays_in(item)]
    return [] if output is None else [np.asarray(output)]


def difference(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """The absolute and the relative difference. A NaN on one side alone is infinitely far off."""
    if ours.dtype.kind not in "biuf":
        return (0.0, 0.0) if np.array_equal(ours, theirs) else (np.inf, np.inf)
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    gap = np.abs(ours[differs].astype(float) - theirs[differs]).max(initial=0)
    scale = float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0))
    return (np.inf, np.inf) if np.isnan(gap) else (float(gap), float(gap) / max(scale, 1e-30))


def compare(outputs: list[np.ndarray], reference: Path) -> dict[str, float]:
    """The differences from the first file's outputs, which it left at `reference`."""
    gaps = []
    if reference.exists():
        expected = pickle.loads(reference.read_bytes())
        if [array.shape for array in outputs] != [array.shape for array in expected]:
            sys.exit("its outputs differ from the first file's in number or shape")
        gaps = list(map(difference, outputs, expected))
    else:
        reference.write_bytes(pickle.dumps(outputs))
    absolute, relative = zip((0.0, 0.0), *gaps, strict=True)
    return {"max_abs_diff": max(absolute), "max_rel_diff": max(relative)}


def measure(
    folder: Path, path: str, dims: dict[str, int], inputs: dict[str, Any], runs: int, options: dict[str, object]
) -> dict[str, object]:
    settings = onnxruntime.SessionOptions()
    for name, value in options.items():
        setattr(settings, name, value)
    memory = ResidentSet() if sys.platform == "linux" else None
    if memory and not settings.enable_cpu_mem_arena:
        # Large blocks then go straight back to the kernel, so that the peak is that of the live bytes.
        call_libc("mallopt", M_MMAP_THRESHOLD, 64 * 1024)

    began = time.process_time()
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    process_bytes = status_bytes("VmHWM") if memory else 0
    reply: dict[str, object] = {
        "load_cpu_seconds": time.process_time() - began,
        "load_peak_bytes": memory and memory.peak(),
        "session_bytes": memory and ResidentSet().floor - memory.floor,
    }
    feeds = feeds_for(session, inputs, dims)
    memory = memory and ResidentSet()
    peaks, walls, cpus = [], [], []
    for _ in range(runs):
        outputs = None
        if memory:
            memory.restart()
        wall, cpu = time.perf_counter(), time.process_time()
        outputs = session.run(None, feeds)
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
        if memory:
            peaks.append(memory.peak())
            process_bytes = max(process_bytes, status_bytes("VmHWM"))
    arrays = arrays_in(outputs)
    return {
        **reply,
        **compare(arrays, folder / "outputs"),
        "peak_bytes": max(peaks, default=None),
        "process_bytes": process_bytes or None,
        "run_peak_bytes": peaks or None,
        "seconds": min(walls),
        "cpu_seconds": min(cpus),
        "finite": all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f"),
    }


def answer_package(folder: Path) -> None:
    request = pickle.loads((folder / "request").read_bytes())
    (folder / "reply").write_bytes(pickle.dumps(measure(folder, **request)))


def answer_binary(folder: Path, path: str, settings: dict[str, int]) -> None:
    options: dict[str, object] = {"intra_op_num_threads": settings["threads"], "log_severity_level": 3}
    with np.load(folder / "inputs.npz") as arrays:
        inputs = dict(arrays)
    reply = measure(folder, path, {}, inputs, settings["runs"], options)
    finite = {
        key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in reply.items()
    }
    print(json.dumps(finite))


if __name__ == "__main__" and len(sys.argv) == 2:
    answer_package(Path(sys.argv[1]))
elif __name__ == "__main__" and len(sys.argv) == 4:
    answer_binary(Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3]))
