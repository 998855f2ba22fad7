"""`aclalloc report`'s page in a real browser. `make test-page` runs these."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

HERE = Path(__file__).parent
MIB = 1 << 20
MARKUP = """</script><img src=x onerror="document.title='run'"><!--&amp;{style}"""
# Second, action, pointer, MiB, stream and tag. The peak of 96 MiB lasts from second 1 to second 2.
ROWS = [
    (0, "allocate", 1, 32, 0xA, "weights"),
    (1, "allocate", 2, 64, 0xB, "cache"),
    (2, "free", 2, 64, 0xB, "cache"),
    (10, "allocate", 3, 16, 0xB, ""),
]


def aclalloc(*arguments):
    command = [os.environ["ACLALLOC_COMMAND"], *arguments]
    subprocess.run(command, check=True, env={"ACLALLOC_CONFIG": "backend=host"}, timeout=120)


def write_leak(folder, kind="log", change=""):
    subprocess.run([sys.executable, HERE / "make_leak.py", folder / "run", kind, change], check=True)
    return folder / "run"


@pytest.fixture(scope="session")
def browser():
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "install chromium, or name another build of it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a trace's report, and in the end checks that it logged nothing and loaded nothing."""
    page = browser.new_page(viewport={"width": 1200, "height": 1000}, offline=True)
    report, complaints, requests = tmp_path / "report.html", [], []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_report(trace, *options):
        aclalloc("report", trace, "-o", report, *options)
        page.goto(report.as_uri())
        return page

    yield open_report
    page.close()
    assert complaints == [] and set(requests) == {report.as_uri()}


def write_log(path, rows):
    lines = ["Thread,Time,Action,Pointer,Size,Stream,Tag"]
    for second, action, pointer, size, stream, tag in rows:
        quoted = tag.replace('"', '""')
        lines.append(f'1,10:00:{second:02}.000000,{action},{pointer:#x},{size * MIB},{stream:#x},"{quoted}"')
    path.write_text("\n".join(lines) + "\n")
    return path


def table(page, selector):
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent).filter(Boolean))"
    return page.locator(f"{selector} tr:has(td)").evaluate_all(cells)


def spot(page, share):
    """The point that lies `share` of the way along the timeline."""
    box = page.locator("#timeline .area").first.bounding_box()
    return box["x"] + share * box["width"], box["y"] + box["height"] - 5


def tip_at(page, share):
    page.mouse.move(*spot(page, share))
    return dict(table(page, "#tip"))


def test_the_figures_and_tables_are_the_traces(show, tmp_path):
    page = show(write_log(tmp_path / "log.csv", ROWS))
    expect(page.locator("#figures > div").first).to_have_text("Peak live96.00 MiBafter event 2")
    expect(page.locator("#setting")).to_contain_text("not GPU figures")
    assert table(page, "#sizes") == [[f"{size} MiB", "1", f"{size}.00 MiB"] for size in (16, 32, 64)]
    assert table(page, "#never-freed") == [
        ["32.00 MiB", "1", "33,554,432", "0xa", "weights", "line 2", "line 2"],
        ["16.00 MiB", "1", "16,777,216", "0xb", "no tag", "line 5", "line 5"],
    ]


def test_the_areas_are_drawn_to_scale_under_the_reserved_line(show, tmp_path):
    page = show(write_log(tmp_path / "log.csv", ROWS))
    boxes = page.locator("#timeline .area, #timeline .curve").evaluate_all(
        "paths => paths.map(path => path.getBBox()).map(box => [box.y, box.height])"
    )
    (top, everything), _, (_, cache), (line_top, _) = boxes
    assert everything > 200 and cache / everything == pytest.approx(64 / 96, abs=0.005)
    assert line_top <= top


def test_grouping_by_tag_or_stream_changes_the_chart_the_map_and_the_table(show, tmp_path):
    page = show(write_log(tmp_path / "log.csv", ROWS))
    legend = page.locator("#legend li")
    expect(legend).to_have_text(["cache", "weights", "no tag", "reserved in this replay"])
    assert table(page, "#groups")[0] == ["cache", "1", "64.00 MiB", "64.00 MiB", "0 B"]
    page.get_by_label("Stream", exact=True).check()
    expect(legend).to_have_text(["stream 0xb", "stream 0xa", "reserved in this replay"])
    assert table(page, "#groups")[0] == ["0xb", "2", "64.00 MiB", "64.00 MiB", "16.00 MiB"]
    assert tip_at(page, 0.9)["stream 0xb"] == "16.00 MiB"


