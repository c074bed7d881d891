"""The docs name each operator that Apple's MPS cannot run. It has no float64."""

import collections
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import irimport
from irimport.api.runner import ArrayRunner
from irimport.testing import node_cases
from tests.mappings.tflite.test_operators import CASES
from tests.support.corpus import needs
from tests.support.tflite_files import file_of

torch = pytest.importorskip("torch")

PAGE = Path(__file__).parents[3] / "docs" / "precision.md"
CHOSEN_ON_THE_CPU = {"_scaled_dot_product_flash_attention_for_cpu", "mkldnn_rnn_layer"}


def single_operators():
    """The name of an operator, a model of it, and inputs."""
    for case in node_cases():
        if isinstance(case.model, onnx.ModelProto) and len(case.model.graph.node) == 1:
            yield case.model.graph.node[0].op_type, case.model, case.data_sets[0]
    for case in (each for each in CASES if len(each.net.nodes) == 1):
        inputs = [x.data for x in case.net.inputs]
        yield case.net.nodes[-1].op_type, file_of(case.net), (inputs, [case.net.outputs[0].data])


def without_a_kernel(names):
    """Those of ATen's operators for which PyTorch's table has nothing that runs on MPS."""
    yaml, folder = needs("yaml"), Path(needs("torchgen").__file__).parent
    text = (folder / "packaged/ATen/native/native_functions.yaml").read_text()
    table = {row["func"].partition("(")[0]: row for row in yaml.load(text, yaml.CSafeLoader)}

    def runs(row):
        if re.search("MPS|Composite", ",".join(row.get("dispatch", ()))):
            return True
        if "structured_delegate" in row:
            return runs(table[row["structured_delegate"]])
        return not row.keys() & {"dispatch", "structured"}

    return {name for name in names if name in table and not runs(table[name])}


@pytest.mark.exhaustive
def test_the_docs_name_what_needs_float64_or_another_kernel():
    from torch.utils._python_dispatch import TorchDispatchMode

    calls = collections.defaultdict(set)

    class Watching(TorchDispatchMode):
        def __init__(self, operator):
            super().__init__()
            self.operator = operator

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            dtypes = {getattr(x, "dtype", None) for x in (result, *args)}
            is_double = dtypes & {torch.float64, torch.complex128}
            name = "float64" if is_double else function.name().removeprefix("aten::")
            calls[name].add(self.operator)
            return result

    for operator, model, (inputs, outputs) in single_operators():
        if any(getattr(x, "dtype", 0) in (np.float64, np.complex128) for x in (*inputs, *outputs)):
            continue
        try:
            loaded = irimport.load(model)
            runner = ArrayRunner(loaded, "torch")
        except irimport.UnsupportedError:
            continue
        with Watching(operator):
            runner(dict(zip((value.name for value in loaded.graph.inputs), inputs, strict=False)))
    lacking = without_a_kernel(calls) - CHOSEN_ON_THE_CPU
    found = calls["float64"].union(*(calls[name] for name in lacking))
    named = set(re.findall(r"\w+", PAGE.read_text().partition("## float64 and Apple's MPS")[2]))
    assert {"DFT", "CONV_2D"} <= found
    assert not found - named, " ".join(sorted(found - named | lacking))
