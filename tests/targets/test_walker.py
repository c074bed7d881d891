"""The kit's walk, as a framework that builds a graph uses it."""

import numpy as np

import irimport
from irimport import Role, Target, dims, kit, ops
from tests.support.models import assert_same, oracle, parse, random_array, with_weights

NUMPY = Target("mine")


class Printer(kit.Walker):
    """Its tensors and sizes are text, and its graph is a Python function."""

    reserved = ("run", "stored")

    def __init__(self):
        super().__init__(NUMPY)
        self.lines, self.arrays, self.trained, self.measured = [], {}, [], []

    def variable(self, value):
        self.trained += [value.name] * (value.role is Role.PARAMETER)
        return self.constant(value)

    def constant(self, value):
        self.arrays[self.name(value)] = value.constant
        return self.name(value)

    def measure(self, tensor, axis):
        self.measured.append((tensor, axis))
        return f"{tensor}.shape[{axis}]"

    def elements(self, vector):
        return [f"int({vector}[{index}])" for index in range(4)]

    def size(self, dim, sizes):
        return Code(dims.code(dim, sizes))

    def kernel(self, node):
        def emit(*operands, **params):
            (result,) = map(self.name, node.outputs)
            params.pop("dtype", None)
            self.lines.append(f"{result} = run({node.op_type!r}, {params}, {', '.join(operands)})")
            return result

        return emit

    def run(self, model, feeds):
        graph = irimport.convert(model).graph
        names = [self.name(value) for value in graph.inputs]
        result = self.prepare(graph)(*names)
        scope = self.arrays | dict(zip(names, feeds.values(), strict=True))
        scope["run"] = lambda op, params, *xs: ops.core_ops()[op].compute(*xs, **params)
        exec("\n".join(self.lines), scope)
        return [scope[result]]


class Code(str):
    __repr__ = str.__str__


def test_symbols_variables_and_names():
    model = with_weights(
        """g (float[batch, length, 4] "run", float[unused] "1; x") => (y)
            <int64[1] zero = {0}, int64[1] one = {1}, int64[1] five = {5}, int64[2] to = {-1, 4}> {
            "a/b" = Slice ("run", zero, five, one)
            "a.b" = Reshape ("a/b", to)
            class = Mul ("a.b", gain)
            total = ReduceSum ("1; x")
            y = Add (class, total)
        }""",
        gain=(4,),
    )
    for length in (3, 8):
        printer = Printer()
        feeds = {"run": random_array((2, length, 4)), "1; x": random_array((3,))}
        assert_same(printer.run(model, feeds), oracle(model, feeds))
    assert printer.trained == ["gain"]
    assert printer.measured == [("run_1", 0), ("run_1", 1)]


def test_a_size_that_the_data_tells():
    model = parse("g (float[6] x, int64[2] shape) => (y) { y = Expand (x, shape) }")
    feeds = {"x": random_array((6,)), "shape": np.array([3, 6])}
    assert_same(Printer().run(model, feeds), oracle(model, feeds))


def test_a_view_of_a_weight_is_known_as_one():
    model = with_weights(
        """g (float[1, 4, 2] x) => (y) <int64[2] column = {4, 1}, float one = {1}> {
            view = Reshape (bias, column)
            grown = Add (view, one)
            scaled = Mul (x, grown)
            turned = Transpose (large)
            y = MatMul (scaled, turned)
        }""",
        bias=(4,),
        large=(2000, 2),
    )
    value = irimport.convert(model, skip=["fusion"]).graph.value
    assert value("view").constant is not None
    assert value("view").source_weights == value("grown").source_weights == (value("bias"),)
    assert value("turned").source_weights == value("large").source_weights == (value("large"),)
    assert value("scaled").source_weights == value("x").source_weights == ()
    assert value("grown").producer.inputs[1].source_weights == ()
