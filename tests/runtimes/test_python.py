"""The Python package, apart from its PyTorch backend."""

import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import lowtide

REPO = Path(__file__).parents[2]
TOUR = REPO / "examples" / "tour.ron"


def test_a_report_has_three_forms():
    report = lowtide.report(TOUR, dims={"batch": 8}, keep_inputs=True)
    assert report["assumptions"]["dims"] == {"batch": 8}
    assert report.peak_bytes == report["before"]["peak_memory_usage"] > 0
    assert "inputs kept" in str(report)
    assert "<svg" in report.html
    assert report._repr_html_().startswith('<iframe srcdoc="&lt;')


def test_optimize_passes_any_flag_and_writes_the_plan(tmp_path):
    report = lowtide.optimize(TOUR, tmp_path / "small.json", budget=8e6, skip=["fuse", "place"], effort="low")
    assert report["budget"]["bytes"] == 8_000_000
    assert not {"fuse", "place"} & {run["name"] for run in report["passes"]}
    assert lowtide.report(tmp_path / "small.json").peak_bytes == report.peak_bytes <= 8_000_000


def test_a_report_is_saved_where_asked(tmp_path):
    report = lowtide.report(TOUR, save_report=tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8") == report.html


def test_a_missed_budget_names_one_that_can_be_met():
    with pytest.raises(lowtide.BudgetError, match="within 1,024 bytes") as missed:
        lowtide.optimize(TOUR, budget="1KiB")
    lowest = pickle.loads(pickle.dumps(missed.value)).lowest_bytes
    assert lowtide.optimize(TOUR, budget=lowest)["budget"]["met"]


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("absent.ron", {}, "absent.ron"),
        (TOUR, {"budgte": 1}, "--budgte"),
        (TOUR, {"budget": "lots"}, "not a size"),
        (TOUR, {"binary": "absent/lowtide"}, "cannot run absent/lowtide"),
    ],
)
def test_bad_input_is_named(path, options, message):
    with pytest.raises(lowtide.LowtideError, match=message):
        lowtide.optimize(path, **options)


def model(path, body):
    header = '<ir_version: 10, opset_import: ["": 21]> model (float[n, 1024] x) => (float[n, 1024] y)'
    onnx.save(onnx.parser.parse_model(f"{header} {{ {body} }}"), path)
    return path


def test_measure_sees_memory_and_differences(tmp_path):
    lean = model(tmp_path / "lean.onnx", "y = Abs(x)")
    wide = model(
        tmp_path / "wide.onnx", "c = Concat<axis=0>(x, x, x) a = Abs(c) y, u, v = Split<axis=0, num_outputs=3>(a)"
    )
    wrong = model(tmp_path / "wrong.onnx", "a = Abs(x) y = Neg(a)")
    first, second, third = lowtide.measure(
        lean, wide, wrong, dims={"n": 4096}, session_options={"enable_cpu_mem_arena": False}
    )
    assert first.peak_bytes == pytest.approx(4096 * 4096, rel=0.1)
    assert second.peak_bytes > 5 * first.peak_bytes
    assert (second.max_abs_diff, third.max_rel_diff) == (0, 2)
    assert first.finite and first.seconds > 0 and len(first.run_peak_bytes) == 3


def test_measure_takes_inputs_and_does_not_hide_nan(tmp_path):
    files = model(tmp_path / "a.onnx", "y = Abs(x)"), model(tmp_path / "b.onnx", "y = Sqrt(x)")
    _, root = lowtide.measure(*files, inputs={"x": -np.ones((1, 1024), np.float32)})
    assert (root.finite, root.max_abs_diff) == (False, math.inf)


def test_measure_asks_for_missing_sizes(tmp_path):
    with pytest.raises(lowtide.LowtideError, match=r"a\.onnx: .* sizes in dims for n"):
        lowtide.measure(model(tmp_path / "a.onnx", "y = Abs(x)"))


@pytest.mark.parametrize("script", sorted(REPO.glob("tests/released/*/script.py")), ids=lambda path: path.parent.name)
def test_a_script_of_each_release_still_runs(script, tmp_path):
    command = [sys.executable, script, REPO / "examples" / "attention.onnx"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(REPO / "python")}, check=True)
