import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irimport
from irimport import Device, DType, OnnxBuilder, Target, TensorType, UnsupportedError, ops
from tests.support.models import assert_same, oracle, parse, random_array, run_written
from tests.support.partitions import chained, layout

CPU = Device("CPU")
X = random_array([2, 4])
OPS = ["Relu", "Tanh", "Neg", "Add", "Sub", "MatMul", "Constant", "If", "Split", "Concat"]


def chain(*op_types):
    """Nodes one after another. A MatMul has a weight of 64 bytes."""
    builder = OnnxBuilder()
    x = builder.input("x", "float32", ["n", 4])
    for seed, op_type in enumerate(op_types):
        x = builder.node(op_type, x, *[random_array([4, 4], seed=seed)] * (op_type == "MatMul"))
    builder.output(x, "y")
    return builder.model()


def assert_runs(partition, feeds):
    expected = run_written(irimport.to_onnx(partition.model), feeds)
    values = chained(partition.parts, feeds)
    assert_same([values[value.name] for value in partition.model.graph.outputs], expected)


def cut(model, *devices, feeds=None, **options):
    partition = irimport.partition(model, devices, **options)
    assert_runs(partition, feeds or {"x": X})
    return partition


@st.composite
def models(draw):
    builder = OnnxBuilder()
    values = [builder.input(name, "float32", ["n", 4]) for name in "xz"]
    condition = builder.input("c", "bool", [])
    weights = [builder.initializer(random_array([4, 4], seed=seed)) for seed in range(3)]

    def pick(among=values):
        return among[-draw(st.integers(1, len(among)))]

    for op_type in draw(st.lists(st.sampled_from(OPS), min_size=1, max_size=16)):
        if op_type == "Constant":
            weights.append(builder.node("Constant", value=random_array([4, 4], seed=len(values))))
        elif op_type == "If":
            then, otherwise = builder.subgraph(), builder.subgraph()
            then.output(then.node("MatMul", pick(), pick(weights)))
            otherwise.output(pick())
            values.append(builder.node("If", condition, then_branch=then, else_branch=otherwise))
        elif op_type in ("Split", "Concat"):
            halves = builder.node("Split", pick(), axis=1, num_outputs=2, outputs=2)
            values.append(builder.node("Concat", pick(halves), halves[0], axis=1))
        else:
            second = {"Add": values, "Sub": values, "MatMul": weights}.get(op_type)
            values.append(builder.node(op_type, pick(), *[pick(second)] if second else []))
    for index, value in enumerate([values[-1], pick(), pick(values + weights)]):
        builder.output(value, f"y{index}")
    return irimport.load(irimport.to_onnx(builder.model()))


@given(
    models(),
    st.lists(st.sets(st.sampled_from([*OPS, "Identity"]), min_size=3), min_size=1, max_size=3),
    st.sets(st.sampled_from(OPS), max_size=2),
    st.sampled_from([None, 64, 128]),
    st.sampled_from([None, 0, 1, 2]),
    st.booleans(),
)
def test_parts_of_random_graphs_chain_and_merge_to_the_whole(model, lists, slow, size, count, c):
    devices = {
        f"D{i}": Device(f"D{i}", names, slow=slow, max_weight_bytes=size, max_parts=count)
        for i, names in enumerate(lists)
    } | {"CPU": Device("CPU", max_weight_bytes=size)}
    feeds = {"x": X, "z": X[::-1].copy(), "c": np.array(c)}
    parts = cut(model, *devices.values(), feeds=feeds).parts
    placed = [node for part in parts for node in part.nodes]
    assert len(placed) == len(set(placed))
    for part in parts:
        device, graph = devices[part.device], part.model.graph
        constants = sum(node.op_type == "Constant" for node in graph.nodes)
        assert part.weight_bytes == 64 * (len(graph.initializers) + constants) <= (size or 9999)
        if device.takes is not None:
            assert {node.op_type for node in graph.walk()} <= device.takes | {"Constant"}
            assert {node.op_type for node in part.nodes} - slow
            assert count is None or sum(other.device == part.device for other in parts) <= count
    merged = irimport.merge([part.model for part in parts], outputs=["y0", "y1", "y2"])
    onnx.checker.check_model(irimport.to_onnx(merged), full_check=True)
    needed = {value.name: feeds[value.name] for value in merged.graph.inputs}
    assert_same(run_written(irimport.to_onnx(merged), needed), oracle(model.proto, feeds))


