"""How long the HTML report keeps Chromium's main thread busy, at 20,000 buffers.

Usage: python bench/page.py target/release/lowtide
"""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Page, sync_playwright

LAYERS = 10_000
REPEATS = 21


def training_graph() -> str:
    """Every activation waits for the backward pass, so that half of the boxes are wide."""

    def node(op: str, operands: list[str], name: str, layer: int) -> dict[str, object]:
        return {"op": f"bench.{op}", "in": operands, "out": [name], "types": [f"f32[{1024 << layer % 5}]"]}

    forward = [node(f"Forward{n % 3}", [f"v{n}"], f"v{n + 1}", n) for n in range(LAYERS)]
    backward = [
        node("Backward", [f"v{n}", f"v{2 * LAYERS - 1 - n}"], f"v{n + 1}", n) for n in range(LAYERS, 2 * LAYERS)
    ]
    inputs = [{"name": "v0", "type": "f32[1024]"}]
    return json.dumps({"inputs": inputs, "nodes": forward + backward, "outputs": [f"v{2 * LAYERS}"]})


def measure(page: Page, url: str) -> None:
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy_seconds() -> float:
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(float(metric["value"]) for metric in metrics if metric["name"] == "TaskDuration")

    def time(name: str, action: Callable[[int], object]) -> None:
        start = busy_seconds()
        for repeat in range(REPEATS):
            action(repeat)
            end = busy_seconds()
        print(f"{name:8} {(end - start) / REPEATS * 1000:4.0f} ms")

    page.goto(url)
    print(f"{'load':8} {busy_seconds() * 1000:4.0f} ms")
    time("hover", lambda n: page.mouse.move(500 + 7 * n, 700 + n))
    time("scroll", lambda n: page.evaluate("document.querySelector('#buffers .table').scrollTop += 100"))
    time("sort", lambda n: page.evaluate("(n) => document.querySelectorAll('#buffers th button')[n % 7].click()", n))
    page.keyboard.down("Control")
    time("zoom", lambda n: page.mouse.wheel(0, -5))
    page.keyboard.up("Control")
    page.focus("input")
    time("search", lambda n: page.keyboard.press("Backspace" if n % 2 else "7"))


def main() -> None:
    command = [sys.argv[1], "opt", "-", "-p", "place", "--effort", "low", "--format", "html"]
    html = subprocess.run(command, input=training_graph().encode(), capture_output=True, check=True).stdout
    print(f"{'size':8} {len(html) / 1e6:4.1f} MB")
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "page.html")
        path.write_bytes(html)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        measure(browser.new_page(viewport={"width": 1360, "height": 1300}), path.as_uri())


if __name__ == "__main__":
    main()
