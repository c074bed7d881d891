"""Models that scikit-learn trains and skl2onnx converts, against onnxruntime."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from skl2onnx.common.data_types import (
    DictionaryType,
    FloatTensorType,
    StringTensorType,
)
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import irimport
from tests.support.models import assert_matches_oracle, assert_same, oracle, random_array

pytestmark = pytest.mark.filterwarnings("ignore")

TRAIN, TEST = random_array((90, 5)), random_array((40, 5), seed=1)
SIGNAL = TRAIN[:, 0] + TRAIN[:, 1] * TRAIN[:, 2]
LABELS = {
    "two numbers": np.where(SIGNAL > 0, 7, 3),
    "four words": np.array(["low", "less", "more", "high"])[np.digitize(SIGNAL, [-1, 0, 1])],
}
FEW = {"n_estimators": 7, "random_state": 0}


def converted(estimator, x, y=None, **options):
    return to_onnx(estimator.fit(x, y), x[:1], target_opset={"": 21, "ai.onnx.ml": 3}, **options)


def name(estimator):
    return type(estimator).__name__


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize(
    "estimator",
    [
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        svm.LinearSVC(),
        svm.SVC(),
        svm.SVC(kernel="poly", coef0=0.5),
        svm.SVC(probability=True, random_state=0),
        svm.NuSVC(nu=0.3, kernel="sigmoid", probability=True, random_state=0),
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.RandomForestClassifier(10, random_state=0),
        ensemble.GradientBoostingClassifier(**FEW),
        ensemble.AdaBoostClassifier(**FEW),
        GaussianNB(),
        MLPClassifier((4,), max_iter=5, random_state=0),
    ],
    ids=name,
)
def test_classifiers(estimator, labels):
    assert_matches_oracle(converted(estimator, TRAIN, LABELS[labels]), {"X": TEST})


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (linear_model.Ridge(), TRAIN[:, :2] ** 2),
        (svm.SVR(), SIGNAL),
        (svm.SVR(kernel="linear"), SIGNAL),
        (svm.OneClassSVM(), None),
        (ensemble.ExtraTreesRegressor(**FEW), TRAIN[:, :2] ** 2),
        (ensemble.GradientBoostingRegressor(**FEW), SIGNAL),
        (ensemble.IsolationForest(n_estimators=2, random_state=0), None),
    ],
    ids=name,
)
def test_regressors(estimator, y):
    assert_matches_oracle(converted(estimator, TRAIN, y), {"X": TEST})


def test_a_numeric_pipeline_with_gaps():
    pipeline = make_pipeline(
        SimpleImputer(),
        preprocessing.StandardScaler(),
        SelectKBest(k=3),
        preprocessing.Normalizer(),
        preprocessing.Binarizer(threshold=0.1),
        linear_model.LogisticRegression(),
    )
    model = converted(pipeline, TRAIN, LABELS["four words"])
    assert_matches_oracle(model, {"X": np.where(TEST > 1, np.nan, TEST)})


def test_a_pipeline_on_strings_survives_a_file(tmp_path):
    words = np.stack([LABELS["four words"], LABELS["four words"][::-1]], 1).astype(object)
    encoders = [
        ("hot", preprocessing.OneHotEncoder(handle_unknown="ignore"), [0]),
        ("ordinal", preprocessing.OrdinalEncoder(), [1]),
    ]
    pipeline = make_pipeline(ColumnTransformer(encoders), ensemble.RandomForestClassifier(**FEW))
    types = [("X", StringTensorType([None, 2]))]
    model = converted(pipeline, words, LABELS["two numbers"], initial_types=types)
    feeds = {"X": np.array([["low", "high"], ["unseen", "less"]], object)}
    irimport.save(irimport.convert(model), tmp_path / "model.irm")
    assert_same(irimport.build(tmp_path / "model.irm")(**feeds), oracle(model, feeds))


def test_a_pipeline_on_dicts():
    rows = [{"a": float(a), "b": float(b)} for a, b in TRAIN[:, :2]]
    pipeline = make_pipeline(DictVectorizer(sparse=False), linear_model.Ridge())
    types = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([1])))]
    model = converted(pipeline, rows, SIGNAL, initial_types=types)
    assert_matches_oracle(model, {"X": {"b": 2.5, "unseen": 1.0}})


def test_a_pipeline_on_text():
    texts = np.array(["A cat sat", "the dog ran.", "cat and dog", "no one ran"], object)
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), linear_model.LogisticRegression())
    types, options = [("X", StringTensorType([None, 1]))], {TfidfVectorizer: {"locale": "C"}}
    model = converted(pipeline, texts, [0, 1, 0, 1], initial_types=types, options=options)
    assert_matches_oracle(model, {"X": np.array([["The cat sat, no?"], ["dog"], [""]], object)})


def test_an_empty_batch():
    for estimator in (ensemble.GradientBoostingClassifier(**FEW), svm.SVC(probability=True)):
        labels, maps = irimport.build(converted(estimator, TRAIN, LABELS["four words"]))(TEST[:0])
        assert (labels.shape, maps) == ((0,), [])


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.RandomForestClassifier(**FEW),
        ensemble.GradientBoostingClassifier(**FEW),
        svm.SVC(probability=True, random_state=0),
    ],
    ids=name,
)
def test_predictors_are_tensor_ops_that_torch_runs(estimator):
    pytest.importorskip("torch")
    model = converted(estimator, TRAIN, np.digitize(SIGNAL, [-1, 1]), options={"zipmap": False})
    assert_matches_oracle(model, {"X": TEST}, targets=["torch"])


def test_nearest_neighbours_by_cdist():
    estimator = KNeighborsRegressor(3)
    model = converted(estimator, TRAIN, SIGNAL, options={id(estimator): {"optim": "cdist"}})
    assert "CDist" in {node.op_type for node in model.graph.node}
    assert_matches_oracle(model, {"X": TEST})


def test_hashed_features():
    words = np.array([["a", "naïve"], ["longer than a word", "日本"], ["a", "a"]], object)
    hasher = FeatureHasher(16, input_type="string", dtype=np.float32).fit(words)
    model = to_onnx(hasher, initial_types=[("X", StringTensorType([None, 2]))], target_opset=18)
    assert_same(irimport.build(model)(words), hasher.transform(words).toarray())
