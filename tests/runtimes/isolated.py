"""Runs models in a process of their own, since ONNX Runtime may crash or hang on a broken one."""

import os
import pickle
import resource
import signal
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator

# Of processor time, so that a busy machine fails nothing.
MOST_SECONDS = 30


@dataclass(frozen=True)
class Failure:
    message: str
    crashed: bool = False


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return Failure(" ".join(str(error).split()))


def in_child(function, *args):
    """What the function returns, or a `Failure`."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump(attempt(function, *args), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = pipe.read()
    _, status = os.waitpid(child, 0)
    if os.WIFSIGNALED(status):
        return Failure(f"the process ended: {signal.strsignal(os.WTERMSIG(status))}", crashed=True)
    return pickle.loads(answer)


def as_operand(array):
    """The runtime takes bf16 only as raw bits."""
    if array.dtype.name == "bfloat16":
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), onnx.TensorProto.BFLOAT16)
    return array


def run_session(path, feeds, optimized):
    ort.set_default_logger_severity(4)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # By default, the runtime's fused kernels for quantized weights give up precision that the model asks for.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    options.add_session_config_entry("session.x64quantprecision", "1")
    # So does the pass that quantizes the float weights between two quantizers.
    session = ort.InferenceSession(path, options, disabled_optimizers=["WeightBiasQuantization"])
    return [attempt(session.run, None, {name: as_operand(array) for name, array in feed.items()}) for feed in feeds]


@cache
def warm_up():
    """The runtime's first session costs more than most runs, so children inherit what it sets up."""
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g (float x) => (float y) { y = Neg(x) }')
    run_session(model.SerializeToString(), [{"x": np.array(1, np.float32)}], optimized=True)


def in_runtime(path, feeds, optimized):
    """For each feed, the outputs or a `Failure`."""
    warm_up()
    results = in_child(run_session, path, feeds, optimized)
    if not isinstance(results, Failure):
        return results
    if results.crashed and len(feeds) > 1:
        return [in_runtime(path, [feed], optimized)[0] for feed in feeds]
    return [results] * len(feeds)


def in_reference(path, feed):
    """The outputs or a `Failure`, from ONNX's own evaluator."""
    with np.errstate(all="ignore"):
        return attempt(lambda: ReferenceEvaluator(str(path)).run(None, feed))
