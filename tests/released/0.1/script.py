"""Uses all of the Python package of this release but its PyTorch backend. The argument is an ONNX file to plan."""

import sys

import lowtide

source = sys.argv[1]
before = lowtide.report(source, keep_inputs=True, target="onnxruntime")
assert before.peak_bytes == before["before"]["peak_memory_usage"]
assert str(before) and before.html and before._repr_html_()

plan = lowtide.optimize(source, "small.onnx", budget="50%", skip=["fold"], effort="low")
assert plan["budget"]["met"] and plan.peak_bytes <= before.peak_bytes / 2

try:
    lowtide.optimize(source, budget=1)
except lowtide.BudgetError as missed:
    assert isinstance(missed, lowtide.LowtideError) and missed.lowest_bytes >= missed.report.peak_bytes
else:
    raise AssertionError("a budget of one byte was met")

options = {"enable_cpu_mem_arena": False}
old, new = lowtide.measure(source, "small.onnx", dims={}, inputs={}, runs=2, threads=1, session_options=options)
assert isinstance(new, lowtide.Measurement) and new.path == "small.onnx"
assert new.finite and new.max_abs_diff < 1e-3 and new.max_rel_diff < 1e-4
assert min(new.seconds, new.cpu_seconds, new.load_cpu_seconds) >= 0
if sys.platform == "linux":
    assert max(new.run_peak_bytes) == new.peak_bytes < old.peak_bytes
    assert new.session_bytes is not None and new.load_peak_bytes is not None
