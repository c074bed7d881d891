"""The corners of linear models, SVMs and trees that no scikit-learn model reaches."""

import numpy as np
import pytest
from onnx import numpy_helper

import irimport
from tests.support.models import assert_gives, assert_matches_oracle, node_model, random_array

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
X = np.array([[0.0], [1.0]], np.float32)
STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0, 0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}


def ml(operator, x, opset=1, **attributes):
    outputs = 2 if "Classifier" in operator else 1
    options = {"opset": opset, "outputs": outputs, "dynamic": True}
    return node_model(f"ai.onnx.ml::{operator}", [x], **options, **attributes)


def votes(kind, leaves, targets, weights):
    lists = {"treeids": [0] * len(leaves), "nodeids": leaves, "ids": targets, "weights": weights}
    return {f"{kind}_{name}": items for name, items in lists.items()}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_post_transforms(transform):
    weights = {"coefficients": [0.5, 0.2, -0.1], "intercepts": [0.2, 0, 0.7]}
    options = {"post_transform": transform, **weights}
    assert_matches_oracle(*ml("LinearRegressor", X, targets=3, **options))
    assert_matches_oracle(*ml("LinearClassifier", X, classlabels_strings=list("abc"), **options))


def test_a_single_target_is_transformed_too():
    """onnxruntime passes over the attribute here."""
    model, feeds = ml("LinearRegressor", X, coefficients=[2.0], post_transform="LOGISTIC")
    assert_gives(model, feeds, [1 / (1 + np.exp(-2 * X))])


@pytest.mark.parametrize("transform", TRANSFORMS[:-1])
def test_one_score_for_two_classes(transform):
    options = {"post_transform": transform, "classlabels_ints": [5, 7]}
    assert_matches_oracle(
        *ml("LinearClassifier", X, coefficients=[0.5], intercepts=[-0.2], **options)
    )
    options |= {"support_vectors": [1, 0.1], "vectors_per_class": [1, 1], "rho": [-0.2]}
    options |= {"coefficients": [0.5, -0.1], "kernel_params": [0.0, 0, 0]}
    assert_matches_oracle(*ml("SVMClassifier", X, **options))


@pytest.mark.parametrize("transform", TRANSFORMS[:-1])
@pytest.mark.parametrize("weights", [[0.2, 0.7], [-0.2, 0.3]])
@pytest.mark.parametrize(("voted", "base"), [(0, None), (0, [0.05]), (1, None)])
def test_trees_that_vote_for_one_of_two_classes(transform, weights, voted, base):
    options = {"post_transform": transform, "classlabels_int64s": [5, 7], "base_values": base}
    options |= STUMP | votes("class", [1, 2], [voted] * 2, weights)
    assert_matches_oracle(*ml("TreeEnsembleClassifier", X, **options))


def test_trees_that_vote_for_both_classes_pick_the_higher():
    """onnxruntime answers 1 for both rows, which is not even a label."""
    options = STUMP | votes("class", [1, 1, 2, 2], [0, 1, 0, 1], [0.8, 0.2, 0.3, 0.7])
    model, feeds = ml("TreeEnsembleClassifier", X, classlabels_int64s=[5, 7], **options)
    assert_gives(model, feeds, [np.array([5, 7]), np.float32([[0.8, 0.2], [0.3, 0.7]])])


def test_svms_without_support_vectors():
    options = {"coefficients": [0.5, -1, 2], "rho": [0.1], "kernel_params": [0.0, 0, 0]}
    assert_matches_oracle(*ml("SVMClassifier", X - 0.5, classlabels_ints=[4, 5, 6], **options))
    assert_matches_oracle(*ml("SVMRegressor", random_array((4, 3), np.float32), **options))


def test_rbf_is_accurate_far_from_the_origin():
    options = {"coefficients": [1.0], "rho": [0.0], "kernel_params": [1.0, 0, 0], "n_supports": 1}
    model, feeds = ml(
        "SVMRegressor", X + 9001, kernel_type="RBF", support_vectors=[9001.5], **options
    )
    assert_gives(model, feeds, [np.full((2, 1), np.exp(-0.25), np.float32)])


