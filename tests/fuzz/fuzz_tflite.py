"""Fuzz the TensorFlow Lite reader: `python -m tests.fuzz.fuzz_tflite -max_total_time=60`."""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["irimport.formats.tflite"]):
    import irimport
    import irimport.formats.tflite.reader  # Loading would import it only later.
    from tests.mappings.tflite.test_operators import CASES
    from tests.support.tflite_files import file_of


def read(data):
    with contextlib.suppress(irimport.IRImportError):
        str(irimport.load(data[:4] + b"TFL3" + data[8:]))


if __name__ == "__main__":
    seeds = Path(tempfile.mkdtemp())
    for case in CASES:
        (seeds / case.id).write_bytes(file_of(case.net))
    atheris.Setup([*sys.argv, str(seeds)], read)
    atheris.Fuzz()
