"""Changes files at random, by the seed in argv, and prints each outcome and then the folder as it sees it.

In a dry run it must print what it prints in a real one.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

choose = random.Random(int(sys.argv[1])).choice
NAMES = ["old.pt", "new.pt", "kept", "kept/old.pt", "kept/new.pt", "kept/deep", "kept/deep/old.pt", "made", "made/a"]
NAMES += ["latest", "latest/old.pt", "latest/new.pt", "kept/../old.pt", os.path.abspath("kept/old.pt")]


def write(mode):
    def change(path, _):
        with open(path, mode) as file:
            file.write(mode)

    return change


def replace_atomically(path, _):
    descriptor, name = tempfile.mkstemp(dir=os.path.dirname(path) or ".")
    os.close(descriptor)
    try:
        os.replace(name, path)
    except OSError:
        os.remove(name)
        raise


def write_inside(path, _):
    home = os.getcwd()
    os.chdir(path)
    try:
        Path("inside").write_text(os.path.relpath(os.getcwd(), home))
    finally:
        os.chdir(home)


def shell(line):
    return lambda *paths: subprocess.run(["sh", "-c", line, "sh", *paths], stderr=subprocess.DEVNULL).returncode


CHANGES = [
    *map(write, ("w", "a", "x", "r+")),
    replace_atomically,
    write_inside,
    os.rename,
    shutil.copy2,
    lambda path, _: os.truncate(path, 2),
    lambda path, _: os.makedirs(path),
    lambda path, _: os.remove(path),
    lambda path, _: os.rmdir(path),
    lambda path, _: shutil.rmtree(path),
    lambda path, _: os.symlink("kept", path),
    lambda path, _: sorted(os.listdir(path)),
    lambda path, _: Path(path).read_text(),
    shell('echo shell >> "$1"'),
    shell('mv "$1" "$2"'),
    shell('rm -r "$1"'),
]
for _ in range(60):
    number, paths = choose(range(len(CHANGES))), (choose(NAMES), choose(NAMES))
    try:
        outcome = CHANGES[number](*paths)
    except OSError:
        outcome = "refused"
    print(f"{number} {paths} {outcome}".replace(os.getcwd(), ""))
for path in sorted(Path().rglob("*")):
    print(path, os.readlink(path) if path.is_symlink() else "folder" if path.is_dir() else path.read_text())
