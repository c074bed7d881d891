"""A file of a released format version opens, whole, for ever. These files are never rewritten."""

import math
from pathlib import Path

import numpy as np
import pytest

import irimport
from irimport import DType, Target, ops
from irimport.formats.irm import check_weights
from irimport.formats.irm.container import FORMAT_VERSION
from tests.formats.irm.specimen import NESTED, PROVENANCE, QUANTIZATION, SCOPE, everything
from tests.support.models import assert_same, sample_of

KEPT = {version: Path(__file__).with_name(f"version_{version}.irm") for version in (1, 2, 3)}
DTYPES_OF_VERSION_1 = """
bool int2 int4 int8 int16 int32 int64 uint2 uint4 uint8 uint16 uint32 uint64
float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
float8_e8m0fnu bfloat16 float16 float32 float64 complex64 complex128 string"""


def recording_target(seen):
    target = Target("all")
    for op in ops.core_ops().values():
        if op.tier is not ops.Tier.PRIMITIVE or not target.takes(op):
            target.implement(op, op.compute)
    target.implement(everything, lambda x, **params: seen.update(params) or x)
    return target


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("path", KEPT.values(), ids=lambda path: path.stem)
def test_a_kept_file_opens_whole(path, is_saved_again, tmp_path):
    if is_saved_again:
        irimport.save(irimport.load(path), path := tmp_path / "again.irm")
    model, seen = irimport.load(path), {}
    built = irimport.build(model, recording_target(seen))
    signed, total, _, *stored = built(np.float32([1, 2, 3, 4, 5]), 3)

    assert (signed.tolist(), total) == ([8, 10], 10)
    assert_same(stored, [sample_of(DType(n)) for n in DTYPES_OF_VERSION_1.split()], rtol=0, atol=0)
    assert_same(seen.pop("table"), np.int16([[1, 2]]))
    assert str(seen.pop("ratios")) == str((math.inf, -math.inf, math.nan, -0.0))
    assert seen == {
        "flag": True,
        "count": -(2**63),
        "ratio": 0.1,
        "text": "é\udcff",
        "dtype": DType.BFLOAT16,
        "size": 3,
        "held": NESTED,
        "counts": (1, 2),
        "texts": ("a", ""),
        "sizes": (72, 4, 5, 3, 1, 5),
    }
    assert model.graph.value("layer/weight").is_weight
    assert (model.metadata.producer, model.metadata.properties) == ("maker", {"k": "v"})
    assert check_weights(path) > len(stored)


def test_version_2_has_scopes_quantization_and_state():
    model = irimport.load(KEPT[2])
    assert model.graph.outputs[0].producer.scope == SCOPE
    assert model.graph.inputs[1].quantization == QUANTIZATION
    built = irimport.build(model, recording_target({}))
    built(np.float32([1, 2, 3, 4, 5]), 3)
    assert built.state == (41,)


def test_version_3_has_provenance():
    assert irimport.load(KEPT[3]).graph.value("layer/weight").provenance == PROVENANCE


def test_a_file_of_version_2_that_was_converted_for_torch_layers():
    """It had two ops of that target's own, and its buffers among its properties."""
    model = irimport.load(Path(__file__).with_name("version_2_torch_nn.irm"))
    assert [node.op_type for node in model.graph.nodes if node.op.tier is ops.Tier.CUSTOM] == []
    assert {ops.dropout, ops.lstm} <= {node.op for node in model.graph.nodes}
    assert model.metadata.properties == {}
    stored = np.load(Path(__file__).with_name("version_2_torch_nn.npz"))
    assert_same(irimport.build(model)(stored["x"]), stored["y"], atol=1e-6)


def test_the_version_that_is_written_has_a_kept_file():
    assert max(KEPT) == FORMAT_VERSION
