"""Running parts in onnxruntime, and finding the fewest parts by brute force."""

import itertools
import random

import onnx

import irimport
from irimport.api.runner import ArrayRunner
from irimport.surgery.schedule import Limits, Task
from tests.support.models import run_written


def chained(parts, feeds):
    """Every value that crosses a cut, once each part has passed ONNX's checker and has run."""
    values = dict(feeds)
    for part in parts:
        proto = irimport.to_onnx(part.model)
        onnx.checker.check_model(proto, full_check=True)
        results = run_written(proto, {name: values[name] for name in part.inputs})
        values.update(zip(part.outputs, results, strict=True))
    return values


def chained_in_numpy(partition, feeds):
    """The whole model's outputs, from parts of any format."""
    values = dict(feeds)
    for part in partition.parts:
        results = ArrayRunner(part.model, "numpy")({name: values[name] for name in part.inputs})
        values.update(zip(part.outputs, results, strict=True))
    return [values[value.name] for value in partition.model.graph.outputs]


def layout(partition):
    """Each part as its device and its op types: "NPU: Relu Add"."""
    return [f"{p.device}: {' '.join(node.op_type for node in p.nodes)}" for p in partition.parts]


def random_tasks(seed, count, devices, capacity=None):
    """A DAG to schedule, and its limits. A fifth of the tasks may also run on another device."""
    rng, tasks = random.Random(seed), []
    for index in range(count):
        hosts = rng.sample(range(devices), min(devices, 2 if rng.random() < 0.2 else 1))
        weights = {index: rng.randint(1, capacity)} if capacity and rng.random() < 0.7 else {}
        tasks.append(Task(hosts, hosts, weights))
        for earlier in rng.sample(range(index), min(index, rng.randint(0, 2))):
            tasks[earlier].successors.append(index)
            tasks[index].predecessors += 1
    return tasks, [Limits(capacity) if capacity else Limits()] * devices


def fewest_parts(tasks, limits):
    """The optimum, by a breadth-first search over every set of tasks that can be done first."""
    before = [{i for i, t in enumerate(tasks) if j in t.successors} for j in range(len(tasks))]

    def parts_after(done, device):
        found = [(frozenset(), 0)]
        for index, task in enumerate(tasks):
            if index not in done and device in task.hosts:
                size = sum(task.weights.values())
                found += [
                    (part | {index}, load + size)
                    for part, load in found
                    if before[index] <= done | part and load + size <= limits[device].capacity
                ]
        return [part for part, _ in found if any(tasks[i].hosts[0] == device for i in part)]

    states, seen = {frozenset()}, set()
    for count in itertools.count():
        if any(len(done) == len(tasks) for done in states):
            return count
        seen |= states
        devices = range(len(limits))
        states = {done | p for done in states for d in devices for p in parts_after(done, d)} - seen
    raise AssertionError
