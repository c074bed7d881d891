"""What an op declares about itself, so that passes and targets need keep no lists of ops."""

from __future__ import annotations

import attrs


@attrs.frozen(kw_only=True)
class Traits:
    """Facts about an op. Which parameters are axes is told by their annotation, `Axis` or `Axes`.

    Attributes:
        elementwise: Each element of the result depends only on the elements in its place, once
            the operands are broadcast.
        axiswise: It works along the axes that its parameters name, and treats all others alike,
            so a transpose can pass it. Its operands broadcast, and a result has all their axes or
            lacks the named ones. The order of `Axes` matters only to match another list.
        per_axis: The parameters of such an op that have one item for each axis, by name.
        commutative: The order of the operands does not matter.
        idempotent: `op(op(x))` is `op(x)`.
        involution: `op(op(x))` is `x`.
        neutral: The last operand with which `op(x, neutral)` is exactly `x`.
        random: It draws numbers, so it is never folded or merged.
        view: The result may share its elements with the first operand.
        selecting: Each element of the result is one of the first operand's, or of any if they are
            variadic, chosen by its place or its rank. So it does the same to integers as to reals.
        weights: The operands that are a layer's trainable weights, by name.
        statistics: The operands that are running statistics, and so have no gradient, by name.
        buffers: All operands that are stored but not trained, such as those, scales and angles.
        variants: The parameters that make it another operation for a framework, such as a layout.
            `**params` in a kernel, and a bare declaration, do not count as naming them.
        training: The parameters that matter only in training. A kernel need not name them.
    """

    elementwise: bool = False
    axiswise: bool = False
    per_axis: tuple[str, ...] = ()
    commutative: bool = False
    idempotent: bool = False
    involution: bool = False
    neutral: float | None = None
    random: bool = False
    view: bool = False
    selecting: bool = False
    weights: tuple[str, ...] = ()
    statistics: tuple[str, ...] = ()
    buffers: tuple[str, ...] = ()
    variants: tuple[str, ...] = ()
    training: tuple[str, ...] = ()


NO_TRAITS = Traits()
