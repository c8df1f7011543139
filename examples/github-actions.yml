# A memory gate for pull requests. Copy this file to .github/workflows/memory.yml, and set the two values under `env`.
#
# Record the baseline once with the torch that CI installs, and commit it:
#   memtrace run -- python train.py
#   memtrace check --baseline memory-baseline.json --update
name: Memory

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  PROGRAM: train.py
  BASELINE: memory-baseline.json

jobs:
  memory:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      # requirements.txt names memtrace, as a wheel or a git URL, and pins torch: another version may need other bytes.
      - name: Install
        run: pip install -r requirements.txt

      - name: Trace
        env:
          OMP_NUM_THREADS: "1" # some operators take a scratch buffer per thread
        run: memtrace run -- python "$PROGRAM"

      # Also after a failed run: if it ran out of memory, this names the line.
      - name: Check
        if: ${{ !cancelled() }}
        run: memtrace check --baseline "$BASELINE" --markdown "$GITHUB_STEP_SUMMARY" --junit memory.xml

      - name: Keep the trace
        if: ${{ failure() }}
        uses: actions/upload-artifact@v4
        with:
          name: memtrace
          path: |
            memtrace-out
            memory.xml

  # For a program that trains on a GPU. The runner needs none: the program runs dry, on a pretend card. Keep whichever
  # job suits yours. Record this one's baseline as above, but with `memtrace run --dry-run h100`.
  gpu-memory:
    runs-on: ubuntu-latest
    env:
      CARD: h100
      BASELINE: memory-baseline-h100.json
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"

      # It must be a CUDA build of torch, as the one on PyPI is.
      - name: Install
        run: pip install -r requirements.txt

      - name: Trace
        run: memtrace run --dry-run "$CARD" -- python "$PROGRAM"

      - name: Check
        if: ${{ !cancelled() }}
        run: memtrace check --baseline "$BASELINE" --markdown "$GITHUB_STEP_SUMMARY"
