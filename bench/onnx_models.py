"""Measures lowtide on ONNX models, against ONNX Runtime.

    python bench/onnx_models.py FOLDER [--published] [--wheel] [--large]

FOLDER holds models and a `reference.json` of the form {name: {"dims": {...}, "peak_bytes": N}}; `peak_bytes` may be
left out. Weights files that are missing are filled with random numbers, in a temporary folder.
"""

import argparse
import json
import math
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, repeat
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from common import dim_flags, parser_for, print_table, run_lowtide
from huggingface_hub import hf_hub_download
from onnx import helper

Arrays = dict[str, np.ndarray]
Sizes = dict[str, int]

MINILM = {"batch_size": 2, "sequence_length": 64}
PUBLISHED = [
    ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", MINILM),
    ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", MINILM),
    ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", {"batch_size": 1, "phonemes": 30}),
    ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx", {"sequence_length": 12}),
    ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx", {"sequence_length": 12}),
]
# The upper bound given to each size that lowtide says depends on data.
BOUND = 512
ROUNDING = 1e-4
NAME = re.compile(r"'(?:[^']|'')*'|(?!\d|min\(|max\()(?<![\w.])[\w.]+")


@dataclass(frozen=True)
class Case:
    name: str
    path: Path
    dims: Sizes = field(default_factory=dict)
    peak: int | None = None
    samples: Path | None = None


def size_flags(case: Case) -> list[str]:
    """The case's sizes, and a bound for each one that lowtide asks for besides."""
    flags = dim_flags(case.dims)
    try:
        run_lowtide("report", case.path, *flags)
    except RuntimeError as error:
        flags += dim_flags(dict.fromkeys(re.findall(r"--dim '?(.+?)=N", str(error)), BOUND))
    return flags


def with_weights(path: Path, folder: Path) -> Path:
    """The model itself if it is whole, or else a copy beside random weights of a scale that keeps signals finite."""
    rng = np.random.default_rng(0)
    for tensor in onnx.load(path, load_external_data=False).graph.initializer:
        place = {entry.key: entry.value for entry in tensor.external_data}
        if place and not (path.parent / place["location"]).exists():
            (folder / place["location"]).touch()
            with (folder / place["location"]).open("r+b") as file:
                file.seek(int(place.get("offset", 0)))
                noise = rng.random(math.prod(tensor.dims), np.float32)
                dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
                if np.issubdtype(dtype, np.integer):
                    noise = noise * 24 + (116 if dtype == np.uint8 else -12)
                elif len(tensor.dims) > 1:
                    noise = (noise - 0.5) / math.prod(tensor.dims[1:]) ** 0.5
                file.write(noise.astype(dtype).data)
    return Path(shutil.copy(path, folder)) if any(folder.iterdir()) else path


def session(model: Path | bytes, *, optimized: bool = True) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    ort.set_seed(0)
    return ort.InferenceSession(model, options)


def inputs_for(case: Case, dims: Sizes) -> Arrays:
    graph = onnx.load(case.path, load_external_data=False).graph
    stored = {tensor.name for tensor in graph.initializer}
    rng, arrays = np.random.default_rng(0), {}
    for index, value in enumerate(value for value in graph.input if value.name not in stored):
        if case.samples:
            arrays[value.name] = onnx.numpy_helper.to_array(onnx.load_tensor(case.samples / f"input_{index}.pb"))
            continue
        kind = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [dims[dim.dim_param] if dim.dim_param else dim.dim_value for dim in kind.shape.dim]
        data = rng.integers(1, 100, shape) if np.issubdtype(dtype, np.integer) else rng.standard_normal(shape) / 4
        # Piper's scales are set so that it adds no noise.
        fixed: dict = {"attention_mask": 1, "token_type_ids": 0, "speed": 1, "scales": [0, 1, 0]}
        fixed["input_lengths"] = dims.get("phonemes")
        arrays[value.name] = np.broadcast_to(fixed.get(value.name, data), shape).astype(dtype)
    return arrays


