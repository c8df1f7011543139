"""The benchmark behind scripts/bench: memtrace beside its peers, in one interleaved run."""
