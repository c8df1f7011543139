"""`import memtrace`: marks, measurements and loaded reports. Every expected size is arithmetic."""

import gzip
import html.parser
import json
import shutil

import pytest

import fake_gpu
import harness
import memtrace
from harness import KIB, MIB
from memtrace._sizes import format_size, parse_size

PACKAGE = {"PYTHONPATH": harness.ROOT / "python"}
ODD_NAME = '</td><img src=x onerror=alert(1)> "é" \x1b[2J'

PROGRAM = f"""
    import asyncio, json, linecache, os, threading
    import memtrace

    with memtrace.measure() as before_torch:
        import torch
        torch.empty(512, dtype=torch.uint8)

    def block(mib):
        return dict(size=(mib << 20,), dtype=torch.uint8)

    weights = torch.empty(**block(16))

    for size in (1, 3, 2):
        with memtrace.region("train"):
            batch = torch.empty(**block(size))  # batch
            with memtrace.region("inner"):
                torch.empty(**block(1))  # scratch
            del batch
        memtrace.step()

    @memtrace.region("recursive")
    def recursive(depth):
        held = torch.empty(**block(1))
        return depth and recursive(depth - 1)

    @memtrace.region("generator")
    def generator():
        yield
        torch.empty(**block(5))

    @memtrace.region("coroutine")
    async def coroutine():
        await asyncio.sleep(0)
        torch.empty(**block(6))
        return "done"

    recursive(2)
    list(generator())
    assert asyncio.run(coroutine()) == "done" and coroutine.__name__ == "coroutine"
    try:
        with memtrace.region({ODD_NAME!r}):
            torch.empty(**block(7))
            raise KeyError
    except KeyError:
        torch.empty(**block(9))

    def work():
        torch.empty(**block(4))  # thread

    old = torch.empty(**block(1))
    with memtrace.measure() as m:
        del old
        kept = torch.empty(**block(2))  # kept
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        try:
            m.peak_bytes
        except memtrace.MemtraceError as error:
            too_early = str(error)
    with memtrace.measure() as nothing:
        pass

    with memtrace.measure() as across_fork:
        child = os.fork()
    if child == 0:
        try:
            os._exit(across_fork.peak_bytes)
        except memtrace.MemtraceError:
            os._exit(7)

    cell = "/no/such/kernel/cell.py"  # As IPython registers one.
    linecache.cache[cell] = (16, None, ["torch.empty(256)\\n"], cell)
    with memtrace.measure() as in_cell:
        exec(compile("torch.empty(256)", cell, "exec"))

    cpu = m[torch.device("cpu")]
    print(json.dumps(dict(
        first=before_torch.peak_bytes,
        figures=[cpu.start_bytes, m.peak_bytes, cpu.own_peak_bytes],
        sites=[[held.site.line, held.bytes] for held in m.sites],
        nothing=[nothing.peak_bytes, nothing.sites],
        too_early=too_early,
        cell=in_cell.sites[0].site.source,
        child_status=os.WEXITSTATUS(os.waitpid(child, 0)[1]),
        html=m._repr_html_(),
    )))
"""


@pytest.fixture(scope="module")
def run(once):
    return once("python-api", lambda folder: harness.trace(folder, PROGRAM, env=PACKAGE))


@pytest.fixture(scope="module")
def report(run):
    return memtrace.load(run.out)


def own_peak(report, name):
    return report.region(name).devices["cpu"].own_peak_bytes


def test_a_mark_before_torch_is_loaded_causes_no_warning(tmp_path):
    source = "import memtrace\nmemtrace.step()"
    run = harness.trace(tmp_path, source, env={**PACKAGE, "MEMTRACE_NATIVE": "always", "MEMTRACE_QUIET": "1"})
    assert (run.stderr, run.report()["problems"]) == ("", [])


