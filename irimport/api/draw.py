"""Drawing a model through Graphviz."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from irimport.api import queries
from irimport.api.extensions import Rules, load_with_rules
from irimport.api.load import ModelSource
from irimport.files import replacing
from irimport.ir.dot import dot_text
from irimport.ir.errors import FileError
from irimport.surgery.partition import Part

SUFFIXES = (".svg", ".png", ".pdf", ".dot")


def draw(
    source: ModelSource,
    path: str | os.PathLike[str],
    *,
    rules: Rules = (),
    parts: Sequence[Part] = (),
) -> None:
    """Draw any model, with types on the edges and subgraphs as boxes.

    Args:
        source: What `load` takes.
        path: An .svg, .png or .pdf file, which needs Graphviz, or a .dot file, which does not.
        rules: Rules of your own, which tell the types of a custom operator's results.
        parts: Parts of this model. Their nodes get the colour of their device.
    """
    path = Path(path)
    program = renderer(path)
    model, rules = load_with_rules(source, rules)
    places = {node: (part.device, i) for i, part in enumerate(parts) for node in part.nodes}
    content = dot_text(model.graph, queries.types(model, rules=rules), places).encode()
    if program is not None:
        command = [program, f"-T{path.suffix.lower()[1:]}"]
        done = subprocess.run(command, input=content, capture_output=True, check=False)
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").strip()[:300]
            raise FileError(f"{path}: Graphviz failed: {complaint}. A .dot file does not need it")
        content = done.stdout
    with replacing(path) as file:
        file.write(content)


def renderer(path: Path) -> str | None:
    """The program that makes a picture like `path`, or None if it needs none."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise FileError(f"{path}: the name of a drawing must end in one of {', '.join(SUFFIXES)}")
    if suffix == ".dot":
        return None
    if (program := shutil.which("dot")) is None:
        raise FileError(
            f"{path}: drawing needs Graphviz, and its program `dot` is not on the PATH. "
            "Install Graphviz, or draw to a .dot file"
        )
    return program
