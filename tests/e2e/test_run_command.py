"""`memtrace run`: it traces a command, stands in for it, and prints the report."""

import signal

import pytest

import libtorch
import namespaces
import raw_trace
from harness import MEMTRACE, MIB, PYTHON, ROOT, bare, marked_lines, memtrace, started, write_script


def run_under(folder, command, *flags, **options):
    return bare(folder, [MEMTRACE, "run", *flags, "--", *command], **options)


def test_the_example_gets_a_report_that_fits_one_screen_and_quotes_its_lines(tmp_path):
    example = ROOT / "examples" / "train.py"
    assert "memtrace" not in example.read_text()
    run = run_under(tmp_path, [PYTHON, example, "--steps", "10"])
    text = run.stdout[run.stdout.rindex("loss ") :].split("\n", 1)[1]
    assert text.strip() == run.text().strip()
    assert len(text.splitlines()) <= 50
    site = run.report()["devices"]["cpu"]["peak_sites"][0]["site"]
    assert site["source"] == example.read_text().splitlines()[site["line"] - 1].strip()
    assert any(f"train.py:{site['line']}" in line and site["source"][:20] in line for line in text.splitlines())


def test_each_variable_has_a_flag(tmp_path):
    flags = "--out o --run r --native never --limit 1GiB --max-size 2MiB --heap --fill nan --quiet"
    run = run_under(tmp_path, libtorch.churn(), *flags.split())
    assert (run.stdout, run.stderr) == ("done\n", "")
    (path,) = (tmp_path / "o" / "r").iterdir()
    expected = {"native": "never", "limit": 1024 * MIB, "max_size": 2 * MIB, "heap": True, "fill": "nan"}
    assert raw_trace.load(path)["process"]["settings"] == expected


def test_a_bad_value_of_a_flag_gets_one_line_and_the_command_still_runs(tmp_path):
    run = run_under(tmp_path, libtorch.churn(), "--limit", "lots", "--quiet")
    (line,) = run.stderr.splitlines()
    assert "MEMTRACE_LIMIT" in line
    assert run.stdout == "done\n"


@pytest.mark.parametrize(("ending", "status"), [("exit 5", 5), ("kill -KILL $$", 128 + signal.SIGKILL)])
def test_the_status_is_the_commands_and_the_report_comes_all_the_same(tmp_path, ending, status):
    run = run_under(tmp_path, ["sh", "-c", f'"$@"; {ending}', "sh", *libtorch.churn(0)], status=status)
    assert "4.00 KiB" in run.stdout


def test_a_command_that_does_not_exist_ends_as_in_a_shell(tmp_path):
    (line,) = run_under(tmp_path, ["./no-such-command"], status=127).stderr.splitlines()
    assert "no-such-command" in line


def test_it_warns_when_nothing_was_traced_and_shows_no_earlier_run(tmp_path):
    run_under(tmp_path, libtorch.churn())
    run = run_under(tmp_path, ["true"])
    assert run.stdout == ""
    assert "nothing was traced" in run.stderr


@pytest.mark.parametrize("name", ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2"])
def test_signals_reach_the_command(tmp_path, name):
    source = f"""
        import signal

        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIG{name}])
        print(flush=True)
        signal.sigwait([signal.SIG{name}])
        raise SystemExit(42)
    """
    with started([MEMTRACE, "run", "--", PYTHON, write_script(tmp_path, source)], cwd=tmp_path) as job:
        job.stdout.readline()
        job.send_signal(signal.Signals[f"SIG{name}"])
        assert job.wait() == 42


def test_as_a_containers_first_process_it_reaps_orphans_and_passes_signals_on(tmp_path):
    source = """
        import os, signal, subprocess, sys, time
        import torch

        assert os.getppid() == 1
        kept = torch.empty(1000)  # allocates
        orphan = int(subprocess.check_output("true & echo $!", shell=True))
        try:
            while True:
                os.kill(orphan, 0)  # succeeds for a zombie too
                time.sleep(0.01)
        except ProcessLookupError:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            os.kill(os.getppid(), signal.SIGTERM)
            signal.sigwait([signal.SIGTERM])
            sys.exit(42)
    """
    script = write_script(tmp_path, source)
    run = bare(tmp_path, namespaces.as_first_process([MEMTRACE, "run", "--", PYTHON, script]), status=42)
    assert f"train.py:{marked_lines(script)[0]}" in run.stdout


@pytest.mark.parametrize("command", [[], ["run"], ["report"]])
def test_help_has_examples(command):
    text = memtrace(*command, "--help").stdout
    assert "\n  memtrace " in text[text.index("Examples") :]
