"""The docs' samples run, their links lead somewhere, and the generated pages are current."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.commands import command
from tests.support.corpus import needs, unavailable
from tests.support.models import SAMPLE, SAMPLE_INPUTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n)?```(\w*)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    for target in re.findall(r"\]\(([^):#]+)[)#]", BLOCK.sub("", text)):
        assert (page.parent / target).exists(), target
    run_samples(text, page, tmp_path, monkeypatch)


def run_samples(text, page, tmp_path, monkeypatch):
    """Python blocks share one namespace. In an `sh` block, each `irimport` line must succeed."""
    for module in re.findall(
        r"^(?:import|from) (torch|jax|irimport_jax|irimport_keras)\b", text, re.M
    ):
        needs(module)
    if ".svg" in text and not shutil.which("dot"):
        unavailable("Graphviz is not installed")
    monkeypatch.chdir(tmp_path)
    shutil.copy(SAMPLE, "model.onnx")
    shutil.copy(SAMPLE_INPUTS, "inputs.npz")
    names = {"__name__": "sample"}
    for file, language, content in BLOCK.findall(text):
        if file:
            Path(file).write_text(content)
        elif language == "python":
            exec(compile(content, str(page), "exec"), names)
        elif language == "sh":
            for line in re.findall(r"^irimport (.*)", content, re.MULTILINE):
                result = command(*shlex.split(line, comments=True))
                assert (result.code, result.err) == (0, ""), line


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]().items():
        assert path.read_text(encoding="utf-8") == text, "run docs/generate.py"
