"""Writes out the repeats that a model's own checkpoints make, so that a plan starts from what eager mode does."""

from torch.fx import Node

from .. import private
from ..trace import nodes
from ..trace.joint import Joint
from .document import TURN, Description, Entry


def has_checkpoints(joint: Joint) -> bool:
    return bool(joint.tangents) and any(private.checkpoint_of(node) is not None for node in joint.calls)


def with_repeats(description: Description) -> Description:
    """Each value from within a checkpoint is computed again just before the backward pass first reads it."""
    entries = description.document["nodes"]
    turn = next(index for index, entry in enumerate(entries) if entry["op"] == TURN)
    inner = {node.name for node in description.joint.calls if _is_dropped(node)}
    repeatable = [entry for entry in entries[:turn] if entry.get("metadata", {}).get("fx") in inner]
    makers = {name: position for position, entry in enumerate(repeatable) for name in entry["out"]}
    copies: dict[str, str] = {}
    written = entries[: turn + 1]
    for entry in entries[turn + 1 :]:
        missing: set[int] = set()
        wanted = list(entry["in"])
        while wanted:
            name = wanted.pop()
            if name in makers and name not in copies and makers[name] not in missing:
                missing.add(makers[name])
                wanted += repeatable[makers[name]]["in"]
        for position in sorted(missing):
            copies.update({name: f"{name}.again" for name in repeatable[position]["out"]})
            written.append({**_renamed(repeatable[position], copies), "recomputed": True})
        written.append(_renamed(entry, copies))
    return description.with_nodes(written)


def _is_dropped(node: Node) -> bool:
    """Whether it lies in a checkpoint, and is none of that checkpoint's results."""
    checkpoint = private.checkpoint_of(node)
    if checkpoint is None or not nodes.is_pure(node):
        return False
    readers = [reader for user in node.users for reader in (user.users if nodes.is_member(user) else [user])]
    return all(private.checkpoint_of(reader) == checkpoint for reader in readers if private.is_forward(reader))


def _renamed(entry: Entry, names: dict[str, str]) -> Entry:
    lists = {key: [names.get(name, name) for name in entry.get(key, [])] for key in ("in", "out", "may_overwrite")}
    views = {names.get(view, view): names.get(source, source) for view, source in entry.get("views", {}).items()}
    return {**entry, **lists, "views": views}
