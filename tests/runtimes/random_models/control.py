"""Layers that put other layers into branches, loops and functions."""

from dataclasses import replace

import numpy as np
from onnx import AttributeProto, helper

from .builder import BOOL, I64, Value, require
from .common import block, bottleneck, crop_by_size, pad_to_multiple, positions, prefix, width


def choose(b, condition, then, otherwise, taken=True, ranked=True):
    """An `If` on two functions that each build a value. `taken` says whether the first runs at the planned sizes."""
    then_graph, [then_value] = b.subgraph(lambda: [then()], ranked=ranked)
    else_graph, [else_value] = b.subgraph(lambda: [otherwise()], ranked=ranked)
    like = then_value if taken else else_value
    return b.node("If", [condition], like, then_branch=then_graph, else_branch=else_graph)[0]


def heavy_block(b, x):
    require(b.depth < 3)
    return bottleneck(b, x) if b.chance(0.5) else block(b, x)


def branch(b, x, condition):
    require(b.depth < 2)
    sides = [lambda: heavy_block(b, x), b.pick(lambda: x, lambda: block(b, x))]
    b.random.shuffle(sides)
    return choose(b, condition, *sides)


def constant_branch(b, x):
    return branch(b, x, b.constant(b.chance(0.5)))


def flag_branch(b, x):
    def draw(rng, shape):
        return rng.integers(0, 2, shape)

    flag = b.input(BOOL, [], draw) if b.chance(0.5) else b.overridable(np.array(b.chance(0.5)), draw)
    return branch(b, x, flag)


def size_condition(b, x):
    size = b.scalar_size(x, b.pick(0, *positions(b, x)))
    if b.chance(0.3):
        return b.op("Equal", b.op("Mod", size, 2), 0)
    return b.op(b.pick("Greater", "Equal", "Less"), size, b.pick(1, int(size.data), int(size.data) + 1))


def size_branch(b, x):
    return branch(b, x, size_condition(b, x))


def data_branch(b, x):
    return branch(b, x, b.op("Greater", b.op("ReduceMean", x, keepdims=0), 0.05))


def measured_branch(b, x):
    """Shape arithmetic on the result of a branch."""
    return b.apply([crop_by_size, pad_to_multiple, prefix], size_branch(b, x))


def resizing_branch(b, x):
    """The shape of the result depends on a size."""
    require(b.depth < 2)
    condition = size_condition(b, x)
    axis = b.pick(*positions(b, x))
    return choose(b, condition, lambda: b.op("Slice", x, [0], [2**31], [axis], [2]), lambda: x, bool(condition.data))


def squeeze_if_one(b, x, axis):
    """`x.squeeze(axis)` as PyTorch exports it. The rank of the result depends on a size."""

    def squeeze():
        return b.op("Squeeze", replace(x, shape=(*x.shape[:axis], 1, *x.shape[axis + 1 :])), axes=[axis])

    is_one = b.op("Equal", b.scalar_size(x, axis), 1)
    return choose(b, is_one, squeeze, lambda: x, x.shape[axis] == 1, ranked=b.chance(0.7))


def unsqueeze_if_lower(b, x, rank, axis):
    """Gives `x` this rank, which it has or lacks by one."""
    is_lower = b.op("Less", b.op("Size", b.op("Shape", x)), rank)
    return choose(b, is_lower, lambda: b.op("Unsqueeze", x, axes=[axis]), lambda: x, x.rank < rank, ranked=False)


def varying_rank(b, x):
    require(b.depth < 2 and b.planned)
    axis = b.pick(0, *positions(b, x))
    return unsqueeze_if_lower(b, b.op("Tanh", squeeze_if_one(b, x, axis)), x.rank, axis)


def loop_parameters(b):
    return Value(b.name("trip"), I64, ()), Value(b.name("go"), BOOL, ())


def refining_loop(b, x):
    """Applies the same layers several times."""
    require(b.depth < 1)
    trip, go = loop_parameters(b)
    state = Value(b.name("state"), x.dtype, x.shape)

    def body():
        again = go if b.chance(0.7) else b.op("Less", trip, 1)
        return [again, b.op("Add", b.op("Tanh", heavy_block(b, state)), b.pick(state, x))]

    graph, _ = b.subgraph(body, [trip, go, state])
    trips = b.constant(b.pick(0, 1, 2, 3), I64) if b.chance(0.6) else b.input(I64, [], lambda rng, _: rng.integers(4))
    return b.node("Loop", [trips, b.constant(True), x], x, body=graph)[0]


def loop_over_batch(b, x):
    require(b.depth < 1)
    trip, go = loop_parameters(b)

    def body():
        sample = b.op("Unsqueeze", b.op("Gather", x, trip), axes=[0])
        return [go, b.op("Gather", b.op("Tanh", b.family.project(b, sample, width(b, x))), 0)]

    graph, _ = b.subgraph(body, [trip, go])
    [stacked] = b.node("Loop", [b.scalar_size(x, 0), b.constant(True)], x, body=graph)
    # After no trips, the runtime makes up the shape of what it stacked. Reading a sample rules that out.
    return b.op("Sub", stacked, b.op("Gather", x, [0]))


def free_names(nodes):
    """The names that these nodes and their subgraphs read from outside."""
    read = set()
    for node in nodes:
        read.update(node.input)
        for attribute in node.attribute:
            read.update(free_names(attribute.g.node) - {value.name for value in attribute.g.input})
    return read - {"", *(name for node in nodes for name in node.output)}


def function(b, x):
    """A local function with an attribute, called once or twice."""

    def body():
        y = b.op("LeakyRelu", heavy_block(b, x))
        b.nodes[-1].attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
        return [y]

    require(b.depth < 2)
    nodes, [result] = b.nested(body)
    captured = sorted(free_names(nodes) - {x.name})
    name = b.name("Block")
    opsets = [helper.make_opsetid("", b.opset), helper.make_opsetid("local", 1)]
    b.functions.append(
        helper.make_function("local", name, [x.name, *captured], [result.name], nodes, opsets, ["slope"])
    )
    for _ in range(b.pick(1, 2)):
        [x] = b.node(name, [x], x, domain="local", slope=b.pick(0.1, 0.4))
        b.nodes[-1].input.extend(captured)
    return x


KEEPING = (
    constant_branch,
    flag_branch,
    size_branch,
    data_branch,
    varying_rank,
    refining_loop,
    loop_over_batch,
    function,
)
CHANGING = (measured_branch, resizing_branch)