def random_trees(rng, count, depth):
    """Trees that are chains: each branch has a leaf on one side. Every mode turns up."""
    modes = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    nodes, leaves = [], []
    for tree in range(count):
        for node in range(2 * depth + 1):
            is_leaf = node % 2 or node == 2 * depth
            sides = [0, 0] if is_leaf else rng.permutation([node + 1, node + 2]).tolist()
            mode = "LEAF" if is_leaf else str(rng.choice(modes))
            feature, threshold, takes_nan = rng.integers([3, 3, 2]).tolist()
            nodes.append((tree, node, feature, mode, float(threshold), *sides, takes_nan))
            leaves += [(tree, node, int(rng.integers(3)), rng.normal())] * bool(is_leaf)
    names = [*STUMP, "nodes_missing_value_tracks_true", *votes("target", [], [], [])]
    return dict(zip(names, [*zip(*nodes, strict=True), *zip(*leaves, strict=True)], strict=True))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("depth", [0, 3, 20])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_mode_and_aggregate(aggregate, depth, dtype):
    rng = np.random.default_rng(depth)
    x = rng.choice([0, 1, 2, 0.5, np.nan], (50, 3)).astype(dtype)
    options = {"aggregate_function": aggregate, "n_targets": 3}
    options |= random_trees(rng, 8, depth)
    assert_matches_oracle(*ml("TreeEnsembleRegressor", x, opset=3, **options))


def test_a_target_without_votes_has_its_base_value():
    """onnxruntime gives 0 there."""
    options = STUMP | votes("target", [1, 2], [0, 1], [1.0, 2.0])
    model, feeds = ml("TreeEnsembleRegressor", X, n_targets=2, base_values=[10.0, 20], **options)
    assert_gives(model, feeds, [np.float32([[11, 20], [10, 22]])])


def test_double_thresholds_are_not_rounded():
    options = STUMP | votes("target", [1, 2], [0, 0], [1.0, 2.0]) | {"nodes_values": None}
    options["nodes_values_as_tensor"] = numpy_helper.from_array(np.array([0.1, 0, 0]))
    x = np.array([[0.1], [0.1 + 1e-12]])
    model, feeds = ml("TreeEnsembleRegressor", x, opset=3, n_targets=1, **options)
    assert_gives(model, feeds, [np.float32([[1], [2]])])


def test_sets_belong_to_their_own_branches():
    tensors = {
        "nodes_modes": np.uint8([6, 6]),
        "nodes_splits": np.float32([0, 0]),
        "membership_values": np.float32([4, 1, np.nan, 2, 4, np.nan]),
        "leaf_weights": np.float32([0, 1, 10]),
    }
    options = {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    options |= {"nodes_featureids": [0, 0], "tree_roots": [0, 1], "leaf_targetids": [0, 0, 0]}
    options |= {"nodes_truenodeids": [1, 2], "nodes_trueleafs": [1, 1], "n_targets": 1}
    options |= {"nodes_falsenodeids": [0, 0], "nodes_falseleafs": [1, 1]}
    x = np.float32([[1], [2], [3], [4], [np.nan]])
    model, feeds = ml("TreeEnsemble", x, opset=5, nodes_missing_value_tracks_true=[1, 0], **options)
    assert_gives(model, feeds, [np.float32([[1], [10], [0], [11], [1]])])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "same id"),
        ({"nodes_values": [0.5]}, "differ in length"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "unknown mode"),
        ({"nodes_featureids": [1, 0, 0]}, "feature that the input lacks"),
        ({"target_ids": [0, 1]}, "not among the 1"),
    ],
)
def test_broken_trees_are_refused(change, message):
    options = STUMP | votes("target", [1, 2], [0, 0], [1.0, 2.0]) | change
    model, feeds = ml("TreeEnsembleRegressor", X, n_targets=1, **options)
    with pytest.raises(irimport.IRImportError, match=message):
        irimport.build(model)(**feeds)
