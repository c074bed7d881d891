"""Tree ensembles: reading ONNX's two encodings of them, and making results of their votes."""

import typing
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from irimport import Array, DType, InvalidModelError, Value, ops
from irimport_mappings.onnx.family import new_family
from irimport_mappings.onnx.ml.forest import MODES, Forest, predict
from irimport_mappings.onnx.ml.scores import (
    Transform,
    best_label,
    both_classes,
    label_above,
    rows_of,
    transformed,
)
from irimport_mappings.onnx.ml.tables import one_of

rules = new_family()

Aggregate = Literal["AVERAGE", "SUM", "MIN", "MAX"]

_HINTS = ("nodes_hitrates", "nodes_hitrates_as_tensor")
"""How often each node is visited, which may only make a runtime faster."""

_CODES = {f"BRANCH_{name}": code for code, name in enumerate(MODES)}


class _Nodes(NamedTuple):
    """The older encoding: branches and leaves in one list, each named by its tree and an id."""

    trees: Array
    ids: Array
    modes: Sequence[str]
    features: Array
    thresholds: Array
    if_false: Array
    if_true: Array
    takes_nan: Array | None


def _flags(given: Array | None, count: int) -> Array:
    return np.zeros(count, bool) if given is None or not given.size else given.astype(bool)


def _numbered(nodes: _Nodes, trees: Array, ids: Array, targets: Array, weights: Array) -> Forest:
    """The forest of `nodes`, whose votes are cast by the leaves that `trees` and `ids` name."""
    takes_nan = _flags(nodes.takes_nan, len(nodes.ids))
    lengths = {len(column) for column in (*nodes[:-1], takes_nan)}
    if len(lengths) > 1 or len({len(column) for column in (trees, ids, targets, weights)}) > 1:
        raise InvalidModelError("the lists that describe the trees differ in length")
    is_branch = np.array([mode != "LEAF" for mode in nodes.modes], bool)
    order = np.argsort(is_branch, kind="stable")
    leaf_count = int((~is_branch).sum())
    names = zip(nodes.trees[order].tolist(), nodes.ids[order].tolist(), strict=True)
    numbers = {name: number for number, name in enumerate(names)}
    if len(numbers) < len(order):
        raise InvalidModelError("two nodes of a tree have the same id")

    def number(trees: Array, ids: Array) -> Array:
        try:
            found = [numbers[name] for name in zip(trees.tolist(), ids.tolist(), strict=True)]
        except KeyError as error:
            raise InvalidModelError("tree {} has no node {}".format(*error.args[0])) from None
        return np.array(found, np.int64)

    sides = (nodes.if_false, nodes.if_true)
    children = np.stack([number(nodes.trees[is_branch], side[is_branch]) for side in sides], 1)
    listed = np.argsort(order)
    is_top = ~np.isin(listed, children) & (
        is_branch | ~np.isin(nodes.trees, nodes.trees[is_branch])
    )
    tops, firsts = np.unique(nodes.trees[is_top], return_index=True)
    if len(tops) < len(np.unique(nodes.trees)):
        raise InvalidModelError("a tree has a cycle")
    voters = number(trees, ids)
    counts = voters < leaf_count  # Old converters gave branches weights too, which never count.
    return Forest(
        leaf_count=leaf_count,
        roots=listed[is_top][firsts],
        modes=np.array([_CODES.get(mode, -1) for mode in nodes.modes], np.int64)[is_branch],
        features=nodes.features[is_branch],
        thresholds=nodes.thresholds[is_branch],
        children=children,
        takes_nan=takes_nan[is_branch],
        vote_leaves=voters[counts],
        vote_targets=targets[counts],
        vote_weights=weights[counts],
    )


def _rows(x: Value, forest: Forest) -> Value:
    is_double = x.dtype is DType.FLOAT64 or forest.thresholds.dtype == np.float64
    return rows_of(x, DType.FLOAT64 if is_double else DType.FLOAT32)


def _base(*choices: Array | None) -> Array:
    given = any(choice is not None for choice in choices)
    return one_of("the base values", *choices) if given else np.zeros(0)


def _raised(scores: Value, base: Array) -> Value:
    if base.size not in (0, 1, scores.shape[1]):
        raise InvalidModelError(f"has {base.size} base values for {scores.shape[1]} scores")
    return scores + ops.constant(base, scores.dtype) if base.size else scores


@rules.lower("ai.onnx.ml::TreeEnsembleRegressor", ignore=_HINTS)
def tree_ensemble_regressor(
    x: Value,
    *,
    nodes_treeids: Array,
    nodes_nodeids: Array,
    nodes_modes: Sequence[str],
    nodes_featureids: Array,
    nodes_falsenodeids: Array,
    nodes_truenodeids: Array,
    target_treeids: Array,
    target_nodeids: Array,
    target_ids: Array,
    aggregate_function: Aggregate,
    post_transform: Transform,
    n_targets: int | None = None,
    nodes_missing_value_tracks_true: Array | None = None,
    nodes_values: Array | None = None,
    nodes_values_as_tensor: Array | None = None,
    target_weights: Array | None = None,
    target_weights_as_tensor: Array | None = None,
    base_values: Array | None = None,
    base_values_as_tensor: Array | None = None,
) -> Value:
    nodes = _Nodes(
        nodes_treeids,
        nodes_nodeids,
        nodes_modes,
        nodes_featureids,
        one_of("the thresholds", nodes_values, nodes_values_as_tensor),
        nodes_falsenodeids,
        nodes_truenodeids,
        nodes_missing_value_tracks_true,
    )
    weights = one_of("the weights", target_weights, target_weights_as_tensor)
    forest = _numbered(nodes, target_treeids, target_nodeids, target_ids, weights)
    targets = n_targets or int(target_ids.max(initial=0)) + 1
    scores = predict(forest, _rows(x, forest), targets, aggregate_function)
    scores = _raised(scores, _base(base_values, base_values_as_tensor))
    return ops.cast(transformed(scores, post_transform), dtype=DType.FLOAT32)


