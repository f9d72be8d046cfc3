"""The page of `--format html`, in Chromium."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

EXAMPLES = Path(__file__).parents[2] / "examples"
ROWS = "#buffers tbody tr:not(.gap)"
PLOT_MARGINS = (68, 10)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "these tests need Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, lowtide, tmp_path):
    """Opens a command's page. The test fails if the page then logs an error or asks for anything."""
    context = browser.new_context(viewport={"width": 1280, "height": 1400}, offline=True, has_touch=True)
    complaints = []

    def open_page(*args, scheme="light", status=0):
        path = tmp_path / "page.html"
        path.write_text(lowtide(*args, "--format", "html", status=status).stdout, encoding="utf-8")
        page = context.new_page()
        page.emulate_media(color_scheme=scheme)
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert complaints == []


@pytest.fixture
def graph_file(tmp_path):
    def write(nodes, first="x", **fields):
        graph = {"inputs": [{"name": first, "type": "f32[256]"}], "nodes": nodes, **fields}
        graph["outputs"] = nodes[-1]["out"] if nodes else [first]
        path = tmp_path / "graph.json"
        path.write_text(json.dumps(graph))
        return path

    return write


@pytest.fixture
def three_steps(graph_file):
    """`wide` fills most of the arena at the middle step."""
    return graph_file(
        [
            node("Shrink", ["x"], "small", 16),
            node("Grow", ["small"], "wide", 4096),
            node("Shrink", ["wide"], "y", 32),
        ]
    )


@pytest.fixture
def unet(show):
    """A plan with layers and with two chunked regions, which the target has turned into loops."""
    return show("opt", EXAMPLES / "unet.onnx", "--target", "onnxruntime", "--max-overhead", "30%")


@pytest.fixture
def unet_figures(lowtide):
    flags = ("--target", "onnxruntime", "--max-overhead", "30%", "--format", "json")
    return json.loads(lowtide("opt", EXAMPLES / "unet.onnx", *flags).stdout)


def tab_to(page, selector):
    """Presses Tab until the focus is on such an element."""
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"Tab does not reach {selector}")


def node(op, operands, name, width):
    return {"op": f"test.{op}", "in": operands, "out": [name], "types": [f"f32[{width}]"]}


def names(page):
    return page.locator(f"{ROWS} td.name").all_inner_texts()


def point(page, plot, across, down=0.5):
    """A place on a plot, as shares of its width and height."""
    page.evaluate("new Promise(requestAnimationFrame)")
    box, (left, right) = page.locator(f".plot.{plot}").bounding_box(), PLOT_MARGINS
    return box["x"] + left + across * (box["width"] - left - right), box["y"] + down * box["height"]


def ink(page, plot, layer):
    """The number of pixels that are drawn on, and a digest of them."""
    return (
        page.locator(f".plot.{plot} canvas")
        .nth(layer)
        .evaluate("""async (canvas) => {
        await new Promise(requestAnimationFrame);
        const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
        copy.drawImage(canvas, 0, 0);
        const pixels = new Uint32Array(copy.getImageData(0, 0, canvas.width, canvas.height).data.buffer);
        return [pixels.filter(Boolean).length, pixels.reduce((sum, pixel) => (sum * 31 + pixel) | 0, 0)];
    }""")
    )


def test_a_plan_shows_its_figures_plots_and_passes(show, lowtide):
    command = ("opt", EXAMPLES / "gpt2-train.ron", "--budget", "50%")
    report = json.loads(lowtide(*command, "--format", "json").stdout)
    page = show(*command)
    expect(page.locator(".card").first).to_contain_text(f"{report['after']['peak_memory_usage'] / 2**30:.2f} GiB")
    expect(page.locator(".card", has_text="budget")).to_contain_text("met")
    expect(page.locator(".panel", has_text="Change per pass")).to_contain_text("recompute")
    assert min(ink(page, "timeline", 0)[0], ink(page, "arena", 0)[0]) > 50_000

    page.get_by_role("button", name="Live at the peak").click()
    for plan in ["after", "before"]:
        page.get_by_role("button", name=plan, exact=True).click()
        count, peak = len(report[plan]["live_at_peak"]), report[plan]["peak_memory_usage"] / 2**30
        assert page.get_by_role("status").inner_text().startswith(f"{count} of ")
        expect(page.get_by_role("status")).to_contain_text(f"{peak:.2f} GiB")


def test_the_table_sorts_and_searches(show, three_steps):
    page = show("opt", three_steps)
    assert names(page) == ["wide", "x", "y", "small"]
    page.get_by_role("button", name="size").click()
    assert names(page) == ["small", "y", "x", "wide"]
    page.get_by_role("button", name="name").click()
    assert names(page) == ["small", "wide", "x", "y"]
    page.get_by_role("searchbox").fill("SHRINK")
    assert names(page) == ["small", "y"]
    page.get_by_role("searchbox").fill("shrink [32]")
    assert names(page) == ["y"]
    page.get_by_role("searchbox").fill("nothing")
    expect(page.get_by_role("status")).to_contain_text("0 of 4 buffers")


