"""Models in which only the weights are quantized."""

import numpy as np
import pytest

import irimport
from irimport import DType, InputError
from tests.support import litert
from tests.support.float_networks import blocks, images, kinds, network, snr, snr_of
from tests.support.models import default_session
from tests.support.writing import checked

IDS = np.arange(12).reshape(2, 6) * 7


def tied():
    return network(
        """g (int64[n, t] ids) => (float[n, t, 100] y) {
            e = Gather (table, ids)
            ["/up/MatMul"] a = MatMul (e, up)
            b = Relu (a)
            ["/down/MatMul"] c = MatMul (b, down)
            head = Transpose (table)
            ["/head/MatMul"] y = MatMul (c, head)
        }""",
        table=(100, 64),
        up=(64, 40),
        down=(40, 64),
    )


def stored_bytes(model):
    return sum(value.initializer.nbytes for value in model.graph.initializers)


@pytest.mark.parametrize(("weights", "least", "share"), [("int8", 35, 0.28), ("int4", 15, 0.35)])
def test_weights_shrink_and_run_everywhere(weights, least, share):
    model = irimport.quantize(tied(), activations="float", weights=weights)
    assert stored_bytes(model) < share * stored_bytes(irimport.convert(tied()))
    assert kinds(model)["quantize"] == 0
    expected, ours = irimport.build(tied())(IDS), irimport.build(model)(IDS)
    assert snr(ours, expected) > least
    assert snr(default_session(checked(model), {"ids": IDS})[0], ours) > 80
    assert snr(litert.run(litert.written(model), [[IDS]])[0][0], expected) > least - 3


def test_int4_is_for_products_whose_depth_the_block_divides():
    model = irimport.quantize(tied(), weights="int4")
    packed = [n for n in model.graph.nodes if n.op_type == "block_quantized_linear"]
    assert [(n.scope[0].name, n.inputs[1].shape) for n in packed] == [
        ("up", (40, 2, 16)),
        ("head", (100, 2, 16)),
    ]


def test_convolutions_and_exclusions():
    reports = []
    model = irimport.quantize(blocks(), activations="float", exclude="head", report=reports.append)
    large = {v.name: v.dtype for v in model.graph.initializers if v.size > 16}
    assert large == {"w5": DType.FLOAT32} | dict.fromkeys(["w1", "w2", "w3", "w4"], DType.INT8)
    assert snr_of(model, blocks(), images(2)) > 40
    assert not reports[0].outputs and all(40 < ratio < 60 for _, ratio in reports[0].layers)


def test_samples_only_serve_the_report():
    reports = []
    model = irimport.quantize(tied(), IDS, weights="int4", report=reports.append)
    assert reports[0].outputs["y"] == pytest.approx(snr_of(model, tied(), IDS), abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "int8 activations need samples"),
        ({"weights": "int4", "activations": "int8"}, "only with float activations"),
        ({"weights": "int4", "block_size": 24}, "not a power of 2"),
        ({"activations": "float", "integer_ends": True}, "need integer activations"),
        ({"weights": "int3"}, "weights are int8 or int4"),
    ],
)
def test_choices_that_do_not_go_together(options, message):
    with pytest.raises(InputError, match=message):
        irimport.quantize(tied(), **options)
