"""The operators that prepare features: preprocessing, categories and maps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

import irimport
from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    node_model,
    parse,
    random_array,
)

WORDS = np.array([["b", "x"], ["", "a"]], object)
NUMBERS = np.array([[1, -1], [7, 0]])


def ml(operator, *inputs, opset=1, **attributes):
    return node_model(f"ai.onnx.ml::{operator}", inputs, opset=opset, dynamic=True, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32])
@pytest.mark.parametrize("shape", [(3,), (4, 3)])
def test_numeric_features(dtype, shape):
    x = random_array(shape, dtype)
    assert_matches_oracle(*ml("Scaler", x, offset=[0.5, 1, 2], scale=[2.0, -1, 0.3]))
    assert_matches_oracle(*ml("Scaler", x, offset=[0.5], scale=[2.0]))
    assert_matches_oracle(*ml("ArrayFeatureExtractor", x, np.array([[2], [0]])))
    assert_matches_oracle(*ml("FeatureVectorizer", x, x + 1, inputdimensions=[2, 5]))
    for norm in ("MAX", "L1", "L2"):
        assert_matches_oracle(*ml("Normalizer", x, norm=norm))
        assert_matches_oracle(*ml("Normalizer", x * 0, norm=norm))


def test_integers_keep_their_type():
    assert_gives(*ml("Binarizer", NUMBERS, threshold=-0.5), [np.array([[1, 0], [1, 1]])])
    options = {"imputed_value_int64s": [4, 5], "replaced_value_int64": -1}
    assert_gives(*ml("Imputer", NUMBERS, **options), [np.array([[1, 5], [7, 0]])])


@pytest.mark.parametrize("x", [WORDS, NUMBERS])
def test_between_strings_and_integers(x):
    defaults = {"default_string": "?", "default_int64": 9}
    cats = {"cats_strings": ["a", "b"], "cats_int64s": [7, 1]}
    assert_matches_oracle(*ml("CategoryMapper", x, **cats, **defaults))
    assert_matches_oracle(*ml("LabelEncoder", x, classes_strings=["a", "b"], **defaults))


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=12), st.sampled_from([2, 4]))
def test_label_encoder_finds_every_key(keys, opset):
    pairs = list(zip(keys, range(len(keys)), strict=True))
    table = dict(pairs if opset == 4 else reversed(pairs))
    x = np.arange(-10, 11)
    options = {"keys_int64s": keys, "values_int64s": range(len(keys))}
    expected = np.array([table.get(key, -1) for key in x])
    assert_gives(*ml("LabelEncoder", x, opset=opset, **options), [expected])


def test_nan_is_a_key():
    x = np.array([np.nan, 2.5, -np.inf, 3])
    keys = numpy_helper.from_array(np.array([2.5, np.nan, -np.inf]))
    model, feeds = ml("LabelEncoder", x, opset=4, keys_tensor=keys, values_strings=list("abc"))
    assert_gives(model, feeds, [np.array(["b", "a", "c", "_Unused"], object)])


def test_one_hot_encoder():
    assert_matches_oracle(*ml("OneHotEncoder", WORDS, cats_strings=["a", "b", "c"]))
    assert_matches_oracle(*ml("OneHotEncoder", NUMBERS + 0.5, cats_int64s=[7, 0, 3]))
    model, feeds = ml("OneHotEncoder", NUMBERS, cats_int64s=[7, 0], zeros=0)
    with pytest.raises(irimport.RunError, match="category is unknown"):
        irimport.build(model)(**feeds)


def test_zip_map_of_a_vector():
    model, feeds = ml("ZipMap", np.array([0.25, 0.5], np.float32), classlabels_strings=["a", "b"])
    assert irimport.build(model)(**feeds) == [{"a": 0.25, "b": 0.5}]


def from_map(node, element="float"):
    return parse(f"g (map(int64, {element}) x) => (y) {{ y = ai.onnx.ml.{node}(x) }}", ai_onnx_ml=1)


@pytest.mark.parametrize(
    ("node", "element", "x", "expected"),
    [
        ("CastMap", "float", {3: 1.5, 1: 2}, np.float32([2, 1.5])),
        ("CastMap", "string", {3: "1.5", 1: "2"}, np.float32([2, 1.5])),
        ('CastMap<cast_to = "TO_INT64">', "float", {}, np.int64([])),
        ('CastMap<map_form = "SPARSE", max_map = 3>', "float", {1: 2}, np.float32([0, 2, 0])),
        ("DictVectorizer<int64_vocabulary = [5, 2]>", "double", {2: 1, 3: 4}, np.float64([0, 1])),
        ("DictVectorizer<int64_vocabulary = [5, 2]>", "string", {5: "a"}, np.array(["a", ""], "O")),
    ],
)
def test_maps_become_rows(node, element, x, expected):
    assert_gives(from_map(node, element), {"x": x}, [expected[None]])


@pytest.mark.parametrize("x", [{"1": 2.0}, {1.5: 2.0}, {1: "2"}])
def test_a_map_of_other_types_is_refused(x):
    with pytest.raises(irimport.RunError, match="the map holds"):
        irimport.build(from_map("CastMap"))(x)
