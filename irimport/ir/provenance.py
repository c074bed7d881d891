"""What a stored tensor was to the network that a file was exported from."""

from __future__ import annotations

import enum

import attrs


class Role(enum.StrEnum):
    """What training does with a stored tensor."""

    PARAMETER = "parameter"
    """It is trained."""
    BUFFER = "buffer"
    """It belongs in a checkpoint and is not trained, like running statistics."""
    CONSTANT = "constant"
    """It is part of the code, and no checkpoint has it."""


@attrs.frozen
class Provenance:
    """What a source tells of a stored tensor.

    Attributes:
        role: None if the source cannot tell. Then its type and the ops that read it decide.
        key: Its dotted path in the network. Empty if an exporter made its name up.
        verbatim: Whether a checkpoint of the network has this very tensor under that key.
    """

    role: Role | None = None
    key: str = ""
    verbatim: bool = False

    @classmethod
    def of_name(cls, name: str) -> Provenance:
        """What a name tells in any format: "fc.weight" is a key, and "fc/MatMul:0" is none."""
        owner, _, leaf = name.rpartition(".")
        if not leaf.isidentifier() or "/" in owner or ":" in owner:
            return cls()
        return cls(None, name, bool(owner) and leaf in ("weight", "bias"))

    def derived(self) -> Provenance:
        """That of a tensor which is computed from this one, and takes its place."""
        return attrs.evolve(self, verbatim=False)


CONSTANT = Provenance(Role.CONSTANT)
