import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import irimport
from irimport import DType, InvalidModelError
from irimport.formats.onnx.dtypes import DTYPE_CODES
from tests.support.models import model_with_initializer, sample_of


def read(tensor):
    return irimport.load(model_with_initializer(tensor)).graph.initializers[0].initializer


def assert_holds(tensor, array):
    assert (tensor.dtype.numpy, tensor.shape) == (array.dtype, array.shape)
    assert tensor.numpy().dtype == array.dtype
    assert tensor.numpy().tolist() == array.tolist()


def test_every_element_type_has_a_dtype():
    assert sorted(DTYPE_CODES.values()) == sorted(onnx.TensorProto.DataType.values())[1:]
    for dtype, code in DTYPE_CODES.items():
        assert helper.tensor_dtype_to_np_dtype(code) == dtype.numpy


@pytest.mark.parametrize("dtype", DType)
def test_raw_data(dtype):
    array = sample_of(dtype)
    assert_holds(read(numpy_helper.from_array(array, "w")), array)


@pytest.mark.parametrize("dtype", DType)
def test_typed_fields(dtype):
    array = sample_of(dtype)
    proto = helper.make_tensor("w", DTYPE_CODES[dtype], array.shape, array)
    assert not proto.HasField("raw_data")
    assert_holds(read(proto), array)


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype is not DType.STRING])
def test_external_data(dtype, tmp_path):
    array = sample_of(dtype)
    model = model_with_initializer(numpy_helper.from_array(array, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert_holds(irimport.load(tmp_path / "m.onnx").graph.initializers[0].initializer, array)


def test_strings_that_are_not_utf8_survive():
    proto = onnx.TensorProto(name="w", data_type=8, dims=[2], string_data=[b"\xff\xfe", b"a\0"])
    texts = read(proto).numpy()
    assert [text.encode("utf-8", "surrogateescape") for text in texts] == [b"\xff\xfe", b"a\0"]


def test_a_large_weight_is_a_view_of_the_file(tmp_path):
    array = np.arange(4096, dtype=np.float32)
    path = tmp_path / "m.onnx"
    onnx.save(model_with_initializer(numpy_helper.from_array(array, "w")), path)
    view = irimport.load(path).graph.initializers[0].initializer.numpy()
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(array.tobytes()))
        file.write(np.float32(7).tobytes())
    assert view[:2].tolist() == [7, 1]
    assert not view.flags.writeable


def test_dtype_and_shape_are_known_without_the_data():
    tensor = read(onnx.TensorProto(name="w", data_type=1, dims=[10**6, 10**6]))
    assert (tensor.dtype, tensor.shape) == (DType.FLOAT32, (10**6, 10**6))


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        ({"raw_data": bytes(4 * 1999)}, "short"),
        ({"raw_data": bytes(4 * 2001)}, "long"),
        ({"float_data": [0] * 1999}, "short"),
        ({"float_data": [0] * 2001}, "long"),
        ({"int32_data": [0] * 2000}, "short"),
    ],
)
def test_data_of_the_wrong_length(data, fault):
    model = model_with_initializer(onnx.TensorProto(name="w", data_type=1, dims=[2000], **data))
    with pytest.raises(InvalidModelError, match=f'tensor "w" is too {fault}'):
        irimport.convert(model.SerializeToString())


def test_an_unknown_dtype_is_reported_by_its_number():
    with pytest.raises(InvalidModelError, match="unknown element type 77"):
        read(onnx.TensorProto(name="w", data_type=77))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse(indices):
    values = numpy_helper.from_array(np.array([3, 4], np.int32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    model = model_with_initializer(values)
    model.graph.ClearField("initializer")
    model.graph.sparse_initializer.append(sparse)
    dense = irimport.load(model).graph.initializers[0].initializer.numpy()
    assert dense.tolist() == irimport.build(model)().tolist() == [[0, 3, 0], [0, 0, 4]]
