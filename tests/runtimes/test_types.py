"""The element types that ops declare, held to ONNX's schemas and to ONNX Runtime's kernels."""

import json
from collections import defaultdict

import onnx
import pytest
from onnxruntime.capi._pybind_state import get_all_opkernel_def

NAMES = {"double": "f64", "float": "f32", "float16": "f16", "bfloat16": "bf16", "bool": "bool"}
NAMES |= {f"int{bits}": f"i{bits}" for bits in (2, 4, 8, 16, 32, 64)}
NAMES |= {f"uint{bits}": f"u{bits}" for bits in (2, 4, 8, 16, 32, 64)}
NAMES |= {f"float{kind}": f"f{kind}" for kind in ["8e4m3fn", "8e4m3fnuz", "8e5m2", "8e5m2fnuz", "8e8m0", "4e2m1"]}
NAMES |= {"complex64": "c64", "complex128": "c128"}


def dtypes(texts):
    return {NAMES[name] for text in texts if (name := text.removeprefix("tensor(").removesuffix(")")) in NAMES}


def listed(lowtide, opset, *flags):
    return {
        op["name"]: op for op in json.loads(lowtide("ops", f"--opset={opset}", "--format=json", *flags).stdout)["ops"]
    }


def operand(op, slot):
    return op["operands"][min(slot, len(op["operands"]) - 1)]


@pytest.mark.parametrize("opset", range(11, onnx.defs.onnx_opset_version() + 1))
def test_the_declared_types_are_those_of_the_schemas(lowtide, opset):
    known = [name for name in listed(lowtide, 99) if onnx.defs.has(name)]
    ours = listed(lowtide, opset)
    compared = 0
    for name in known:
        assert (name in ours) == onnx.defs.has(name, opset), name
        if name not in ours:
            continue
        schema = onnx.defs.get_schema(name, opset)
        for slot, parameter in enumerate(schema.inputs):
            # A sequence has no element type of ours.
            if allowed := dtypes(parameter.types):
                assert set(operand(ours[name], slot)) == allowed, f"operand {slot} of {name}"
                compared += 1
        if ours[name]["result"] is not None:
            assert set(ours[name]["result"]) == dtypes(schema.outputs[0].types), f"the result of {name}"
    assert compared > 200


@pytest.mark.parametrize("opset", [11, 13, 17, 21, 23])
def test_the_runtime_has_each_kernel_that_its_target_counts_on(lowtide, opset):
    kernels = defaultdict(list)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            kernels[kernel.op_name].append(kernel)
    missing, compared = {}, 0
    for name, op in listed(lowtide, opset, "--target=onnxruntime").items():
        if not onnx.defs.has(name, opset) or not (schema := onnx.defs.get_schema(name, opset)).inputs:
            continue
        current = [k for k in kernels[name] if k.version_range[0] <= schema.since_version <= k.version_range[1]]
        slot = 1 if name == "Where" else 0
        data = schema.inputs[slot]
        # An op without a kernel is a function of others.
        if current and dtypes(data.types):
            served = set().union(*(dtypes(k.type_constraints.get(data.type_str, data.types)) for k in current))
            if lacking := set(operand(op, slot)) - served - ({"f16"} if "f32" in served else set()):
                missing[name] = lacking
            compared += 1
    assert not missing
    assert compared > 100
