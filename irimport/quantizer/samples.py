"""The inputs that a model is calibrated on. They wait on disk, since each is run several times."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import attrs
import numpy as np

from irimport.core.graph import CoreModel, Value
from irimport.core.state import as_called
from irimport.ir import DType, SequenceType, TensorType
from irimport.ir.errors import InputError, RunError
from irimport.ir.lossless_cast import cast_without_loss
from irimport.ir.quotes import quoted
from irimport.targets.inputs import InputChecker, in_order
from irimport.targets.numpy import NUMPY
from irimport.targets.numpy.probe import Probe

_HELD_BACK = 8
"""One sample in so many is kept for the report."""


class Sample(NamedTuple):
    """The inputs of one call, and what a message calls them."""

    name: str
    inputs: Any


@attrs.frozen
class Samples:
    """Checked samples, each with a list of all inputs. `on_done` is called after each is used."""

    _file: IO[bytes]
    _offsets: Sequence[int]
    _on_done: Callable[[], None]

    def __len__(self) -> int:
        return len(self._offsets)

    def each(self, use: Callable[[Sequence[Any]], object]) -> None:
        """Call `use` with the inputs of each sample. An error of the model names the sample."""
        for offset in self._offsets:
            self._file.seek(offset)
            name, inputs = pickle.load(self._file)  # The file is ours, and has no name.
            try:
                use(inputs)
            except RunError as error:
                raise InputError(f"{name}: {error}") from error
            self._on_done()

    def spread(self, count: int) -> Samples:
        """At most `count` of them, from all over."""
        return attrs.evolve(self, offsets=self._offsets[:: -(-len(self) // count)])

    def parted(self) -> tuple[Samples, Samples]:
        """Those to calibrate on, and those that are held back: none of only one."""
        offsets = self._offsets
        held = offsets[_HELD_BACK - 1 :: _HELD_BACK] or offsets[1:][-1:]
        kept = sorted({*offsets} - {*held})
        return attrs.evolve(self, offsets=kept), attrs.evolve(self, offsets=held)


def spooled(
    model: CoreModel, given: Iterable[Any], file: IO[bytes], on_done: Callable[[], None]
) -> Samples:
    """Check each of `given`, and write it to `file`. A model's state goes from one to the next."""
    formals, offsets = as_called(model).inputs, []
    state = [each.initial.numpy() for each in model.state]
    probe = Probe(model.graph) if state else None
    for name, inputs in _named(given):
        try:
            checked = [*_checked(formals, inputs), *state]
            state = list(probe.run(checked)[-len(state) :]) if probe else state
        except (InputError, RunError) as error:
            raise InputError(f"{name}: {error}") from error
        offsets.append(file.tell())
        pickle.dump((name, checked), file)
    if not offsets:
        raise InputError("there are no samples to calibrate on")
    return Samples(file, offsets, on_done)


def _named(given: Iterable[Any]) -> Iterator[Sample]:
    if isinstance(given, Mapping):
        given = [given]
    for index, each in enumerate(given):
        yield each if isinstance(each, Sample) else Sample(f"sample {index}", each)


def _checked(formals: Sequence[Value], inputs: Any) -> list[Any]:
    if isinstance(inputs, Mapping):
        arguments = in_order(formals, (), inputs)
    else:
        takes_list = len(formals) == 1 and isinstance(formals[0].type, SequenceType)
        is_several = isinstance(inputs, tuple) or (isinstance(inputs, list) and not takes_list)
        arguments = in_order(formals, inputs if is_several else [inputs], {})
    pairs = zip(formals, arguments, strict=True)
    arrays = [_array(*pair) for pair in pairs]
    if arrays and not any(getattr(each, "size", 1) for each in arrays):  # A cache alone may be.
        raise InputError(f"input {quoted(formals[0].name)} is empty")
    return InputChecker(NUMPY).check_call(formals, arrays, {})


def _array(formal: Value, given: Any) -> Any:
    """`given` in the type of `formal`, with the batch axis that a single item lacks."""
    type_, what = formal.type, f"input {quoted(formal.name)}"
    if not isinstance(type_, TensorType) or type_.dtype is DType.STRING:
        return given
    try:
        array = np.asarray(given)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InputError(f"{what} holds {array[~np.isfinite(array)][0]}, which is not finite")
        if array.dtype != type_.dtype.numpy:
            array = cast_without_loss(array, type_.dtype)
    except ValueError as error:
        raise InputError(f"{what} is not {type_.dtype}: {error}") from error
    if type_.shape and array.ndim == len(type_.shape) - 1:
        return array[None]
    return array
