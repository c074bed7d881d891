"""Rewriting by pattern: expressions, patterns, and the builder that applies them."""
