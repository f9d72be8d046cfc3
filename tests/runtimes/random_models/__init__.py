"""Seeded random ONNX models, with the inputs to run them on.

To cover an op, write a layer that uses it, and list the layer in a family's table. One that is listed twice is drawn
twice as often. A layer need not check that it fits: the builder takes back one that the opset or the shapes refuse.
"""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from . import algebra, common, images, special, tokens
from .builder import PHASE, Builder, Unfit, code, declare, require

FAMILIES = [images.FAMILY, tokens.FAMILY, algebra.FAMILY, *special.FAMILIES * 3]
# Each seed is built around the next of these, so that any run of this many seeds has them all.
TOPICS = [(family, layer) for family in FAMILIES for layer in family.layers()]
random.Random(0).shuffle(TOPICS)
# The later ones have more types and ops.
OPSETS = [*range(11, 24), 19, 21, 21, 23, 23, 23]
MOST_DRAWS = 500


@dataclass(frozen=True)
class Run:
    sizes: dict[str, int]
    feed: dict[str, np.ndarray]


@dataclass(frozen=True)
class Sample:
    topic: str
    model: onnx.ModelProto
    shaken: onnx.ModelProto  # The same, with noise of a few ulps wherever rounding can matter.
    runs: list[Run]  # The first is at the sizes to plan for.


def sample(seed):
    choices = random.Random(f"model {seed}")
    family, topic = TOPICS[seed % len(TOPICS)]
    for _ in range(MOST_DRAWS):
        recipe = (choices.getrandbits(32), choices.choice(OPSETS), family)
        b = Builder(*recipe, shaken=False)
        try:
            model = assemble(b, network(b, topic))
            # ONNX's inference refuses a few valid models, such as a Resize in a branch to sizes from outside it.
            onnx.checker.check_model(model, full_check=True)
        except (Unfit, onnx.shape_inference.InferenceError):
            continue
        twin = Builder(*recipe, shaken=True)
        return Sample(topic.__name__, model, assemble(twin, network(twin, topic)), runs(b))
    raise AssertionError(f"seed {seed} gives no valid model with `{topic.__name__}`")


def network(b, topic):
    """Builds a stem, a few layers and a head, one of which is the topic, and gives the outputs."""
    family = b.family
    batch = b.pick(1, 1, 2, 3)
    b.axis("batch", batch, b.dynamic and b.chance(0.7))
    if "batch" in b.planned:
        b.axis("other_batch", b.pick(1, batch), dynamic=True)
    x = family.stem(b, b.pick(*family.dtypes))
    if not family.heads:
        return [x]

    steps = [b.pick(family.keeping, family.changing) for _ in range(b.pick(0, 1, 1, 2, 3))]
    if topic in family.keeping + family.changing:
        steps.insert(b.random.randint(0, len(steps)), [topic])
    outputs = []
    for layers in steps:
        x = common.widened(b, x, layers) if not family.linear and b.chance(0.5) else b.apply(layers, x)
        if not family.linear and b.chance(0.1):
            outputs.append(b.apply(common.SIDE_HEADS, x))
    if topic in family.heads:
        x = b.apply([topic], x)
    elif b.chance(0.6):
        x = b.apply(family.heads, x)
    require(topic is family.stem or topic in b.layers)
    return list(dict.fromkeys([*outputs, x]))


def assemble(b, outputs):
    inputs = [helper.make_tensor_value_info(x.value.name, code(x.value.dtype), x.dims) for x in b.inputs]
    if b.shaken:
        inputs.append(declare(PHASE))
    graph = helper.make_graph(b.nodes, "random", inputs, [declare(y) for y in outputs], b.weights)
    opsets = [helper.make_opsetid("", b.opset), helper.make_opsetid("ai.onnx.ml", 1), helper.make_opsetid("local", 1)]
    ir_version = max(8, helper.find_min_ir_version_for(opsets[:1]))
    model = helper.make_model(graph, opset_imports=opsets, functions=b.functions, ir_version=ir_version)
    # Some exporters write the shapes of inner values, and some do not.
    return onnx.shape_inference.infer_shapes(model) if b.chance(0.3) else model


def run_sizes(b):
    """The planned sizes, and then larger, odd, tiny and empty ones."""
    planned = {name: size for name, size in b.planned.items() if any(name in x.dims for x in b.inputs)}
    if not planned:
        return [planned, planned]
    lengths = [name for name in planned if "batch" not in name]
    all_sizes = [
        planned,
        *(planned | sizes for sizes in b.other_sizes),
        {name: size + b.pick(8, 16, 40) if name in lengths else b.pick(1, 4) for name, size in planned.items()},
        {name: b.random.randrange(1, 2 * size + 2, 2) for name, size in planned.items()},
        {name: b.random.randint(2, 6) for name in planned},
        dict.fromkeys(planned, 1),
        planned | {b.pick(*planned): 0},
    ]
    if "other_batch" in planned:
        for sizes in all_sizes[1:-1]:
            sizes["other_batch"] = b.pick(1, sizes["batch"])
        all_sizes += [planned | {"batch": batch, "other_batch": other} for batch, other in [(1, 3), (0, 1), (1, 0)]]
    return all_sizes


def runs(b):
    result = []
    for sizes in run_sizes(b):
        feed = {}
        for x in b.inputs:
            if not x.overridable or (result and b.chance(0.6)):
                shape = tuple(sizes.get(dim, dim) for dim in x.dims)
                feed[x.value.name] = np.asarray(x.draw(b.arrays, shape)).astype(x.value.dtype)
        result.append(Run(sizes, feed))
    return result
