"""Generated PyTorch: a folder of source code and weights."""
