"""Where `convert` writes without `-o`."""

import pytest

import irimport
from tests.support.commands import command
from tests.support.models import parse


@pytest.fixture
def stored(tmp_path):
    source = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    irimport.save(irimport.load(source), tmp_path / "m.irm")
    return tmp_path / "m.irm"


@pytest.mark.parametrize("name", ["m.irm", "m.link"])
def test_it_is_never_the_model_itself(stored, name):
    stored.with_name("m.link").symlink_to(stored)
    before = stored.read_bytes()
    assert command("convert", stored.with_name(name), "--dim", "n=1").code == 2
    assert stored.read_bytes() == before


def test_the_model_is_replaced_if_it_is_named(stored):
    assert command("convert", stored, "--dim", "n=1", "-o", stored).code == 0
    assert irimport.load(stored).graph.inputs[0].type.shape == (1,)