def agrees(dim: str, actual: int, sizes: Sizes) -> bool:
    """Holds a dimension to its size in a real run. A name that stands for data gets its size where it first occurs."""
    bounded = re.fullmatch(rf"\(({NAME.pattern})<=(.*)\)", dim)
    if bounded and min(accumulate((char == "(") - (char == ")") for char in bounded[2])) >= 0:
        return agrees(bounded[1], actual, sizes) and actual <= evaluate(bounded[2], sizes)
    if NAME.fullmatch(dim):
        return sizes.setdefault(dim.strip("'"), actual) == actual
    return evaluate(dim, sizes) == actual


def evaluate(dim: str, sizes: Sizes) -> int:
    text = NAME.sub(lambda name: str(sizes[name[0].strip("'")]), dim)
    # Within an expression, a bounded name counts as its size.
    return int(eval(text.replace("/", "//").replace("<=", " if 1 else "), {}))


def split_dims(text: str) -> list[str]:
    dims, depth = [""], 0
    for char in text:
        depth += (char == "(") - (char == ")")
        dims = [*dims, ""] if char == "," and not depth else [*dims[:-1], dims[-1] + char]
    return [dim.strip() for dim in dims if dim]


def compare_shapes(case: Case, flags: list[str], arrays: Arrays, folder: Path) -> str:
    """How many of the main graph's inferred shapes agree with a run."""
    run_lowtide("opt", case.path, "-p", "", "-o", folder / "graph.json", *flags)
    nodes = json.loads((folder / "graph.json").read_text())["nodes"]
    pairs = [pair for node in nodes for pair in zip(node["out"], node["types"], strict=True)]
    model = onnx.load(case.path)
    present = {name for node in model.graph.node for name in node.output}
    types = {name: ty for name, ty in pairs if name and name in present and not ty.startswith("opaque")}
    # The runtime would take the file's word for a shape.
    del model.graph.value_info[:]
    model.graph.node.extend(helper.make_node("Shape", [name], [f"{name}:shape"]) for name in types)
    model.graph.output.extend(onnx.ValueInfoProto(name=f"{name}:shape") for name in types)
    shapes = session(model.SerializeToString(), optimized=False).run([f"{name}:shape" for name in types], arrays)
    sizes, right, wrong = dict(case.dims), 0, 0
    for (name, ty), shape in zip(types.items(), shapes, strict=False):
        dims = split_dims(ty[ty.index("[") + 1 : -1])
        try:
            is_right = len(dims) == len(shape) and all(map(agrees, dims, shape.tolist(), repeat(sizes)))
        except KeyError:  # It depends on a size within a subgraph, which no run shows.
            continue
        right, wrong = right + is_right, wrong + (not is_right)
        if not is_right:
            print(f"{case.name}: {name} is {ty}, but ran as {shape}", file=sys.stderr)
    return f"{right}/{right + wrong}"


def results(path: Path, runs: list[Arrays], *, optimized: bool) -> list[np.ndarray]:
    model = session(path, optimized=optimized)
    return [out for arrays in runs for out in model.run(None, arrays)]


def difference(before: list[np.ndarray], after: list[np.ndarray]) -> float:
    """The largest difference between outputs, as a fraction of the largest output. Another shape is infinitely far."""
    worst = 0.0
    for old, new in zip(before, after, strict=True):
        if old.shape != new.shape:
            return math.inf
        if not np.array_equal(old, new):
            worst = float(np.max([worst, np.abs(old - new).max() / np.abs(old).max()]))
    return worst


def compare_outputs(before: Path, after: Path, runs: list[Arrays]) -> str:
    """Where the difference is more than rounding, this also says how much of it the runtime's own optimizer makes."""
    old = results(before, runs, optimized=True)
    found = difference(old, results(after, runs, optimized=True))
    if found <= ROUNDING:
        return f"{found:.1e}"
    plain = results(before, runs, optimized=False)
    unoptimized, own = difference(plain, results(after, runs, optimized=False)), difference(plain, old)
    return f"{found:.1e}; {unoptimized:.1e} without the runtime's optimizer, which moves the original by {own:.1e}"


def passes_full_check(path: Path) -> bool:
    """Some published models fail ONNX's own shape inference, and so must their outputs."""
    try:
        onnx.checker.check_model(path, full_check=True)
    except onnx.shape_inference.InferenceError:
        return False
    return True


