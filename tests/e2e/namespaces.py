"""Gives one command a host name, a small disk, a user or process ids of its own, in namespaces that end with it."""

import shlex

import pytest

from harness import execute


def inside(kind, preparation, command, uid=0):
    """`command`, run after the shell line `preparation` in a new namespace. Skips the test where none is allowed."""
    unshare = ["unshare", f"--map-user={uid}", f"--map-group={uid}", "--fork", f"--{kind}", "sh", "-c"]
    allowed = execute([*unshare, preparation], status=None)
    if allowed.returncode:
        pytest.skip(f"needs a {kind} namespace: {allowed.stderr.strip()}")
    return [*unshare, f'{preparation} && exec "$@"', "sh", *command]


def on_host(name, command):
    return inside("uts", f"hostname {name}", command)


def on_disk(folder, options, command, file_system="tmpfs"):
    folder.mkdir()
    return inside("mount", f"mount -t {file_system} -o {options} none {shlex.quote(str(folder))}", command)


def as_first_process(command):
    return inside("pid", "true", command)


def as_user(uid, command):
    return inside("user", "true", command, uid)
