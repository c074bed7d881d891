"""Running decision trees as tensor ops: all rows go down all trees together, a level a step."""

from collections.abc import Callable

import attrs
import numpy as np

from irimport import Array, DType, InvalidModelError, Value, ops
from irimport_mappings.onnx.ml.tables import dense_table, find, take

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
"""The tests of a branch, in the order of TreeEnsemble's codes."""

_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER = range(len(MODES))
_OPPOSITES = {_GTE: _LT, _GT: _LEQ, _NEQ: _EQ}

_MAX_UNROLLED = 16
"""Deeper trees get a loop. Up to here the graph has no control flow, which compilers prefer."""


@attrs.frozen
class Forest:
    """Trees in flat arrays. Nodes are numbered: first the leaves, and then the branches.

    Attributes:
        leaf_count: How many of the nodes are leaves.
        roots: The first node of each tree.
        modes: For each branch, as are the next four: its test, an index into `MODES`.
        features: The column that it tests.
        thresholds: What it compares with.
        children: Where it leads if the test fails, and where if it holds.
        takes_nan: Whether the test holds for NaN.
        vote_leaves: For each vote, as are the next two: the leaf that casts it.
        vote_targets: The column of the result that it goes to.
        vote_weights: What it contributes.
        members: For the set tests, each member's branch (counted from 0) and its value.
    """

    leaf_count: int
    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    children: Array
    takes_nan: Array
    vote_leaves: Array
    vote_targets: Array
    vote_weights: Array
    members: tuple[Array, Array] | None = None

    def __attrs_post_init__(self) -> None:
        branches = (self.modes, self.features, self.thresholds, self.children, self.takes_nan)
        for group in (branches, (self.vote_leaves, self.vote_targets, self.vote_weights)):
            if len(set(map(len, group))) > 1:
                raise InvalidModelError("the lists that describe the trees differ in length")
        if (self.features < 0).any() or not np.isin(self.modes, range(len(MODES))).all():
            raise InvalidModelError("a branch has a negative feature or an unknown mode")

    def depth(self) -> int:
        """The most branches on any way from a root to a leaf."""
        level = self.roots
        for depth in range(len(self.modes) + 1):
            branches = np.unique(level[level >= self.leaf_count]) - self.leaf_count
            if not branches.size:
                return depth
            level = self.children[branches]
        raise InvalidModelError("a tree has a cycle")

    def per_node(self, of_branches: Array) -> Value:
        """A table of the branches, with zeros in front for the leaves."""
        return ops.constant(np.pad(of_branches, (self.leaf_count, 0)))


def predict(forest: Forest, x: Value, targets: int, aggregate: str) -> Value:
    """[rows, targets]: the SUM, AVERAGE, MIN or MAX of the votes, and 0 where there are none."""
    if ((forest.vote_targets < 0) | (forest.vote_targets >= targets)).any():
        raise InvalidModelError(f"a leaf votes for a target that is not among the {targets}")
    leaves = _leaves_reached(forest, x)
    if aggregate in ("SUM", "AVERAGE"):
        total = _sums(forest, leaves, targets, x.dtype)
        return total if aggregate == "SUM" else total / max(len(forest.roots), 1)
    blank, merge = (np.inf, np.minimum) if aggregate == "MIN" else (-np.inf, np.maximum)
    table = dense_table((forest.leaf_count, targets), blank, x.dtype)
    merge.at(table, (forest.vote_leaves, forest.vote_targets), forest.vote_weights)
    best = (ops.reduce_min if aggregate == "MIN" else ops.reduce_max)(take(table, leaves), axes=[0])
    return ops.select(ops.equal(best, blank), 0, best)


