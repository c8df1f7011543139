"""The benchmark runs and prints its tables. No figure of time is judged."""

import sys

from markdown_it import MarkdownIt

from harness import ROOT, execute


def test_the_smallest_benchmark_prints_tables_from_a_real_trace():
    flags = ["--workloads", "tiny,no-torch", "--tools", "memtrace", "--rounds", "1", "--scale", "0"]
    text = execute([sys.executable, "-m", "bench.suite", *flags], cwd=ROOT).stdout
    assert MarkdownIt("commonmark").enable("table").render(text).count("<table>") == text.count("### ") == 7
    bytes_per_event = float(text.split("### Trace bytes per event")[1].split("| memtrace |")[1].split("|")[0])
    assert len(",[2,0,0]") <= bytes_per_event <= 25
