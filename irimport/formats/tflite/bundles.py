"""A MediaPipe .task: an archive of models, and perhaps of further such archives."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import attrs

from irimport.formats.tflite.archives import members
from irimport.formats.tflite.reader import IDENTIFIER, read_model
from irimport.ir import Array, IRFunction, IRGraph, IRModel, Metadata
from irimport.ir.errors import FileError, InputError, LimitError
from irimport.ir.quotes import listed, quoted

_MEMBER = re.compile(r".*\.(tflite|task)|TF_LITE_\w+")
_MAX_DEPTH, _MAX_GROWTH = 2, 16


class _Names(tuple[str, ...]):
    """A model may be named without its suffix, and with `:` and a signature of its own."""

    __slots__ = ()

    def member(self, name: str) -> tuple[str | None, str]:
        """The member that `name` is of, and the signature."""
        stem, _, signature = name.partition(":")
        return next((each for each in self if each in (stem, f"{stem}.tflite")), None), signature

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.member(name)[0] is not None


@attrs.frozen(eq=False, repr=False)
class Bundle(IRModel):
    """Its models are chosen as signatures are."""

    _models: Mapping[str, Array]
    _where: str
    format: str = "tflite"
    opsets: Mapping[str, int] = attrs.field(factory=dict)
    functions: Sequence[IRFunction] = ()
    metadata: Metadata = attrs.field(factory=Metadata)

    @property
    def signatures(self) -> _Names:
        """The names of the models."""
        return _Names(self._models)

    @property
    def graph(self) -> IRGraph:
        """There is none. Raises `InputError`, which lists the models."""
        raise InputError(
            f"{self._where} is a bundle of models. Choose one with --signature NAME, or "
            f"signature=NAME: {listed(self._models)}"
        )

    def select(self, signature: str) -> IRModel:
        """The model of this name."""
        name, inner = self.signatures.member(signature)
        assert name is not None
        model = read_model(self._models[name], f"{self._where}: {quoted(name)}")
        if inner and inner not in model.signatures:
            known = listed(model.signatures) or "none"
            raise InputError(f"there is no signature {quoted(inner)}: {quoted(name)} has {known}")
        return model.select(inner) if inner else model


def read_bundle(data: Array, where: str) -> IRModel | None:
    """The models in an archive, or None if it is none or has none."""
    room = _MAX_GROWTH * data.size + 2**22

    def spend(size: int) -> None:
        nonlocal room
        if (room := room - size) < 0:
            raise LimitError(f"{where}: the archive would unpack to far more than its size")

    def models(archive: Array, prefix: str, depth: int) -> Iterator[tuple[str, Array]]:
        for name, read in members(archive, spend).items():
            if _MEMBER.fullmatch(name):
                if (member := read())[4:8].tobytes() == IDENTIFIER:
                    yield prefix + name, member
                elif name.endswith(".task") and depth:
                    yield from models(member, f"{prefix}{name}/", depth - 1)

    try:
        found = dict(models(data, "", _MAX_DEPTH))
    except FileError:
        return None
    return Bundle(found, where) if found else None
