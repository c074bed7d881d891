"""Passes that change the types that a model computes in."""
