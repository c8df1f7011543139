"""The commands, flags, variables, exit codes and names of release bac3434, which scripts rely on, still work.

These lists only grow. The tests of each part go into its behaviour; these show that its spelling is still understood.
"""

import dataclasses
import inspect
import json
import re
import shutil
import signal
import sys

import pytest

import cuda_scripts
import harness
import libtorch
import memtrace
import raw_trace
import releases
from harness import GIB, MIB

RELEASE = releases.FOLDER / "bac3434"

REPORT = "report traces/training"
DIFF = "diff traces/training traces/training-more"
CHECK = "check traces/training --baseline training.json"
REGRESSED = "check traces/training-more --baseline training.json"
PERFETTO = "export traces/card --format perfetto -o out"
FOLDED = "export traces/card --format folded -o out"
SPANS = "spans traces/training"

# A command line, a flag that must change what it prints or writes, and the exit status with that flag.
FLAGS = [
    *[(command, "--json", 0) for command in (REPORT, DIFF, CHECK)],
    *[(command, "--html out", 0) for command in (REPORT, DIFF, CHECK)],
    *[(f"{command} --html out", "--no-source", 0) for command in (REPORT, DIFF, CHECK)],
    *[(command, "--markdown out", 0) for command in (DIFF, CHECK)],
    *[(command, "--own torch", 0) for command in (REPORT, f"{DIFF} --html out", f"{CHECK} --json", SPANS)],
    *[(command, "--not-own training.py", 0) for command in (REPORT, f"{DIFF} --html out", f"{CHECK} --json", SPANS)],
    ("export traces/training --format perfetto -o out", "--own torch", 0),
    ("export traces/training --format perfetto -o out", "--not-own training.py", 0),
    *[(f"{REPORT} --json", f"--group-by {key}", 0) for key in ("function", "file", "module", "operator", "origin")],
    (f"{REPORT} --group-by file", "--group-by line", 0),
    (REPORT, "--top 1", 0),
    (f"{REPORT} --top 1", "--top all", 0),
    (REPORT, "--stacks", 0),
    (REPORT, "traces/workers", 0),
    ("report traces/workers", "--processes", 0),
    ("diff traces/training traces/workers", "--top 1", 0),
    ("diff traces/training traces/workers --top 1", "--top all", 0),
    ("check traces/training --baseline workers.json", "--top 1", 1),
    (CHECK, "--junit out", 0),
    (f"{CHECK} --html out", "--baseline-run traces/training", 0),
    (CHECK, "--max-peak 1MiB", 1),
    (CHECK, "--max-peak cpu=1MiB", 1),
    ("check traces/card --baseline card.json", "--max-reserved cuda:0=1MiB", 1),
    ("check traces/workers --max-peak 1GiB --json", "--include-shared", 0),
    ("check traces/workers --max-peak 1GiB --json", "--include-workers", 0),
    (REGRESSED, "--tolerance 50%", 0),
    (REGRESSED, "--tolerance=2MiB", 0),
    (REGRESSED, "--regions-only", 0),
    (REGRESSED, "--update", 0),
    ("check traces/workers --baseline training.json --update", "--prune", 0),
    *[(FOLDED, f"--format {name}", 0) for name in ("perfetto", "snapshot")],
    (FOLDED, "--output other", 0),
    (FOLDED, "-o -", 0),
    (FOLDED, "--device cpu", 0),
    (FOLDED, "--at oom", 0),
    (FOLDED, "--at end", 0),
    (f"{FOLDED} --at end", "--at peak", 0),
    (PERFETTO, "--steps 2", 0),
    (PERFETTO, "--steps 1-2", 0),
    (PERFETTO, "--min-size 64MiB", 0),
    (SPANS, "--name eval", 0),
    (SPANS, "--number 2", 0),
]

STATUSES = [
    *[(words, 0) for words in ("--help", "-h", "help", "help report", "--version", "-V")],
    *[(f"{name} --help", 0) for name in ("run", "report", "diff", "check", "export", "lib", "doctor", "spans")],
    *[(f"{command} --html out --detail-steps 1-2", 0) for command in (REPORT, DIFF, CHECK)],
    ("report traces/killed", 0),
    (REGRESSED, 1),
    ("check traces/card --max-peak 1GiB", 1),
    ("check traces/killed --max-peak 1GiB", 2),
    ("check traces/training --baseline missing.json", 2),
    ("check traces/training", 2),
    ("report missing", 2),
    ("report --no-such-flag", 2),
    ("no-such-command", 2),
    ("", 2),
    ("doctor --python ./missing", 2),
    ("run -- true", 0),
    ("run -- false", 1),
    ("run -- ./training.json", 126),
    ("run -- ./missing", 127),
]


