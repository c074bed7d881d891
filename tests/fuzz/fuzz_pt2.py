"""Fuzz the .pt2 reader: `python -m tests.fuzz.fuzz_pt2 -max_total_time=60`."""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["irimport.formats.pt2"]):
    import irimport
    import irimport.formats.pt2.reader  # Loading would import it only later.
    from tests.support.pt2 import archive, members

TEXTS = [name for name in members() if name.endswith(".json")]


def read(data):
    """A checksum would stop a change to a member, so the first byte tells which one `data` is."""
    index, content = data[0] if data else 0, data[1:]
    whole = archive(members() | {TEXTS[index]: content}) if index < len(TEXTS) else content
    with contextlib.suppress(irimport.IRImportError):
        str(irimport.load(whole, format="pt2"))


if __name__ == "__main__":
    seeds = Path(tempfile.mkdtemp())
    contents = [*(json.dumps(members()[name]).encode() for name in TEXTS), archive(members())]
    for index, content in enumerate(contents):
        (seeds / str(index)).write_bytes(bytes([index]) + content)
    atheris.Setup([*sys.argv, str(seeds)], read)
    atheris.Fuzz()