def test_a_detour_through_another_device_splits_a_part():
    model = parse("""m (float[n, 4] x) => (float[n, 4] y) {
        a = Relu(x)  b = Tanh(a)  c = Neg(x)  unused = Sin(x)  d = Add(a, b)  y = Add(d, c)
    }""")
    partition = cut(model, Device("NPU", ["Relu", "Add", "Neg"]), CPU)
    assert layout(partition) == ["NPU: Relu Neg", "CPU: Tanh", "NPU: Add Add"]
    assert [(p.inputs, p.outputs) for p in partition.parts] == [
        (["x"], ["a", "c"]),
        (["a"], ["b"]),
        (["a", "b", "c"], ["y"]),
    ]
    assert str(partition.parts[1].model.graph.inputs[0].type) == "float32[n, 4]"


@pytest.mark.parametrize(
    ("op_types", "expected"),
    [
        ("Relu Neg Relu", ["NPU: Relu Neg Relu"]),
        ("Neg Relu", ["NPU: Neg Relu"]),
        ("Tanh Neg Tanh", ["CPU: Tanh Neg Tanh"]),
        ("Relu Neg Tanh", ["NPU: Relu", "CPU: Neg Tanh"]),
        ("Neg Tanh", ["CPU: Neg Tanh"]),
        ("Neg Neg", ["CPU: Neg Neg"]),
    ],
)
def test_a_slow_op_joins_a_part_but_gets_none(op_types, expected):
    npu = Device("NPU", ["Relu", "Neg"], slow=["Neg"])
    assert layout(cut(chain(*op_types.split()), npu, CPU)) == expected


def test_too_many_parts_lose_the_smallest():
    model = chain("Relu", "Tanh", "Relu", "Relu", "Tanh", "Relu")
    assert layout(cut(model, Device("NPU", ["Relu"], max_parts=1), CPU)) == [
        "CPU: Relu Tanh",
        "NPU: Relu Relu",
        "CPU: Tanh Relu",
    ]


def test_a_part_that_nothing_else_can_run_is_kept_first():
    model = chain("Neg", "Tanh", "Relu", "Relu")
    npu, cpu = Device("NPU", ["Relu", "Neg"], max_parts=1), Device("CPU", ["Relu", "Tanh"])
    assert layout(cut(model, npu, cpu)) == ["NPU: Neg", "CPU: Tanh Relu Relu"]


def test_size_alone_splits_and_weights_are_shared():
    model = chain("MatMul", "Relu", "MatMul", "MatMul")
    partition = cut(model, Device("CPU", max_weight_bytes=128))
    assert layout(partition) == ["CPU: MatMul Relu MatMul", "CPU: MatMul"]
    stored = [v.initializer for part in partition.parts for v in part.model.graph.initializers]
    assert stored == [value.initializer for value in model.graph.initializers]


def test_constants_and_what_is_made_of_them_go_with_their_readers():
    model = parse("""m (float[n, 4] x) => (float[n, 4] y) <float w = {3}> {
        k = Constant <value_float = 2.0> ()  v = Neg(w)
        a = Add(x, k)  b = Mul(a, k)  y = Add(b, v)
    }""")
    partition = cut(model, Device("NPU", ["Add", "Neg"]), Device("CPU", ["Mul"]))
    assert [p.inputs for p in partition.parts] == [["x"], ["a"], ["b"]]
    assert layout(partition) == ["NPU: Add", "CPU: Mul", "NPU: Neg Add"]


@pytest.mark.parametrize("nodes", ["", "r = Relu(x)"])
def test_outputs_that_are_not_computed_come_out_too(nodes):
    outputs = "float[n, 4] x, float w, float k" + ", float[n, 4] r" * bool(nodes)
    model = parse(f"""m (float[n, 4] x) => ({outputs}) <float w = {{3}}> {{
        k = Constant <value_float = 2.0> ()  {nodes}
    }}""")
    (part,) = cut(model, Device("NPU", ["Relu"]), CPU).parts
    assert part.outputs[-3:] == ["w", "k", "x"]


def test_each_part_has_the_functions_that_it_calls():
    model = parse(
        """m (float[n, 4] x) => (float[n, 4] y) { a = local.Outer(x)  y = Relu(a) }
        <domain: "local", opset_import: ["": 21]> Inner (v) => (r) { r = Neg(v) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Outer (v) => (r) { r = local.Inner(v) }
        """,
        local=1,
    )
    parts = cut(model, Device("NPU", ["Outer"]), CPU).parts
    assert [[f.name for f in part.model.functions] for part in parts] == [["Inner", "Outer"], []]


