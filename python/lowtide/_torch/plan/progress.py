"""Says on standard error what a long compile is doing."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Seconds before the first line, and between lines.
PATIENCE = 10.0


@contextmanager
def showing(activity: str, is_wanted: bool) -> Iterator[None]:
    start, done = time.monotonic(), threading.Event()

    def tell() -> None:
        while not done.wait(PATIENCE):
            print(f"lowtide: {activity} ({time.monotonic() - start:.0f} s)", file=sys.stderr, flush=True)

    if is_wanted:
        threading.Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        done.set()
