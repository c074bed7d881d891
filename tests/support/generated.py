"""Generated PyTorch code, as text and as a module, and what can be measured on it."""

import ast
import runpy
import subprocess
import sys

import attrs

import irimport
from tests.support.corpus import needs


@attrs.frozen
class Generated:
    """`names` is what the file defines."""

    text: str
    names: dict

    @property
    def classes(self):
        """The definition of each class by its name."""
        return {n.name: n for n in ast.parse(self.text).body if isinstance(n, ast.ClassDef)}

    @property
    def longest_forward(self):
        """In lines. The methods that a `forward` is cut into count as one each."""
        methods = (node for each in self.classes.values() for node in each.body)
        functions = [node for node in methods if isinstance(node, ast.FunctionDef)]
        return max(f.end_lineno - f.lineno + 1 for f in functions if f.name != "__init__")

    def load(self):
        return self.names["load"]()


def generate(model, folder):
    irimport.generate(model, folder)
    return Generated((folder / "model.py").read_text(), runpy.run_path(str(folder / "model.py")))


def ruff_findings(folder):
    """Those of its default rules."""
    needs("ruff")
    options = ["--isolated", "--no-cache", "--quiet", "--output-format=concise"]
    command = [sys.executable, "-m", "ruff", "check", *options, folder]
    return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
