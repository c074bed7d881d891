"""The operators of `ai.onnx.ml`: classical machine learning.

Their specification leaves much open, above all for two classes. Converters are written against
onnxruntime, so its conventions fill the gaps.
"""
