"""Making, moving and indexing elements."""
