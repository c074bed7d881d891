import json

import onnx
import pytest

import irimport
from irimport.api.partition_folder import read_manifest
from tests.support.commands import command
from tests.support.corpus import CORPUS, corpus_inputs, corpus_model
from tests.support.exports import resnet18
from tests.support.models import assert_same, oracle, random_array, run_written

DENSE = ["Conv", "MatMul", "Gemm", "Add", "Sub", "Mul", "Div", "Relu", "Reshape", "Equal"]
SIZES = {"minilm": 46_000, "resnet18": 10_240, "silero": 2300, "ocr_cls": 128}
"""KB that hold the heaviest node of each model."""


def configs(size):
    slow = [{"name": name, "CPU_time": 1, "NPU_time": 2} for name in ("Add", "Reshape")]
    return {
        "ops": {"NPU_supported_ops": DENSE},
        "size": {"NPU_supported_ops": [], "hardware_limits": {"max_subgraph_size": size}},
        "limits": {
            "NPU_supported_ops": [*DENSE, "Identity"],
            "performance_data": slow,
            "hardware_limits": {"max_subgraph_size": size, "max_subgraphs": 3},
        },
    }


@pytest.mark.parametrize("name", CORPUS)
def test_a_model_is_written_as_it_was(name, tmp_path):
    irimport.save(irimport.load(corpus_model(name)), tmp_path / "x.onnx")
    assert (tmp_path / "x.onnx").read_bytes() == corpus_model(name).read_bytes()


@pytest.mark.parametrize("kind", configs(0))
@pytest.mark.parametrize("name", SIZES)
def test_parts_chain_and_merge_to_the_whole(name, kind, tmp_path):
    if name == "resnet18":
        path = resnet18(dynamo=kind != "ops")
        inputs = [{"image": random_array(shape)} for shape in ([1, 3, 64, 64], [2, 3, 96, 32])]
    else:
        path, inputs = corpus_model(name), corpus_inputs(name)
    config, folder = configs(SIZES[name])[kind], tmp_path / "parts"
    (tmp_path / "c.json").write_text(json.dumps(config))
    result = command("partition", path, "--config", tmp_path / "c.json", "-o", folder)
    assert result.code == 0, result.err
    manifest = read_manifest(folder)
    assert len(manifest.parts) > 1 or (name, kind) == ("silero", "size")  # It is all one If.
    assert kind != "limits" or 1 <= sum(part.device == "NPU" for part in manifest.parts) <= 3
    for part in manifest.parts:
        onnx.checker.check_model(part.path, full_check=True)
        graph = irimport.load(part.path).graph
        if part.device == "NPU":
            assert {n.op_type for n in graph.walk()} <= {*config["NPU_supported_ops"], "Constant"}
        tensors = [value.initializer for value in graph.initializers]
        tensors += [n.attributes["value"].value for n in graph.walk() if n.op_type == "Constant"]
        assert kind == "ops" or sum(tensor.nbytes for tensor in tensors) <= 1024 * SIZES[name]
    merged = irimport.merge([part.path for part in manifest.parts], outputs=manifest.outputs)
    irimport.save(merged, tmp_path / "merged.onnx")
    for feeds in inputs:
        expected = oracle(path, feeds)
        assert_same(manifest.run(feeds, oracle), expected)
        assert_same(run_written(tmp_path / "merged.onnx", feeds), expected)