def test_the_table_and_the_plots_point_at_the_same_things(show, three_steps):
    page = show("opt", three_steps)
    assert ink(page, "timeline", 1)[0] == ink(page, "arena", 1)[0] == 0
    page.locator(ROWS, has_text="test.Grow").hover()
    assert ink(page, "timeline", 1)[0] > 0 and ink(page, "arena", 1)[0] > 0

    page.mouse.click(*point(page, "arena", 0.5))
    expect(page.locator("#tooltip strong")).to_have_text("wide")
    expect(page.locator("tr.selected td.name")).to_have_text("wide")
    page.locator("#buffers .table").press("ArrowDown")
    expect(page.locator("tr.selected td.name")).to_have_text("x")

    page.mouse.click(*point(page, "timeline", 0.1))
    assert names(page) == ["x", "small"]
    page.keyboard.press("Escape")
    assert len(names(page)) == 4
    expect(page.locator("tr.selected")).to_have_count(0)


def test_dragging_zooms_both_plots(show, three_steps):
    page = show("opt", three_steps)
    whole = ink(page, "arena", 0)
    page.mouse.move(*point(page, "timeline", 0.34))
    page.mouse.down()
    page.mouse.move(*point(page, "timeline", 0.99))
    page.mouse.up()
    page.mouse.move(*point(page, "arena", 0.05))
    expect(page.locator("#tooltip strong")).to_have_text("wide")
    page.get_by_role("button", name="Reset zoom").click()
    assert ink(page, "arena", 0) == whole


def test_the_theme_follows_the_system_and_the_button(show, three_steps):
    def look(page):
        return page.evaluate("getComputedStyle(document.body).backgroundColor"), ink(page, "arena", 0)

    light, dark = (show("opt", three_steps, scheme=scheme) for scheme in ["light", "dark"])
    assert all(one != other for one, other in zip(look(light), look(dark), strict=True))
    dark.locator("#theme").click()
    assert look(dark) == look(light)


def test_a_report_without_an_arena_shows_lifetimes(show, three_steps):
    page = show("report", three_steps)
    expect(page.get_by_role("heading", name="Lifetimes")).to_be_visible()
    expect(page.get_by_role("button", name="offset")).to_have_count(0)
    page.mouse.move(*point(page, "arena", 0.5))
    expect(page.locator("#tooltip strong")).to_have_text("wide")


def test_a_missed_budget_and_a_graph_without_nodes(show, graph_file):
    page = show("opt", graph_file([]), "--budget", "1", status=1)
    expect(page.locator(".card", has_text="budget")).to_contain_text("missed")
    expect(page.get_by_role("heading", name="What stands in the way")).to_be_visible()
    page.mouse.click(*point(page, "timeline", 0.5))
    assert names(page) == ["x"]


def test_a_sweep_plots_and_lists_its_plans(show, lowtide):
    command = ("sweep", EXAMPLES / "gpt2-train.ron", "--points", "4", "--effort", "low")
    flags = [plan["flags"] for plan in json.loads(lowtide(*command, "--format", "json").stdout)["points"]]
    page = show(*command)
    assert len(flags) == 4 and page.locator("td.name").all_inner_texts() == flags
    assert ink(page, "arena", 0)[0] > 1000
    for across, expected in [(0.01, flags[-1]), (0.99, flags[0])]:
        page.mouse.move(*point(page, "arena", across))
        expect(page.locator("#tooltip strong")).to_have_text(expected)


def test_names_stay_text(show, graph_file):
    name = "</script></noscript></title><!--<img src=x>&amp;\"'{title}"
    page = show("opt", graph_file([node(name, ["x"], name, 4096)], name=name))
    page.mouse.move(*point(page, "arena", 0.5))
    for place in ["h1", "#tooltip strong", f"{ROWS} td.name"]:
        expect(page.locator(place).first).to_have_text(name)
    expect(page.locator("img")).to_have_count(0)