@pytest.mark.matrix
def test_a_region_has_the_peak_and_sites_of_its_highest_span(run, report):
    train = report.region("train")
    cpu = train.devices["cpu"]
    assert (train.count, cpu.start_bytes, cpu.peak_bytes, cpu.own_peak_bytes) == (3, 16 * MIB, 20 * MIB, 4 * MIB)
    assert [(held.site.line, held.bytes) for held in cpu.own_sites] == [
        (run.line("batch"), 3 * MIB),
        (run.line("scratch"), MIB),
    ]
    assert own_peak(report, "inner") == MIB
    assert report.processes[0].regions == report.regions


def test_a_decorated_function_is_covered_until_its_work_ends(report):
    assert [own_peak(report, name) for name in ("recursive", "generator", "coroutine")] == [3 * MIB, 5 * MIB, 6 * MIB]


def test_an_exception_ends_a_region(report):
    assert own_peak(report, ODD_NAME) == 7 * MIB


def test_step_marks_set_the_count_of_steps(report):
    assert report.steps == 3


def test_the_text_report_lists_regions_and_no_measurement(run, report):
    (row,) = [line for line in run.text("--top", "10").splitlines() if "train (3 times)" in line]
    assert "4.00 MiB" in row and f"train.py:{run.line('batch')}" in row
    assert len(report.regions) == 6


def test_the_gate_fails_a_region_that_grew_under_an_unchanged_peak(run, tmp_path):
    saved, baseline = tmp_path / "report.json", tmp_path / "memory.json"
    earlier = run.report()
    (train,) = (region for region in earlier["regions"] if region["name"] == "train")
    train["devices"]["cpu"]["own_peak_bytes"] -= MIB
    train["devices"]["cpu"]["own_sites"].pop()
    saved.write_text(json.dumps(earlier))
    harness.memtrace("check", saved, "--baseline", baseline, "--update")
    output = harness.memtrace("check", run.out, "--baseline", baseline, status=1).stdout
    assert "region train" in output and f"train.py:{run.line('scratch')}" in output


def test_spans_lists_each_time_that_a_region_was_entered(run):
    spans = json.loads(harness.memtrace("spans", run.out, "--name", "train").stdout)["spans"]
    assert [span["devices"]["cpu"]["own_peak_bytes"] for span in spans] == [2 * MIB, 4 * MIB, 3 * MIB]


@pytest.mark.matrix
def test_measure_gives_the_peak_above_the_start_and_its_sites(run):
    assert run.printed["figures"] == [17 * MIB, 5 * MIB, 6 * MIB]
    assert run.printed["sites"] == [[run.line("thread"), 4 * MIB], [run.line("kept"), 2 * MIB]]
    assert f"train.py:{run.line('thread')}" in run.printed["html"]
    assert run.printed["nothing"] == [0, []]
    assert "after its `with` block" in run.printed["too_early"]


def test_measure_may_begin_before_torch_is_imported(run):
    assert 512 <= run.printed["first"] < 64 * KIB


def test_a_site_in_a_notebooks_cell_has_its_source(run):
    assert run.printed["cell"] == "torch.empty(256)"


def test_a_child_forked_inside_a_measurement_gets_no_figure(run):
    assert run.printed["child_status"] == 7


@pytest.mark.skipif(harness.versions()["torch"] < (2, 6), reason="older compilers cannot read a `with` of one's own")
@pytest.mark.matrix
def test_marks_do_not_split_a_compiled_graph(tmp_path):
    program = """
        import memtrace, torch

        @torch.compile(fullgraph=True, backend="eager")
        def forward(x):
            with memtrace.region("inside"):
                x = x + 1
            memtrace.step()
            return x * 2

        with memtrace.region("outside"):
            print(forward(torch.ones(2)).tolist())
    """
    run = harness.trace(tmp_path, program, env=PACKAGE)
    assert run.printed == [4, 4]
    assert [region["name"] for region in run.report()["regions"]] == ["outside"]


