"""ONNX behind the neutral interfaces. Only the modules that need `onnx` import it."""
