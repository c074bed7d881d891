"""Each operator, in each type that it has, against LiteRT's reference kernels."""

import attrs
import numpy as np
import pytest

import irimport
from irimport.formats.tflite.format import TFLITE
from tests.mappings.tflite.cases import elementwise, layers, movement, stateful
from tests.support.corpus import needs
from tests.support.tflite_files import (
    assert_close,
    assert_matches_litert,
    drawn,
    file_of,
    one,
    result,
    schema,
    stored,
)

CASES = [*elementwise.CASES, *layers.CASES, *movement.CASES, *stateful.CASES]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)


@each_case
def test_a_node_matches_litert(case):
    assert_matches_litert(case, ["numpy"])


@pytest.mark.slow
@each_case
def test_a_node_matches_litert_in_primitives(case):
    assert_matches_litert(case, ["primitives"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("target", ["torch", "torch.nn", "onnx"])
@each_case
def test_a_node_matches_litert_on_other_targets(case, target):
    """PyTorch has no strings, and onnxruntime neither complex numbers nor an Atan of doubles."""
    dtypes = {x.data.dtype for x in (*case.net.inputs, *case.net.outputs)}
    if any(dtype.kind in ("c" if target == "onnx" else "OU") for dtype in dtypes):
        pytest.skip("the target lacks the type")
    if target == "onnx" and case.net.nodes[-1].op_type == "ATAN2" and np.dtype(float) in dtypes:
        pytest.skip("onnxruntime lacks the kernel")
    assert_matches_litert(case, [target])


def is_quantized(case):
    tensors = (x for node in case.net.nodes for x in node.inputs + node.outputs)
    return any(getattr(x, "scale", None) is not None for x in tensors)


@pytest.mark.slow
@pytest.mark.parametrize("case", [*filter(is_quantized, CASES)], ids=lambda case: case.id)
def test_a_node_in_qdq_form_is_within_one_more_step(case):
    is_integer = case.net.outputs[0].data.dtype.kind in "iu"
    assert_matches_litert(attrs.evolve(case, steps=case.steps + is_integer), ["qdq"])


@pytest.mark.parametrize("radius", [0, 2, 9])
def test_local_response_normalization(radius):
    """The reference kernel leaves out the window's last channel. The optimized one is right."""
    options = {"radius": radius, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
    x = drawn("float32", 2, 3, 4, 6)
    data = file_of(one("LOCAL_RESPONSE_NORMALIZATION", [x], **options).net)
    optimized = needs("ai_edge_litert.interpreter").Interpreter(model_content=data)
    optimized.allocate_tensors()
    optimized.set_tensor(0, x)
    optimized.invoke()
    assert_close([irimport.build(data)(x)], [optimized.get_tensor(1)])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_densify(dtype):
    """The second row of three is empty."""
    rows = schema.DimensionMetadataT(denseSize=3)
    columns = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT([0, 2, 2, 3]),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT([0, 3, 1]),
    )
    sparsity = schema.SparsityParametersT(traversalOrder=[0, 1], dimMetadata=[rows, columns])
    weight = stored(np.array([1, 2, 3], dtype), fields={"shape": [3, 4], "sparsity": sparsity})
    case = one("DENSIFY", [weight], result(dtype, shape=[3, 4]))
    assert irimport.build(file_of(case.net))().tolist() == [[1, 0, 0, 2], [0] * 4, [0, 3, 0, 0]]
    assert_matches_litert(case)


@pytest.mark.parametrize(
    ("op_type", "inputs", "dtype"),
    [
        ("RANDOM_UNIFORM", [[2, 20_000]], "float32"),
        ("RANDOM_STANDARD_NORMAL", [[2, 20_000]], "float32"),
        ("MULTINOMIAL", [[[0.0, 1.0, 2.0], [3.0, -50.0, 2.0]], 20_000], "int32"),
        ("MULTINOMIAL", [[[0.0, 1.0, 2.0], [3.0, -50.0, 2.0]], 20_000], "int64"),
    ],
)
def test_random_numbers_have_the_distribution_of_litert(op_type, inputs, dtype):
    model = irimport.load(file_of(one(op_type, inputs, dtype, seed=1, seed2=2).net))
    ours, (theirs,) = irimport.build(model)(), TFLITE.oracle(model)({})
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(statistic(ours, 1), statistic(theirs, 1), atol=0.04)
