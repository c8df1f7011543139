"""Picks findings out of reports."""

import harness


def growth(report):
    return [finding for finding in report["findings"] if finding["kind"] in ("leak", "outside_tensors")]


def leaks(report):
    return [finding for finding in report["findings"] if finding["kind"] == "leak"]


def child_files(run, name):
    """The trace of one child of a program that uses forked.py."""
    child = run.printed[name]
    assert child["status"] == (-9 if name.endswith("killed") else 0), run.stderr
    return list(run.out.glob(f"*/*-{child['pid']}-*.json"))


def child_report(run, name, *flags):
    return harness.report(*child_files(run, name), *flags)
