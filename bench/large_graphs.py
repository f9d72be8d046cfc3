"""Graphs of any size, for measuring how planning time grows. Each family stresses something else."""

import argparse
import json
import random
import sys
from collections.abc import Callable
from typing import Any

Graph = dict[str, Any]
Family = Callable[[int], Graph]


class Builder:
    """Collects nodes. Those of custom ops are pure, and have their sizes in KiB."""

    def __init__(self) -> None:
        self.nodes: list[Graph] = []

    def standard(self, op: str, *operands: str) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append({"op": op, "in": operands, "out": [name]})
        return name

    def custom(self, operands: list[str], size: int, cost: int, *, in_place: bool = False) -> str:
        name = self.standard(f"bench.Op{len(self.nodes)}", *operands)
        overwritable = operands[:1] if in_place else []
        self.nodes[-1] |= {"types": [f"u8[{size * 1024}]"], "pure": True, "cost": cost, "may_overwrite": overwritable}
        return name

    def graph(self, outputs: list[str], input_type: str = "u8[65536]") -> Graph:
        return {"inputs": [{"name": "x", "type": input_type}], "nodes": self.nodes, "outputs": outputs}


def transformer(nodes: int) -> Graph:
    """A training step of residual blocks, with a gradient for each weight."""
    build, stream, saved, outputs = Builder(), "x", [], []
    for block in range(nodes // 12):
        width = 192 if block % 2 else 256
        normed = build.custom([stream], 64, 6)
        hidden = build.custom([normed], width, 100)
        active = build.custom([hidden], width, 25, in_place=True)
        projected = build.custom([active], 64, 85)
        saved.append((stream, normed, hidden, active, width))
        stream = build.custom([projected, stream], 64, 6, in_place=True)
    gradient = build.custom([stream], 64, 6)
    for stream, normed, hidden, active, width in reversed(saved):
        inner = build.custom([gradient], width, 100)
        outputs.append(build.custom([gradient, active], 4, 80))
        inner = build.custom([inner, hidden], width, 25, in_place=True)
        outer = build.custom([inner], 64, 85)
        outputs.append(build.custom([inner, normed], 4, 80))
        outer = build.custom([outer, stream], 64, 6)
        gradient = build.custom([outer, gradient], 64, 6, in_place=True)
    return build.graph([*outputs, gradient])


def chain(nodes: int) -> Graph:
    """A training step of one chain of standard element-wise ops, which `fuse` works on too."""
    build, layers = Builder(), ["x"]
    for layer in range(nodes // 2):
        layers.append(build.standard(["Tanh", "Softmax", "Sigmoid"][layer % 3], layers[-1]))
    gradient = layers.pop()
    for layer_output in reversed(layers):
        gradient = build.standard("Mul", gradient, layer_output)
    return build.graph([gradient], "f32[16, 64]")


def layered(nodes: int) -> Graph:
    """Random edges between nearby nodes, and a few that reach far back."""
    build, dice, values = Builder(), random.Random(1), ["x"]
    unread = {"x": 0}
    for step in range(nodes - 1):
        reaches = [40, 40, 2000 if dice.random() < 0.1 else 40]
        overdue = {name for name, born in unread.items() if born < step - 40}
        operands = sorted({dice.choice(values[-reach:]) for reach in reaches} | overdue)
        values.append(build.custom(operands, dice.randint(1, 64), dice.randint(1, 100)))
        unread = {name: born for name, born in unread.items() if name not in operands} | {values[-1]: step}
    return build.graph([build.custom(list(unread), 1, 1)])


def branches(nodes: int) -> Graph:
    """Short branches from one input, given breadth first, and one node that joins them all."""
    build, ends = Builder(), ["x"] * (nodes // 4)
    for size in [64, 128, 32, 1]:
        ends = [build.custom([end], size + branch % 3, 10) for branch, end in enumerate(ends)]
    return build.graph([build.custom(ends, 1, 1)])


def line(nodes: int) -> Graph:
    """Each node reads the one before."""
    build, value = Builder(), "x"
    for step in range(nodes):
        value = build.standard(["Tanh", "Softmax", "Sigmoid"][step % 3], value)
    return build.graph([value], "f32[16, 64]")


def fan(nodes: int) -> Graph:
    """Every node reads the input and a weight of its own, and the last one joins them all."""
    build, weights = Builder(), [f"w{step}" for step in range(nodes - 1)]
    whole = build.standard("Concat", *[build.standard("Mul", "x", weight) for weight in weights])
    build.nodes[-1]["attrs"] = {"axis": 0}
    return build.graph([whole], "f32[16, 64]") | {"weights": [{"name": name, "type": "f32[64]"} for name in weights]}


def twins(nodes: int) -> Graph:
    """A fan of nodes that all compute the same."""
    build = Builder()
    return build.graph([build.standard("Sum", *[build.standard("Relu", "x") for _ in range(nodes - 1)])], "f32[16, 64]")


def views(nodes: int) -> Graph:
    """Views of views, standard and declared, of a value that is computed."""
    build = Builder()
    value = build.standard("Relu", "x")
    for step in range(nodes - 1):
        source = value
        if step < nodes // 2:
            value = build.standard("Flatten", source)
            build.nodes[-1]["attrs"] = {"axis": step % 2 * 2}
        else:
            value = build.custom([source], 4, 0)
            build.nodes[-1]["views"] = {value: source}
    return build.graph([value], "f32[16, 64]")


WITH_A_BUDGET: list[Family] = [transformer, chain, layered, branches]
EXTREMES: list[Family] = [line, fan, twins, views]

if __name__ == "__main__":
    families = {family.__name__: family for family in WITH_A_BUDGET + EXTREMES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=families)
    parser.add_argument("nodes", type=int)
    args = parser.parse_args()
    sys.stdout.write(json.dumps(families[args.family](args.nodes)))
