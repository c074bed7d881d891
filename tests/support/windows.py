"""Random sliding windows, and what they should give, worked out one element at a time."""

import itertools

import numpy as np
from hypothesis import strategies as st

AUTO_PADS = ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def per_axis(rank, low, high):
    return st.lists(st.integers(low, high), min_size=rank, max_size=rank)


@st.composite
def windows(draw, *, dilated=True, ranks=(1, 2, 3)):
    """Spatial sizes, a window that fits them, and its strides, dilations, before and after."""
    rank = draw(st.sampled_from(ranks))
    window = draw(per_axis(rank, 1, 4 if rank < 3 else 2))
    how = {
        "strides": draw(per_axis(rank, 1, 3)),
        "dilations": draw(per_axis(rank, 1, 2 if dilated else 1)),
        "before": [draw(st.integers(0, size - 1)) for size in window],
        "after": [draw(st.integers(0, size - 1)) for size in window],
    }
    rows = zip(window, how["dilations"], draw(per_axis(rank, 0, 5)), strict=True)
    return [(size - 1) * gap + 1 + spare for size, gap, spare in rows], window, how


def attributes(how, auto_pad="NOTSET"):
    """The ONNX attributes for `how`. Dilations of 1 are left out, as old versions lack them."""
    result = {"strides": how["strides"]}
    if max(how["dilations"]) > 1:
        result["dilations"] = how["dilations"]
    if auto_pad == "NOTSET":
        return result | {"pads": how["before"] + how["after"]}
    return result | {"auto_pad": auto_pad}


def counts(sizes, window, strides, dilations, before, after):
    rows = zip(sizes, window, strides, dilations, before, after, strict=True)
    return [len(range(0, b + n + a - (k - 1) * d, s)) for n, k, s, d, b, a in rows]


def visits(sizes, window, strides, dilations, before, after):
    """Each window's index, each of its taps that is not in the padding, and where that lies."""
    indices = np.ndindex(*counts(sizes, window, strides, dilations, before, after))
    for index, tap in itertools.product(indices, np.ndindex(*window)):
        rows = zip(index, strides, tap, dilations, before, strict=True)
        place = tuple(i * s + t * d - b for i, s, t, d, b in rows)
        if all(0 <= at < size for at, size in zip(place, sizes, strict=True)):
            yield index, tap, place


def plain_conv(x, weight, groups=1, **how):
    window, sizes = weight.shape[2:], x.shape[2:]
    result = np.zeros((len(x), len(weight), *counts(sizes, window, **how)), x.dtype)
    group_of = np.arange(len(weight)) // (len(weight) // groups)
    split = x.reshape(len(x), groups, weight.shape[1], *sizes)[:, group_of]
    for index, tap, place in visits(sizes, window, **how):
        result[..., *index] += (split[..., *place] * weight[..., *tap]).sum(-1, x.dtype)
    return result
