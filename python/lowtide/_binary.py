"""Finds the `lowtide` binary and runs it."""

import importlib.metadata
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress

StrPath = str | os.PathLike[str]

# Keywords that read better in the plural than the flag that they repeat.
_FLAGS = {"dims": "dim", "plugins": "plugin"}


class LowtideError(Exception):
    """Bad input, or a request that cannot be met."""


def find() -> str:
    """$LOWTIDE_BIN, or else the binary that was installed with this package, or else the one on the PATH."""
    if chosen := os.environ.get("LOWTIDE_BIN"):
        return chosen
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("lowtide") or []:
            if file.name in ("lowtide", "lowtide.exe"):
                return str(file.locate())
    if found := shutil.which("lowtide"):
        return found
    raise LowtideError("the lowtide binary is not installed: install the package with pip, or set LOWTIDE_BIN")


def _flags(options: Mapping[str, object]) -> Iterator[str]:
    """Spells keywords as flags. A list or a dict repeats its flag, and None or False leaves it out."""
    for name, value in options.items():
        flag = "--" + _FLAGS.get(name, name).replace("_", "-")
        if isinstance(value, Mapping):
            yield from (f"{flag}={key}={item}" for key, item in value.items())
        elif isinstance(value, list | tuple):
            yield from (f"{flag}={item}" for item in value)
        elif value is True:
            yield flag
        elif value is not None and value is not False:
            yield f"{flag}={int(value) if isinstance(value, float) and value.is_integer() else value}"


def extended(options: Mapping[str, object], name: str, *values: object) -> dict[str, object]:
    """The options, with more values for a flag that repeats."""
    given = options.get(name) or []
    return {**options, name: [*(given if isinstance(given, list | tuple) else [given]), *values]}


def run(command: str, path: StrPath, options: Mapping[str, object], binary: StrPath | None) -> tuple[str, str]:
    """Standard output and standard error of a command that ran to its end, even if a check said no."""
    program = os.fspath(binary or find())
    arguments = [program, command, *_flags(options), "--", os.fspath(path)]
    try:
        done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", check=False)
    except OSError as error:
        raise LowtideError(f"cannot run {program}: {error.strerror}") from None
    if done.returncode not in (0, 1) or not done.stdout:
        complaint = done.stderr.strip().removeprefix("error: ")
        raise LowtideError(complaint or f"{program} gave no report, and ended with status {done.returncode}")
    return done.stdout, done.stderr
