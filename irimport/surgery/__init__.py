"""Queries, extraction, merging and partitioning, on the neutral interfaces."""
