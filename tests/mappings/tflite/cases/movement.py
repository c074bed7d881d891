"""Operators that move, pick or make elements, in each type."""

import numpy as np

from tests.support.tflite_files import T, coded, coded_result, drawn, one, result, stored

NUMBERS = ["float32", "uint8", "int8", "int16", "int32", "int64"]
WORDS = np.array([["a", "bc", ""], ["déf", "g", "h"]], object)


def tensor(dtype, *shape):
    return coded(dtype, *shape) if dtype in ("uint8", "int8", "int16") else T(drawn(dtype, *shape))


def like(x, data):
    return T(data, x.scale, x.zero)


def in_each_type():
    for dtype in [*NUMBERS, "bool"]:
        x = tensor(dtype, 2, 4, 6, 4)
        other, y = (
            like(x, drawn(dtype, 2, 4, 6, 4)),
            lambda x=x, dtype=dtype: result(dtype, x.scale, x.zero),
        )
        yield one("RESHAPE", [x, [4, -1]])
        yield one("EXPAND_DIMS", [x, -1])
        yield one("TRANSPOSE", [x, [2, 0, -1, 1]])
        yield one("CONCATENATION", [x, other], axis=-2)
        yield one("SLICE", [x, [0, 1, 2, 0], [1, -1, 3, 4]])
        yield one("STRIDED_SLICE", [x, [0, -1, 1], [2, 0, 9], [1, -2, 2]])
        yield one("GATHER", [x, np.int32([[3, 0], [1, 1]])], axis=2)
        yield one("GATHER_ND", [x, np.int64([[1, 3], [0, 2]])])
        yield one("REVERSE_V2", [x, [1]])
        yield one("BROADCAST_TO", [tensor(dtype, 3, 1), [2, 3, 4]], version=2)
        yield (
            one(
                "DYNAMIC_UPDATE_SLICE",
                [x, like(x, drawn(dtype, 1, 2, 6, 2)), np.int32([1, 3, 2, -1])],
            )
            if dtype != "uint8"
            else one("SQUEEZE", [tensor(dtype, 1, 3, 1)])
        )
        if dtype != "int16":
            yield one("TILE", [x, [1, 2, 1, 3]])
        if dtype != "int64":
            yield one("UNPACK", [x], [y(), y()], num=2, axis=0)
        if dtype == "bool":
            continue
        yield one("PACK", [x, other], values_count=2, axis=-1)
        yield one("SPLIT", [-2, x], [y(), y(), y()], num_splits=3)
        yield one("SPLIT_V", [x, [1, -1, 2], 2], [y(), y(), y()], num_splits=3)
        yield one("PAD", [x, [[0, 1], [2, 0], [0, 0], [1, 3]]])
        yield one("PADV2", [x, np.int32([[0, 1], [2, 0], [0, 0], [1, 3]]), like(x, drawn(dtype))])
        for mode in ("REFLECT", "SYMMETRIC"):
            yield one("MIRROR_PAD", [x, [[0, 1], [2, 0], [0, 0], [1, 3]]], mode=mode)
        yield one("SPACE_TO_BATCH_ND", [x, [2, 3], [[1, 1], [0, 3]]])
        yield one("BATCH_TO_SPACE_ND", [tensor(dtype, 12, 2, 3, 2), [2, 3], [[1, 0], [0, 2]]])
        yield one("MATRIX_DIAG", [x])
        yield one("MATRIX_SET_DIAG", [x, like(x, drawn(dtype, 2, 4, 4))])
        yield one("DILATE", [tensor(dtype, 2, 3), [3, 2], stored(drawn(dtype))])
        if dtype != "int16":
            yield one("SPACE_TO_DEPTH", [x], block_size=2)
            yield one("DEPTH_TO_SPACE", [x], block_size=2)
            yield one("SCATTER_ND", [np.int32([[1], [3], [1]]), drawn(dtype, 3, 2), [4, 2]], dtype)
            yield one(
                "SPARSE_TO_DENSE",
                [np.int32([[0, 1], [2, 2]]), [3, 4], drawn(dtype, 2), drawn(dtype)],
                dtype,
            )
            yield one(
                "ONE_HOT",
                [np.int32([[0, 2, -1], [5, 1, 1]]), 3, drawn(dtype), drawn(dtype)],
                dtype,
                axis=1,
            )
        if dtype != "int8":
            yield one("REVERSE_SEQUENCE", [x, np.int32([0, 3, 6, 1])], seq_dim=2, batch_dim=1)
        if dtype != "uint8":
            yield one("FILL", [np.int32([2, 3]), drawn(dtype)], dtype)
    for op, more in [
        ("RESHAPE", [[3, 2]]),
        ("GATHER_ND", [[[1, 0]]]),
        ("TILE", [[2, 1]]),
        ("SLICE", [[0, 1], [2, 2]]),
    ]:
        yield one(op, [WORDS, *more])
    yield one("GATHER", [stored(WORDS[1]), np.int32([2, 0])])


