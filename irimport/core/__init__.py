"""The core graph, and how its ops are defined, emitted, folded and replayed."""