def measure(case: Case, folder: Path) -> list[object]:
    flags = size_flags(case)
    peak = run_lowtide("report", case.path, "--format=json", *flags).json()["before"]["peak_memory_usage"]
    fastest = min((run_lowtide("report", case.path, *flags) for _ in range(3)), key=lambda run: run.seconds)
    verdict = "" if case.peak is None else "exact" if peak == case.peak else f"NOT {case.peak}"
    cells = [peak, verdict, f"{fastest.seconds:.3f}", f"{fastest.mebibytes:.0f}", len(flags) - len(case.dims)]

    (folder / "out").mkdir()
    (folder / "in").mkdir()
    whole = Case(case.name, with_weights(case.path, folder / "in"), case.dims, samples=case.samples)
    out = folder / "out" / "model.onnx"
    report = run_lowtide("opt", whole.path, "-o", out, "--format=json", *flags).json()
    cells += [report["after"]["peak_memory_usage"], report["check"]["results"]]
    onnx.checker.check_model(out, full_check=passes_full_check(whole.path))
    smaller = {name: size * 2 // 3 + 1 for name, size in case.dims.items()}
    runs = [inputs_for(whole, dims) for dims in ([case.dims, smaller] if case.dims else [{}])]
    try:
        session(whole.path, optimized=False).run(None, runs[0])
    except Exception:  # The runtime's errors share no other base.
        return [*cells, "the runtime cannot run the original"]
    shapes = compare_shapes(whole, flags, runs[0], folder / "in")
    return [*cells, shapes, compare_outputs(whole.path, out, runs)]


def row(case: Case) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            return [case.name, *measure(case, Path(folder))]
        except Exception as error:  # One failure should not hide the other models.
            return [case.name, f"FAILED: {error!r:.600}"]


def large_models(folder: Path) -> Iterator[tuple[str, Path]]:
    """A chain of products with 2 GB of weights within the file, and one with more than that beside it."""
    for name, layers in [("inline", 120), ("external", 160)]:
        nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(layers)]
        ends = [helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [1, 2048]) for i in (0, layers)]
        model = helper.make_model(helper.make_graph(nodes, name, ends[:1], ends[1:]))
        for i in range(layers):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(2048, dtype=np.float32), f"w{i}"))
        onnx.save(model, folder / f"{name}.onnx", save_as_external_data=name == "external", location="weights")
        yield f"{layers * 4 * 2048**2 / 1e9:.2f} GB {name}", folder / f"{name}.onnx"


def cases(args: argparse.Namespace) -> Iterator[Case]:
    for name, entry in json.loads((args.folder / "reference.json").read_text()).items() if args.folder else []:
        yield Case(name, args.folder / f"{name}.onnx", entry["dims"], entry.get("peak_bytes"))
    for repo, file, dims in PUBLISHED if args.published else []:
        yield Case(f"{repo.split('/')[1]} {Path(file).stem}", Path(hf_hub_download(repo, file)), dims)
    for path in sorted(Path(onnx.__file__).parent.glob("backend/test/data/**/*.onnx")) if args.wheel else []:
        samples = path.parent / "test_data_set_0"
        yield Case(path.parent.name, path, samples=samples) if samples.exists() else Case(path.stem, path)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--published", action="store_true", help="also models from Hugging Face")
    parser.add_argument("--wheel", action="store_true", help="also the models inside the onnx package")
    parser.add_argument("--large", action="store_true", help="also the memory that models of 2 GB take")
    parser.add_argument("--only", default="", help="only the models whose names match this pattern")
    args = parser.parse_args()
    header = ["model", "peak", "reference", "CPU s", "MiB", "bounds asked", "after", "results", "shapes", "difference"]
    print_table(header, (row(case) for case in cases(args) if re.search(args.only, case.name)))
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
        for name, path in large_models(Path(folder)) if args.large else []:
            report, opt = run_lowtide("report", path), run_lowtide("opt", path, "-o", Path(other) / "out.onnx")
            print(f"{name}: report takes {report.mebibytes:.0f} MiB, and opt to another folder {opt.mebibytes:.0f} MiB")


if __name__ == "__main__":
    main()
