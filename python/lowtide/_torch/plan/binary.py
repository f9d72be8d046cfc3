"""Runs the binary, or finds on disk what it answered before."""

import functools
import gzip
import hashlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ... import _binary, _commands
from ..._binary import StrPath
from ..._commands import Report

HUNDRED_PERCENT = 10**12

# Beyond this, the plans that were used longest ago are deleted.
_CACHE_BYTES = 256 << 20

# With these, a run depends on more than its arguments or does more than answer.
_UNCACHED_FLAGS = {"plugin", "plugins", "profile", "save_report", "time_limit"}
_DEBUGGING_FLAGS = {"print_after", "print_changed", "time_passes"}

Document = dict[str, Any]


def read_budget(size: object, flags: Mapping[str, Any], program: StrPath | None) -> int | None:
    """A size as the binary reads it; a percentage is of `HUNDRED_PERCENT`. This also finds a bad flag early."""
    return _read_budget(json.dumps({**flags, "budget": size}, default=str), os.fspath(program) if program else None)


@functools.lru_cache(64)
def _read_budget(flags: str, program: str | None) -> int | None:
    empty = {"inputs": [{"name": "x", "type": f"u8[{HUNDRED_PERCENT}]"}], "nodes": [], "outputs": ["x"]}
    report, _ = optimize(empty, {"target": "torch", **json.loads(flags)}, program, None)
    return (report.data.get("budget") or {}).get("bytes")


def optimize(
    document: Document, flags: Mapping[str, Any], program: StrPath | None, cache: Path | None
) -> tuple[Report, Document]:
    """The report and the planned graph."""

    def ask(given: Path) -> Document:
        output = given.with_name("planned.json")
        report = _commands.run("opt", given, {"no_advice": True, **flags, "output": output}, program)
        return {"report": asdict(report), "planned": json.loads(output.read_bytes())}

    answer = _answer(ask, document, flags, program, cache)
    return Report(**answer["report"]), answer["planned"]


def timeline(document: Document, program: StrPath | None, cache: Path | None) -> list[int]:
    """The live bytes at each node of a graph as it is."""
    flags = {"target": "torch", "analysis": "timeline", "format": "json"}

    def ask(given: Path) -> Document:
        return json.loads(_binary.run("report", given, flags, program)[0])

    return _answer(ask, document, flags, program, cache)["timeline"]["live"]


def _answer(
    ask: Callable[[Path], Document],
    document: Document,
    flags: Mapping[str, Any],
    program: StrPath | None,
    cache: Path | None,
) -> Document:
    """What `ask` gives for the document's file, now or in an earlier run."""
    text = json.dumps(document)
    path = cache and _cache_path(cache, text, flags, program)
    if path and (stored := _load(path)):
        return stored
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder, "step.json")
        given.write_text(text, "utf-8")
        answer = ask(given)
    if path:
        # A cache that cannot be written only costs time.
        with suppress(OSError):
            _store(path, answer)
    return answer


def _cache_path(cache: Path, text: str, flags: Mapping[str, Any], program: StrPath | None) -> Path | None:
    found = shutil.which(program or _binary.find())
    if not found or any(flags.get(name) for name in _UNCACHED_FLAGS | _DEBUGGING_FLAGS):
        return None
    build = Path(found).stat()
    key = json.dumps([found, build.st_size, build.st_mtime_ns, flags], sort_keys=True, default=str) + text
    return cache / f"{hashlib.sha256(key.encode()).hexdigest()}.plan"


def _load(path: Path) -> Document | None:
    try:
        answer = json.loads(gzip.decompress(path.read_bytes()))
    except (OSError, EOFError, zlib.error, ValueError):
        return None
    with suppress(OSError):
        path.touch()
    return answer


def _store(path: Path, answer: Document) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Other ranks may be reading the same plan.
    draft = path.with_suffix(f".{os.getpid()}.plan")
    draft.write_bytes(gzip.compress(json.dumps(answer).encode(), 1))
    draft.replace(path)
    total = 0
    for other in sorted(path.parent.glob("*.plan"), key=lambda item: -item.stat().st_mtime):
        total += other.stat().st_size
        if total > _CACHE_BYTES:
            other.unlink()
