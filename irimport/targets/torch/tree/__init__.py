"""A model as the source code of a tree of modules. docs/pytorch.md describes it.

The emitter's calls are read as `steps`. `layers` finds those that a class of `torch.nn` makes,
`places` gives each a path, and `grouping` makes a `forward` of each path. `classes` prints them.
The target "torch.nn" runs that code, and `irimport generate` writes it.
"""
