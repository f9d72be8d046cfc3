"""Random models through `opt`, twice, held to their own outputs in ONNX Runtime.

`LOWTIDE_SEEDS` gives another count of seeds, or a range such as `500..600`. A seed that fails keeps its folder.

Outputs may differ by rounding. Where they differ by more than their type's tolerance, the model may be one that
magnifies rounding: a sum cancels, or a quantizer or a comparison tips. So a shaken copy of the original, with noise of
a few ulps before each such op, is run several times, and shows how far rounding alone can move each output.
"""

import json
import multiprocessing
import os
import random
import shutil
import subprocess
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import onnx
import pytest
from isolated import Failure, attempt, in_reference, in_runtime
from onnx.external_data_helper import convert_model_to_external_data
from random_models import PHASE, TOPICS, sample

SEEDS = 250

# As a share of an output's largest magnitude. Integers must be equal.
TOLERANCE = {"float16": 4e-3, "float32": 1e-4, "float64": 1e-11}
PHASES = np.random.default_rng(0).uniform(1, 2, 24)
SHAKE_MARGIN = 4
# An output that rounding can move by more than this share is too loosely held to count as compared.
LOOSEST = 0.1
OVERFLOW_TOPIC = "near_overflow"
SPARSELY_SERVED = {onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT8E4M3FN, onnx.TensorProto.FLOAT8E5M2}

# What a seed must come to on average. Each bound leaves room for chance in a run of `SEEDS` seeds.
LEAST_PER_SEED = {
    "comparisons": 7,
    "with the optimizer": 3,
    "without the optimizer": 3,
    "at a larger size": 2.5,
    "at an odd size": 2,
    "at size 1": 0.8,
    "at size 0": 0.5,
    "ranges of f16": 0.005,
    "changed": 0.6,
    "changed by cse": 0.2,
    "changed by fold": 0.25,
    "changed by rewrite": 0.04,
    "with a new loop": 0.25,
    "wrapped": 0.25,
}
MOST_PER_SEED = {"too loose to count": 0.5, "models that do not run": 0.03}


class Fault(Exception):
    """What lowtide did wrong."""


@dataclass
class Verdict:
    seed: int
    counts: Counter = field(default_factory=Counter)
    commands: list[str] = field(default_factory=list)
    fault: str | None = None


def seeds():
    start, _, end = os.environ.get("LOWTIDE_SEEDS", str(SEEDS)).rpartition("..")
    return range(int(start or 0), int(end))


def draw_flags(choices, case):
    goals = [f"--budget={share}%" for share in (5, 10, 15, 20, 30, 30, 40, 50, 70)]
    flags = choices.choice([[], ["--max-overhead=300%"], *([goal] for goal in goals)])
    shares = {"--exact": 0.2, "--skip=chunk": 0.08, "--target=arena": 0.1, "--effort=low": 0.3}
    # ONNX's evaluator, which must see this result, gets loops wrong.
    if case.topic == OVERFLOW_TOPIC:
        shares["--skip=chunk"] = 1
    # Only the runtime's own target knows which pools and types it cannot take in a loop.
    if any(op.endswith("Pool") for op in count_ops(case.model)) or element_types(case.model) & SPARSELY_SERVED:
        shares["--target=arena"] = 0
    for flag, share in shares.items():
        if choices.random() < share:
            flags.append(flag)
    return flags


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def count_ops(model):
    return Counter(node.op_type for graph in [model.graph, *model.functions] for node in all_nodes(graph))


def element_types(model):
    """Those of the inputs, weights and constants, and of what is cast to."""
    types = {value.type.tensor_type.elem_type for value in model.graph.input}
    types.update(tensor.data_type for tensor in model.graph.initializer)
    for graph in [model.graph, *model.functions]:
        for node in all_nodes(graph):
            types.update(attr.i if attr.name == "to" else attr.t.data_type for attr in node.attribute)
    return types


def largest(array):
    return np.abs(array[np.isfinite(array)]).max(initial=0)


def distance(expected, found):
    """The largest difference, which is infinite if a number was lost. A NaN may become anything."""
    expected = expected.astype(np.float64)
    found = found.astype(np.float64)
    differing = (expected != found) & ~np.isnan(expected)
    return np.nan_to_num(np.abs(expected[differing] - found[differing]), nan=np.inf, posinf=np.inf).max(initial=0)


