"""How far partitioning is from the fewest parts, and how its cost grows."""

import collections
import gc
import random
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import irimport
from irimport import Device
from irimport.surgery.schedule import schedule
from tests.support.partitions import fewest_parts, random_tasks

GRAPHS, NODES = 500, 12


def report_gap(devices, capacity):
    gaps, optimum = collections.Counter(), 0
    for seed in range(GRAPHS):
        tasks, limits = random_tasks(seed, NODES, devices, capacity)
        best = fewest_parts(tasks, limits)
        gaps[len(schedule(tasks, limits)) - best] += 1
        optimum += best
    extra = sum(gap * count for gap, count in gaps.items())
    print(
        f"{devices} devices, {'a' if capacity else 'no'} size limit: optimal on {gaps[0]} of "
        f"{GRAPHS} graphs, {extra / optimum:.2%} more parts in all, at most {max(gaps)} more"
    )


def large_model(count):
    """The bytes of a deep model with skip connections, a fifth of whose nodes hold a weight."""
    rng, names, nodes, stored = random.Random(0), ["x"], [], []
    for index in range(count):
        op_type = rng.choice(["Relu", "Tanh", "Add", "Sub", "Mul"])
        inputs = [names[-1], *[rng.choice(names[-20:])] * (op_type in ("Add", "Sub"))]
        if op_type == "Mul":
            stored.append(numpy_helper.from_array(np.ones(64, np.float32), f"w{index}"))
            inputs.append(f"w{index}")
        names.append(f"v{index}")
        nodes.append(helper.make_node(op_type, inputs, names[-1:]))
    ends = [
        [helper.make_tensor_value_info(names[i], TensorProto.FLOAT, ["n", 64])] for i in (0, -1)
    ]
    return helper.make_model(helper.make_graph(nodes, "large", *ends, stored)).SerializeToString()


def cpu_seconds(data, devices):
    gc.collect()
    start = time.process_time()
    parts = irimport.partition(data, devices).parts
    return time.process_time() - start, len(parts)


def report_growth(title, models, **limits):
    devices = [Device("NPU", ["Relu", "Add", "Sub", "Mul"], **limits), Device("CPU")]
    runs = [[cpu_seconds(data, devices) for data in models] for _ in range(3)]
    (small, few), (large, many) = map(min, zip(*runs, strict=True))
    print(
        f"{title}: 10,000 nodes {small:.2f} s ({few} parts), "
        f"100,000 nodes {large:.2f} s ({many} parts), ratio {large / small:.1f}"
    )


def partitioning(folder):
    for devices, capacity in ((2, None), (3, None), (4, None), (1, 10), (2, 10), (3, 10)):
        report_gap(devices, capacity)
    models = [large_model(10_000), large_model(100_000)]
    gc.freeze()  # Only the long runs would search all that the other parts have imported.
    report_growth("no limits", models)
    report_growth("both limits", models, max_weight_bytes=1024, max_parts=100)


PARTS = (partitioning,)