def call(folder, words, status=None):
    """Runs the command beside the release's traces and baselines, and returns all that it printed and wrote."""
    shutil.copytree(RELEASE / "baselines", folder)
    (folder / "traces").symlink_to(RELEASE / "traces")
    result = harness.memtrace(*words.split(), cwd=folder, status=status)
    return result.stdout, {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(("command", "flag", "status"), FLAGS)
def test_a_flag_has_an_effect(tmp_path, command, flag, status):
    without = call(tmp_path / "without", command)
    assert call(tmp_path / "again", command) == without
    assert call(tmp_path / "with", f"{command} {flag}", status) != without


@pytest.mark.parametrize(("command", "status"), STATUSES)
def test_a_command_ends_with_its_status(tmp_path, command, status):
    call(tmp_path / "call", command, status)


def test_run_ends_with_128_plus_the_signal(tmp_path):
    harness.memtrace("run", "--", "sh", "-c", "kill $$", cwd=tmp_path, status=128 + signal.SIGTERM)


def test_lib_names_the_library_alone_or_beside_what_is_preloaded():
    env = {"LD_PRELOAD": "libm.so.6"}
    assert harness.SHIM.samefile(harness.memtrace("lib", env=env).stdout.strip())
    both = re.split("[: ]", harness.memtrace("lib", "--keep", env=env).stdout.strip())
    assert sorted(path.rpartition("/")[2] for path in both) == ["libm.so.6", "libmemtrace.so"]


def test_export_picks_a_process_by_rank_or_pid(tmp_path):
    for rank in 0, 1:
        run = harness.trace(tmp_path, libtorch.churn(rank), env={"MEMTRACE_RUN": "job", "RANK": rank, "WORLD_SIZE": 2})
    for flag in "--rank=0", f"--pid={run.report()['processes'][0]['pid']}":
        lines = harness.memtrace("export", "--format=folded", "-o", "-", flag, cwd=tmp_path).stdout.splitlines()
        assert sum(int(line.split()[-1]) for line in lines) == 4096


# The name in a trace's settings, the value as it is typed, and the value as it is recorded.
SETTINGS = [
    *[("native", word, word) for word in ("auto", "always", "never")],
    *[("fill", word, word) for word in ("zero", "nan")],
    *[("limit", text, size) for text, size in (("2GiB", 2 * GIB), ("2 gb", 2 * 10**9), ("1.5G", 3 * GIB // 2))],
    ("max_size", "1048576", MIB),
]
ONLY_VARIABLES = [
    *[("heap", word, True) for word in ("1", "true", "on", "yes")],
    *[("heap", word, False) for word in ("0", "false", "off", "no")],
    *[("limit", word, None) for word in ("none", "off")],
    ("fill", "off", None),
]


def recorded_setting(run, name):
    assert (run.stdout, run.stderr) == ("done\n", "")
    (path,) = (run.folder / "elsewhere" / "named").iterdir()
    return raw_trace.load(path)["process"]["settings"][name]


@pytest.mark.parametrize(("name", "typed", "recorded"), SETTINGS + ONLY_VARIABLES)
def test_a_variable_sets_what_it_set(tmp_path, name, typed, recorded):
    env = {"MEMTRACE_OUT": "elsewhere", "MEMTRACE_RUN": "named", "MEMTRACE_QUIET": 1, f"MEMTRACE_{name.upper()}": typed}
    assert recorded_setting(harness.trace(tmp_path, libtorch.churn(), env=env), name) == recorded


@pytest.mark.parametrize(("name", "typed", "recorded"), [*SETTINGS, ("heap", None, True)])
def test_a_flag_of_run_sets_what_it_set(tmp_path, name, typed, recorded):
    flags = ["--out", "elsewhere", "--run", "named", "--quiet", f"--{name.replace('_', '-')}", *filter(None, [typed])]
    run = harness.bare(tmp_path, [harness.MEMTRACE, "run", *flags, "--", *libtorch.churn()])
    assert recorded_setting(run, name) == recorded


@pytest.mark.parametrize("word", ["on", "off"])
def test_the_cupti_flag_sets_its_variable(tmp_path, word):
    printed = harness.memtrace("run", "--cupti", word, "--", "printenv", "MEMTRACE_CUPTI", cwd=tmp_path).stdout
    assert printed.strip() in {"on": ("on", "1"), "off": ("off", "0")}[word]


def test_without_cupti_the_drivers_allocations_are_not_seen(tmp_path):
    run = cuda_scripts.trace(tmp_path, "empty(1); extension.driver_malloc(2 * MIB)", env={"MEMTRACE_CUPTI": "0"})
    assert run.report()["devices"]["cuda:0"]["foreign_peak_bytes"] == 0


def test_pytest_takes_its_options(tmp_path):
    baseline = json.loads((RELEASE / "baselines" / "suite.json").read_text())
    (tmp_path / "memory.json").write_text(json.dumps(baseline))
    flags = "--memtrace --memtrace-top 1 --memtrace-baseline memory.json --memtrace-update --memtrace-prune"
    run = releases.run_suite(RELEASE, tmp_path, *flags.split(), "--memtrace-tolerance", "5%", "-k", "batch")
    updated = json.loads((tmp_path / "memory.json").read_text())
    assert updated["regions"] == {name: each for name, each in baseline["regions"].items() if "batch" in name}
    assert updated["policy"]["tolerance"] == "5%"
    assert re.findall(r"MiB +cpu +(\S+)", run.stdout) == ["suite.py::test_batch[2]"]


FIELDS = {
    "Device": "peak_bytes borrowed_peak_bytes reserved_peak_bytes allocations allocated_bytes peak_sites categories",
    "Finding": "kind message device bytes_per_step site",
    "Oom": "device requested_bytes live_bytes site",
    "Process": "pid host rank role exit_status rss_peak_bytes devices regions",
    "Region": "name count devices",
    "RegionDevice": "start_bytes peak_bytes own_peak_bytes own_sites",
    "Report": "complete problems steps devices processes regions ooms findings json",
    "Site": "id file line function source via",
    "SiteBytes": "site bytes count",
    "Via": "file line function",
}
# Each function with the parameters that it had.
FUNCTIONS = {
    "get_include": lambda: None,
    "is_tracing": lambda: None,
    "load": lambda path="memtrace-out", *more, own=(), not_own=(): None,
    "measure": lambda: None,
    "region": lambda name: None,
    "step": lambda: None,
}
OTHER_NAMES = ["DeviceMeasurement", "Measurement", "MemtraceError", "NotTracingError"]


def test_the_package_exports_its_names():
    assert {*FIELDS, *FUNCTIONS, *OTHER_NAMES} <= {name for name in memtrace.__all__ if hasattr(memtrace, name)}
    assert issubclass(memtrace.NotTracingError, memtrace.MemtraceError)
    assert issubclass(memtrace.MemtraceError, RuntimeError)


@pytest.mark.parametrize("name", FIELDS)
def test_a_class_is_built_from_its_fields_in_their_order(name):
    fields = {field: index for index, field in enumerate(FIELDS[name].split())}
    built = getattr(memtrace, name)(*fields.values())
    assert fields.items() <= {field.name: getattr(built, field.name) for field in dataclasses.fields(built)}.items()
    assert name == "Via" or callable(built.from_json)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_its_parameters_and_needs_no_more(name):
    old = list(inspect.signature(FUNCTIONS[name]).parameters.values())
    new = inspect.signature(getattr(memtrace, name)).parameters.values()
    assert [each.replace(annotation=each.empty) for each in new][: len(old)] == old
    assert all(each.default is not each.empty for each in list(new)[len(old) :])


def test_python_dash_m_is_the_command():
    printed = harness.execute(
        [sys.executable, "-m", "memtrace", "--version"], env={"PYTHONPATH": harness.ROOT / "python"}
    )
    assert printed.stdout.startswith("memtrace ")


# A program that was compiled with the released memtrace.h looks these three symbols up, as this one does.
MARKS = """
    import ctypes, json, memtrace, torch

    kept = torch.empty(1000, dtype=torch.uint8)
    with memtrace.measure() as m, memtrace.region("python"):
        torch.empty(200, dtype=torch.uint8)  # measured
    memtrace.region("decorated")(torch.empty)(30, dtype=torch.uint8)
    memtrace.step()

    library, peak = ctypes.CDLL(None), (ctypes.c_int64 * 5)()
    library.memtrace_mark_region_begin.restype = ctypes.c_uint64
    region = ctypes.c_uint64(library.memtrace_mark_region_begin(b"c"))
    torch.empty(4, dtype=torch.uint8)
    devices = library.memtrace_mark_region_end(region, peak, 1)
    library.memtrace_mark_step()

    cpu = m["cpu"]
    print(json.dumps({
        "measurement": [memtrace.is_tracing(), m.peak_bytes, list(m.devices), m.sites[0].site.line],
        "cpu": [cpu.device, cpu.start_bytes, cpu.peak_bytes, cpu.own_peak_bytes, cpu.sites[0].bytes],
        "c": [devices, *peak],
    }))
"""


def test_marks_and_measurements_work_from_python_and_from_compiled_programs(tmp_path):
    run = harness.trace(tmp_path, MARKS, env={"PYTHONPATH": harness.ROOT / "python"})
    assert run.printed == {
        "measurement": [True, 200, ["cpu"], run.line("measured")],
        "cpu": ["cpu", 1000, 200, 200, 200],
        "c": [1, -1, 1000, 1004, 4, 0],
    }
    report = memtrace.load(run.out)
    peaks = [report.region(name).devices["cpu"].own_peak_bytes for name in ("python", "decorated", "c")]
    assert (report.steps, peaks) == (2, [200, 30, 4])


HEADER_USER = """
    #include <memtrace.h>
    void (*step)() = memtrace_step;
    uint64_t (*begin)(const char*) = memtrace_region_begin;
    int (*end)(uint64_t, memtrace_region_peak*, int) = memtrace_region_end;
    memtrace_region_peak peak;
    int64_t* device = &peak.device;
    uint64_t* figures[] = {&peak.start_bytes, &peak.peak_bytes, &peak.own_peak_bytes};
    memtrace::ScopedRegion region("name");
"""


def test_the_header_declares_what_it_declared(tmp_path):
    source = harness.write_script(tmp_path, HEADER_USER, "user.cc")
    harness.execute(["c++", "-std=c++11", "-fsyntax-only", "-I", memtrace.get_include(), source])