class Original:
    """A seed's model, and what the runtime makes of it."""

    def __init__(self, path, shaken, runs):
        self.shaken_model = shaken
        self.path = path
        self.runs = runs
        feeds = [run.feed for run in runs]
        self.outputs = {optimized: in_runtime(path, feeds, optimized) for optimized in (False, True)}
        self.shaken = {}

    def rounding(self, run, output):
        """How far rounding alone moves an output."""
        if run not in self.shaken:
            model = self.shaken_model.SerializeToString()
            feeds = [self.runs[run].feed | {PHASE.name: np.array(phase)} for phase in PHASES]
            self.shaken[run] = in_runtime(model, feeds, optimized=False)
        expected = self.outputs[False][run][output]
        moves = []
        for outputs in self.shaken[run]:
            assert not isinstance(outputs, Failure), f"the shaken model of {self.path} fails: {outputs.message}"
            moves.append(distance(expected, outputs[output]))
        return SHAKE_MARGIN * max(moves)

    def compare(self, run, optimized, outputs):
        """Raises a `Fault` if the outputs are not the original's. Says whether all were held closely."""
        close = True
        for index, (expected, found) in enumerate(zip(self.outputs[optimized][run], outputs, strict=True)):
            if (expected.dtype, expected.shape) != (found.dtype, found.shape):
                raise Fault(f"output {index} was {expected.dtype}{expected.shape}, and is {found.dtype}{found.shape}")
            scale = largest(expected.astype(np.float64))
            allowed = TOLERANCE.get(expected.dtype.name, 0) * scale
            difference = distance(expected, found)
            if difference > allowed:
                allowed += self.rounding(run, index)
            if difference > allowed:
                raise Fault(f"output {index} differs by {difference:.3g} in {scale:.3g}, and may by {allowed:.3g}")
            if allowed > LOOSEST * scale or np.isnan(expected).any():
                close = False
        return close

    def sound_runs(self, optimized):
        """The runs that the runtime gets through. With its optimizer, it must also give what it gives without."""
        sound = []
        for run, outputs in enumerate(self.outputs[optimized]):
            if isinstance(outputs, Failure) or isinstance(self.outputs[False][run], Failure):
                continue
            with suppress(Fault):
                self.compare(run, False, outputs)
                sound.append(run)
        return sound


def kinds_of_run(planned, sizes):
    kinds = ["comparisons"]
    if any(size > planned[name] for name, size in sizes.items()):
        kinds.append("at a larger size")
    if any(size % 2 and size not in (1, planned[name]) for name, size in sizes.items()):
        kinds.append("at an odd size")
    if sizes and set(sizes.values()) == {1}:
        kinds.append("at size 1")
    if 0 in sizes.values():
        kinds.append("at size 0")
    return kinds


def check_outputs(original, path, optimized, counts):
    runs = original.sound_runs(optimized)
    results = in_runtime(path, [original.runs[run].feed for run in runs], optimized)
    for run, outputs in zip(runs, results, strict=True):
        sizes = original.runs[run].sizes
        try:
            if isinstance(outputs, Failure):
                raise Fault(outputs.message)
            close = original.compare(run, optimized, outputs)
        except Fault as fault:
            setting = "on" if optimized else "off"
            raise Fault(f"{path.name}, in run {run} at {sizes} with the optimizer {setting}: {fault}") from None
        if close:
            counts.update(kinds_of_run(original.runs[0].sizes, sizes))
            counts["with the optimizer" if optimized else "without the optimizer"] += 1
        else:
            counts["too loose to count"] += 1


def check_half_range(original, path, counts):
    """The runtime computes f16 in f32, which hides an overflow. ONNX's evaluator does not."""
    feed = original.runs[0].feed
    expected = in_reference(original.path, feed)
    found = in_reference(path, feed)
    if isinstance(expected, Failure) or isinstance(found, Failure):
        return
    for before, after in zip(expected, found, strict=True):
        if np.isfinite(before).all() and not np.isfinite(after).all():
            raise Fault(f"{path.name} overflows in f16")
    counts["ranges of f16"] += 1


