"""Measures the executor on a folder of ONNX models, beside ONNX Runtime on one thread.

Every model needs its weights. A `reference.json` in the folder may give each model's `dims`.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Arrays = dict[str, np.ndarray]

MEBIBYTE = 1 << 20
EXAMPLE = Path(__file__).parent.parent / "examples" / "profile-guided.ron"
NUMPY_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}


@dataclass(frozen=True)
class Ran:
    """What one graph came to in lowtide."""

    error: float
    arena: int
    heap: int
    survives_poison: bool

    def meets_targets(self) -> bool:
        is_tight = abs(self.heap - self.arena) <= max(0.02 * self.arena, 2 * MEBIBYTE)
        return self.error <= 1e-4 and is_tight and self.survives_poison

    def __str__(self) -> str:
        memory = f"{self.arena / MEBIBYTE:.1f} + {(self.heap - self.arena) / MEBIBYTE:.2f}"
        return f"{self.error:.0e} | {memory}{'' if self.survives_poison else ' POISONED'}"


@dataclass(frozen=True)
class Bench:
    binary: Path
    scratch: Path
    least_seconds: float

    def lowtide(self, *args: object) -> Any:
        command = [str(arg) for arg in (self.binary, *args, "--format", "json")]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    def run(self, graph: Path, expected: Arrays) -> Ran:
        flags = ["--inputs", self.scratch / "in.npz", "--outputs"]
        report = self.lowtide("run", graph, *flags, self.scratch / "out.npz")
        self.lowtide("run", graph, *flags, self.scratch / "poisoned.npz", "--poison")
        found, poisoned = np.load(self.scratch / "out.npz"), np.load(self.scratch / "poisoned.npz")
        return Ran(
            error=float(
                np.max([abs(found[name] - array).max() / abs(array).max() for name, array in expected.items()])
            ),
            arena=report["arena_bytes"],
            heap=report["measured_peak_bytes"],
            survives_poison=all(found[name].tobytes() == poisoned[name].tobytes() for name in expected),
        )

    def seconds(self, graph: Path, *flags: object) -> float:
        """The CPU time of a run: what some more runs add to a process that loads the graph and runs it once."""

        def spent(runs: int) -> float:
            before = os.times()
            self.lowtide("run", graph, *flags, "--warmup", 0, "--runs", runs)
            return sum(os.times()[2:4]) - sum(before[2:4])

        once = spent(1)
        runs = math.ceil(self.least_seconds / max(once, 0.01))
        return (spent(1 + runs) - once) / runs

    def their_seconds(self, session: onnxruntime.InferenceSession, inputs: Arrays) -> float:
        start, runs = time.process_time(), 0
        while time.process_time() - start < self.least_seconds:
            session.run(None, inputs)
            runs += 1
        return (time.process_time() - start) / runs

    def model(self, path: Path, dims: dict[str, int]) -> tuple[bool, float]:
        """Prints a model's row. Returns whether it meets the targets, and our time over ONNX Runtime's."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        inputs = seeded_inputs(session, dims)
        expected = dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))
        theirs = self.their_seconds(session, inputs)
        del session
        np.savez(self.scratch / "in.npz", allow_pickle=False, **inputs)

        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            planned = Path(folder) / "planned.ron"
            sizes = [f"--dim={name}={size}" for name, size in dims.items()]
            self.lowtide("opt", path, *sizes, "--target", "cpu", "-o", planned)
            before, after = self.run(path, expected), self.run(planned, expected)
            ours = self.seconds(planned, "--inputs", self.scratch / "in.npz")
        print(f"| {path.stem} | {before} | {after} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.2f} |", flush=True)
        return before.meets_targets() and after.meets_targets(), ours / theirs

    def profile_guided(self) -> None:
        profile = self.scratch / "profile.json"
        plans = {costs: self.scratch / f"{costs}.json" for costs in ["estimated", "measured"]}
        self.lowtide("run", EXAMPLE, "--profile", profile)
        for plan, flags in zip(plans.values(), [[], ["--profile", profile]], strict=True):
            self.lowtide("opt", EXAMPLE, "--budget", "34MiB", "--skip", "chunk", *flags, "-o", plan)
        # The plans take turns, so that a change in the machine's speed reaches both.
        rounds = [{costs: self.seconds(plan) for costs, plan in plans.items()} for _ in range(5)]
        for costs, plan in plans.items():
            repeated = [node["op"] for node in json.loads(plan.read_text())["nodes"] if node.get("recomputed")]
            seconds = statistics.median(times[costs] for times in rounds)
            print(f"{EXAMPLE.name} with {costs} costs: repeats {', '.join(repeated)}; {1e3 * seconds:.0f} ms")


def seeded_inputs(session: onnxruntime.InferenceSession, dims: dict[str, int]) -> Arrays:
    """Normal floats; integers are masks of ones, token types of zeros, or else ids below 1000."""
    random, inputs = np.random.default_rng(0), {}
    for value in session.get_inputs():
        shape = [dims.get(dim, dim) for dim in value.shape]
        dtype = np.dtype(NUMPY_TYPES.get(value.type, value.type.removeprefix("tensor(").removesuffix(")")))
        if "mask" in value.name or "token_type" in value.name:
            inputs[value.name] = np.full(shape, "mask" in value.name, dtype)
        else:
            numbers = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 1000, shape)
            inputs[value.name] = numbers.astype(dtype)
    return inputs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--binary", type=Path, default=Path("target/release/lowtide"))
    parser.add_argument("--seconds", type=float, default=3, help="about how long to time each graph for")
    args = parser.parse_args()
    listing = args.models / "reference.json"
    reference = json.loads(listing.read_text()) if listing.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.binary, Path(scratch), args.seconds)
        print("| model | error | arena + rest of heap, MiB | error after `opt` | arena + rest | s | ORT s | ratio |")
        print("|---|--:|--:|--:|--:|--:|--:|--:|")
        paths = sorted(args.models.glob("*.onnx"))
        results = [bench.model(path, reference.get(path.stem, {}).get("dims", {})) for path in paths]
        met, ratio = sum(met for met, _ in results), statistics.geometric_mean(ratio for _, ratio in results)
        print(f"\n{met} of {len(results)} meet the targets for error, heap and poison; time over ORT's: {ratio:.2f}")
        bench.profile_guided()
    return int(met < len(results) or ratio > 2)


if __name__ == "__main__":
    raise SystemExit(main())