def test_twenty_thousand_buffers_take_few_elements(show, graph_file):
    forward = [node("Forward", [f"a{n}"], f"a{n + 1}", 256 + n % 7) for n in range(10_000)]
    backward = [node("Backward", [f"g{n}" if n else "a10000", f"a{9999 - n}"], f"g{n + 1}", 1) for n in range(10_000)]
    page = show("opt", graph_file(forward + backward, first="a0"), "-p", "place", "--effort", "low")
    expect(page.get_by_role("status")).to_contain_text("20,001 buffers")
    page.locator("#buffers .table").evaluate("(table) => (table.scrollTop = table.scrollHeight)")
    expect(page.locator(ROWS).last).to_contain_text("g10000")
    assert page.locator("*").count() < 1000

    page.mouse.click(*point(page, "arena", 0.5))
    expect(page.locator("tr.selected")).to_be_in_viewport()
    expect(page.locator("tr.selected td.name")).to_have_text(page.locator("#tooltip strong").inner_text())
    page.get_by_role("searchbox").fill("a9876")
    assert names(page) == ["a9876"]


@pytest.mark.parametrize("by", ["mouse", "keyboard"])
def test_the_largest_layer_and_the_inside_of_the_largest_region_are_found(unet, unet_figures, by):
    after = unet_figures["after"]
    tops = Counter()
    for scope, size in after["memory_by_scope"].items():
        tops[scope.split(".")[0]] += size * (scope[0] != "(")
    expect(unet.locator("#verdict")).to_contain_text("unet.onnx needs")
    expect(unet.locator("#layers .caption code").first).to_contain_text(tops.most_common(1)[0][0])

    layer, region = (unet.locator(f"{panel} details").first for panel in ["#layers", "#regions"])
    expect(layer.locator("div.share").first).to_be_visible()
    if by == "mouse":
        layer.locator("summary").first.click()
        region.locator("summary").click()
    else:
        tab_to(unet, "#layers summary")
        unet.keyboard.press("ArrowDown")
        unet.keyboard.press("Home")
        unet.keyboard.press("ArrowLeft")
        tab_to(unet, "#regions summary")
        unet.keyboard.press("Enter")
    expect(layer.locator("div.share").first).to_be_hidden()

    largest = max(after["regions"], key=lambda region: region["bytes"])
    expect(region.locator("summary")).to_contain_text(largest["name"])
    expect(region.locator("summary")).to_contain_text(f"in {largest['pieces']} pieces along {largest['axis']}")
    expect(region.locator("td.op", has_text="Conv").first).to_be_visible()
    if by == "mouse":
        region.get_by_role("button", name="Show its memory over time").click()
    else:
        unet.keyboard.press("Tab")
        unet.keyboard.press("Enter")
    expect(unet.get_by_role("heading", name=f"Inside {largest['name']}")).to_be_in_viewport()
    assert any("Conv" in name for name in names(unet))
    unet.get_by_role("button", name="Leave the region").press("Enter")
    assert largest["name"] in names(unet)


def test_a_search_finds_layers_within_regions_too(unet, unet_figures):
    expect(unet).to_have_title("unet.onnx · lowtide")
    unet.get_by_role("searchbox").fill("merge.3")
    assert set(names(unet)) & {region["name"] for region in unet_figures["after"]["regions"]}
    unet.get_by_role("button", name="before", exact=True).click()
    layers = unet.locator(f"{ROWS} td.layer").all_inner_texts()
    assert layers and all(layer.startswith("merge.3") for layer in layers)


def test_the_keyboard_picks_steps_and_buffers_and_zooms(show, three_steps):
    page = show("opt", three_steps)
    whole = ink(page, "arena", 0)
    tab_to(page, ".plot.timeline")
    page.keyboard.press("Home")
    expect(page.locator("#tooltip strong")).to_have_text("small")
    page.keyboard.press("Enter")
    assert names(page) == ["x", "small"]
    page.keyboard.press("Escape")
    page.keyboard.press("+")
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    assert ink(page, "arena", 0) != whole
    page.keyboard.press("0")
    assert ink(page, "arena", 0) == whole

    tab_to(page, ".plot.arena")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("Enter")
    expect(page.locator("tr.selected td.name")).to_have_text(page.locator("#tooltip strong").inner_text())


def test_the_keyboard_walks_a_long_table_and_reads_whole_names(show, graph_file):
    stem = "a/very/long/path/" * 12
    page = show(
        "report", graph_file([node("Op", [f"{stem}{n}"], f"{stem}{n + 1}", 255 - n) for n in range(99)], f"{stem}0")
    )
    tab_to(page, "#buffers .table")
    for key, last in [("End", 99), ("ArrowDown", 99), ("ArrowUp", 98), ("Home", 0), ("PageDown", 12)]:
        page.keyboard.press(key)
        expect(page.locator("#buffers .details strong")).to_have_text(f"{stem}{last}")
        expect(page.locator("tr.selected")).to_be_visible()

    # The end of a name is what is in view.
    cell, text = (page.locator(f"tr.selected td.name{inner}").bounding_box() for inner in ["", " bdi"])
    assert text["x"] < cell["x"] < text["x"] + text["width"] <= cell["x"] + cell["width"]


