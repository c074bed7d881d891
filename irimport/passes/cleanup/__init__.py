"""Passes that drop and merge nodes, and change no result."""
