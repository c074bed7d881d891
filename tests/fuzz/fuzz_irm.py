"""Fuzz the .irm reader: `python -m tests.fuzz.fuzz_irm -max_total_time=60`.

An input is tried as a whole file, or as the graph of a file whose checksum is then made to fit.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["irimport.formats.irm"]):
    import irimport
    from irimport.formats.irm import check_weights, container
    from tests.support.mutants import with_graph_replaced

ORIGINAL = (Path(__file__).parents[1] / "formats" / "irm" / "version_3.irm").read_bytes()
FOLDER = Path(tempfile.mkdtemp())


def read(data):
    if data.startswith(b'{"'):
        data = with_graph_replaced(ORIGINAL, lambda _: data.decode("latin-1"))
    path = FOLDER / "fuzzed.irm"
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    with contextlib.suppress(irimport.IRImportError):
        str(irimport.load(path))
        check_weights(path)


if __name__ == "__main__":
    seeds = FOLDER / "seeds"
    seeds.mkdir()
    header = json.loads(ORIGINAL[8 : 8 + int.from_bytes(ORIGINAL[:8], "little")])
    (seeds / "graph").write_text(header[container.METADATA][container.GRAPH_KEY])
    (seeds / "file").write_bytes(ORIGINAL)
    atheris.Setup([*sys.argv, str(seeds)], read)
    atheris.Fuzz()
