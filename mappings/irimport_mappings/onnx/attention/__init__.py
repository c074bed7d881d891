"""Attention in its several forms, and the position embeddings that go with it."""
