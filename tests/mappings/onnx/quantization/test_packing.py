import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import irimport
from tests.support.models import assert_gives, node_model

GROUPINGS = [{"bits": bits} for bits in range(1, 9)] + [
    {"radix": radix, "group_size": size} for radix, size in [(3, 5), (3, 39), (256, 7), (5, 1)]
]

BLOCKS = {
    **{"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20)},
    **{"q5_0": (32, 22), "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36)},
    **{"q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144), "q5_k": (256, 176)},
    **{"q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136)},
    **{"tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36)},
    **{"iq1_s": (256, 50), "iq1_m": (256, 56), "iq3_xxs": (256, 98), "iq3_s": (256, 110)},
    **{"iq2_xxs": (256, 66), "iq2_xs": (256, 74), "iq2_s": (256, 82)},
}


def packed_row(codes, radix, size, word):
    """The row as one long integer, cut into words."""
    width, groups = (radix**size - 1).bit_length(), -(-len(codes) // size)
    stream = sum(code * radix ** (i % size) << (i // size * width) for i, code in enumerate(codes))
    return [stream >> start & (2**word - 1) for start in range(0, groups * width, word)]


@given(st.sampled_from(GROUPINGS), st.integers(0, 45), st.booleans(), st.booleans())
def test_packing_and_unpacking(grouping, count, wide, dynamic):
    radix, size = grouping.get("radix") or 2 ** grouping["bits"], grouping.get("group_size", 1)
    codes = np.random.default_rng(count).integers(0, radix, (count, 2)).astype(np.uint8)
    rows = [packed_row(row, radix, size, 32 if wide else 8) for row in codes.T.tolist()]
    words = np.array(rows, np.uint32 if wide else np.uint8).T
    options = {"opset": 29, "axis": 0, "dynamic": dynamic, **grouping}
    output_type = TensorProto.UINT32 if wide else TensorProto.UINT8
    assert_gives(*node_model("Pack", [codes], output_type=output_type, **options), [words])
    assert_gives(*node_model("Unpack", [words, np.int64(count)], **options), [codes])


@pytest.mark.parametrize("grouping", [{}, {"bits": 9}, {"radix": 3, "group_size": 40}])
def test_a_grouping_must_be_valid(grouping):
    with pytest.raises(irimport.InvalidModelError, match="radix"):
        irimport.convert(node_model("Pack", [np.uint8([1])], opset=29, **grouping)[0])


@pytest.mark.parametrize("name", BLOCKS)
def test_gguf_formats(name):
    """onnxruntime lacks the operator, so ONNX's evaluator is the oracle."""
    elements, size = BLOCKS[name]
    data = np.random.default_rng(0).integers(0, 256, 24 * size, np.uint8)
    options = {"format": f"gguf:{name}", "shape": [12, 2 * elements]}
    model, feeds = node_model("DequantizePacked", [data], opset=29, **options)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    assert_gives(model, feeds, expected, rtol=0, atol=0)


def test_a_lattice_without_its_codebook_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    options = {"format": "gguf:iq2_xxs", "shape": [256]}
    model, _ = node_model("DequantizePacked", [np.zeros(66, np.uint8)], opset=29, **options)
    with pytest.raises(irimport.UnsupportedError, match="codebook"):
        irimport.convert(model)
