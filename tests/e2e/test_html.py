"""The HTML report, driven in headless Chromium. Its figures must be the JSON report's."""

import collections
import itertools
import json
import re

import pytest

import browser
import harness
import viewing
from bench.suite import week
from findings import child_files
from harness import MIB

MARKUP = "</script><img src=x onerror=console.error(1)><!--{{data}};"
PLOT_LEFT, PLOT_RIGHT = 72, 8


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as instance:
        yield instance


@pytest.fixture
def view(chromium, tmp_path):
    """`with view(run, *flags) as page` opens the run's report."""

    def open_report(run, *flags, **options):
        harness.memtrace("report", run.out, "--html", tmp_path / "report.html", *flags)
        return browser.opened(chromium, tmp_path / "report.html", **options)

    return open_report


def figure(page, selector):
    return int(page.get_attribute(selector, "data-bytes"))


def alive(page):
    return figure(page, "#moment h2 [data-bytes]")


def table(page, name):
    """The rows of a table: a cell is its exact bytes if it has them, and else its text."""
    more = page.locator(f"table[aria-label={name}] + button")
    while more.is_visible():
        more.click()
    return page.eval_on_selector_all(
        f"table[aria-label={name}] tr.row",
        """rows => rows.map(row => [...row.cells].map(cell => {
             const bytes = cell.querySelector('[data-bytes]');
             return bytes ? Number(bytes.dataset.bytes) : cell.textContent;
           }))""",
    )


def assert_sites_equal(page, peak_sites):
    def label(site):
        return f"{site['file']}:{site['line']}"

    shown = collections.Counter(
        (row[4].split(" via ")[0], row[0], int(row[2].replace(",", ""))) for row in table(page, "Sites")
    )
    assert shown == collections.Counter((label(entry["site"]), entry["bytes"], entry["count"]) for entry in peak_sites)


def span(page):
    browser.settle(page)
    return float(page.get_attribute(".plot", "data-to")) - float(page.get_attribute(".plot", "data-from"))


def painted_tops(page):
    """For each pixel column of the timeline, how many pixels are painted in a band's colour."""
    browser.settle(page)
    return page.evaluate("""() => {
      const canvas = document.querySelector('.plot');
      const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
      copy.drawImage(canvas, 0, 0);
      const {data} = copy.getImageData(0, 0, canvas.width, canvas.height);
      const style = getComputedStyle(canvas);
      const colour = name => parseInt(style.getPropertyValue(`--series-${name}`).slice(1), 16);
      const colours = new Set([0, 1, 2, 3, 4, 5, 6, 'rest'].map(colour));
      const counts = Array(canvas.width).fill(0);
      for (let i = 0; i < data.length; i += 4) {
        const painted = data[i] << 16 | data[i + 1] << 8 | data[i + 2];
        if (data[i + 3] === 255 && colours.has(painted)) counts[i / 4 % canvas.width]++;
      }
      return counts;
    }""")


def click_plot(page, x, y=150):
    page.click(".plot", position={"x": x, "y": y})


def click_peak_flag(page):
    """Finds the flag by its paint, as a reader does."""
    browser.settle(page)
    x = page.evaluate("""() => {
      const canvas = document.querySelector('.plot');
      const copy = new OffscreenCanvas(canvas.width, 2).getContext('2d');
      copy.drawImage(canvas, 0, 0);
      return copy.getImageData(0, 1, canvas.width, 1).data.findIndex((value, i) => i % 4 === 3 && value === 255) >> 2;
    }""")
    click_plot(page, x + 10, 8)


def test_zooming_and_clicking_the_peak_gives_the_json_reports_figures(once, view):
    run = viewing.training(once)
    cpu = run.report()["devices"]["cpu"]
    with view(run) as page:
        assert figure(page, "[data-device=cpu] .figure") == cpu["peak_bytes"]
        click_plot(page, PLOT_LEFT + 30)
        assert alive(page) < cpu["peak_bytes"]

        page.click("button:text-is('Whole run')")
        whole = span(page)
        page.click("button:text-is('Peak')")
        page.click("button:text-is('Step')")
        step = span(page)
        assert step < whole / 8
        box = page.locator(".plot").bounding_box()
        page.mouse.move(box["x"] + PLOT_LEFT + 5, box["y"] + 150)
        page.mouse.down()
        page.mouse.move(box["x"] + (box["width"] - PLOT_RIGHT + PLOT_LEFT) / 2 + 5, box["y"] + 150)
        page.mouse.up()
        assert span(page) == pytest.approx(step / 2, rel=0.01)
        page.click("button:text-is('Step')")
        page.focus(".plot")
        page.keyboard.press("Home")
        assert alive(page) == 3 * MIB
        page.keyboard.press("0")

        click_peak_flag(page)
        assert alive(page) == cpu["peak_bytes"] == figure(page, ".flame button")
        assert_sites_equal(page, cpu["peak_sites"])
        for category, size in cpu["categories"].items():
            assert size == 0 or figure(page, f"[data-band={category}] b") == size
        page.click("button:text-is('By site')")
        bands = page.eval_on_selector_all("[data-band] b", "bands => bands.map(band => Number(band.dataset.bytes))")
        assert sum(bands) == cpu["peak_bytes"]
        assert cpu["peak_sites"][0]["bytes"] in bands


