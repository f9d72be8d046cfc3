"""Measures a model in the stock interpreter of the package `tflite-micro`: 64 bits, and the reference kernels."""

import math
import os
from typing import Any

import numpy as np
from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

ALIGNMENT = 16
ROOMY = 32 << 20
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if isinstance(code, int)}


def unpack(model: bytes) -> Any:
    return schema.ModelT.InitFromObj(schema.Model.GetRootAsModel(model, 0))


def op_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    return OP_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "")


def loads(model: bytes, arena: int) -> bool:
    """Tries in a process of its own, since the interpreter may crash in an arena that is too small."""
    child = os.fork()
    if child == 0:
        status = 1
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            runtime.Interpreter.from_bytes(model, arena_size=arena)
            status = 0
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def smallest_arena(model: bytes, guess: int = 1 << 16) -> int:
    """Searches outwards from a guess, and then by halves."""
    high = guess // ALIGNMENT
    step = 1
    while not loads(model, high * ALIGNMENT):
        if high * ALIGNMENT > ROOMY:
            raise ValueError("the interpreter does not load the model")
        high += step
        step *= 4
    low = high - 1
    while low > 0 and loads(model, low * ALIGNMENT):
        high = low
        low = max(0, low - step)
        step *= 4
    while high - low > 1:
        middle = (low + high) // 2
        if loads(model, middle * ALIGNMENT):
            high = middle
        else:
            low = middle
    return high * ALIGNMENT


def sample(shape: list[int], dtype: Any, random: np.random.Generator, block: int) -> np.ndarray:
    """Blocks with noise on them. Noise alone would average out, and every input would give one answer."""
    data = random.uniform(-110, 110, [-(-size // block) for size in shape])
    for axis, size in enumerate(shape):
        data = data.repeat(block, axis).take(range(size), axis)
    data += random.uniform(-17, 17, shape)
    if np.dtype(dtype).kind == "f":
        return np.asarray(data / 64, dtype)
    return np.asarray(data * (128 if dtype == np.int16 else 1), np.int64).astype(dtype)


def outputs(model: bytes, arena: int = ROOMY) -> list[bytes]:
    """Of three runs in a row, so that what one leaves behind shows in the next."""
    graph = schema.Model.GetRootAsModel(model, 0).Subgraphs(0)
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena)
    random = np.random.default_rng(0)
    found = []
    for block in (8, 1, 3):
        for index in range(graph.InputsLength()):
            details = interpreter.get_input_details(index)
            interpreter.set_input(sample(list(details["shape"]), details["dtype"], random, block), index)
        interpreter.invoke()
        found += [interpreter.get_output(index).tobytes() for index in range(graph.OutputsLength())]
    return found


def macs(data: bytes) -> int:
    """Counts the products of the convolutions and dense layers in a file, over every trip of lowtide's loops."""
    model = unpack(data)

    def last_constant(graph: Any, name: str) -> int:
        for operator in reversed(graph.operators):
            tensor = graph.tensors[operator.inputs[-1]]
            if op_name(model, operator) == name and tensor.type == schema.TensorType.INT32:
                return int(model.buffers[tensor.buffer].data.view("<i4")[0])
        raise ValueError("the loop has no counter")

    def count(graph: Any) -> int:
        total = 0
        for operator in graph.operators:
            name = op_name(model, operator)
            if name == "WHILE":
                body = model.subgraphs[operator.builtinOptions.bodySubgraphIndex]
                limit = last_constant(model.subgraphs[operator.builtinOptions.condSubgraphIndex], "LESS")
                total += count(body) * (limit // last_constant(body, "ADD"))
            elif name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
                weights = graph.tensors[operator.inputs[1]].shape.tolist()
                taps = weights[1:3] if name == "DEPTHWISE_CONV_2D" else weights[1:]
                total += math.prod(taps) * math.prod(graph.tensors[operator.outputs[0]].shape.tolist())
        return total

    return count(model.subgraphs[0])
