"""How long the HTML report keeps Chromium's main thread busy, at 20,000 buffers."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from common import run_lowtide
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
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        graph, path = Path(folder, "graph.json"), Path(folder, "page.html")
        graph.write_text(training_graph())
        run_lowtide("opt", graph, "-p", "place", "--effort", "low", "--save-report", path)
        print(f"{'size':8} {path.stat().st_size / 1e6:4.1f} MB")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        measure(browser.new_page(viewport={"width": 1360, "height": 1300}), path.as_uri())


if __name__ == "__main__":
    main()
