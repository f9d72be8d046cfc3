"""What a graph takes without a plan, by which a budget is shared out among the pieces of a step."""

from dataclasses import dataclass

from torch.fx import Node

from ..describe.document import TURN, Description
from ..options import Options
from ..trace import nodes
from ..trace.joint import Joint
from ..trace.sizes import Sizes
from . import binary


@dataclass(frozen=True)
class Demand:
    peak: int
    saved: int
    """What is held between the passes only for the sake of the backward pass."""
    working: int
    """A guess at what it needs however little it saves."""

    @staticmethod
    def of(description: Description, options: Options) -> "Demand":
        joint, document, sizes = description.joint, description.document, description.sizes
        live = binary.timeline(document, options.binary, options.cache)
        step, turn = next((step, entry) for step, entry in enumerate(document["nodes"]) if entry["op"] == TURN)
        saved = max(live[step] - turn["workspace"] - description.passing, 0)
        gradients = sum(sizes(nodes.layout(node).nbytes) for node in joint.gradients if isinstance(node, Node))
        working = description.passing + gradients + 2 * largest_step(joint, sizes)
        return Demand(max(live), saved, working)


def largest_step(joint: Joint, sizes: Sizes) -> int:
    """The most bytes that one kernel reads and writes."""
    kernels = [node for node in joint.calls if not nodes.is_view(node)]
    return max((sum(sizes(item.nbytes) for item in nodes.tensors(node) if item) for node in kernels), default=0)
