"""Starts a process in every way there is. Each allocates one block, of the size that names the way."""

import json
import multiprocessing
import os
import subprocess
import sys

import torch
from torch.utils.data import DataLoader

SIZES = {
    "main": 1_000_000,
    "os.fork": 1001,
    "fork": 1002,
    "spawn": 1003,
    "forkserver": 1004,
    "subprocess": 1005,
    "before exec": 1006,
    "after exec": 1007,
    "pool": 1008,
    "loader": 1009,
    "persistent loader": 1010,
}


def allocate(way):
    return len(torch.empty(SIZES[way], dtype=torch.uint8))  # allocates


def python_that_allocates(way):
    return [sys.executable, "-c", f"import torch; torch.empty({SIZES[way]}, dtype=torch.uint8)"]


def in_forked_child(job):
    if (child := os.fork()) == 0:
        job()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


def load(way, **options):
    loader = DataLoader([way] * 2, collate_fn=lambda ways: allocate(*ways), multiprocessing_context="fork", **options)
    for _epoch in range(2):
        assert list(loader) == [SIZES[way]] * 2


if __name__ == "__main__":
    inherited = [torch.empty(SIZES["main"], dtype=torch.uint8)]
    os.mkdir("elsewhere")
    os.chdir("elsewhere")

    in_forked_child(lambda: (inherited.clear(), allocate("os.fork")))
    in_forked_child(inherited.clear)
    in_forked_child(lambda: (allocate("before exec"), os.execv(sys.executable, python_that_allocates("after exec"))))
    for way in "fork", "spawn", "forkserver":
        child = multiprocessing.get_context(way).Process(target=allocate, args=[way])
        child.start()
        child.join()
        assert child.exitcode == 0
    subprocess.run(python_that_allocates("subprocess"), check=True)
    subprocess.run("ls | cat; git --version", shell=True, check=True, capture_output=True)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(allocate, ["pool"] * 3)
    load("loader", num_workers=2)
    load("persistent loader", num_workers=2, persistent_workers=True)
    print(json.dumps(SIZES))
