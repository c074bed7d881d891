"""The everyday edits of a model. Each is a pass, so it works for every source and output."""
