"""Each operator of onnxruntime's `com.microsoft` has a rule, or a reason in left_out.toml."""

import tomllib
from pathlib import Path

import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from irimport.api.coverage import coverage
from irimport.formats.onnx.format import ONNX
from irimport_mappings import rules

LIST = tomllib.loads(Path(__file__).with_name("left_out.toml").read_text())


def test_every_operator_is_imported_or_listed_once():
    if not onnxruntime.__version__.startswith(LIST["onnxruntime"] + "."):
        pytest.skip(f"the list is that of onnxruntime {LIST['onnxruntime']}")
    names = (name.rpartition("::") for name in coverage(ONNX, [rules]))
    imported = [name for domain, _, name in names if domain == "com.microsoft"]
    left_out = [name for group in LIST["group"] for name in group["operators"]]
    known = {s.name for s in get_all_operator_schema() if s.domain == "com.microsoft"}
    assert sorted(imported + left_out) == sorted(known)
