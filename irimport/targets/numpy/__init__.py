"""The NumPy targets."""

from irimport.targets.numpy.target import NUMPY, PRIMITIVES

__all__ = ["NUMPY", "PRIMITIVES"]
