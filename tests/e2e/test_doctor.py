"""`memtrace doctor` and `memtrace lib`."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import fake_gpu
import harness


def doctor(folder, *arguments, status, env=None):
    """Its verdicts by subject, and its output as one line."""
    output = harness.memtrace("doctor", *arguments, cwd=folder, env=env, status=status).stdout
    verdicts = {line[6:18].strip(): line[:4].strip() for line in output.splitlines() if line[4:6] == "  "}
    return verdicts, " ".join(output.split())


def wrapper(folder, shell):
    path = folder / "python"
    path.write_text(f'#!/bin/sh\n{shell}\nexec {harness.PYTHON} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.mark.matrix
def test_doctor_finds_a_working_python_on_the_path_and_leaves_nothing(tmp_path):
    env = {"PATH": f"{Path(harness.PYTHON).parent}:/usr/bin:/bin", "TMPDIR": tmp_path, "MEMTRACE_FILL": "ones"}
    verdicts, text = doctor(tmp_path, status=0, env=env)
    assert {verdicts[subject] for subject in ("torch", "CPU tensors", "Python lines", "C++ stacks")} == {"ok"}
    assert verdicts["warning"] == "note" and "MEMTRACE_FILL" in text
    assert not list(tmp_path.glob("memtrace*"))


@pytest.mark.parametrize(
    "shell, subject, advice",
    [
        ('set -- -S "$@"', "torch", "No module named 'torch'"),
        ("unset LD_PRELOAD", "preload", "Start the interpreter itself"),
        ('[ -z "$LD_PRELOAD" ] || kill -SEGV $$', "Python", "works without memtrace, and with it ends in signal 11"),
        ("echo broken >&2; exit 3", "Python", "even without memtrace: it ends with exit status 3 (broken)"),
    ],
    ids=["no-torch", "no-preload", "crash-when-traced", "broken-anyway"],
)
def test_doctor_says_what_is_wrong_and_whose_fault_it_is(tmp_path, shell, subject, advice):
    verdicts, text = doctor(tmp_path, "--python", wrapper(tmp_path, shell), status=2)
    assert [name for name, verdict in verdicts.items() if verdict == "FAIL"] == [subject]
    assert advice in text


def test_doctor_names_a_missing_python_and_an_unusable_output_folder(tmp_path):
    (tmp_path / "file").touch()
    verdicts, text = doctor(tmp_path, "--python", "./absent", status=2, env={"MEMTRACE_OUT": "file/out"})
    assert (verdicts["Python"], verdicts["output"]) == ("FAIL", "FAIL")
    assert "./absent: No such file" in text and "Set MEMTRACE_OUT" in text


def test_lib_prints_the_librarys_path():
    assert Path(harness.memtrace("lib").stdout.removesuffix("\n")).samefile(harness.SHIM)


def test_lib_can_keep_other_preloads_and_drops_an_older_copy_of_itself():
    printed = harness.memtrace("lib", "--keep", env={"LD_PRELOAD": "/old/libmemtrace.so libz.so.1"}).stdout
    assert printed == "libz.so.1:" + harness.memtrace("lib").stdout


@pytest.mark.parametrize(
    "uncached, verdict", [(None, "equals torch.cuda"), ("1", "counted to the byte")], ids=["cached", "uncached"]
)
def test_doctor_checks_a_card(tmp_path, uncached, verdict):
    fake_gpu.require()
    command = [harness.MEMTRACE, "doctor", "--python", harness.PYTHON]
    run = fake_gpu.bare(tmp_path, command, env={"PYTORCH_NO_CUDA_MEMORY_CACHING": uncached})
    assert re.search(f"^ok +CUDA .*{verdict}", run.stdout, re.MULTILINE)


def test_the_library_loads_from_a_folder_that_ld_preload_cannot_name(tmp_path):
    prefix = tmp_path / "my tools: é"
    for part, folder in ((harness.MEMTRACE, "bin"), (harness.SHIM, "lib")):
        (prefix / folder).mkdir(parents=True)
        shutil.copy(part, prefix / folder)
    env = {"XDG_CACHE_HOME": tmp_path / "cache"}
    show_maps = [sys.executable, "-c", "print(open('/proc/self/maps').read())"]
    library = harness.execute([prefix / "bin/memtrace", "lib"], env=env).stdout.strip()
    assert f"{prefix}/lib/libmemtrace.so" in harness.execute(show_maps, env={"LD_PRELOAD": library}).stdout
    maps = harness.execute([prefix / "bin/memtrace", "run", "--", *show_maps], env=env, cwd=tmp_path).stdout
    assert f"{prefix}/lib/libmemtrace.so" in maps


def test_a_command_without_its_library_says_so(tmp_path):
    shutil.copy(harness.MEMTRACE, tmp_path)
    result = harness.execute([tmp_path / "memtrace", "lib"], status=2)
    assert result.stdout == "" and "libmemtrace.so is not with the memtrace command" in result.stderr
