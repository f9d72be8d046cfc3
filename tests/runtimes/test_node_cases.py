"""ONNX's backend node tests: each one passes, or is refused for an op or a type that has no kernel."""

import os
import re
import subprocess
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = collect_testcases()

OPS = (Path(__file__).parents[2] / "docs" / "ops.md").read_text()
CLAIMED_OPS = set(re.findall(r"^\| `(.+?)` \| yes \|", OPS, re.MULTILINE))
UNCLAIMED_TYPES = r"f8\w+|f4e2m1|[iu][24]|opaque|the `mean` of [iu]\d+"
# Scan before opset 9 is another op, and the expansion has a branch that is ill-typed where it is not taken.
UNREADABLE = r"test_scan_sum|test_affine_grid_3d.*_expanded"

# These store the op's exact result, which the steps of its expansion round away, in ONNX's own evaluator too.
LOSSY_EXPANSIONS = r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?"
# These store their generator's rounding errors: 2e-7 for an exact zero, and two units of a half's last place.
NOISE = {r"test_dft_inverse.*": 1e-6, r"test_attention_4d_causal_fp16_expanded": 5e-4}
# No runtime can repeat the draws behind these.
RANDOM = r"test_bernoulli.*"


def as_array(value):
    """A tensor of numbers as an array. Sequences, optionals and strings give `None`."""
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    is_tensor = isinstance(value, np.ndarray | np.generic | int | float) and np.asarray(value).dtype.kind not in "OU"
    return np.asarray(value) if is_tensor else None


def is_refused_by_name(case, message):
    ops = set(re.findall(r"`(.+?)`", " ".join(re.findall(r"no kernel for the ops? (.*)", message))))
    has_other_values = any(as_array(value) is None for values in case.data_sets[0] for value in values)
    return bool(
        ops - CLAIMED_OPS
        or (ops and (has_other_values or re.fullmatch(UNREADABLE, case.name)))
        or re.search(rf"no kernel for ({UNCLAIMED_TYPES})$", message, re.MULTILINE)
    )


def assert_matches(case, found, expected):
    found = found.view(expected.dtype) if found.dtype.kind == "V" else found
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected)
    elif not re.fullmatch(RANDOM, case.name):
        # ONNX's own runner allows this much for bfloat16.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        atol = next((noise for names, noise in NOISE.items() if re.fullmatch(names, case.name)), case.atol)
        np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol, atol)


def passes(case, folder):
    """Runs a case as it is, and in place. It gives `False` for a refusal by name, and fails on anything else."""

    def lowtide(*args):
        return subprocess.run(
            [os.environ["LOWTIDE_BIN"], *args], cwd=folder, capture_output=True, text=True, check=False
        )

    ((inputs, outputs),), graph = case.data_sets, case.model.graph
    arrays = {value.name: as_array(data) for value, data in zip(graph.input, inputs, strict=False)}
    onnx.save(case.model, folder / "m.onnx")
    np.savez(folder / "in.npz", **{name: array for name, array in arrays.items() if array is not None})
    if re.fullmatch(LOSSY_EXPANSIONS, case.name):
        outputs = ReferenceEvaluator(case.model).run(None, arrays)
    # Where the inputs' values decide sizes, `opt` has none to plan for.
    planning = lowtide("opt", "m.onnx", "-p", "fuse,in-place,place", "--target", "cpu", "-o", "planned.json")
    assert planning.returncode == 0 or "no size to plan for" in planning.stderr, planning.stderr
    for file in ["m.onnx", "planned.json"][: 1 if planning.returncode else 2]:
        done = lowtide("run", file, "--inputs", "in.npz", "--outputs", "out.npz", "--poison")
        if done.returncode == 2 and is_refused_by_name(case, done.stderr):
            return False
        assert done.returncode == 0, done.stderr
        with np.load(folder / "out.npz") as found:
            for value, expected in zip(graph.output, outputs, strict=True):
                assert_matches(case, found[value.name], as_array(expected))
    return True


def test_every_case_passes_or_is_refused_by_name(tmp_path):
    passed, faults = 0, []
    for case in CASES:
        try:
            passed += passes(case, tmp_path)
        except AssertionError as fault:
            faults.append(f"{case.name}: {fault}")
    print(f"{passed} of {len(CASES)} pass")
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)
    assert passed >= 1876
