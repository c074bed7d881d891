import pytest

from irimport import ops
from irimport.api.coverage import coverage
from irimport.formats.onnx.format import ONNX
from irimport.formats.tflite.format import TFLITE
from irimport_mappings import onnx, tflite


@pytest.mark.parametrize(
    ("format_", "rules", "least"), [(ONNX, onnx.rules, 645), (TFLITE, tflite.rules, 400)]
)
def test_every_version_of_every_operator_can_be_imported(format_, rules, least):
    table = coverage(format_, [rules])
    assert sum(map(len, table.values())) > least
    assert [(name, v.number) for name in table for v in table[name] if not v.imported_by] == []


def test_the_core_ops_keep_their_promises():
    by_tier = {tier: [op for op in ops.core_ops().values() if op.tier is tier] for tier in ops.Tier}
    assert len(by_tier[ops.Tier.PRIMITIVE]) <= 50
    composites = by_tier[ops.Tier.COMPOSITE]
    assert [op for op in composites if not op.decompose] == []
    assert [op for op in composites if not (op.compute or op.traits.random)] == []
    assert [op for op in ops.core_ops().values() if not op.doc] == []
