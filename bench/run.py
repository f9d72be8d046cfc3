"""Measures the executor on a folder of ONNX models, beside ONNX Runtime on one thread.

    PYTHONPATH=python python bench/run.py FOLDER

Every model needs its weights. A `reference.json` in the folder may give each model's `dims`.
"""

import json
import math
import statistics
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime
from common import MIB, REPO, dim_flags, parser_for, print_table, run_lowtide

from lowtide._session import feeds_for

Arrays = dict[str, np.ndarray]

COLUMNS = ("model", "error", "arena + rest of heap, MiB", "error after `opt`", "arena + rest", "s", "ORT s", "ratio")
EXAMPLE = REPO / "examples/profile-guided.ron"


@dataclass(frozen=True)
class Ran:
    """What one graph came to in lowtide."""

    error: float
    arena: int
    heap: int
    survives_poison: bool

    def meets_targets(self) -> bool:
        is_tight = abs(self.heap - self.arena) <= max(0.02 * self.arena, 2 * MIB)
        return self.error <= 1e-4 and is_tight and self.survives_poison

    def __str__(self) -> str:
        memory = f"{self.arena / MIB:.1f} + {(self.heap - self.arena) / MIB:.2f}"
        return f"{self.error:.0e} | {memory}{'' if self.survives_poison else ' POISONED'}"


@dataclass(frozen=True)
class Bench:
    scratch: Path
    least_seconds: float
    results: list[tuple[bool, float]] = field(default_factory=list)
    """For each model so far, whether it meets the targets, and our time over ONNX Runtime's."""

    def run(self, graph: Path, expected: Arrays) -> Ran:
        flags = ["--inputs", self.scratch / "in.npz", "--outputs"]
        report = run_lowtide("run", graph, *flags, self.scratch / "out.npz", "--format=json").json()
        run_lowtide("run", graph, *flags, self.scratch / "poisoned.npz", "--poison")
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
            return run_lowtide("run", graph, *flags, "--warmup", 0, "--runs", runs).seconds

        once = spent(1)
        runs = math.ceil(self.least_seconds / max(once, 0.01))
        return (spent(1 + runs) - once) / runs

    def their_seconds(self, session: onnxruntime.InferenceSession, inputs: Arrays) -> float:
        start, runs = time.process_time(), 0
        while time.process_time() - start < self.least_seconds:
            session.run(None, inputs)
            runs += 1
        return (time.process_time() - start) / runs

    def model(self, path: Path, dims: dict[str, int]) -> list[object]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        inputs = feeds_for(session, {}, dims)
        expected = dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))
        theirs = self.their_seconds(session, inputs)
        del session
        np.savez(self.scratch / "in.npz", allow_pickle=False, **inputs)

        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            planned = Path(folder) / "planned.ron"
            run_lowtide("opt", path, *dim_flags(dims), "--target", "cpu", "-o", planned)
            before, after = self.run(path, expected), self.run(planned, expected)
            ours = self.seconds(planned, "--inputs", self.scratch / "in.npz")
        self.results.append((before.meets_targets() and after.meets_targets(), ours / theirs))
        return [path.stem, before, after, f"{ours:.3f}", f"{theirs:.3f}", f"{ours / theirs:.2f}"]

    def profile_guided(self) -> None:
        profile = self.scratch / "profile.json"
        plans = {costs: self.scratch / f"{costs}.json" for costs in ["estimated", "measured"]}
        run_lowtide("run", EXAMPLE, "--profile", profile)
        for plan, flags in zip(plans.values(), [[], ["--profile", profile]], strict=True):
            run_lowtide("opt", EXAMPLE, "--budget", "34MiB", "--skip", "chunk", *flags, "-o", plan)
        # The plans take turns, so that a change in the machine's speed reaches both.
        rounds = [{costs: self.seconds(plan) for costs, plan in plans.items()} for _ in range(5)]
        for costs, plan in plans.items():
            repeated = [node["op"] for node in json.loads(plan.read_text())["nodes"] if node.get("recomputed")]
            seconds = statistics.median(times[costs] for times in rounds)
            print(f"{EXAMPLE.name} with {costs} costs: repeats {', '.join(repeated)}; {1e3 * seconds:.0f} ms")


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--seconds", type=float, default=3, help="about how long to time each graph for")
    args = parser.parse_args()
    listing = args.models / "reference.json"
    reference = json.loads(listing.read_text()) if listing.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), args.seconds)
        paths = sorted(args.models.glob("*.onnx"))
        print_table(COLUMNS, (bench.model(path, reference.get(path.stem, {}).get("dims", {})) for path in paths))
        results = bench.results
        met, ratio = sum(met for met, _ in results), statistics.geometric_mean(ratio for _, ratio in results)
        print(f"{met} of {len(results)} meet the targets for error, heap and poison; time over ORT's: {ratio:.2f}")
        bench.profile_guided()
    return int(met < len(results) or ratio > 2)


if __name__ == "__main__":
    raise SystemExit(main())
