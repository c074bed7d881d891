"""Quantized tensors: linear codes, their products, and packed storage."""
