"""The operators that onnxruntime's optimizers and quantizers write, mostly in `com.microsoft`.

ONNX has no schemas for them, so each rule's signature stands for one, defaults included.
"""
