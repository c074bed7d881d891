"""Changing a model's inputs: pinning sizes, fixing values, and opening initializers."""