@rules.lower("ai.onnx.ml::TreeEnsembleClassifier", ignore=_HINTS)
def tree_ensemble_classifier(
    x: Value,
    *,
    nodes_treeids: Array,
    nodes_nodeids: Array,
    nodes_modes: Sequence[str],
    nodes_featureids: Array,
    nodes_falsenodeids: Array,
    nodes_truenodeids: Array,
    class_treeids: Array,
    class_nodeids: Array,
    class_ids: Array,
    post_transform: Transform,
    nodes_missing_value_tracks_true: Array | None = None,
    nodes_values: Array | None = None,
    nodes_values_as_tensor: Array | None = None,
    class_weights: Array | None = None,
    class_weights_as_tensor: Array | None = None,
    base_values: Array | None = None,
    base_values_as_tensor: Array | None = None,
    classlabels_int64s: Array | None = None,
    classlabels_strings: Array | None = None,
) -> tuple[Value, Value]:
    """Where only one of two classes gets votes, they are the second's, whichever id they bear.

    They then add up to a probability if none is negative, and otherwise to a margin.
    """
    nodes = _Nodes(
        nodes_treeids,
        nodes_nodeids,
        nodes_modes,
        nodes_featureids,
        one_of("the thresholds", nodes_values, nodes_values_as_tensor),
        nodes_falsenodeids,
        nodes_truenodeids,
        nodes_missing_value_tracks_true,
    )
    weights = one_of("the weights", class_weights, class_weights_as_tensor)
    labels = one_of("the labels", classlabels_int64s, classlabels_strings)
    forest = _numbered(nodes, class_treeids, class_nodeids, class_ids, weights)
    base, voted = _base(base_values, base_values_as_tensor), np.unique(class_ids).tolist()
    is_binary, is_probability = len(labels) == 2 and len(voted) == 1, bool((weights >= 0).all())
    count = 1 if is_binary and voted == [0] and base.size < 2 else len(labels)
    scores = _raised(predict(forest, _rows(x, forest), count, "SUM"), base)
    if is_binary:
        threshold = 0.5 if is_probability else 0
        winners = label_above(ops.narrow(scores, 1, voted[0], 1), threshold, labels)
    else:
        winners = best_label(scores, labels)
    if count < len(labels):
        scores = both_classes(scores, post_transform, is_probability=is_probability)
    else:
        scores = transformed(scores, post_transform)
    return winners, ops.cast(scores, dtype=DType.FLOAT32)


def _sets(modes: Array, values: Array) -> tuple[Array, Array]:
    """The branch and the value of each member, from sets that each end with a NaN."""
    owners, is_end = np.flatnonzero(modes == MODES.index("MEMBER")), np.isnan(values)
    count = is_end.sum() + (not is_end[-1:].all())
    if count != len(owners):
        raise InvalidModelError(f"has {count} sets for {len(owners)} tests of membership")
    return owners[np.cumsum(is_end)[~is_end]], values[~is_end]


def _named(code: int, choices: object, what: str) -> str:
    names: tuple[str, ...] = typing.get_args(choices)
    if not 0 <= code < len(names):
        raise InvalidModelError(f"there is no {what} {code}")
    return names[code]


@rules.lower("ai.onnx.ml::TreeEnsemble", ignore=["nodes_hitrates"])
def tree_ensemble(
    x: Value,
    *,
    tree_roots: Array,
    nodes_modes: Array,
    nodes_featureids: Array,
    nodes_splits: Array,
    nodes_falsenodeids: Array,
    nodes_falseleafs: Array,
    nodes_truenodeids: Array,
    nodes_trueleafs: Array,
    leaf_targetids: Array,
    leaf_weights: Array,
    aggregate_function: int,
    post_transform: int,
    n_targets: int | None = None,
    nodes_missing_value_tracks_true: Array | None = None,
    membership_values: Array | None = None,
) -> Value:
    leaf_count, branch_count = len(leaf_targetids), len(nodes_modes)

    def number(ids: Array, is_leaf: Array | bool) -> Array:
        if ((ids < 0) | (ids >= np.where(is_leaf, leaf_count, branch_count))).any():
            raise InvalidModelError("a tree leads to a node that is not there")
        return np.where(is_leaf, ids, ids + leaf_count)

    sides = [(nodes_falsenodeids, nodes_falseleafs), (nodes_truenodeids, nodes_trueleafs)]
    forest = Forest(
        leaf_count=leaf_count,
        roots=number(tree_roots, False),
        modes=nodes_modes,
        features=nodes_featureids,
        thresholds=nodes_splits,
        children=np.stack([number(*side) for side in sides], 1),
        takes_nan=_flags(nodes_missing_value_tracks_true, branch_count),
        vote_leaves=np.arange(leaf_count),
        vote_targets=leaf_targetids,
        vote_weights=leaf_weights,
        members=None if membership_values is None else _sets(nodes_modes, membership_values),
    )
    targets = n_targets or int(leaf_targetids.max(initial=0)) + 1
    aggregate = _named(aggregate_function, Aggregate, "aggregate_function")
    scores = predict(forest, _rows(x, forest), targets, aggregate)
    transform = _named(post_transform, Transform, "post_transform")
    return ops.cast(transformed(scores, transform), dtype=x.dtype)