def opt(source, result, flags, verdict):
    """Runs `opt`, checks the file that it writes, and gives the names of the passes that changed the graph."""
    arguments = ["opt", source.name, "-o", result.name, *flags]
    verdict.commands.append(" ".join(["lowtide", *arguments]))
    command = [os.environ["LOWTIDE_BIN"], *arguments, "--format=json", "--no-advice"]
    environment = os.environ | {"TMPDIR": str(source.parent), "RUST_BACKTRACE": "0"}
    try:
        done = subprocess.run(command, cwd=source.parent, env=environment, capture_output=True, text=True, timeout=300)
    except subprocess.TimeoutExpired:
        raise Fault(f"`opt {source.name}` does not end") from None
    if done.returncode not in (0, 1):
        raise Fault(f"`opt {source.name}` exits with {done.returncode}: {done.stderr.strip()}")
    report = json.loads(done.stdout)
    missed = bool(report.get("budget")) and not report["budget"]["met"]
    if done.returncode != missed:
        raise Fault(f"`opt {source.name}` exits with {done.returncode}, and its budget is {report.get('budget')}")
    if failure := attempt(onnx.checker.check_model, result, True):
        raise Fault(f"{result.name} is invalid: {failure.message}")
    before, after = (onnx.load(path, load_external_data=False).graph for path in (source, result))
    if "--freeze" not in flags and (before.input, before.output) != (after.input, after.output):
        raise Fault(f"{result.name} declares other inputs or outputs")
    return {entry["name"] for entry in report["passes"] if entry["changed"]}


def check_seed(verdict, folder):
    choices = random.Random(f"flags {verdict.seed}")
    counts = verdict.counts
    case = sample(verdict.seed)
    source, once, twice = (folder / f"{name}.onnx" for name in ("model", "once", "twice"))
    ops = count_ops(case.model)
    # The runtime cannot read a shape that is external, so those stay within.
    if choices.random() < 0.15:
        convert_model_to_external_data(case.model, location="weights", size_threshold=120, convert_attribute=True)
    onnx.save(case.model, source)

    frozen = choices.random() < 0.08
    planned = case.runs[0].sizes
    original = Original(source, case.shaken, [run for run in case.runs if run.sizes == planned or not frozen])
    if isinstance(original.outputs[False][0], Failure):
        counts["models that do not run"] += 1
        return
    dims = [f"--dim={name}={size}" for name, size in planned.items()]

    changed = opt(source, once, [*dims, *["--freeze"] * frozen, *draw_flags(choices, case)], verdict)
    for optimized in (False, True):
        check_outputs(original, once, optimized, counts)
    if case.topic == OVERFLOW_TOPIC:
        check_half_range(original, once, counts)
    if counts["comparisons"]:
        counts[f"topic {case.topic}"] += 1
        counts.update(f"changed by {name}" for name in changed)
        counts["changed"] += bool(changed)
        counts["with a new loop"] += "chunk" in changed and count_ops(onnx.load(once))["Scan"] > ops["Scan"]

    # These models are too small to be wrapped for their own sake.
    if verdict.seed % 2:
        wrapped = folder / "wrapped.onnx"
        counts["wrapped"] += "unpattern" in opt(
            once, wrapped, [*dims * (not frozen), "--passes=unpattern{when=always}"], verdict
        )
        check_outputs(original, wrapped, True, counts)
        once = wrapped

    opt(once, twice, [*dims * (not frozen), *draw_flags(choices, case)], verdict)
    check_outputs(original, twice, choices.random() < 0.5, counts)


def judge(root, seed):
    verdict = Verdict(seed)
    folder = root / str(seed)
    folder.mkdir()
    try:
        check_seed(verdict, folder)
    except Fault as fault:
        verdict.fault = f"LOWTIDE_SEEDS={seed}..{seed + 1}: {fault}"
        for command in [f"cd {folder}", *verdict.commands]:
            verdict.fault += f"\n    {command}"
    else:
        shutil.rmtree(folder)
    return verdict


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    # Workers fork, so they start afresh, without the threads that other tests leave.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(partial(judge, tmp_path_factory.mktemp("seeds")), seeds()))


def test_optimized_models_compute_the_same(verdicts):
    faults = [verdict.fault for verdict in verdicts if verdict.fault]
    if faults:
        pytest.fail("\n".join([f"{len(faults)} of {len(verdicts)} seeds fail", *faults]), pytrace=False)


def test_enough_was_compared(verdicts):
    if len(verdicts) < SEEDS:
        pytest.skip("too few seeds to hold to an average")
    counts = sum((verdict.counts for verdict in verdicts), Counter())
    print({name: counts[name] for name in LEAST_PER_SEED | MOST_PER_SEED})
    assert not {name: counts[name] for name, least in LEAST_PER_SEED.items() if counts[name] < least * len(verdicts)}
    assert not {name: counts[name] for name, most in MOST_PER_SEED.items() if counts[name] > most * len(verdicts)}
    assert not {layer.__name__ for _, layer in TOPICS if not counts[f"topic {layer.__name__}"]}
