"""Fuzz the scan for raw_data: `python -m tests.fuzz.fuzz_wire -max_total_time=60`."""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["irimport.formats.onnx.wire"]):
    from tests.support.cases import TRICKY_CASES
    from tests.support.wire import assert_scan_is_invisible

if __name__ == "__main__":
    seeds = Path(tempfile.mkdtemp())
    for folder in TRICKY_CASES:
        (seeds / folder.name).write_bytes((folder / "model.onnx").read_bytes())
    atheris.Setup([*sys.argv, str(seeds)], assert_scan_is_invisible)
    atheris.Fuzz()
