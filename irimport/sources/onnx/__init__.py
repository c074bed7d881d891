"""The ONNX backend of the neutral interfaces."""

from irimport.sources.onnx.format import ONNX

__all__ = ["ONNX"]
