"""What must stay out of the command's outputs, and what its outputs must not overwrite or cause."""

import gzip
import json
import shutil
import tarfile
import zipfile

import pytest

import viewing
from harness import MEMTRACE, PYTHON, execute, memtrace, trace, write_script
from saved_reports import Gate, cpu_report, site

SECRET = "hf_" + "aBcDeFgH" * 4 + "iJ"
PLACEHOLDER = "Z" * len(SECRET)
LEAKING = f"""
import torch

weight, log = torch.randn(64, 64, requires_grad=True), []
for _ in range(30):
    y = torch.randn(64, 64) @ weight * len("{PLACEHOLDER}")  # private_comment
    y.sum().backward()
    log.append(y.detach())
"""


@pytest.fixture(scope="module")
def unredacted(once):
    """A trace that holds a secret in its command and in a source line, as those of earlier versions may."""

    def make(folder):
        run = trace(folder, LEAKING, "--name", PLACEHOLDER, "--max-tokens", "512", "--data", "private_argument")
        for path in run.files():
            path.write_text(path.read_text().replace(PLACEHOLDER, SECRET).replace("--name", "--hf-token"))
            assert path.read_text().count(SECRET) >= 2
        return run

    return once("unredacted", make)


def every_output(run, folder, *flags):
    """Maps the name of each thing that the command prints or writes to its text."""
    empty = Gate(folder)
    empty.record(cpu_report({"a": 1}))
    pages = {name: folder / f"{name}.html" for name in ("report", "check", "diff")}
    files = {name: folder / name for name in ("check.md", "diff.md", "junit", "new", "perfetto", "snapshot", "folded")}
    check = ["check", run.out, "--baseline", empty.baseline, "--max-peak", "1"]
    diff = ["diff", empty.folder / "report.json", run.out]
    commands = {
        "report": ["report", run.out, "--stacks"],
        "report json": ["report", run.out, "--stacks", "--json"],
        "report page": ["report", run.out, "--html", pages["report"]],
        "check": [*check, "--markdown", files["check.md"], "--junit", files["junit"], "--html", pages["check"]],
        "check json": [*check, "--json"],
        "update": ["check", run.out, "--baseline", files["new"], "--update"],
        "diff": [*diff, "--markdown", files["diff.md"], "--html", pages["diff"]],
        "diff json": [*diff, "--json"],
        **{f: ["export", run.out, "--format", f, "-o", files[f]] for f in ("perfetto", "snapshot", "folded")},
    }
    outputs = {}
    for name, command in commands.items():
        done = memtrace(*command, *flags, env={"GITHUB_ACTIONS": "true"}, status=None)
        outputs[f"{name} printed"] = done.stdout + done.stderr
    outputs.update({name: path.read_bytes().decode("latin-1") for name, path in files.items()})
    outputs.update({name: viewing.documents(path) for name, path in pages.items()})
    return outputs


def holding(outputs, text):
    return {name for name, output in outputs.items() if text in output}


def test_secrets_in_an_old_trace_are_in_no_output(unredacted, tmp_path):
    outputs = every_output(unredacted, tmp_path)
    assert holding(outputs, SECRET) == set()
    assert holding(outputs, "private_comment") >= {"report printed", "report", "check.md", "new"}
    assert unredacted.report()["processes"][0]["command"][2:6] == ["--hf-token", "***", "--max-tokens", "512"]


def test_no_source_cleans_every_output(unredacted, tmp_path):
    outputs = every_output(unredacted, tmp_path, "--no-source")
    assert holding(outputs, "private_") | holding(outputs, "randn(64, 64)") == set()
    assert holding(outputs, "train.py") >= {"report printed", "report", "check.md", "new", "folded"}


def test_a_baseline_without_source_still_accepts_its_leak(unredacted, tmp_path):
    for recorded, checked in ((["--no-source"], []), ([], ["--no-source"])):
        baseline = ["--baseline", tmp_path / f"{len(recorded)}.json"]
        memtrace("check", unredacted.out, *baseline, "--update", *recorded)
        assert json.loads(baseline[1].read_text())["leaks"]
        memtrace("check", unredacted.out, *baseline, *checked)


