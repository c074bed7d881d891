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


class Folding(enum.StrEnum):
    """What an exporter has done to the checkpoint's tensors to get a stored one."""

    TRANSPOSED = "transposed"
    """It is the transpose of the matrix with its key."""
    COMPUTED = "computed"
    """It has other elements. Its key, if any, is that of the only tensor that went into it."""
    UNKNOWN = "unknown"
    """The file does not tell. It may have the same elements in another layout."""


@attrs.frozen
class Provenance:
    """What a source tells of a stored tensor.

    Attributes:
        role: None if the source cannot tell. Then its type and the ops that read it decide.
        key: Its dotted path in the network. Empty if an exporter made its name up.
        verbatim: Whether a checkpoint of the network has this very tensor under that key.
        aliases: Further keys under which the checkpoint has it.
        frozen: Whether it is a parameter that gets no gradient.
        folding: None unless an exporter has made it out of tensors of the checkpoint.
    """

    role: Role | None = None
    key: str = ""
    verbatim: bool = False
    aliases: tuple[str, ...] = attrs.field(default=(), kw_only=True)
    frozen: bool = attrs.field(default=False, kw_only=True)
    folding: Folding | None = attrs.field(default=None, kw_only=True)

    @classmethod
    def of_name(cls, name: str) -> Provenance:
        """What a name tells in any format: "fc.weight" is a key, and "fc/MatMul:0" is none."""
        owner, _, leaf = name.rpartition(".")
        if not leaf.isidentifier() or "/" in owner or ":" in owner:
            return cls()
        return cls(None, name, bool(owner) and leaf in ("weight", "bias"))

    def derived(self) -> Provenance:
        """That of a tensor which is computed from this one, and takes its place."""
        folding = Folding.UNKNOWN if self.folding is Folding.TRANSPOSED else self.folding
        return attrs.evolve(self, verbatim=False, aliases=(), folding=folding)


CONSTANT = Provenance(Role.CONSTANT)
