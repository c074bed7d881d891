"""Declining the parts of an operator that only one of onnxruntime's back ends gives a meaning."""

from irimport import UnsupportedError


def refuse(**features: object) -> None:
    """Raise `UnsupportedError` for the first of the named inputs and attributes that is in use."""
    for name, is_used in features.items():
        if is_used:
            raise UnsupportedError(f"{name} is not supported. Export the model without it")
