"""Quantized tensors: linear integers, their products, and packed storage."""
