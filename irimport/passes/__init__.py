"""Transformations of core graphs. Each returns a new graph, or the same one if nothing changes."""
