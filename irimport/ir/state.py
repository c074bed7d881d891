"""What a model keeps from one call to the next."""

from __future__ import annotations

import attrs

from irimport.ir.tensors import IRTensor


@attrs.frozen
class State:
    """One tensor that a model keeps, by the names of two values of its main graph.

    In a source model `before` is an initializer, and `after` may be any value. In a converted
    model they are further inputs and outputs, which follow the model's own in the same order.

    Attributes:
        before: The value that holds it when a call starts.
        after: The value that holds it when a call ends.
        initial: What it holds before the first call.
    """

    before: str
    after: str
    initial: IRTensor
