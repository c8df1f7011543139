"""The variables, the run's name, what a trace says of its process, and the lines at exit."""

import json
import shlex
import socket

import pytest

import libtorch
import raw_trace
from harness import GIB, MIB, PYTHON, memtrace, report, trace


@pytest.fixture(scope="module")
def described(once):
    source = """
        import json, os, platform, sys
        import torch

        kept = torch.empty(3 << 20, dtype=torch.uint8)  # kept
        print(json.dumps({
            "pid": os.getpid(), "python": platform.python_version(), "python_prefix": sys.prefix,
            "torch": torch.__version__,
        }))
        with open(__file__, "w") as script:
            script.write("# edited while it ran\\n" * 20)
        sys.exit(7)
    """
    env = {"RANK": "2", "WORLD_SIZE": "4", "API_TOKEN": "not-for-the-trace"}
    return once("described", lambda folder: trace(folder, source, "--lr", "a b", env=env, status=7))


@pytest.mark.matrix
def test_the_trace_describes_its_process(described):
    process = raw_trace.only_process(described)
    assert (process.files[0]["format"], process.files[0]["version"]) == ("memtrace-trace", 1)
    expected = {
        **described.printed,
        "command": [PYTHON, str(described.script), "--lr", "a b"],
        "folder": str(described.folder),
        "host": socket.gethostname(),
        "rank": 2,
        "world_size": 4,
    }
    assert {key: process.header[key] for key in expected} == expected
    assert process.exit_status == 7
    (reported,) = described.report()["processes"]
    assert (reported["pid"], reported["rank"], reported["exit_status"]) == (process.pid, 2, 7)


def test_the_trace_holds_no_other_environment(described):
    (path,) = described.files()
    assert "not-for-the-trace" not in path.read_text()


@pytest.mark.matrix
def test_source_lines_are_as_they_were_when_they_ran(described):
    site = described.report()["devices"]["cpu"]["peak_sites"][0]["site"]
    assert (site["line"], site["source"]) == (4, "kept = torch.empty(3 << 20, dtype=torch.uint8)  # kept")


def test_the_lines_at_exit_give_the_peak_and_a_command_that_reads_the_trace(tmp_path):
    lines = trace(tmp_path, libtorch.churn(0), env={"MEMTRACE_OUT": "my traces"}).stderr.splitlines()
    assert 2 <= len(lines) <= 3
    assert "4.00 KiB" in lines[0]
    arguments = shlex.split(lines[-1][lines[-1].index("memtrace report") :])[1:]
    assert json.loads(memtrace(*arguments, "--json", cwd=tmp_path).stdout)["devices"]["cpu"]["peak_bytes"] == 4096


def test_quiet_prints_nothing(tmp_path):
    run = trace(tmp_path, libtorch.churn(), env={"MEMTRACE_QUIET": "1"})
    assert (run.stdout, run.stderr) == ("done\n", "")
    assert run.report()["devices"]["cpu"]["allocations"] == 101


@pytest.mark.parametrize(
    ("text", "size"),
    [("2GiB", 2 * GIB), ("2 gb", 2 * 10**9), ("1.5G", 3 * GIB // 2), ("1048576", MIB), (" 64 MiB\n", 64 * MIB)],
)
def test_sizes_read_as_people_type_them(tmp_path, text, size):
    run = trace(tmp_path, libtorch.churn(), env={"MEMTRACE_LIMIT": text, "MEMTRACE_MAX_SIZE": text})
    settings = raw_trace.only_process(run).header["settings"]
    assert (settings["limit"], settings["max_size"]) == (size, size)


@pytest.mark.parametrize(
    ("variable", "value", "accepts"),
    [
        ("MEMTRACE_NATIVE", "sometimes", "always"),
        ("MEMTRACE_LIMIT", "lots", "2GiB"),
        ("MEMTRACE_LIMIT", "-1", "2GiB"),
        ("MEMTRACE_LIMIT", "1,5G", "2GiB"),
        ("MEMTRACE_MAX_SIZE", "9" * 40, "2GiB"),
        ("MEMTRACE_MAX_SIZE", "two\nlines", "2GiB"),
        ("MEMTRACE_HEAP", "maybe", "1"),
        ("MEMTRACE_FILL", "ones", "nan"),
        ("MEMTRACE_QUIET", "very", "1"),
    ],
)
def test_a_bad_value_gets_one_line_and_the_program_is_traced_all_the_same(tmp_path, variable, value, accepts):
    run = trace(tmp_path, libtorch.churn(), env={"MEMTRACE_QUIET": "1", variable: value})
    (line,) = run.stderr.splitlines()[: 1 if variable == "MEMTRACE_QUIET" else None]
    assert variable in line
    assert accepts in line
    assert run.report()["devices"]["cpu"]["allocations"] == 101


def test_out_and_run_name_the_folder(tmp_path):
    trace(tmp_path, libtorch.churn(), env={"MEMTRACE_OUT": "a/b é", "MEMTRACE_RUN": "first try"})
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    assert report(tmp_path / "a" / "b é" / "first try")["devices"]["cpu"]["peak_bytes"] == 4096 + 64


def in_turn(*commands):
    return ["sh", "-c", "; ".join(shlex.join(map(str, command)) for command in commands)]


@pytest.mark.parametrize("env", [{}, {"SLURM_JOB_ID": "41", "SLURM_PROCID": "0"}], ids=["shell", "batch script"])
def test_two_jobs_from_one_preloaded_shell_are_two_runs_and_the_newest_is_read(tmp_path, env):
    run = trace(tmp_path, in_turn(libtorch.churn(1), libtorch.churn(2)), env=env)
    assert len(list(run.out.iterdir())) == 2
    result = memtrace("report", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["devices"]["cpu"]["allocations"] == 1 + 2
    assert raw_trace.processes(run)[-1].header["run"] in result.stderr


def test_the_tasks_of_one_srun_step_share_a_run(tmp_path):
    for step, task in (0, 0), (0, 1), (1, 0):
        env = {"SLURM_JOB_ID": 41, "SLURM_STEP_ID": step, "SLURM_PROCID": task, "SLURM_NTASKS": 2 - step}
        run = trace(tmp_path, libtorch.churn(), env=env)
    ranks = [[process["rank"] for process in report(folder)["processes"]] for folder in run.out.iterdir()]
    assert sorted(ranks, key=len)[1] == [0, 1]
    assert sorted(map(len, ranks)) == [1, 2]


@pytest.mark.parametrize(("run_id", "runs"), [("0b1f6d3c-job", 1), ("none", 2)])
def test_ranks_share_a_run_only_if_torchruns_id_is_unique(tmp_path, run_id, runs):
    for rank in 0, 1:
        run = trace(
            tmp_path, libtorch.churn(), env={"TORCHELASTIC_RUN_ID": run_id, "RANK": rank, "GROUP_WORLD_SIZE": 2}
        )
    assert len(list(run.out.iterdir())) == runs
