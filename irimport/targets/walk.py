"""A graph or a module's function as steps that are ready to run on a framework's tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from irimport.core.graph import CoreNode, Value
from irimport.ir.errors import InputError, RunError

Frame: TypeAlias = dict[Any, Any]
"""The state of one call: the tensor of each `Value`, and the size of each symbol by its name."""

Measure: TypeAlias = Callable[[Frame], None]
"""Enters the sizes that some values of a frame tell."""


@attrs.define(eq=False)
class Step:
    """A node or a call. `run` takes the frame, and returns a tensor for each of `outputs`.

    Attributes:
        origin: The node, or how the message begins when the step fails.
        last_uses: The results that no later step reads.
    """

    origin: CoreNode | str
    run: Callable[[Frame], Sequence[Any]]
    reads: Sequence[Any]
    outputs: Sequence[Value]
    measure: Measure | None = None
    last_uses: Sequence[Value] = ()


@attrs.frozen(eq=False)
class Block:
    """The steps of one graph. They also read the values around it, in the same frame."""

    inputs: Sequence[Value]
    measure: Measure | None
    steps: Sequence[Step]
    outputs: Sequence[Value]

    def __call__(self, frame: Frame, *inputs: Any) -> list[Any]:
        """The outputs for `inputs`."""
        frame.update(zip(self.inputs, inputs, strict=True))
        if self.measure:
            self.measure(frame)
        return self.run(frame)

    def run(self, frame: Frame) -> list[Any]:
        """The outputs, where `frame` has the inputs and their sizes already."""
        for step in self.steps:
            try:
                frame.update(zip(step.outputs, step.run(frame), strict=True))
                if step.measure:
                    step.measure(frame)
            except RunError:
                raise
            except Exception as error:
                start = step.origin if isinstance(step.origin, str) else failure_of(step.origin)
                raise RunError(f"{start}: {error}") from error
            for value in step.last_uses:
                del frame[value]
        return [frame[value] for value in self.outputs]


class Walk:
    """What a `Walker` has prepared. Call it on the framework's tensors, as often as you like.

    It returns one output bare, and several as a tuple.

    Attributes:
        inputs: The values that it takes.
        outputs: Those that it gives.
        stored: What the walker made of each stored value that it reads.
    """

    def __init__(self, block: Block, stored: Mapping[Value, Any], passed: Sequence[str]) -> None:
        self.inputs, self.outputs, self.stored = block.inputs, block.outputs, stored
        self._block, self._passed = block, passed

    def __call__(self, /, *inputs: Any, sizes: Sequence[Any] = ()) -> Any:
        """Walk the steps. A module is passed the `sizes` that it cannot measure on its inputs."""
        if len(inputs) != len(self.inputs) or len(sizes) != len(self._passed):
            raise InputError(
                f"{len(inputs)} inputs and {len(sizes)} sizes were given, "
                f"but {len(self.inputs)} and {len(self._passed)} are needed"
            )
        frame: Frame = {None: None, **self.stored, **dict(zip(self._passed, sizes, strict=True))}
        return bare_or_tuple(self._block(frame, *inputs))


def bare_or_tuple(outputs: Sequence[Any]) -> Any:
    """Outputs as a built model returns them."""
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def failure_of(node: CoreNode) -> str:
    """How the message begins when `node` fails at run time."""
    return f"{', '.join(map(str, node.sources)) or 'the model'} failed in {node.op_type}"