def test_a_step_shows_single_blocks_that_say_where_they_come_from(once, view):
    run = viewing.training(once)
    with view(run) as page:
        page.click("button:text-is('Step')")
        browser.settle(page)
        assert int(page.get_attribute(".plot", "data-blocks")) >= 8
        assert "Every event is here" in page.inner_text(".fidelity")
        tips = set()
        for y in range(60, 300, 15):
            page.hover(".plot", position={"x": 600, "y": y})
            tips.add(page.text_content(".tooltip"))
        assert any("One block" in tip and "3.00 MiB" in tip and f":{run.line('hoards')} in" in tip for tip in tips)


def test_spaced_by_events_a_burst_is_as_wide_as_a_wait(once, view):
    with view(viewing.fragmented_card(once)) as page:
        page.click("button:text-is('Whole run')")
        page.click("button:text-is('Events')")
        width = page.locator(".plot").bounding_box()["width"] - PLOT_LEFT - PLOT_RIGHT
        levels = []
        for x in range(3, int(width), 24):
            click_plot(page, PLOT_LEFT + x + 8)
            levels.append(alive(page) // MIB)
        seen = [level for level, _ in itertools.groupby(levels)]
        assert seen[:15] == [80, 160, 240, *[160, 162, 240] * 3, 162, 84, 6]


def test_the_table_sorts_searches_and_opens_stacks_with_library_frames_folded(once, view):
    with view(viewing.training(once)) as page:
        sizes = [row[0] for row in table(page, "Sites")]
        assert sizes == sorted(sizes, reverse=True)
        page.click("table[aria-label=Sites] th button:text-is('Bytes')")
        assert [row[0] for row in table(page, "Sites")] == sorted(sizes)

        page.fill("input[type=search]", "linear.py forward")
        # What backward allocated is found by its forward stack too.
        assert [row[6] for row in table(page, "Sites")] == ["loss = model(batch).square().mean()", "loss.backward()"]
        page.click("table[aria-label=Sites] tr.row button")
        assert "linear.py" not in page.inner_text(".flame")
        assert page.locator(".frame.library:visible").count() == 0
        page.click(".stack summary:has-text('linear.py')")
        assert "linear.py" in page.inner_text(".frame.library:visible:has-text('linear')")
        page.check("text=Library frames >> input")
        assert "linear.py" in page.inner_text(".flame")


def test_the_keyboard_reaches_and_drives_the_timeline_and_the_flame_graph(once, view):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab never reached {selector}")

    with view(viewing.training(once)) as page:
        peak, whole = alive(page), span(page)
        tab_to(".plot")
        page.keyboard.press("+")
        assert span(page) == pytest.approx(whole / 2)
        page.keyboard.press("s")
        browser.settle(page)
        page.keyboard.press("ArrowLeft")
        assert alive(page) < peak
        page.keyboard.press("ArrowRight")
        assert alive(page) == peak
        tab_to(".flame button")
        page.keyboard.press("ArrowDown")
        page.keyboard.press("Enter")
        assert page.evaluate("document.activeElement.style.width") == "100%"
        assert figure(page, ".flame button:focus") < peak


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_theme_follows_the_system_and_the_page_fits_a_laptop(once, view, scheme):
    def is_dark():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 128

    with view(viewing.training(once), color_scheme=scheme, viewport={"width": 1280, "height": 720}) as page:
        assert is_dark() == (scheme == "dark")
        page.click("header button")
        assert is_dark() == (scheme == "light")
        assert max(painted_tops(page)) > 150
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_markup_in_names_shows_as_text_and_a_region_has_its_peak(once, view):
    run = viewing.training(once)
    with view(run) as page:
        (row,) = [row for row in table(page, "Sites") if row[4].endswith(f":{run.line('hoards')}")]
        assert row[5] == MARKUP
        assert "<b>line</b>" in row[6]
        assert MARKUP in page.text_content(".flame")
        assert [row[:3] for row in table(page, "Regions")] == [[MARKUP, "1", MIB]]
        whole = span(page)
        page.click("#regions tr.row button")
        assert span(page) < whole / 10
        assert page.locator("img").count() == 0


def test_without_scripts_the_page_still_names_the_sites(once, view):
    run = viewing.training(once)
    with view(run, java_script_enabled=False) as page:
        assert f"marked_training.py:{run.line('hoards')}" in page.inner_text("#plain")
        assert "a secret <b>line</b>" in page.inner_text("#plain")


def test_no_source_leaves_every_source_line_out_of_the_file(once, case_run, view, tmp_path):
    for run in (viewing.training(once), case_run("running_loss_graph")):
        lines = {row[6] for row in run.rows(21) if len(row[6]) > 24}
        with view(run):
            assert any(line in viewing.documents(tmp_path / "report.html") for line in lines)
        with view(run, "--no-source") as page:
            text = viewing.documents(tmp_path / "report.html")
            assert [line for line in lines if line in text] == []
            assert_sites_equal(page, run.report()["devices"]["cpu"]["peak_sites"])


def test_a_leak_leads_the_page(case_run, view):
    run = case_run("running_loss_graph")
    with view(run) as page:
        assert run.report()["findings"][0]["message"] in page.inner_text("#findings li:first-child p")


def test_ranks_are_compared_and_switched(once, view):
    run = viewing.four_ranks(once)
    with view(run) as page:
        rows = {row[0]: row for row in table(page, "Processes")}
        assert {name: row[3] for name, row in rows.items()} == {
            f"rank {n}": (7 if n == 2 else 4) * MIB for n in range(4)
        }
        assert rows["rank 2"][5] == f"+3.00 MiB at train.py:{run.line('extra')}"
        assert alive(page) == 7 * MIB
        page.click("#devices button")
        assert_sites_equal(page, run.report()["devices"]["cpu"]["peak_sites"])
        page.select_option("select[aria-label=Process]", label="rank 1")
        page.wait_for_selector(f"#moment h2 [data-bytes='{4 * MIB}']")
        page.click("#overview button:text-is('rank 2')")
        page.wait_for_selector(f"#moment h2 [data-bytes='{7 * MIB}']")


def test_a_fragmented_card_opens_at_its_oom_with_the_segment_map(once, view):
    run = viewing.fragmented_card(once)
    with view(run) as page:
        assert alive(page) == 6 * MIB == run.report()["ooms"][0]["live_bytes"]
        sizes = [figure(page, f"#segments .{name}") for name in ("reserved", "free", "largest-free")]
        assert sizes == [240 * MIB, 234 * MIB, 78 * MIB]
        widths = page.eval_on_selector_all(".segment", "bars => bars.map(bar => bar.getBoundingClientRect().width)")
        assert [round(100 * width / widths[0]) for width in widths] == [100, 80, 80, 80]
        assert f"fragmented_card.py:{run.line('pins')}" in page.inner_text("#segments .legend")
        page.click("button:text-is('Peak')")
        assert (alive(page), figure(page, "#segments .free")) == (240 * MIB, 0)
        page.select_option("select[aria-label=Device]", label="cpu")
        page.wait_for_selector("#segments", state="hidden")


@pytest.mark.parametrize("events", [1_000_000, pytest.param(10_000_000, marks=pytest.mark.slow)])
def test_a_long_run_stays_small_and_hides_no_spike(once, chromium, view, tmp_path, events):
    run = viewing.many_events(once, events)
    cpu = run.report()["devices"]["cpu"]
    with view(run) as page:
        size = (tmp_path / "report.html").stat().st_size
        assert size < 10_000_000
        if events == 10_000_000:
            print(f"\n{size} bytes; {browser.time_to_open(chromium, tmp_path / 'report.html')}")
        assert "Summarised" in page.inner_text(".fidelity")
        assert_sites_equal(page, cpu["peak_sites"])

        # The peak's own column is under its flag, so the tallest one left is the lesser spike's.
        tops = painted_tops(page)
        tops = [0 if abs(x - tops.index(max(tops))) < 3 and max(tops) > 200 else top for x, top in enumerate(tops)]
        click_plot(page, tops.index(max(tops)) + 0.5)
        size, _, _, _, site, *_ = table(page, "Sites")[0]
        assert (size, site.split(":")[1]) == (40 * MIB, str(run.line("lesser spike")))

        page.click("button:text-is('Peak')")
        page.click("button:text-is('Blocks')")
        browser.settle(page)
        assert "Every event is here" in page.inner_text(".fidelity")


def test_a_long_run_keeps_the_single_blocks_of_the_steps_asked_for(once, view):
    def fidelity(*flags):
        with view(run, *flags) as page:
            box = page.locator(".plot").bounding_box()
            click_plot(page, box["width"] * 0.45)
            step = re.search(r"steps? (\d+)", page.inner_text("#moment .bar"))[1]
            page.click("button:text-is('Step')")
            browser.settle(page)
            return int(step), page.inner_text(".fidelity")

    run = viewing.many_events(once, 1_000_000)
    step, text = fidelity()
    assert "Summarised" in text
    assert "Summarised" not in fidelity("--detail-steps", f"{step - 100}-{step + 100}")[1]


def test_detail_that_the_size_cap_dropped_is_labelled(once, view):
    run = viewing.many_events(once, 300_000, cap="1MiB")
    with view(run) as page:
        assert "not in the trace" in page.inner_text(".fidelity")
        assert_sites_equal(page, run.report()["devices"]["cpu"]["peak_sites"])


def test_steps_that_were_only_counted_are_labelled(view, tmp_path):
    env = {"PYTHONPATH": harness.ROOT / "python", "MEMTRACE_MAX_SIZE": "1MiB"}
    run = harness.trace(tmp_path, harness.PROGRAMS / "repeating.py", "leaking until killed", env=env)
    files = sorted(child_files(run, "leaking until killed"))
    week.lengthen(files[-1], 1_000_000)
    for path in set(run.out.rglob("*.json")) - set(files):
        path.unlink()
    with view(run) as page:
        assert "In the pale stretches, the steps before go on repeating" in page.inner_text(".fidelity")
        assert alive(page) == run.report()["devices"]["cpu"]["peak_bytes"]


@pytest.mark.parametrize("command", ["diff", "check", "check with the baseline's run"])
def test_a_comparison_shows_the_timelines_and_the_sites_that_changed(case_run, chromium, tmp_path, command):
    old, new = case_run("eval_without_no_grad", fixed=True), case_run("eval_without_no_grad")
    arguments = ["diff", old.out, new.out]
    if command != "diff":
        harness.memtrace("check", old.out, "--baseline", tmp_path / "baseline.json", "--update")
        arguments = ["check", new.out, "--baseline", tmp_path / "baseline.json"]
        arguments += ["--baseline-run", old.out] if command != "check" else []
    result = harness.memtrace(*arguments, "--json", "--html", tmp_path / "page.html", status=int(command != "diff"))
    changes = json.loads(result.stdout)["changes"]
    with browser.opened(chromium, tmp_path / "page.html") as page:
        assert changes
        assert sorted(row[1:3] for row in table(page, "Changes")) == sorted(
            [c["old_bytes"], c["new_bytes"]] for c in changes
        )
        assert table(page, "Changes")[0][3] == "{file}:{line}".format(**changes[0]["site"])
        assert alive(page) == new.report()["devices"]["cpu"]["peak_bytes"]
        if command == "check":
            assert page.inner_text("#outcome") == "failed"
            assert "no timeline" in page.inner_text("#old")
        else:
            page.click("#old button:text-is('Peak')")
            assert alive(page) == old.report()["devices"]["cpu"]["peak_bytes"]


def test_a_check_that_cannot_judge_says_why_on_the_page(chromium, tmp_path):
    harness.memtrace("check", tmp_path / "absent", "--max-peak", "1GiB", "--html", tmp_path / "page.html", status=2)
    with browser.opened(chromium, tmp_path / "page.html") as page:
        assert page.inner_text("#outcome") == "unjudged"
        assert "absent" in page.inner_text("#findings")


def test_no_source_holds_for_a_comparison(case_run, tmp_path):
    old, new = case_run("running_loss_graph", fixed=True), case_run("running_loss_graph")
    harness.memtrace("diff", old.out, new.out, "--html", tmp_path / "page.html", "--no-source")
    text = viewing.documents(tmp_path / "page.html")
    assert "running_loss_graph.py" in text
    assert [row[6] for row in new.rows(21) if len(row[6]) > 24 and row[6] in text] == []


def test_a_page_that_cannot_be_written_is_an_error_and_no_trace_is_overwritten(once, tmp_path):
    run = viewing.training(once)
    missing = tmp_path / "absent" / "report.html"
    assert str(missing) in harness.memtrace("report", run.out, "--html", missing, status=2).stderr
    before = run.files()[0].read_bytes()
    harness.memtrace("report", run.out, "--html", run.files()[0], status=2)
    assert run.files()[0].read_bytes() == before
