"""Weights in blocks, a float tensor between two sums, and MediaPipe's bundles."""

import io
import zipfile

import numpy as np
import pytest

import irimport
from irimport.testing import verify
from tests.support.commands import command
from tests.support.litert import operators, run, written
from tests.support.tflite_files import (
    Case,
    Net,
    Op,
    T,
    assert_close,
    assert_matches_litert,
    coded,
    drawn,
    file_of,
    one,
    result,
    schema,
    stored,
    tables_of,
)

STEPS, SCALES = drawn("int4", 8, 64), drawn("float16", 8, 2, low=0.01, high=0.02)
REALS = STEPS.astype(np.float32) * np.repeat(SCALES, 32, axis=1)


def in_blocks(op_type, x, *others, size=32, zero_points=-1):
    """A file as ai-edge-quantizer writes it."""
    y = result("float32", shape=(2, 8))
    tables = tables_of(
        Net([x], [y], [Op(op_type, [x, stored(STEPS), *others, stored(SCALES)], [y])])
    )
    (graph,) = tables.subgraphs
    (node,) = graph.operators
    details = schema.BlockwiseQuantizationT(node.inputs.pop(), zero_points, size)
    graph.tensors[node.inputs[1]].quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
    )
    return file_of(tables)


def test_a_layer_with_a_weight_in_blocks():
    x, bias = T(drawn("float32", 2, 64)), drawn("float32", 8)
    data = in_blocks("FULLY_CONNECTED", x, stored(bias))
    assert [node.op_type for node in irimport.convert(data).graph.nodes] == [
        "block_quantized_linear"
    ]
    assert_close([irimport.build(data)(x.data)], [x.data @ REALS.T + bias])
    assert_close([irimport.build(data)(x.data)], run(data, [[x.data]])[0], tolerance=0.01)
    assert verify(data).passed
    assert_close(run(written(data), [[x.data]])[0], run(data, [[x.data]])[0])


def test_an_embedding_in_blocks():
    ids = T(np.int32([7, 2]))
    data = in_blocks("EMBEDDING_LOOKUP", ids)
    assert_close([irimport.build(data)(ids.data)], run(data, [[ids.data]])[0])
    assert_close(run(written(data), [[ids.data]])[0], [REALS[ids.data]])
    assert operators(written(data))["EMBEDDING_LOOKUP"] == 1


def test_blocks_that_cannot_be_read_are_refused():
    x = T(drawn("float32", 2, 64))
    with pytest.raises(irimport.InvalidModelError, match="do not fit blocks of 16"):
        irimport.load(in_blocks("FULLY_CONNECTED", x, size=16))
    with pytest.raises(irimport.UnsupportedError, match="have zero points"):
        irimport.load(in_blocks("FULLY_CONNECTED", x, zero_points=0))
    with pytest.raises(irimport.UnsupportedError, match="which only the matrix"):
        irimport.load(in_blocks("BATCH_MATMUL", x))


def test_a_float_tensor_between_two_integer_sums_holds_integers():
    a, b, c = (coded("int8", 1, 60) for _ in range(3))
    between, y = result("float32", 0.06, 3), result("int8", 0.1, -2)
    nodes = [Op("ADD", [a, b], [between]), Op("ADD", [between, c], [y])]
    assert_matches_litert(Case(Net([a, b, c], [y], nodes)))


def bundle(members, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return b"\0\0" + file.getvalue()


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_models_of_a_bundle_are_chosen_by_name(compression, tmp_path):
    models = {name: file_of(one(name, [drawn("float32", 2)]).net) for name in ("TANH", "EXP")}
    inner = bundle({"detector.tflite": models["EXP"], "geometry.binarypb": b"\1"})
    path = tmp_path / "hands.task"
    path.write_bytes(bundle({"points.tflite": models["TANH"], "inner.task": inner}, compression))
    assert irimport.load(path).signatures == ("points.tflite", "inner.task/detector.tflite")
    for name, op_type in [("points", "TANH"), ("inner.task/detector.tflite", "EXP")]:
        assert irimport.load(path, signature=name).graph.nodes[0].op_type == op_type
    output = tmp_path / "m.tflite"
    assert '"points.tflite"' in command("convert", path, "-o", output).err
    assert command("convert", path, "-o", output, "--signature", "points.tflite").code == 0
    assert operators(output.read_bytes()) == {"TANH": 1}


def test_a_bundle_that_unpacks_to_far_more_is_refused(tmp_path):
    path = tmp_path / "bomb.task"
    path.write_bytes(bundle({"m.tflite": bytes(2**23)}, zipfile.ZIP_DEFLATED))
    with pytest.raises(irimport.LimitError, match="far more than its size"):
        irimport.load(path)
