"""A dry run's processes all end with it, and leave other programs and their shared memory alone."""

import ctypes
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest

import dry_runs
import fake_gpu
import fences
import harness

# Each helper keeps the job's stdout open, so that its reader sees the end only when all have gone.
DETACHING = "sleep 600 & setsid sleep 600 & (setsid sh -c 'trap \"\" TERM HUP; sleep 600 & exit' &); env -i sleep 600 &"
IPC_CREAT, IPC_RMID = 0o1000, 0


@pytest.fixture
def outsider():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def test_helpers_end_with_the_job_however_they_detached(tmp_path):
    assert dry_runs.run(tmp_path, ["sh", "-c", f"{DETACHING} echo up; exit 3"], status=3, timeout=120).stdout == "up\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_job_ends_when_memtrace_is_ended(tmp_path, number):
    fake_gpu.require(torch=False)
    command = [harness.MEMTRACE, "run", "--dry-run", "t4", "--", "sh", "-c", f"{DETACHING} echo $TMPDIR; wait"]
    with harness.started(command, cwd=tmp_path, env={"TMPDIR": tmp_path}) as process:
        shared = (Path(process.stdout.readline().strip()).parent / "shm").resolve()
        process.send_signal(number)
        assert process.communicate(timeout=120)[0] == ""
    deadline = time.monotonic() + 120
    while shared.exists() or any(tmp_path.glob("memtrace-??????")):
        assert time.monotonic() < deadline, "the scratch folders are still there"
        time.sleep(0.01)


def test_a_child_that_memtrace_inherited_is_not_the_jobs(tmp_path):
    fake_gpu.require(torch=False)
    line = f"sleep 600 > /dev/null 2>&1 & echo $!; exec {harness.MEMTRACE} run --quiet --dry-run t4 -- true"
    with harness.started(["sh", "-c", line], cwd=tmp_path) as shell:
        pid = int(shell.communicate()[0])
        assert shell.returncode == 0
        assert Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"


@fences.on_kernels()
def test_signals_reach_only_the_jobs_own_processes(tmp_path, kernel, outsider):
    source = f"""
import os, signal, subprocess
child = subprocess.Popen(["sleep", "600"])
try:
    os.kill({outsider.pid}, signal.SIGKILL)
except PermissionError:
    print("refused")
signal.signal(signal.SIGTERM, lambda *_: print("told"))
os.killpg(0, signal.SIGTERM)
print(child.wait())
"""
    run = dry_runs.run(tmp_path, [harness.PYTHON, "-c", source], **kernel)
    assert run.stdout == "refused\ntold\n-15\n"
    assert outsider.poll() is None


@fences.on_kernels("current", "5.15")
def test_a_static_program_signals_only_the_jobs_own_processes(tmp_path, kernel, outsider):
    line = f"sleep 600 & {fences.static_program(tmp_path)} kill {outsider.pid} kill $!"
    run = dry_runs.run(tmp_path, ["sh", "-c", line], **kernel)
    fences.skip_if_unsupervised(run)
    assert run.stdout == "refused\ndone\n"
    assert outsider.poll() is None


@fences.on_kernels()
def test_shared_memory_is_the_jobs_own_and_goes_with_it(tmp_path, kernel):
    theirs, own = (Path("/dev/shm") / f"test-{uuid.uuid4().hex}" for _ in range(2))
    source = f"""
import multiprocessing, os
from multiprocessing import shared_memory

def child(lock, queue):
    with lock:
        memory = shared_memory.SharedMemory("{own.name}")
        memory.buf[0] = 7
    queue.put("done")

if __name__ == "__main__":
    other = shared_memory.SharedMemory("{theirs.name}")
    print(bytes(other.buf).decode())
    other.buf[:] = b"garbage"
    other.unlink()
    memory = shared_memory.SharedMemory("{own.name}", create=True, size=1)
    context = multiprocessing.get_context("spawn")
    lock, queue = context.Lock(), context.Queue()
    context.Process(target=child, args=(lock, queue)).start()
    print(queue.get(timeout=120), memory.buf[0], os.path.realpath("{own}").startswith("/dev/shm/"), flush=True)
    os._exit(0)
"""
    theirs.write_text("weights")
    try:
        run = dry_runs.run(tmp_path, [harness.PYTHON, harness.write_script(tmp_path, source)], **kernel)
        assert run.stdout == "weights\ndone 7 True\n"
        assert theirs.read_text() == "weights"
        assert not own.exists()
    finally:
        theirs.unlink()


@fences.on_kernels("current", "5.15", "4.18")
def test_system_v_objects_of_other_programs_are_read_only_and_the_jobs_are_removed(tmp_path, kernel):
    libc = ctypes.CDLL(None)
    theirs = libc.shmget(0, 1, IPC_CREAT | 0o600)
    source = f"""
import ctypes, subprocess
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_long
own = libc.shmget(0, 1, {IPC_CREAT | 0o600})
print(own, libc.semget(0, 1, {IPC_CREAT | 0o600}), libc.msgget(0, {IPC_CREAT | 0o600}))
attached = [libc.shmat(*how) != -1 for how in [(own, None, 0), ({theirs}, None, 0), ({theirs}, None, 0o10000)]]
print(*attached, libc.shmctl({theirs}, {IPC_RMID}, None), flush=True)
subprocess.run(["{fences.static_program(tmp_path)}", "shm", "{theirs}"])
"""
    try:
        made, *outcomes = dry_runs.run(tmp_path, [harness.PYTHON, "-c", source], **kernel).stdout.splitlines()
        assert outcomes == ["True False True -1", "refused"]
        for kind, number in zip(("shm", "sem", "msg"), made.split()):
            left = [line.split()[1] for line in Path("/proc/sysvipc", kind).read_text().splitlines()]
            assert int(number) >= 0
            assert number not in left
    finally:
        assert libc.shmctl(theirs, IPC_RMID, None) == 0


def test_a_kill_that_is_not_the_dry_runs_own_is_reported(tmp_path):
    run = dry_runs.run(tmp_path, ["sh", "-c", "kill -9 $$"], status=128 + signal.SIGKILL)
    assert "ended by signal 9" in run.stderr


def test_a_library_that_imports_torch_is_adapted_only_once_it_is_whole(tmp_path):
    (tmp_path / "library.py").write_text(
        "from memtrace_dry_run import imports\n"
        "imports.after('library', lambda module: print(module.LAST))\n"
        "LAST = 'whole'\n"
    )
    assert dry_runs.run(tmp_path, [harness.PYTHON, "-c", "import library"]).stdout == "whole\n"
