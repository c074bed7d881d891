"""The code for each architecture is short, runs as modules do, and can be made in other sizes."""

import inspect
import re

import pytest

from tests.support.generated import generate, ruff_findings
from tests.support.zoo import NAMES, ZOO, zoo_case, zoo_model

torch = pytest.importorskip("torch")

LINES_BEFORE = 10_216
"""What release 98d5c13 writes for all of `NAMES`."""


@pytest.fixture(scope="module")
def code_of(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("zoo"), {}

    def code_of(name):
        if name not in made:
            made[name] = generate(zoo_model(name), folder / name), folder / name
        return made[name]

    return code_of


def examples(name):
    return [([*map(torch.tensor, given)], wanted) for given, wanted in zoo_case(name).data_sets]


def results(module, inputs):
    with torch.no_grad():
        returned = module(*inputs)
    return returned if isinstance(returned, tuple) else (returned,)


@pytest.mark.parametrize("name", ZOO)
def test_it_is_short_and_plain(code_of, name):
    code, folder = code_of(name)
    assert code.text.count("\n") <= 450
    assert code.longest_forward <= 60
    assert not ruff_findings(folder)
    assert not re.findall(r"\bhidden_\d|\bintegers\b|\banchor\b|\bfrom_start\b", code.text)
    assert not [each for each in code.classes if re.search(r"([A-Z][a-z]+)\1(?![a-z])", each)]


@pytest.mark.parametrize("name", ZOO)
def test_it_is_right_and_the_hooks_of_each_class_fire(code_of, name):
    module, fired = code_of(name)[0].load(), set()
    own = [each for each in module.modules() if type(each).__module__ == type(module).__module__]
    for each in own:
        each.register_forward_hook(lambda each, *_: fired.add(each))
    for inputs, expected in examples(name):
        wanted = [*map(torch.tensor, expected)]
        torch.testing.assert_close([*results(module, inputs)], wanted, rtol=1e-3, atol=1e-4)
    assert fired == set(own)


@pytest.mark.parametrize("name", ZOO)
def test_each_argument_makes_another_model_that_runs(code_of, name):
    """Widths are doubled, and heads halved. Only an input that has the size is then refused."""
    model = code_of(name)[0].names["Model"]
    inputs, _ = examples(name)[0]
    shapes = {key: each.shape for key, each in model().state_dict().items()}
    before = results(code_of(name)[0].load(), inputs)
    for formal in inspect.signature(model).parameters.values():
        default, is_heads = formal.default, formal.name in ("num_heads", "head_counts")
        numbers = [max(n // 2, 1) if is_heads else 2 * n for n in torch.tensor(default).view(-1)]
        number = tuple(map(int, numbers)) if isinstance(default, tuple) else int(numbers[0])
        other = model(**{formal.name: number}).eval()
        assert is_heads or {key: each.shape for key, each in other.state_dict().items()} != shapes
        try:
            after = results(other, inputs)
        except ValueError as error:
            assert re.search("expected a tensor of shape|zip", str(error))
            continue
        assert [each.dim() for each in after] == [each.dim() for each in before]
        if formal.name == "num_classes":
            assert number in after[0].shape


@pytest.mark.exhaustive
def test_all_have_a_quarter_fewer_lines_than_in_the_last_release(code_of):
    assert sum(code_of(name)[0].text.count("\n") for name in NAMES) <= 0.75 * LINES_BEFORE
