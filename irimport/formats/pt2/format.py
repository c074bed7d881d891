"""PyTorch's exported programs as a source format.

Reading a file needs no PyTorch, and a model of another format needs nothing of this package. So
each method imports what it needs.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from irimport.files import map_file
from irimport.ir import Array, IRModel, IROpDef, IRValue, Provenance, SourceFormat
from irimport.ir.errors import PluginError
from irimport.ir.formats import Oracle
from irimport.ir.provenance import CONSTANT

_DIRECTORY_BYTES = 2**16


class Pt2Format(SourceFormat):
    """Reads what `torch.export.save` writes, and an `ExportedProgram` itself."""

    name = "pt2"
    suffixes = (".pt2",)
    oracle_name = "PyTorch"
    holds_checkpoint = True

    def read(self, path: Path) -> IRModel:
        """The program in a file."""
        from irimport.formats.pt2 import reader

        return reader.read_model(map_file(path), str(path))

    def recognizes(self, data: memoryview) -> bool:
        """Whether the file is a zip archive with the member that names its format."""
        return bytes(data[:2]) == b"PK" and b"/archive_format" in bytes(data[-_DIRECTORY_BYTES:])

    def adapt(self, source: object) -> IRModel | None:
        """The program in the bytes of a file, or in an `ExportedProgram`."""
        if isinstance(source, bytes | bytearray | memoryview):
            if not self.recognizes(memoryview(source)):
                return None
            from irimport.formats.pt2 import reader

            return reader.read_model(np.frombuffer(bytes(source), np.uint8), "the bytes")
        if "torch" not in sys.modules:
            return None
        from irimport.formats.pt2 import exported

        return exported.adapt(source)

    def provenance(self, model: IRModel) -> Callable[[IRValue], Provenance]:
        """The file tells each role and key. A part of a model finds them in its origins."""
        found: dict[str, Provenance] = {}
        pending = [model]
        while pending:
            found = {**getattr(each := pending.pop(), "provenances", {}), **found}
            pending += getattr(each, "origins", ())
        return lambda value: found.get(value.name, CONSTANT)

    def operators(self) -> Iterable[tuple[str, str]]:
        """Each overload that returns its result."""
        from irimport.formats.pt2 import schemas

        return [operator.partition("::")[::2] for operator in schemas.operators()]

    def definitions(self, domain: str, op_type: str) -> Sequence[IROpDef]:
        """An overload has one version."""
        from irimport.formats.pt2 import schemas

        schema = schemas.schema_of(f"{domain}::{op_type}")
        return [schema] if schema else []

    def newest_opset(self, domain: str) -> int | None:
        """A name in the domain "aten" that has no schema is a mistake."""
        return 1 if domain == "aten" else None

    def oracle(self, model: IRModel) -> Oracle:
        """The model on PyTorch's own kernels."""
        try:
            from irimport.formats.pt2 import runtime
        except ImportError as error:
            raise PluginError('comparing needs PyTorch: install "irimport[torch]"') from error
        return runtime.Session(model)

    def single_node(
        self,
        operator: str,
        inputs: Sequence[Array | None],
        attributes: Mapping[str, Any],
        *,
        outputs: int,
        version: int,  # noqa: ARG002
    ) -> IRModel:
        """A model of one call. `inputs` are its tensors, in order, and `attributes` the rest."""
        from irimport.formats.pt2 import single_node

        return single_node.model_of(operator, inputs, attributes, outputs)


PT2 = Pt2Format()