def test_a_secret_on_the_command_line_is_not_printed_by_run(tmp_path):
    write_script(tmp_path, LEAKING.replace(PLACEHOLDER, SECRET))
    done = memtrace("run", "--", PYTHON, "train.py", "--hf-token", "hunter2hunter2", cwd=tmp_path)
    assert "--hf-token ***" in done.stdout
    assert not holding({"out": done.stdout, "err": done.stderr}, "hunter2")
    assert SECRET not in done.stdout + done.stderr


@pytest.mark.parametrize("flag", ["--markdown", "--junit", "--html"])
@pytest.mark.parametrize("target", ["baseline.json", "./link.json", "report.json"])
def test_no_output_of_check_replaces_an_input(tmp_path, flag, target):
    gate = Gate(tmp_path)
    gate.record(cpu_report({"a": 100}))
    (tmp_path / "link.json").symlink_to(gate.baseline)
    before = (tmp_path / target).read_text()
    assert flag in gate.check(cpu_report({"a": 100}), flag, target, status=2).stderr
    assert (tmp_path / target).read_text() == before


@pytest.mark.parametrize("command", [["report", "--html"], ["export", "--format=folded", "-o"]])
def test_no_output_replaces_a_file_of_the_run(unredacted, tmp_path, command):
    shutil.copytree(unredacted.out, tmp_path / "memtrace-out")
    (path,) = tmp_path.glob("*/*/*.0000.json")
    before = path.read_bytes()
    memtrace(*command, path, cwd=tmp_path, status=2)
    assert path.read_bytes() == before


def test_a_file_name_cannot_give_the_ci_runner_a_command(tmp_path):
    gate = Gate(tmp_path)
    gate.record(cpu_report({"a": 1}))
    names = ["::error::x.py", "##[error]y.py", "z\x1b[31m.py"]
    now = cpu_report([(site(f"s{i}", file=name, project_file=name), 1000) for i, name in enumerate(names)])
    for flags in ([], ["--json"]):
        done = gate.check(now, *flags, env={"GITHUB_ACTIONS": "true"}, status=1)
        log = done.stdout + done.stderr
        assert "x.py" in log
        assert "\x1b" not in log
        # The runner takes the rest of an annotation's line as data.
        assert not any("##[" in line for line in log.splitlines() if not line.startswith("::error file="))
        assert not any(line.lstrip().startswith("::error::x") for line in log.splitlines())


def test_a_gzipped_file_past_the_size_limit_is_refused_in_little_memory(tmp_path):
    # Members of a gzip file add up, so this is 2 GiB of spaces after an opening brace.
    (tmp_path / "r.json.gz").write_bytes(gzip.compress(b"{") + gzip.compress(b" " * (16 << 20)) * 128)
    for arguments in (["r.json.gz", "--max-peak", "1GiB"], ["--baseline", "r.json.gz"]):
        done = execute(["prlimit", f"--as={200 << 20}", MEMTRACE, "check", *arguments], cwd=tmp_path, status=2)
        assert "larger than" in done.stdout + done.stderr


@pytest.mark.parametrize("name", ["run.zip", "run.tar", "run.tar.gz", "artifact"])
def test_an_archive_gets_the_advice_to_unpack_it(unredacted, tmp_path, name):
    (source,) = unredacted.files()
    if "tar" in name:
        with tarfile.open(tmp_path / name, "w:gz" if name.endswith("gz") else "w") as archive:
            archive.add(source, source.name)
    else:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.write(source, source.name)
    for command in (["report"], ["check", "--max-peak", "1GiB"], ["diff", unredacted.out]):
        done = memtrace(*command, tmp_path / name, status=2)
        assert "unpack" in (done.stdout + done.stderr).lower()


def test_run_takes_the_values_that_the_variables_take(tmp_path):
    show = 'echo "$MEMTRACE_FILL $MEMTRACE_LIMIT $MEMTRACE_CUPTI"'
    flags = ["--fill", "off", "--limit", "none", "--cupti", "0"]
    assert memtrace("run", *flags, "--", "sh", "-c", show, cwd=tmp_path).stdout == "off none 0\n"
