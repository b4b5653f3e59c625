"""The Cyclic Shift paper's tables and figures: python -m benchmarks.cyclic_shift --help."""