def test_a_narrow_window_shows_names_with_their_sizes(unet):
    unet.set_viewport_size({"width": 420, "height": 800})
    unet.locator("#regions summary").first.click()
    assert unet.evaluate("document.documentElement.scrollWidth") == 420
    for row, parts in [(ROWS, ["td.name", "td.figure"]), ("#layers .share", [".name", ".bytes"])]:
        unet.locator(row).first.scroll_into_view_if_needed()
        for part in parts:
            expect(unet.locator(row).first.locator(part).first).to_be_in_viewport(ratio=0.9)


def test_fingers_tap_and_pinch(show, graph_file):
    page = show("opt", graph_file([node("Op", [f"v{n}"], f"v{n + 1}", 256) for n in range(40)], "v0"))
    page.touchscreen.tap(*point(page, "timeline", 0.51))
    expect(page.locator("#tooltip strong")).to_be_visible()
    expect(page.locator("#tooltip strong")).to_have_text("v21")

    session = page.context.new_cdp_session(page)

    def pinch(start, end):
        for kind, gap in [("touchStart", start), ("touchMove", (start + end) / 2), ("touchMove", end)]:
            places = [point(page, "timeline", 0.5 + side * gap) for side in (-1, 1)]
            fingers = [{"x": x, "y": y, "id": index} for index, (x, y) in enumerate(places)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    reset = page.get_by_role("button", name="Reset zoom")
    pinch(0.3, 0.1)
    expect(reset).to_be_hidden()
    pinch(0.1, 0.3)
    expect(reset).to_be_visible()
    pinch(0.4, 0.05)
    expect(reset).to_be_hidden()


def test_switching_plans_keeps_the_pin_the_zoom_and_the_sort(show):
    page = show("opt", EXAMPLES / "tour.ron")
    page.get_by_role("button", name="Live at the peak").click()
    page.locator("#buffers").get_by_role("button", name="name").click()
    page.locator(".plot.timeline").press("+")
    page.get_by_role("button", name="before", exact=True).click()
    expect(page.get_by_role("button", name="Live at the peak")).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_role("button", name="Reset zoom")).to_be_visible()
    expect(page.locator("#buffers th[aria-sort]")).to_have_text("name")
    expect(page.get_by_role("status")).to_contain_text("13 MiB in all")


def test_a_small_plan_fills_the_plot_and_the_dot_of_the_other_answers_for_that_one(show, lowtide):
    before = json.loads(lowtide("report", EXAMPLES / "tour.ron", "--format", "json").stdout)["before"]
    page = show("opt", EXAMPLES / "tour.ron")
    across = (before["timeline"].index(before["peak_memory_usage"]) + 0.5) / before["nodes"]
    # The peak before is ten times as high, so its dot is at the top edge.
    page.mouse.move(*point(page, "timeline", across, down=0.03))
    expect(page.locator("#tooltip strong")).to_have_text(before["peak_node"])
    expect(page.locator("#tooltip dd").first).to_have_text("before")
    page.mouse.click(*point(page, "timeline", across, down=0.03))
    expect(page.get_by_role("button", name="before", exact=True)).to_have_attribute("aria-pressed", "true")


def test_a_search_finds_what_is_recomputed_in_place(show, graph_file):
    again = {**node("Again", ["x"], "y", 256), "recomputed": True, "overwrites": {"y": "x"}}
    page = show("report", graph_file([again]))
    page.get_by_role("searchbox").fill("recomputed")
    assert names(page) == ["x"]


def test_a_sweep_has_shares_and_zooms_and_copies_by_keyboard(show):
    page = show("sweep", EXAMPLES / "tour.ron", "--points", "3", "--effort", "low")
    expect(page.locator("tbody td").nth(1)).to_contain_text("%")
    tab_to(page, ".plot")
    page.keyboard.press("End")
    flags = page.locator("#tooltip strong").inner_text()
    page.keyboard.press("+")
    page.get_by_role("button", name="Reset zoom").press("Enter")
    tab_to(page, "td button")
    page.keyboard.press("Enter")
    page.evaluate("document.body.appendChild(document.createElement('textarea')).focus()")
    page.keyboard.press("Control+V")
    expect(page.locator("textarea")).to_have_value(flags)


def test_a_run_gives_one_figure_for_what_is_live_at_a_layer(show):
    page = show("run", EXAMPLES / "tour.ron", "--dim", "batch=64")
    table = page.locator(".panel", has_text="Slowest layers")
    column = table.locator("th").all_inner_texts().index("live")
    rows = [row.locator("td").all_inner_texts() for row in table.locator("tbody tr:not(.gap)").all()]
    page.locator(".plot.timeline").press("p")
    live = {row[0]: row[column] for row in rows}[page.locator("#tooltip strong").inner_text()]
    expect(page.locator("#tooltip dd").last).to_contain_text(f"{live} in")
