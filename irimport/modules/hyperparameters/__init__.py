"""The sizes of a model that a constructor can take: widths, head counts, depths and class counts.

A file has only numbers. `shapes` finds which of them must be equal, or products of others, and
`naming` gives a name to those that nothing else in the model depends on.
"""

from irimport.modules.hyperparameters.naming import Hyperparameter, Hyperparameters

__all__ = ["Hyperparameter", "Hyperparameters"]
