"""A rule that says: the same as this other operator."""

import numpy as np
import pytest

import irimport
from irimport import InvalidModelError, RuleError, RuleSet
from tests.support.models import assert_same, oracle, parse, random_array

X = random_array((2, 3, 4))
RULE = '[[rule]]\noperator = "com.acme::Soft"\nsame_as = "Softmax"\n'


def model(operator, opset, attributes="axis = 1"):
    text = f"g (float[2, 3, 4] x) => (y) {{ y = {operator} <{attributes}> (x) }}"
    return parse(text, opset, com_acme=1)


@pytest.mark.parametrize(
    ("more", "opset", "meant"), [("", 11, 11), ("", 13, 13), ("opset = 11", 13, 11)]
)
def test_it_means_what_the_operator_does_at_that_opset(more, opset, meant, tmp_path):
    (path := tmp_path / "rules.toml").write_text(RULE + more)
    irimport.save_rules(irimport.load_rules(path), path)
    built = irimport.build(model("com.acme.Soft", opset), rules=path)
    assert_same([built(X)], oracle(model("Softmax", meant), {"x": X}))


def test_an_attribute_that_the_operator_lacks_is_an_error():
    rules = RuleSet()
    rules.same_as("com.acme::Soft", "Softmax")
    with pytest.raises(InvalidModelError, match='unknown attribute "beta"'):
        irimport.convert(model("com.acme.Soft", 13, "beta = 2.0"), rules=rules)


def test_it_may_name_an_operator_that_has_only_a_rule():
    rules = RuleSet()
    rules.same_as("com.acme::Soft", "com.microsoft::QuickGelu", opset=1)
    built = irimport.build(model("com.acme.Soft", 13, "alpha = 1.0"), rules=rules)
    assert_same(built(X), X / (1 + np.exp(-X)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RULE.replace("Softmax", "Softmux"), "did you mean Softmax"),
        (RULE + 'to = "relu"', "same_as has no to"),
        (RULE.replace("same_as", "to"), "write same_as"),
        (RULE.replace("Softmax", "com.acme::Soft"), "name the operator itself"),
    ],
)
def test_wrong_rules(text, message, tmp_path):
    (path := tmp_path / "rules.toml").write_text(text)
    with pytest.raises(RuleError, match=message):
        irimport.convert(model("com.acme.Soft", 13), rules=path)
