"""What every family of rules starts from."""

from irimport import RuleSet

OPSETS = {
    "": 29,
    "ai.onnx.ml": 5,
    "ai.onnx.preview": 1,
    "ai.onnx.preview.training": 1,
    "com.microsoft": 1,
}
"""The newest opsets that the rules were checked against. Raise one after reading what changed."""


def new_family() -> RuleSet:
    """An empty rule set that ends at `OPSETS`."""
    return RuleSet("onnx", written_for=OPSETS)