def test_a_measurement_tells_cards_apart(tmp_path):
    program = """
        import json, memtrace, torch

        weights = torch.empty(1 << 20, dtype=torch.uint8, device="cuda:1")
        with memtrace.measure() as m:
            torch.empty(2 << 20, dtype=torch.uint8, device="cuda:0")
            torch.empty(3 << 20, dtype=torch.uint8, device="cuda:1")  # highest
        peaks = {name: [device.start_bytes, device.peak_bytes] for name, device in m.devices.items()}
        print(json.dumps([peaks, m["cuda"].device, [held.site.line for held in m.sites]]))
    """
    run = fake_gpu.trace(tmp_path, program, count=2, env=PACKAGE)
    peaks = {"cpu": [0, 0], "cuda:0": [0, 2 * MIB], "cuda:1": [MIB, 3 * MIB]}
    assert run.printed == [peaks, "cuda:1", [run.line("highest")]]


def test_without_the_shim_marks_do_nothing_and_measure_says_what_to_do():
    def function():
        return 7

    with memtrace.region("eval"):
        memtrace.step()
    assert memtrace.region("eval")(function) is function
    with pytest.raises(memtrace.NotTracingError, match="memtrace run"):
        memtrace.measure()
    with pytest.raises(TypeError, match="takes a name"):
        memtrace.region(function)


def test_importing_the_package_imports_neither_torch_nor_pytest(tmp_path):
    program = "import memtrace, sys; print(sorted({'torch', 'pytest'} & set(sys.modules)))"
    assert harness.bare(tmp_path, program, env=PACKAGE).stdout == "[]\n"


def test_load_gives_the_json_report_as_objects(run, report):
    assert report.json == run.report()
    assert report.complete and report.processes[0].exit_status == 0
    assert report.devices["cpu"].peak_bytes == 25 * MIB == sum(held.bytes for held in report.devices["cpu"].peak_sites)


@pytest.mark.parametrize(
    "keep",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["plain", "bom-crlf", "gzip"],
)
def test_load_reads_a_saved_report(run, report, tmp_path, keep):
    saved = tmp_path / "saved répört.json"
    saved.write_bytes(keep(run.text("--json")))
    assert memtrace.load(saved) == report


def test_load_reads_one_trace_file_whatever_its_name(run, report, tmp_path, monkeypatch):
    shutil.copy(run.files()[0], tmp_path / "--help")
    monkeypatch.chdir(tmp_path)
    assert memtrace.load("--help").regions == report.regions


@pytest.mark.parametrize(
    "content, cause",
    [
        (None, "No such file"),
        ('{"format": "memtrace-report", "version": 2}', "has version 2"),
        ('{"format": "memtrace-report", "version": 1}', "lacks the key"),
        ('{"format": "memtrace-report", "vers', "not valid JSON"),
    ],
)
def test_load_names_the_file_and_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.json").write_text(content)
    with pytest.raises(memtrace.MemtraceError, match=f"bad.json.*{cause}"):
        memtrace.load(tmp_path / "bad.json")


def test_a_notebook_shows_a_programs_names_as_text(report):
    tags, texts = set(), []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.handle_data = texts.append
    for shown in (report, report.devices["cpu"], report.region(ODD_NAME)):
        parser.feed(shown._repr_html_())
    assert "table" in tags and "img" not in tags
    assert ODD_NAME in texts and "cpu: peak 25.0 MiB" in texts
    assert "cpu: peak 25.0 MiB" in repr(report) and "\x1b" not in repr(report)


@pytest.mark.parametrize(
    "text, size",
    [("2GiB", 2 << 30), ("2 gb", 2 * 10**9), ("1.5G", 3 << 29), (" 1048576 ", MIB), (4096, 4096), (2e6, 2 * 10**6)],
)
def test_sizes_read_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "1,5G", "-1", "1.5", "2 GiBs", "MiB", True, None])
def test_what_is_not_a_size_is_refused(text):
    with pytest.raises(ValueError, match="not a size"):
        parse_size(text)


def test_sizes_are_written_as_the_command_writes_them():
    sizes = [1023, 1024, 3 * MIB + 100 * KIB, 25 * MIB, 200 * MIB, 1024 * MIB - 1]
    assert list(map(format_size, sizes)) == ["1023 B", "1.00 KiB", "3.10 MiB", "25.0 MiB", "200 MiB", "1.00 GiB"]
