"""Drives the running jobs that the tests of `watch`, `holders` and `--at` look at."""

import contextlib
import dataclasses
import http.client
import shutil
import subprocess
import time
import urllib.parse
from pathlib import Path

import fake_gpu
import harness

SERVER = harness.PROGRAMS / "server.py"
RANKS = harness.PROGRAMS / "leaking_ranks.py"

# What programs/server.py holds: two Linear layers, and one output for each request.
WEIGHTS = 4 * (256 * 256 + 256 + 256 * 1024 + 1024)
PER_REQUEST = 4 * 64 * 1024
SPIKE = 96 * harness.MIB


def get(url):
    """Asks a server on loopback directly, whatever proxy the environment names. Gives the response, with its `text`."""
    parts = urllib.parse.urlsplit(url)
    assert parts.hostname == "127.0.0.1"
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=harness.TIMEOUT)) as connection:
        connection.request("GET", f"{parts.path or '/'}?{parts.query}" if parts.query else parts.path or "/")
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def eventually(look, what):
    """The first true result of `look()`. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + 180
    while not (result := look()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.05)
    return result


@dataclasses.dataclass
class Server:
    process: subprocess.Popen
    port: int
    out: Path
    answers: list = dataclasses.field(default_factory=list)

    def ask(self, times=1, pause=0.0):
        for _ in range(times):
            self.answers.append(get(f"http://127.0.0.1:{self.port}/").text)
            time.sleep(pause)

    @property
    def live_bytes(self):
        return WEIGHTS + PER_REQUEST * len(self.answers)


@contextlib.contextmanager
def server(folder, **env):
    folder.mkdir(parents=True, exist_ok=True)
    with harness.started([harness.PYTHON, SERVER], cwd=folder, env={"LD_PRELOAD": harness.SHIM, **env}) as process:
        yield Server(process, int(process.stdout.readline()), folder / "memtrace-out")


def two_ranks(folder, **options):
    """The job of programs/leaking_ranks.py as train.py under `memtrace run`, on two cards of 2 GiB."""
    fake_gpu.require()
    shutil.copy(RANKS, folder / "train.py")
    launch = [
        "sh",
        "-c",
        'RANK=0 WORLD_SIZE=2 "$@" & RANK=1 WORLD_SIZE=2 "$@" && wait $!',
        "sh",
        harness.PYTHON,
        "train.py",
    ]
    command = [
        fake_gpu.WRAPPER,
        "--memory",
        "2GiB",
        "--count",
        2,
        "--overhead",
        "256MiB",
        harness.MEMTRACE,
        "run",
        "--",
    ]
    env = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": None}
    return harness.started([*command, *launch], cwd=folder, env=env, **options)
