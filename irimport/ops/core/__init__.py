"""The machinery behind the core ops: how one is defined, emitted, folded and replayed."""
