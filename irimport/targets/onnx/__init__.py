"""ONNX as a target: a converted model becomes a model of ONNX's operators at a chosen opset."""