def test_pointing_reads_either_axis_and_dragging_zooms(show, tmp_path):
    page = show(write_log(tmp_path / "log.csv", ROWS))
    live = lambda *shares: [tip_at(page, share)["live"] for share in shares]  # noqa: E731
    assert live(0.15, 0.4, 0.6, 0.9) == ["32.00 MiB", "96.00 MiB", "32.00 MiB", "48.00 MiB"]
    page.get_by_label("Time", exact=True).check()
    assert live(0.05, 0.15, 0.4, 0.9) == ["32.00 MiB", "96.00 MiB", "32.00 MiB", "32.00 MiB"]

    page.mouse.move(*spot(page, 0.19))
    page.mouse.down()
    page.mouse.move(*spot(page, 0.11))
    page.mouse.up()
    assert live(0.01, 0.99) == ["96.00 MiB", "96.00 MiB"]
    page.get_by_role("button", name="Show all").click()
    assert live(0.9) == ["32.00 MiB"]


def test_the_map_shows_the_blocks_of_the_peak_to_scale(show, tmp_path):
    page = show(write_log(tmp_path / "log.csv", ROWS))
    expect(page.locator("#map .piece")).to_have_count(2)
    width = "boxes => boxes.reduce((sum, box) => sum + box.getBBox().width, 0)"
    cache, weights = (page.locator(f"#map .band{band} rect") for band in (0, 1))
    assert cache.evaluate_all(width) / weights.evaluate_all(width) == pytest.approx(2, abs=0.01)
    cache.nth(1).hover()
    tip = dict(table(page, "#tip"))
    assert (tip["size"], tip["stream"], tip["tag"], tip["allocated"]) == (
        "64.00 MiB",
        "0xb",
        "cache",
        "line 3",
    )


def test_names_stay_text(show, tmp_path):
    name = "<b onclick=alert(1)>&lt;<!--<script>.csv"
    page = show(
        write_log(tmp_path / name, [(0, "allocate", 1, 8, 0, MARKUP[:60]), (1, "allocate", 2, 4, 0, "'=A1")])
    )
    assert page.locator("h1").text_content().endswith(name) and page.title().endswith(
        f"{name}: memory report"
    )
    assert [row[0] for row in table(page, "#groups")] == [MARKUP[:60], "=A1"]
    assert tip_at(page, 0.9)[MARKUP[:60]] == "8.00 MiB"
    assert page.locator("img, b").count() == 0


def test_a_snapshot_shows_its_recorded_bytes_and_its_notes(show, tmp_path):
    subprocess.run([sys.executable, HERE / "make_snapshot.py", tmp_path / "snapshot.pickle", "4"], check=True)
    page = show(tmp_path / "snapshot.pickle")
    expect(page.locator("#figures")).to_contain_text("Reserved as recorded84.00 MiB")
    expect(page.locator("#notes")).to_contain_text("on entry 11")
    expect(page.locator("#verdict")).to_have_text(
        "Out of memory: The program asked for 1.00 TiB and did not get it."
    )
    expect(page.locator("#grouping")).to_be_hidden()
    assert [tip_at(page, share)["reserved as recorded"] for share in (0.5, 0.95)] == [
        "84.00 MiB",
        "22.00 MiB",
    ]
    assert table(page, "#never-freed")[0][-1] == "before the history"


def test_many_streams_share_the_last_band(show, tmp_path):
    page = show(write_log(tmp_path / "log.csv", [(0, "allocate", n, n, n, "") for n in range(1, 21)]))
    assert tip_at(page, 0.99)["13 others"] == f"{sum(range(1, 14))}.00 MiB"
    assert len(table(page, "#groups")) == 20
    expect(page.locator("#axis")).to_be_hidden()


def test_one_byte_is_enough_for_a_page(show, tmp_path):
    (tmp_path / "log.csv").write_text("Action,Pointer,Size,Stream\nallocate,1,1,0\nfree,1,1,0\n")
    page = show(tmp_path / "log.csv")
    expect(page.locator("#never-freed-heading")).to_have_text("Held until teardown")
    assert table(page, "#sites") == [["blocks of up to 512 B", "1 B", "100.0%", "1"]]
    assert tip_at(page, 0.1)["live"] == "1 B"


