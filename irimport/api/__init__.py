"""The functions that take a model from a file to a callable, and those that cut it."""

from irimport.api.convert import build, convert
from irimport.api.draw import draw
from irimport.api.extract import extract, merge
from irimport.api.load import load
from irimport.api.partition import partition
from irimport.api.save import generate, save, to_onnx
from irimport.api.simplify import simplify
from irimport.api.training import upgrade, weight_report

__all__ = [
    "build",
    "convert",
    "draw",
    "extract",
    "generate",
    "load",
    "merge",
    "partition",
    "save",
    "simplify",
    "to_onnx",
    "upgrade",
    "weight_report",
]