def _sums(forest: Forest, leaves: Value, targets: int, dtype: DType) -> Value:
    if targets == 1 or len(np.unique(forest.vote_leaves)) < len(forest.vote_leaves):
        table = dense_table((forest.leaf_count, targets), 0, dtype)
        np.add.at(table, (forest.vote_leaves, forest.vote_targets), forest.vote_weights)
        return ops.reduce_sum(take(table, leaves), axes=[0])
    # Boosting gives each leaf one class, and a row for each leaf would be nearly all zeros.
    columns, weights = (
        np.zeros(forest.leaf_count, np.int64),
        np.zeros(forest.leaf_count, dtype.numpy),
    )
    columns[forest.vote_leaves], weights[forest.vote_leaves] = (
        forest.vote_targets,
        forest.vote_weights,
    )
    rows = leaves.shape[1]
    places = take(columns, leaves) + ops.iota(size=rows) * targets
    votes = (ops.reshape(v, shape=[leaves.size]) for v in (places, take(weights, leaves)))
    total = ops.scatter_add(ops.full([rows * targets], 0, dtype), *votes)
    return ops.reshape(total, shape=(rows, targets))


def _leaves_reached(forest: Forest, x: Value) -> Value:
    """[trees, rows]: the leaf where each row ends."""
    rows, width = x.shape
    enough = ops.as_value(width) > int(forest.features.max(initial=-1))
    ops.require(enough, "a tree tests a feature that the input lacks")
    depth, descend = forest.depth(), _descent(forest, x)
    roots = ops.constant(forest.roots.reshape(-1, 1), DType.INT64)
    nodes = ops.broadcast(roots, shape=(len(forest.roots), rows))
    if depth > _MAX_UNROLLED:
        return ops.loop(depth, [nodes], lambda _, nodes: [descend(nodes)])[0]
    for _ in range(depth):
        nodes = descend(nodes)
    return nodes


def _descent(forest: Forest, x: Value) -> Callable[[Value], Value]:
    """A function from nodes [trees, rows] to those one level down. A leaf leads to itself."""
    # A test becomes its opposite by swapping the children, so most forests need only one kind.
    is_swapped = np.isin(forest.modes, list(_OPPOSITES))
    modes = np.array([_OPPOSITES.get(mode, mode) for mode in range(len(MODES))])[forest.modes]
    takes_nan = (forest.takes_nan | (forest.modes == _NEQ)) ^ is_swapped
    children = np.where(is_swapped[:, None], forest.children[:, ::-1], forest.children)
    ways = ops.constant(np.append(np.arange(forest.leaf_count).repeat(2), children), DType.INT64)

    features, nan_holds = forest.per_node(forest.features), forest.per_node(takes_nan)
    thresholds = forest.per_node(forest.thresholds.astype(x.dtype.numpy))
    kinds = {int(mode): forest.per_node(modes == mode) for mode in np.unique(modes)}
    cells, row_starts = ops.reshape(x, shape=[x.size]), ops.iota(size=x.shape[0]) * x.shape[1]
    is_member = _membership(forest, cells) if _MEMBER in kinds else None
    comparisons = {_LEQ: ops.less_equal, _LT: ops.less, _EQ: ops.equal}

    def descend(nodes: Value) -> Value:
        def at(table: Value) -> Value:
            return ops.gather(table, nodes, axis=0)

        places = at(features) + row_starts
        tested, threshold = ops.gather(cells, places, axis=0), at(thresholds)
        holds = None
        for mode, has_mode in kinds.items():
            if is_member and mode == _MEMBER:
                outcome = is_member(nodes, places)
            else:
                outcome = comparisons[mode](tested, threshold)
            holds = outcome if holds is None else ops.select(at(has_mode), outcome, holds)
        assert holds is not None
        if takes_nan.any():
            holds = holds | (ops.is_nan(tested) & at(nan_holds))
        return ops.gather(ways, nodes * 2 + ops.cast(holds, dtype=DType.INT64), axis=0)

    return descend


def _membership(forest: Forest, cells: Value) -> Callable[[Value, Value], Value]:
    """A function that tells whether the cells at some places are in the sets of some nodes."""
    if forest.members is None:
        raise InvalidModelError("a branch tests for membership, but there are no sets")
    branches, members = forest.members
    distinct, codes = np.unique(members.astype(cells.dtype.numpy), return_inverse=True)
    # One number stands for a node and a code. The spare code is for all that is in no set.
    stride, cell_codes = len(distinct) + 1, find(cells, distinct)
    pairs = (branches + forest.leaf_count) * stride + codes

    def is_member(nodes: Value, places: Value) -> Value:
        return find(nodes * stride + ops.gather(cell_codes, places, axis=0), pairs) >= 0

    return is_member
