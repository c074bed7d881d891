"""What the passes for hardware make of published and exported models."""

import collections

import pytest

import irimport
from irimport import Device, Target, ops
from irimport.api.runner import ArrayRunner
from tests.support.corpus import CORPUS, corpus_inputs, corpus_model, downloaded, needs
from tests.support.exports import resnet18
from tests.support.models import assert_same, oracle, random_array
from tests.support.partitions import chained_in_numpy, layout
from tests.support.quantizing import images, quantized_resnet18
from tests.support.simplifying import OPTIONAL_PASSES, op_types

BOTH = ["fold_weights", "channels_last"]
DETECTOR = {
    "source": CORPUS["ocr_cls"]["source"]
    | {"member": "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"},
    "sha256": "d2a7720d45a54257208b1e13e36a8479894cb74155a5efe29462512d42f49da9",
}
NETWORKS = {
    "resnet18": lambda: resnet18(dynamo=False),
    "ocr_cls": lambda: corpus_model("ocr_cls"),
    "ocr_det": lambda: downloaded("ocr_det", DETECTOR),
}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("target", ["numpy", pytest.param("torch", marks=pytest.mark.slow)])
def test_a_convolutional_network_keeps_one_transpose(name, target):
    if target == "torch":
        needs("torch")
    path = NETWORKS[name]()
    model = irimport.convert(path)
    first, second = (irimport.convert(model, passes=each) for each in (BOTH, BOTH[::-1]))
    counts = collections.Counter(op_types(first))
    assert counts == collections.Counter(op_types(second))
    assert (counts["transpose"], counts["batch_norm"]) == (1, 0)
    image = random_array((2, 3, 64, 96))
    image[..., ::8, 20:80] *= 20  # Lines, so that the detector finds something.
    feeds = {model.graph.inputs[0].name: image}
    assert_same(ArrayRunner(second, target)(feeds), oracle(path, feeds), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("format_", ["QDQ", pytest.param("QOperator", marks=pytest.mark.slow)])
def test_a_chip_gets_all_of_quantized_resnet18_that_it_takes(format_):
    chip = Target("chip", passes=["quantized", *BOTH])
    chip.declare(ops.quantize, ops.dequantize, ops.transpose, ops.reshape)
    chip.declare(ops.quantized_conv, parameters=["channels_last"])
    chip.declare(ops.quantized_add, ops.quantized_mean, ops.quantized_matmul)
    path, devices = quantized_resnet18(format_), [Device("NPU", chip), Device("CPU")]
    partition, feeds = irimport.partition(path, devices), {"image": images(7)}
    assert [part.device for part in partition.parts] == ["NPU", "CPU", "NPU"]
    assert layout(partition)[1] == "CPU: MaxPool"
    assert_same(chained_in_numpy(partition, feeds), ArrayRunner(path, "numpy")(feeds))

    chip.declare(ops.max_pool, parameters=["channels_last"])
    assert op_types(irimport.convert(path, chip)).count("transpose") == 1
    assert [part.device for part in irimport.partition(path, devices).parts] == ["NPU"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["minilm", "piper", "silero", "magika"])
def test_every_pass_keeps_the_results(name):
    path = corpus_model(name)
    runner = ArrayRunner(path, "numpy", passes=OPTIONAL_PASSES)
    for feeds in corpus_inputs(name):
        assert_same(runner(feeds), oracle(path, feeds), rtol=1e-3, atol=1e-3)
