"""How scripts/setup gets its system packages, on machines that are mocked by what is on PATH."""

import shutil

import pytest

import namespaces
from harness import ROOT, execute, write_script

TOOLS = ["bash", "dirname", "env", "grep"]


@pytest.fixture
def machine(tmp_path):
    """`machine(uid, mocks)` runs a copy of the script, with shell lines in the place of the named programs."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    path = tmp_path / "bin"
    path.mkdir()
    for tool in TOOLS:
        (path / tool).symlink_to(shutil.which(tool))

    def set_up(uid, mocks):
        for name, line in mocks.items():
            write_script(path, f"#!/bin/sh\n{line}\n", name).chmod(0o755)
        command = ["env", f"PATH={path}", tmp_path / "scripts" / "setup"]
        return execute(namespaces.as_user(uid, command), env={"XDG_CACHE_HOME": tmp_path}, status=1)

    return set_up


# Everything is installed but libunwind's headers. The install fails, which ends the script.
DEBIAN = {
    "dpkg-query": 'case "$*" in *libunwind-dev) exit 1;; esac; echo installed',
    "apt-cache": "echo 'Candidate: 1.0'",
    "apt-get": 'case "$*" in *install*) echo "apt-get $*" >&2; exit 1;; esac',
}
SUDO = {"sudo": 'echo "through sudo" >&2; exec "$@"'}


@pytest.mark.parametrize("uid", [0, 1000])
def test_on_debian_it_installs_only_what_is_missing_and_says_so(machine, uid):
    result = machine(uid, {**DEBIAN, **SUDO})
    assert "installing with apt: libunwind-dev\n" in result.stdout
    assert result.stderr.endswith("--no-install-recommends libunwind-dev\n")
    assert ("through sudo" in result.stderr) == (uid != 0)


def test_without_root_or_sudo_it_gives_the_command_to_run(machine):
    assert "as root, run: apt-get install libunwind-dev\n" in machine(1000, DEBIAN).stderr


def test_elsewhere_it_names_what_to_install(machine):
    result = machine(0, {"c++": "true", "python3": "true", "pkg-config": 'test "$2" != libunwind'})
    assert result.stderr.splitlines()[1:] == ["  libunwind, with its headers"]
