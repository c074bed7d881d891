"""The ONNX backend of the neutral interfaces."""

from irimport.sources.onnx.builder import OnnxBuilder
from irimport.sources.onnx.encoding import to_onnx
from irimport.sources.onnx.format import ONNX

__all__ = ["ONNX", "OnnxBuilder", "to_onnx"]
