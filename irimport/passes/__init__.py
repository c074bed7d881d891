"""Transformations of converted models. Each returns a new one, or the same if nothing changes."""
