"""A converted model in ONNX's operators, at a chosen opset."""