@pytest.mark.parametrize("width", [360, 1200])
def test_the_sample_fits_the_window(show, width):
    page = show(HERE.parents[1] / "traces/bert-base-inference.csv.gz")
    page.set_viewport_size({"width": width, "height": 800})
    expect(page.locator("#figures")).to_contain_text("594.08 MiB")
    page.wait_for_function(
        "width => document.querySelector('.area').getBoundingClientRect().right < width", arg=width
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= width


LEAK, WEIGHTS, SCRATCH = (
    "/home/me/train.py:12 in main",
    "/home/me/train.py:7 in main",
    "/home/me/model.py:30 in forward",
)


def live_by_site(page):
    return {row[0].removesuffix(" kept growing"): row[1] for row in table(page, "#sites")}


def flame_shares(page):
    whole = page.locator("#flame").bounding_box()["width"]
    bars = "bars => bars.map(bar => [bar.textContent, bar.getBoundingClientRect().width])"
    return {name: round(width / whole, 2) for name, width in page.locator("#flame button").evaluate_all(bars)}


@pytest.mark.parametrize("kind", ["log", "snapshot", "pickle"])
def test_a_leak_is_named_at_the_failure_although_all_is_freed(show, tmp_path, kind):
    page = show(write_leak(tmp_path, kind))
    expect(page.locator("#verdict p")).to_have_text(
        [
            f"Out of memory: {SCRATCH} asked for 16.00 MiB and did not get it.",
            f"Kept growing: {LEAK}, to 576.00 MiB.",
        ]
    )
    expect(page.locator("#figures")).to_contain_text("Held until teardown640.00 MiB")
    assert table(page, "#sites") == [
        [f"{LEAK} kept growing", "576.00 MiB", "90.0%", "144"],
        [WEIGHTS, "64.00 MiB", "10.0%", "8"],
    ]
    assert table(page, "#growing") == [[LEAK, "0 B", "576.00 MiB", "144"]]
    mark = page.locator("#timeline .failure").bounding_box()
    assert mark["x"] + mark["width"] / 2 == pytest.approx(spot(page, 440 / 592)[0], abs=2)


def test_a_moment_is_picked_by_list_click_key_or_option(show, tmp_path):
    page = show(write_leak(tmp_path), "--at", "39")
    assert live_by_site(page) == {WEIGHTS: "64.00 MiB", LEAK: "40.00 MiB", SCRATCH: "16.00 MiB"}
    page.get_by_role("slider").press("ArrowRight")
    assert live_by_site(page) == {WEIGHTS: "64.00 MiB", LEAK: "40.00 MiB"}
    page.locator("#moment").select_option(label="The peak")
    assert live_by_site(page) == {LEAK: "572.00 MiB", WEIGHTS: "64.00 MiB", SCRATCH: "16.00 MiB"}
    for axis in ["Events", "Time"]:
        page.get_by_label(axis, exact=True).check()
        shown = tip_at(page, 0.3)["live"]
        page.mouse.click(*spot(page, 0.3))
        expect(page.locator("#moment-caption")).to_contain_text(f"{shown} in ")
        # A step is five pixels wide.
        assert live_by_site(page)[LEAK] in ("224.00 MiB", "228.00 MiB")
        page.mouse.click(*spot(page, 442 / 592))
        expect(page.locator("#moment")).to_have_value("failure:1")


def test_the_flame_graph_is_to_scale_and_widens_a_call(show, tmp_path):
    page = show(write_leak(tmp_path))
    callers = {"all live blocks": 1, "<module> (train.py:20)": 1}
    weights = ["main (train.py:7)", "to (module.py:1300)"]
    assert flame_shares(page) == callers | {"main (train.py:12)": 0.9} | dict.fromkeys(weights, 0.1)
    expect(page.locator("#flame .library")).to_have_text(weights[1:])
    page.get_by_role("button", name=weights[0]).hover()
    assert table(page, "#tip") == [[WEIGHTS], ["live", "64.00 MiB, 10.0%"]]
    page.get_by_role("button", name=weights[0]).click()
    assert flame_shares(page) == callers | dict.fromkeys(weights, 1)


def test_names_of_files_and_functions_stay_text(show, tmp_path):
    page = show(write_leak(tmp_path, change=f"SCRATCH = LEAK = [({MARKUP!r}, {MARKUP!r}, 1)]"))
    site = f"{MARKUP}:1 in {MARKUP}"
    assert site in live_by_site(page) and table(page, "#growing")[0][0] == site
    expect(page.locator("#verdict p")).to_contain_text([MARKUP[:50], site])
    page.locator("#flame .own").first.hover()
    assert table(page, "#tip")[0] == [site] and page.locator("img").count() == 0


def test_long_names_and_deep_recursion_fit_a_narrow_window(show, tmp_path):
    change = "LEAK[:1] = [('f' * 900, '/x' * 900 + '.py', 1 + n % 2) for n in range(10_000)]"
    page = show(write_leak(tmp_path, "pickle", change))
    page.set_viewport_size({"width": 360, "height": 800})
    page.wait_for_function("document.documentElement.scrollWidth <= 360")
    live = page.locator("#sites td", has_text="576.00 MiB").bounding_box()
    assert live["x"] + live["width"] < 360 and page.locator("#flame button").count() < 100
