from irimport import ops
from irimport.api.coverage import coverage
from irimport.sources.onnx.format import ONNX
from irimport_mappings import rules


def test_every_version_of_every_operator_can_be_imported():
    table = coverage(ONNX, [rules])
    assert sum(map(len, table.values())) > 645
    assert [
        (name, v.number) for name, versions in table.items() for v in versions if not v.way
    ] == []


def test_the_core_ops_keep_their_promises():
    by_tier = {tier: [op for op in ops.core_ops().values() if op.tier is tier] for tier in ops.Tier}
    assert len(by_tier[ops.Tier.PRIMITIVE]) <= 50
    assert [op for op in by_tier[ops.Tier.COMPOSITE] if not (op.compute and op.decompose)] == []
    assert [op for op in ops.core_ops().values() if not op.doc] == []
