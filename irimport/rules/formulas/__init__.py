"""Formulas: the small language of declarative rules and of an engine's op definitions.

A formula has Python's syntax, and is never run by Python. docs/mappings.md describes it.
"""
