"""Laying out generated code."""

from __future__ import annotations

import subprocess

from ruff import find_ruff_bin

from irimport.ir.errors import UnsupportedError


def formatted(text: str) -> str:
    """Python code as ruff's formatter lays it out, in lines of 100 characters."""
    command = [find_ruff_bin(), "format", "--isolated", "--no-cache", "--line-length", "100", "-"]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise UnsupportedError(f"the generated code cannot be formatted: {done.stderr.strip()}")
    return done.stdout
