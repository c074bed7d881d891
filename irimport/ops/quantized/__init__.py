"""Ops on quantized values."""
