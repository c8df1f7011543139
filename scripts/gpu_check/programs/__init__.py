"""The programs that run on the card. Each returns what PyTorch itself says of its memory.

To run one by hand, or in a dry run:  python scripts/gpu_check/programs workload gpt
"""

# A program's figures follow this on its standard output, as JSON.
FIGURES_PREFIX = "gpu-check figures: "
# A CPU tensor of this size marks, in the trace, the instant of a snapshot.
MARK_BYTES = 1_234_567
