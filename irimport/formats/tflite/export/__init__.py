"""Turning a converted model into one of TFLite's operators."""
