"""Published models, simplified: fewer nodes, the same results, and onnxruntime's own fusions."""

import onnxruntime
import pytest

import irimport
from tests.support.corpus import corpus_inputs, corpus_model
from tests.support.writing import assert_alike, checked, counts

# The fewest nodes that onnxsim 0.8.1, onnxslim 0.1.98 or onnxscript 0.7.2 leaves.
PEERS = {"magika": 93, "minilm": 454, "ocr_cls": 179, "piper": 2613, "silero": 116}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "piper")) for name in PEERS]
)
def test_no_peer_leaves_fewer_nodes(name):
    proto = checked(irimport.simplify(corpus_model(name)))
    assert sum(counts(proto).values()) <= PEERS[name]
    assert_alike(corpus_model(name), proto, *corpus_inputs(name), rtol=0, atol=1e-3)


def test_minilm_with_the_operators_of_opset_23():
    proto = checked(irimport.simplify(corpus_model("minilm"), opset=23))
    found = counts(proto)
    assert (found["Attention"], found["Gelu"], found["LayerNormalization"]) == (6, 6, 13)
    assert sum(found.values()) <= 150
    assert_alike(corpus_model("minilm"), proto, *corpus_inputs("minilm"), rtol=0, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm", "minilm_quantized", "ocr_cls"])
def test_the_fusions_of_onnxruntime_still_fire(name, tmp_path):
    def optimized(path):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        onnxruntime.InferenceSession(path, options)
        return counts(tmp_path / "optimized.onnx")

    irimport.save(irimport.simplify(corpus_model(name)), tmp_path / "m.onnx")
    before, after = optimized(corpus_model(name)), optimized(tmp_path / "m.onnx")
    fused = {op: count for op, count in before.items() if op.startswith("com.microsoft")}
    assert fused
    assert fused.items() <= after.items()
    assert sum(after.values()) <= sum(before.values())