def shapes():
    x = drawn("float32", 2, 1, 3, 1)
    yield one("SHAPE", [x], "int32", out_type=2)
    yield one("SHAPE", [x], "int64", out_type=4)
    yield one("RANK", [x], "int32")
    yield one("RESHAPE", [x], new_shape=[-1, 2])
    yield one("RESHAPE", [x, np.int32([3, -1])])
    yield one("RESHAPE", [drawn("float32", 1)], new_shape=[0])
    yield one("SQUEEZE", [x])
    yield one("SQUEEZE", [x], squeeze_dims=[-1])
    yield one("EXPAND_DIMS", [x, np.int32([1])])
    yield one("TRANSPOSE", [drawn("float32", 2, 3, 4), np.int32([2, 0, 1])])
    yield one("BROADCAST_ARGS", [np.int32([3, 1]), np.int32([2, 1, 4])])
    yield one("CONCATENATION", [coded("uint8", 99), coded("uint8", 99)], coded_result("uint8"))
    yield one("PACK", [np.int32(1), np.int32(2)], values_count=2)
    for dtype in ("float32", "int32", "int64"):
        yield one("ZEROS_LIKE", [drawn(dtype, 2, 3)])
        yield one("RANGE", [np.array(n, dtype) for n in (9, 1, -3)])
    yield one("RANGE", [np.float32(n) for n in (0.1, 1, 0.25)])
    yield one("SPACE_TO_BATCH_ND", [drawn("float32", 2, 5, 3), [2], [[1, 0]]])
    yield one("BATCH_TO_SPACE_ND", [drawn("float32", 4, 5, 3), [2], [[1, 0]]])
    yield one("MATRIX_SET_DIAG", [drawn("float32", 2, 4), drawn("float32", 2)])


def slices():
    x = drawn("float32", 4, 5, 6)
    for bounds, masks in [
        (([1, 2], [3, 4], [1, -1]), {"begin_mask": 2, "end_mask": 3}),
        (([-1, 0, 2], [0, 9, 3], [1, 1, 1]), {"shrink_axis_mask": 5}),
        (([0, 1], [0, 4], [1, 2]), {"ellipsis_mask": 1}),
        (
            ([1, 0, 0, 2], [3, 0, 0, 3], [1, 1, 1, 1]),
            {"new_axis_mask": 2, "ellipsis_mask": 4, "shrink_axis_mask": 8},
        ),
        (([1, 1, 2], [2, 3, 2], [1, 1, 1]), {"offset": True}),
        (([-1, 9, 3], [-20, -9, 9], [-1, -2, 1]), {}),
    ]:
        yield one("STRIDED_SLICE", [x, *bounds], **masks)
        yield one("STRIDED_SLICE", [x, *map(np.int32, bounds)], **masks)
    yield one("STRIDED_SLICE", [x, [-9, 3], [-20, 3], [-1, 1]])
    yield one("SLICE", [x, np.int64([1, 0, 2]), np.int64([-1, 2, 3])])
    yield one("REVERSE_V2", [x, [1, 2]])


