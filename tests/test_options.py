"""The options of passes and exporters."""

from collections.abc import Sequence
from typing import Literal

import pytest

import irimport
from irimport import InputError, Pass
from irimport.options import checked_options, split_options
from tests.support.commands import command
from tests.support.models import SAMPLE


def edit(
    model,
    *,
    flag: bool = False,
    count: int | None = None,
    mean: Sequence[float] = (),
    mode: Literal["a", "b"] = "a",
):
    return model


def test_text_is_read_as_the_annotations_say():
    given = split_options("flag=True, count=3,mean=0.5, 1,mode=b")
    expected = {"flag": True, "count": 3, "mean": (0.5, 1.0), "mode": "b"}
    assert checked_options(given, "it", edit) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"flg": "1"}, 'no option "flg": it has flag, count, mean, mode'),
        ({"flag": "maybe"}, "true or false"),
        ({"count": "1.5"}, 'count of pass "edit" cannot be "1.5"'),
        ({"mode": "c"}, "one of a, b"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        Pass("edit", edit).with_options(**options)


@pytest.mark.parametrize("text", ["flag", "=1", "a=1,a=2"])
def test_options_are_pairs(text):
    with pytest.raises(InputError, match="KEY=VALUE"):
        split_options(text)


def test_a_pass_takes_options_on_the_command_line(tmp_path):
    (rules := tmp_path / "own.py").write_text(
        "from irimport import Pass, ops, rebuild\n"
        "def cap(model, *, at: float = 6):\n"
        "    clip = lambda node, new: ops.clip(*new.operands(node), 0, at)\n"
        "    return rebuild(model, lambda n, new: clip(n, new) if n.op is ops.relu else None)\n"
        "CAP = Pass('cap', cap)\n"
    )
    out = tmp_path / "m.irm"
    assert command("convert", SAMPLE, "--rules", rules, "--pass", "cap:at=2", "-o", out).code == 0
    clips = [node for node in irimport.load(out).graph.nodes if node.op_type == "clip"]
    assert clips and all(node.inputs[2].constant == 2 for node in clips)
