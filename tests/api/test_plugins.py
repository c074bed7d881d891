"""Targets, rule sets and source formats: passed as objects, found by entry points, and broken."""

import sys

import numpy as np
import pytest

import irimport
from irimport import FileError, PluginError, UnsupportedError, plugins
from tests.support.commands import command
from tests.support.models import SAMPLE, parse
from tests.support.steps_format import RULES, STEPS

X = np.float32([-4, 4])
NEGATION = parse("g (float[2] x) => (y) { y = Neg (x) }")
DOUBLING = parse("g (float[2] x) => (y) { y = com.acme.Double (x) }", com_acme=1)

MODULES = {
    "acme_sound": """
from irimport import RuleSet, Target, ops
TARGET = Target("acme")
TARGET.implement(ops.mul, lambda x, y: x * y)
RULES = RuleSet()
RULES.lower("com.acme::Double")(lambda x: x + x)
NUMBER = 3
""",
    "acme_raising": "raise RuntimeError('no licence file')",
}
SOUND = {
    "targets": "acme = acme_sound:TARGET",
    "rules": "acme = acme_sound:RULES\nsteps = tests.support.steps_format:RULES",
    "sources": "steps = tests.support.steps_format:STEPS",
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a distribution with these entry points on the path."""

    def install(name, **groups):
        folder = tmp_path / f"{name}-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        sections = (f"[irimport.{group}]\n{points}\n" for group, points in groups.items())
        (folder / "entry_points.txt").write_text("".join(sections))
        monkeypatch.syspath_prepend(tmp_path)
        plugins.installed.cache_clear()

    for module, code in MODULES.items():
        (tmp_path / f"{module}.py").write_text(code)
    yield install
    plugins.installed.cache_clear()
    sys.modules.pop("acme_sound", None)


@pytest.fixture
def steps(tmp_path):
    path = tmp_path / "model.steps"
    path.write_text("shift 2 1\nleak 0.25\n")
    return path


@pytest.fixture(
    params=[
        ("acme_raising:IT", "RuntimeError: no licence file"),
        ("acme_absent:IT", "No module named 'acme_absent'"),
        ("acme_sound:IT", "has no attribute 'IT'"),
        ("acme_sound:NUMBER", "is a int, not a"),
    ],
    ids=lambda param: param[0],
)
def broken(request, install):
    """Installs a broken plug-in that sorts first, and gives what an error has to say of it."""
    point, cause = request.param

    def broken(group):
        install("sound", **SOUND)
        install("unsound", **{group: f"a-broken = {point}"})
        return rf'plug-in "a-broken" \({point}, in irimport.{group}\).*{cause}'

    return broken


def test_a_format_passed_as_an_object(steps):
    model = irimport.load(steps, format=STEPS)
    assert [node.op_type for node in model.graph.nodes] == ["shift", "leak"]
    program = irimport.build(model, rules=RULES)
    assert program(X).tolist() == [-0.5, 5]
    assert program.weights["w0"].tolist() == [2, 1]


def test_each_group_is_found_by_its_entry_point(install, steps):
    install("sound", **SOUND)
    assert irimport.build(NEGATION, "acme")(X).tolist() == [4, -4]
    assert irimport.build(DOUBLING)(X).tolist() == [-8, 8]
    assert irimport.build(steps)(X).tolist() == [-0.5, 5]
    assert irimport.load(steps.rename(steps.with_suffix(".txt")), format="steps").format == "steps"


def test_the_command_line_finds_them_too(install, steps):
    install("sound", **SOUND)
    command("convert", steps, "-o", steps.with_suffix(".irm"))
    assert irimport.build(steps.with_suffix(".irm"))(X).tolist() == [-0.5, 5]


def test_an_unknown_name_is_answered_with_the_known_ones(install):
    install("sound", **SOUND)
    with pytest.raises(PluginError, match='"acne" is not among the installed targets: acme, '):
        irimport.build(NEGATION, "acne")


def test_a_broken_target(broken):
    with pytest.raises(PluginError, match=broken("targets")):
        irimport.build(NEGATION, "a-broken")
    for target in ("acme", "numpy"):
        assert irimport.build(NEGATION, target)(X).tolist() == [4, -4]


def test_a_broken_rule_set(broken):
    named = broken("rules")
    with pytest.warns(RuntimeWarning, match=named):
        assert irimport.build(DOUBLING)(X).tolist() == [-8, 8]
        assert irimport.build(NEGATION)(X).tolist() == [4, -4]
        with pytest.raises(UnsupportedError, match=f"com.acme::Halve.*{named}"):
            irimport.convert(parse("g (float x) => (y) { y = com.acme.Halve (x) }", com_acme=1))


def test_a_broken_source_format(broken, steps):
    named = broken("sources")
    assert irimport.build(steps)(X).tolist() == [-0.5, 5]
    assert irimport.load(SAMPLE).format == irimport.load(NEGATION).format == "onnx"
    with pytest.raises(PluginError, match=named):
        irimport.load(steps, format="a-broken")
    for unclaimed in (steps.rename(steps.with_suffix(".other")), object()):
        with pytest.raises(FileError, match=named):
            irimport.load(unclaimed)