def lookups():
    ids, table = np.int32([2, 0, 2]), drawn("float32", 4, 6)
    yield one(
        "GATHER",
        [drawn("float32", 2, 3, 4, 5), drawn("int64", 2, 6, low=0, high=3)],
        axis=2,
        batch_dims=1,
    )
    yield one("GATHER", [table, np.int16([1, 5])], axis=-1)
    yield one("EMBEDDING_LOOKUP", [ids, stored(table)], "float32")
    for dtype in ("int8", "int4"):
        for scale in (0.1, [0.1, 0.2, 0.3, 0.4]):
            yield one("EMBEDDING_LOOKUP", [ids, stored(drawn(dtype, 4, 6), scale)], "float32")
    yield one("EMBEDDING_LOOKUP", [ids, stored(drawn("int8", 4, 6), 0.1)], result("int8", 0.1))
    for combiner in ("SUM", "MEAN", "SQRTN"):
        where = [np.int32([[0, 0], [2, 0], [2, 1]]), np.int32([3, 2]), np.float32([1, 2, 4])]
        yield one("EMBEDDING_LOOKUP_SPARSE", [ids, *where, table], "float32", combiner=combiner)
    yield one(
        "HASHTABLE_LOOKUP", [np.int32([7, 5, -1]), [-1, 2, 7, 9], table], ["float32", "uint8"]
    )
    yield one(
        "SPARSE_TO_DENSE",
        [np.int64([1, 3]), np.int64([5]), np.float32(2), np.float32(-1)],
        "float32",
    )
    for dtype in ("float32", "int32"):
        yield one("SEGMENT_SUM", [drawn(dtype, 4, 2), np.int32([0, 0, 1, 1])])
        for kind in ("SUM", "PROD", "MAX", "MIN"):
            yield one(
                f"UNSORTED_SEGMENT_{kind}", [drawn(dtype, 2, 2, 3), np.int32([[2, -1], [0, 2]]), 4]
            )


def projections():
    seeds = stored(drawn("float32", 5, 4))
    for kind, width in [("DENSE", 1), ("SPARSE", 2), ("DENSE", 3)]:
        yield one(
            "LSH_PROJECTION",
            [seeds, drawn("int32", 6, width), drawn("float32", 6)][: 2 + width % 2],
            "int32",
            type=kind,
        )
    sentence = np.array(["the quick  brown fox jumps"], object)
    for size, skip, every in [(2, 0, False), (3, 1, False), (3, 1, True), (6, 0, True)]:
        yield one(
            "SKIP_GRAM", [sentence], ngram_size=size, max_skip_size=skip, include_all_ngrams=every
        )


def detection():
    corners = drawn("float32", 40, 2, low=0, high=1)
    boxes, scores = np.hstack([corners, corners + 0.4]), drawn("float32", 40, low=0, high=1)
    for limit in (5, 30):
        limits = [boxes, scores, limit, 0.4, np.float32(0.2)]
        yield one("NON_MAX_SUPPRESSION_V4", limits, ["int32", "int32"])
        for sigma in (0.0, 0.5):
            yield one("NON_MAX_SUPPRESSION_V5", [*limits, sigma], ["int32", "float32", "int32"])
    options = {
        "max_detections": 6,
        "num_classes": 3,
        "nms_score_threshold": 0.3,
        "nms_iou_threshold": 0.5,
    }
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    anchors = np.hstack([corners, np.full_like(corners, 0.3)])
    floats = [
        drawn("float32", 1, 40, 6),
        drawn("float32", 1, 40, 4, low=0, high=1),
        stored(anchors),
    ]
    distinct = np.random.default_rng(0).permutation(256)[:160].astype(np.uint8).reshape(1, 40, 4)
    codes = [
        coded("uint8", 1, 40, 4),
        T(distinct, 1 / 256),
        stored(np.uint8(anchors * 255), 1 / 255),
    ]
    for inputs, more in [
        (floats, {"max_classes_per_detection": 1}),
        (floats, {"max_classes_per_detection": 2}),
        (
            floats,
            {"max_classes_per_detection": 1, "use_regular_nms": True, "detections_per_class": 3},
        ),
        (codes, {"max_classes_per_detection": 1}),
    ]:
        yield one("TFLite_Detection_PostProcess", inputs, ["float32"] * 4, custom=options | more)


CASES = [*in_each_type(), *shapes(), *slices(), *lookups(), *projections(), *detection()]
