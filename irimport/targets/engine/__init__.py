"""A target that is described as data: docs/engines.md.

Each op says what it computes in core ops. `definitions` reads that forward, for types and for
simulating. `forms`, `matching` and `equations` read it backward, to find the op in a graph.
"""