def test_a_standard_name_does_not_take_the_op_of_another_domain():
    model = parse(
        "m (float[n, 4] x) => (float[n, 4] y) { y = com.microsoft.Gelu(x) }", com_microsoft=1
    )
    assert layout(cut(model, Device("NPU", ["Gelu"]), CPU)) == ["CPU: Gelu"]
    assert layout(cut(model, Device("NPU", ["com.microsoft::Gelu"]), CPU)) == ["NPU: Gelu"]


def test_wrong_declarations_do_not_make_a_part_refuse_its_inputs():
    model = parse("""m (float[n, 4] x) => (float[n, n] y) <int64[n, n] found, float[1, 4] r> {
        r = Relu(x)  found = NonZero(r)  f = Cast <to = 1> (found)  s = ReduceSum(r)  y = Mul(f, s)
    }""")
    partition = irimport.partition(model, [Device("NPU", ["Relu", "NonZero"]), CPU])
    first, second = (part.model for part in partition.parts)
    assert [str(v.type) for v in second.graph.inputs] == ["int64[2, ?]", "float32[n, 4]"]
    x = random_array([5, 4])
    r, found = irimport.build(first)(x)
    assert_same(irimport.build(second)(found, r), np.float32(np.nonzero(x > 0)) * r.sum())


def test_custom_ops_are_cut_by_what_is_declared_given_or_ruled():
    text = """m (float[n, 4] x) => (float[n, 4] y) %s {
        a = com.acme.Op(x)  b = Tanh(a)  y = Relu(b)
    }"""
    bare, devices = parse(text % "", com_acme=1), [Device("NPU", ["Relu"]), CPU]

    def crossing(model, **options):
        return str(
            irimport.partition(model, devices, **options).parts[1].model.graph.inputs[0].type
        )

    with pytest.raises(UnsupportedError, match='cut at "b".*"a", from "com.acme::Op" node'):
        crossing(bare)
    assert crossing(parse(text % "<float[1, n] a>", com_acme=1)) == "float32[?, ?]"
    assert crossing(bare, types={"a": TensorType(DType.FLOAT32, [None, 4])}) == "float32[?, 4]"
    rules = irimport.RuleSet("onnx")
    rules.map("com.acme::Op", to=ops.neg)
    assert crossing(bare, rules=rules) == "float32[n, 4]"


def test_a_target_takes_what_converts_for_it():
    target = Target("small")
    target.implement(ops.matmul, np.matmul)
    target.implement(ops.relu, lambda x: np.maximum(x, 0))
    partition = cut(chain("MatMul", "Relu", "Tanh", "MatMul"), Device("small", target), CPU)
    assert layout(partition) == ["small: MatMul Relu", "CPU: Tanh", "small: MatMul"]
    first = irimport.build(partition.parts[0].model, target)(X)
    assert_same(first, np.maximum(X @ random_array([4, 4]), 0))


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        (
            [Device("NPU", ["Relu"]), Device("CPU", ["Neg"])],
            r"(?s)Tanh \(opset 21\), 1 node, .*no device takes it.*MatMul",
        ),
        (
            [Device("CPU", max_weight_bytes=32)],
            "MatMul .* 0.06 KB, and max_subgraph_size .* 0.03 KB",
        ),
        (
            [Device("NPU", ["Relu", "MatMul"], max_parts=1), Device("CPU", ["Tanh"])],
            'max_subgraphs .* device "NPU" 1, but the fewest parts found for it are 2',
        ),
    ],
)
def test_what_cannot_be_met_is_named(devices, message):
    with pytest.raises(UnsupportedError, match=message):
        irimport.partition(chain("Relu", "Tanh", "MatMul"), devices)


def test_an_op_inside_a_subgraph_is_named():
    model = parse("""m (bool c, float x) => (float y) { y = If(c) <
        then_branch = a () => (float t) { t = Sin(x) },
        else_branch = b () => (float e) { e = Neg(x) }>
    }""")
    with pytest.raises(UnsupportedError, match='Sin .*"t": no device takes it'):
        irimport.partition(model, [Device("NPU", []), Device("CPU", ["If", "Neg"])])
