"""A model as the source code of a tree of modules: PyTorch's printer for `irimport.modules`.

The target "torch.nn" runs that code, and the exporter "pytorch" writes it.
"""
