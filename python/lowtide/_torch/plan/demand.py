"""What a graph takes without a plan, by which a budget is shared out among the pieces of a step."""

from dataclasses import dataclass

from torch.fx import Node

from ..describe.document import TURN, Description, output_names
from ..trace import nodes
from ..trace.joint import Joint
from ..trace.sizes import Sizes


@dataclass(frozen=True)
class Demand:
    peak: int
    saved: int
    """What is held between the passes only for the sake of the backward pass."""
    working: int
    """A guess at what it needs however little it saves."""

    @staticmethod
    def of(description: Description) -> "Demand":
        joint, document, sizes = description.joint, description.document, description.sizes
        bytes_of = {}
        for node in [*joint.tangents, *joint.calls]:
            for name, result in zip(output_names(node), nodes.results(node), strict=True):
                bytes_of[name] = sizes(result.nbytes) if result else 0

        entries = document["nodes"]
        owners: dict[str, str] = {}
        last_uses = {}
        for step, entry in enumerate(entries):
            for view, source in entry.get("views", {}).items():
                owners[view] = owners.get(source, source)
            for name in entry["in"] + entry["out"]:
                last_uses[owners.get(name, name)] = step
        for name in document["outputs"]:
            last_uses[owners.get(name, name)] = len(entries)

        live = peak = saved = 0
        freed = [0] * (len(entries) + 1)
        for step, entry in enumerate(entries):
            for name in entry["out"]:
                if name not in owners:
                    live += bytes_of.get(name, 0)
                    freed[last_uses[name]] += bytes_of.get(name, 0)
            peak = max(peak, live + entry.get("workspace", 0))
            if entry["op"] == TURN:
                saved = max(live + description.spare - description.passing, 0)
            live -= freed[step]
        gradients = sum(sizes(nodes.layout(node).nbytes) for node in joint.gradients if isinstance(node, Node))
        working = description.passing + gradients + 2 * largest_step(joint, sizes)
        return Demand(peak + description.spare, saved, working)


def largest_step(joint: Joint, sizes: Sizes) -> int:
    """The most bytes that one kernel reads and writes."""
    kernels = [node for node in joint.calls if not nodes.is_view(node)]
    return max((sum(sizes(item.nbytes) for item in nodes.tensors(node) if item) for node in kernels), default=0)
