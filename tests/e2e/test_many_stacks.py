"""A site with very many stacks, or very deep ones, is shown whole in bounded memory."""

import json

import pytest

from harness import MEMTRACE, PROGRAMS, execute, trace


@pytest.mark.parametrize("shape, count", [("wide", 8000), ("deep", 5000)])
def test_every_block_is_accounted_for_within_a_gibibyte(tmp_path, shape, count):
    run = trace(tmp_path, PROGRAMS / "many_stacks.py", shape, count)
    capped = ["prlimit", f"--data={1 << 30}", MEMTRACE]
    folded = execute([*capped, "export", run.out, "--format=folded", "-o", "-"]).stdout.splitlines()
    assert sum(int(line.rpartition(" ")[2]) for line in folded) == 64 * count
    assert shape == "deep" or len(folded) == count
    report = json.loads(execute([*capped, "report", run.out, "--stacks", "--json"]).stdout)
    (site,) = report["devices"]["cpu"]["peak_sites"]
    assert sum(stack["count"] for stack in site["stacks"]) == count
    assert "in allocate" in execute([*capped, "report", run.out, "--stacks"]).stdout
