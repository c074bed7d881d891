"""Rewriting graphs by pattern, as a target does to fuse ops of its own: docs/passes.md."""

from irimport.passes.rewrite.expressions import Expression, call, number, var
from irimport.passes.rewrite.pattern import Pattern, rewrite
from irimport.passes.rewrite.products import product

__all__ = ["Expression", "Pattern", "call", "number", "product", "rewrite", "var"]
