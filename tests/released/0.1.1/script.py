"""Uses what this release added to the Python package, but for PyTorch. The argument is an ONNX file to plan."""

import sys

import lowtide

plan = lowtide.optimize(sys.argv[1], "small.onnx", process_budget="4GiB", no_advice=True)
assert plan["process_budget"]["met"] and plan["after"]["resident_bytes"] > 0

(measured,) = lowtide.measure("small.onnx", runs=2)
if sys.platform == "linux":
    assert measured.peak_bytes <= measured.process_bytes <= plan["process_budget"]["bytes"]
