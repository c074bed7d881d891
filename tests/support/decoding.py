"""Operands and small models for the ops and the operators of decoders."""

import functools

import numpy as np

from irimport import ops
from tests.support.models import node_model, random_array


def contrib(op_type, inputs, **options):
    return node_model(f"com.microsoft::{op_type}", inputs, opset=1, **options)


def angles(pairs):
    turns = random_array((12, pairs), seed=9)
    return np.cos(turns), np.sin(turns)


def _random(*shapes):
    return [random_array(shape, seed=seed) for seed, shape in enumerate(shapes)]


def attending(queries, mask, **options):
    own = 2 if "grouped" in options else 4
    arrays = _random((2, 4, queries, 6), (2, own, 5, 6), (2, own, 5, 7))
    arrays += [] if mask is None else [random_array((4, queries, 5), mask)]
    return functools.partial(ops.attention, scale=0.7, **options), arrays


def _rotating(pairs, interleaved):
    arrays = _random((2, 5, 7, 8), (2, 1, 7, pairs), (7, pairs))
    return functools.partial(ops.rotary, interleaved=interleaved), arrays


def _updating(cached, starts, size):
    arrays = [*_random((2, 3, cached, 4), (2, 3, 2, 4)), np.int32(starts)]
    return functools.partial(ops.update_cache, axis=2, size=size), arrays


_GAINED = [
    {"grouped": True},
    {"grouped": True, "causal": True},
    {"grouped": True, "softcap": 1.5},
    {"causal": True, "lower_right": True},
    {"causal": True, "window": 2},
    {"causal": True, "lower_right": True, "window": 2, "grouped": True},
]

CASES = {
    **{
        f"attention {' '.join(options)} {queries} {mask}": attending(queries, mask, **options)
        for options in _GAINED
        for queries, mask in [(3, None), (8, None), (3, "bool"), (8, "float32")]
    },
    **{f"rotary {n} {flag}": _rotating(n, flag) for n in (3, 4) for flag in (False, True)},
    "a cache of fixed size": _updating(5, [3, 0], None),
    "a cache that grows": _updating(5, [5, 1], 7),
    "a cache that is cut": _updating(5, [-1, 2], 3),
    "an empty cache": _updating(0, [0, 0], 2),
    **{
        name: (functools.partial(ops.glu, activation=name), _random((2, 3), (2, 3)))
        for name in ("silu", "gelu", "gelu_tanh", "sigmoid")
    },
}
