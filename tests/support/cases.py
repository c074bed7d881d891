"""Test cases that are stored as folders, in the layout of ONNX's backend tests."""

from pathlib import Path

import onnx
from onnx import numpy_helper

from irimport.testing import Case

TRICKY_CASES = sorted((Path(__file__).parents[1] / "conformance" / "cases").iterdir())
FAULTS = Path(__file__).parents[1] / "conformance" / "faults"
"""Models that once gave a wrong result in some output, mode or precision, as `about.txt` says."""


def read_case(folder, rtol=1e-4, atol=1e-5):
    """The case in `folder`. Its model is given by path, so that external data is found."""
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in stored]
    data_sets = [
        (_read_values(data, "input", inputs), _read_values(data, "output", graph.output))
        for data in sorted(folder.glob("test_data_set_*"))
    ]
    return Case(folder.name, folder / "model.onnx", data_sets, rtol, atol)


def _read_values(folder, role, declared):
    def read(index, value):
        data = (folder / f"{role}_{index}.pb").read_bytes()
        if value.type.HasField("sequence_type"):
            return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
        return numpy_helper.to_array(onnx.TensorProto.FromString(data))

    return [read(index, value) for index, value in enumerate(declared)]
