"""include/memtrace.h, in programs that have no Python."""

import pytest

import harness

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{harness.ROOT / 'include'}"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Not position-independent, where a weak symbol would stay null."""
    find = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0] + '/lib')"
    libraries = harness.execute([harness.PYTHON, "-c", find]).stdout.strip()
    path = tmp_path_factory.mktemp("marks") / "marks"
    link = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lc10", "-ldl", "-fno-pie", "-no-pie"]
    harness.execute(["c++", "-std=c++11", *STRICT, harness.PROGRAMS / "marks.cc", *link, "-o", path])
    return [path]


def test_marks_reach_the_report(program, tmp_path):
    run = harness.trace(tmp_path, program)
    assert run.printed == [1, -1, 4096, 8192, 8192]
    report = run.report()
    regions = [(each["name"], each["count"], each["devices"]["cpu"]["own_peak_bytes"]) for each in report["regions"]]
    assert regions == [("eval", 1, 8192), ("train", 3, 1024)]
    assert report["steps"] == 3


def test_without_the_shim_marks_do_nothing(program, tmp_path):
    run = harness.bare(tmp_path, program)
    assert (run.printed, run.stderr, list(tmp_path.iterdir())) == ([0, 0, 0, 0, 0], "", [])


def test_the_header_is_c99(tmp_path):
    source = tmp_path / "plain.c"
    source.write_text(
        '#include "memtrace.h"\nint main(void) { return memtrace_region_begin("a") != 0 || dlerror(); }\n'
    )
    harness.execute(["cc", "-std=c99", *STRICT, source, "-ldl", "-o", tmp_path / "plain"])
    harness.execute([tmp_path / "plain"])
