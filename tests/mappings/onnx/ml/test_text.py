import numpy as np
import pytest

from tests.support.models import assert_matches_oracle, node_model


@pytest.mark.parametrize("texts", [["aab c  abbé.d", "é", ""], [["", ""]], [["abc ab"], ["a\nb"]]])
@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "options",
    [
        {"tokenexp": "a|ab|c*"},
        {"tokenexp": "a?(ab)?c?"},
        {"tokenexp": "[a-z]+", "mincharnum": 2},
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": "."},
        {"separators": [" ", "b+"], "mincharnum": 2},
        {"separators": [" |  ", r"\."]},
        {"separators": [""]},
    ],
    ids=str,
)
def test_tokenizer(texts, mark, options):
    options = {"mark": mark, "mincharnum": 1, "pad_value": "#", "dynamic": True} | options
    inputs = [np.array(texts, object)]
    assert_matches_oracle(*node_model("com.microsoft::Tokenizer", inputs, opset=1, **options))
