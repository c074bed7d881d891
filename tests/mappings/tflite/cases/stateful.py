"""Recurrent layers, variables and subgraphs."""

import itertools

import attrs
import numpy as np

from tests.support.tflite_files import (
    Case,
    Net,
    Op,
    T,
    coded,
    drawn,
    handle,
    one,
    result,
    stored,
    variable,
)

BATCH, TIME, IN, UNITS = 2, 5, 6, 4
KINDS = ["float32", "hybrid", "asymmetric"]


def weight(kind, *shape):
    if kind == "float32":
        return stored(drawn("float32", *shape) / 2)
    return stored(drawn("int8", *shape, low=-127), 0.006)


def bias(size=UNITS):
    return stored(drawn("float32", size) / 2)


def sequence(time_major, width=IN):
    return drawn("float32", *((TIME, BATCH) if time_major else (BATCH, TIME)), width)


def simple():
    def direction(kind, width=IN):
        return [
            weight(kind, UNITS, width),
            weight(kind, UNITS, UNITS),
            bias(),
            variable("float32", BATCH, UNITS),
        ]

    for kind, time_major in itertools.product(KINDS, [True, False]):
        how = {
            "asymmetric_quantize_inputs": kind == "asymmetric",
            "fused_activation_function": "TANH" if time_major else "RELU",
        }
        yield one("RNN", [drawn("float32", BATCH, IN), *direction(kind)], **how)
        memory = variable("float32", BATCH, 3 * 2 * UNITS)
        yield one(
            "SVDF",
            [
                drawn("float32", BATCH, IN),
                weight(kind, 2 * UNITS, IN),
                weight(kind, 2 * UNITS, 3),
                bias(),
                memory,
            ],
            rank=2,
            **how,
        )
        how["time_major"] = time_major
        yield one("UNIDIRECTIONAL_SEQUENCE_RNN", [sequence(time_major), *direction(kind)], **how)
        aux = sequence(time_major)
        for more in (
            [None] * 3,
            [aux, None, None],
            [aux, weight(kind, UNITS, IN), weight(kind, UNITS, IN)],
        ):
            # LiteRT's own results are wrong, or it crashes, for these two kinds.
            if kind != "float32" if time_major else more[0] is aux and more[1] is None:
                continue
            inputs = [sequence(time_major), *direction(kind), *direction(kind), *more]
            outputs = ["float32"] * (1 if time_major else 2)
            yield one(
                "BIDIRECTIONAL_SEQUENCE_RNN", inputs, outputs, merge_outputs=time_major, **how
            )
    x, memory = coded("int8", BATCH, IN), variable("int16", BATCH, 3 * 2 * UNITS, scale=4e-4)
    inputs = [
        x,
        weight("int8", 2 * UNITS, IN),
        stored(drawn("int16", 2 * UNITS, 3, low=-999, high=999), 1e-3),
        stored(drawn("int32", UNITS), 4e-7),
        memory,
    ]
    yield one("SVDF", inputs, result("int8", 0.07, 3), rank=2, fused_activation_function="RELU")


def lstm_weights(kind, features, size):
    def four(make, count=4):
        return [None if "coupled" in features else make(), *(make() for _ in range(count - 1))]

    is_integer = kind == "int8"
    biases = four(
        lambda: stored(drawn("int32", UNITS, low=-4000, high=4000), 1e-4) if is_integer else bias()
    )
    peepholes = four(
        lambda: stored(drawn("int16", UNITS), 2e-5) if is_integer else weight(kind, UNITS), 3
    )
    norms = four(lambda: stored(drawn("int16", UNITS), 4e-5) if is_integer else bias())
    projection = [
        weight(kind, size, UNITS),
        stored(drawn("int32", size), 1e-4) if is_integer else bias(size),
    ]
    recurrences = four(
        lambda: weight(kind, UNITS) if "diagonal" in features else weight(kind, UNITS, size)
    )
    return [
        *four(lambda: weight(kind, UNITS, IN)),
        *recurrences,
        *(peepholes if "peephole" in features else [None] * 3),
        *biases,
        *(projection if "projection" in features else [None] * 2),
    ], norms if "norm" in features else []


def lstms():
    for kind, features in itertools.product(
        [*KINDS, "int8"], ["", "clip", "coupled peephole", "projection clip norm", "peephole norm"]
    ):
        size, time_major = 3 if "projection" in features else UNITS, "clip" in features
        how = {
            "fused_activation_function": "TANH",
            "asymmetric_quantize_inputs": kind == "asymmetric",
        }
        how |= {"cell_clip": 0.7, "proj_clip": 0.4} if "clip" in features else {}
        weights, norms = lstm_weights(kind, features, size)

        def state(kind=kind, size=size):
            if kind == "int8":
                return [
                    variable("int8", BATCH, size, scale=1 / 127, zero=5),
                    variable("int16", BATCH, UNITS, scale=2.0**-11),
                ]
            return [variable("float32", BATCH, size), variable("float32", BATCH, UNITS)]

        x, y = T(sequence(time_major)), None
        if kind == "int8":
            x, y = coded("int8", *x.data.shape, reach=2), result("int8", 1 / 127, 5)
            how["intermediates"] = [
                *(result("int16", 3e-4, shape=[0]) for _ in range(4)),
                result("int8", 1 / 127, 5, [0]),
            ]
        how["steps"] = kind == "int8" and "norm" in features
        yield one("LSTM", [T(x.data[:2, 0], x.scale, x.zero), *weights, *state(), *norms], y, **how)
        yield one(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            [x, *weights, *state(), *norms],
            y,
            time_major=time_major,
            **how,
        )
        if kind != "int8" and not norms:
            aux = (
                [x.data[::-1].copy(), *(weight(kind, UNITS, IN) for _ in range(8))]
                if time_major
                else [None] * 9
            )
            inputs = [x, *weights, *lstm_weights(kind, features, size)[0], *state(), *state(), *aux]
            outputs = ["float32"] * (1 if time_major else 2)
            yield one(
                "BIDIRECTIONAL_SEQUENCE_LSTM",
                inputs,
                outputs,
                time_major=time_major,
                merge_outputs=time_major,
                **how,
            )
    state = [variable("float32", BATCH, UNITS) for _ in range(2)]
    inputs = [sequence(False), *lstm_weights("float32", "diagonal", UNITS)[0], *state]
    yield one(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        inputs,
        diagonal_recurrent_tensors=True,
        fused_activation_function="RELU",
    )
    basic = {"kernel_type": "BASIC", "fused_activation_function": "TANH"}
    inputs = [
        drawn("float32", BATCH, IN),
        state[0],
        weight("float32", 4 * UNITS, IN + UNITS),
        bias(4 * UNITS),
        state[1],
    ]
    yield one("LSTM", inputs, ["float32"] * 4, **basic)
    unit = {"scale": 1 / 128, "zero": 128}
    inputs = [
        T(drawn("uint8", BATCH, IN), **unit),
        variable("uint8", BATCH, UNITS, **unit),
        stored(drawn("uint8", 4 * UNITS, IN + UNITS), 0.01, 120),
        stored(drawn("int32", 4 * UNITS), 0.01 / 128),
        variable("int16", BATCH, UNITS, scale=2.0**-11),
    ]
    outputs = [
        result("uint8", **unit),
        result("int16", 2.0**-11),
        result("uint8", **unit),
        result("int16", 2.0**-12),
    ]
    yield one("LSTM", inputs, outputs, **basic)


def vector():
    return result("float32", shape=[3])


def unary_net(op_type, *more):
    x, y = vector(), vector()
    return Net([x], [y], [Op(op_type, [x, *more], [y])])


def counting(count, body, *carried):
    """A WHILE node that runs the nodes `body(*before)`, which also gives what they carry on."""

    def formals():
        return [result("int32"), *(attrs.evolve(each) for each in carried)]

    tested, before, step, flag = formals(), formals(), result("int32"), result("bool")
    nodes, after = body(*before[1:])
    graphs = {
        "cond_subgraph": Net(tested, [flag], [Op("LESS", [tested[0], count], [flag])]),
        "body_subgraph": Net(before, [step, *after], [Op("ADD", [before[0], 1], [step]), *nodes]),
    }
    return Op("WHILE", [0, *carried], formals(), graphs)


def subgraphs():
    x = T(drawn("float32", 3))
    for flag in (True, False):
        yield one(
            "IF",
            [np.array([flag]), x],
            vector(),
            then_subgraph=unary_net("NEG"),
            else_subgraph=unary_net("MUL", 2.0),
        )
    yield one(
        "STABLEHLO_COMPOSITE",
        [x],
        vector(),
        name="acme.neg",
        composite_attributes=[0, 0, 1, 0, 0, 36, 1],
        decomposition_subgraph=unary_net("NEG"),
    )
    for count, op_type in [(0, "MUL"), (3, "MUL"), (2, "CONCATENATION")]:
        loop = counting(
            count, lambda v, op_type=op_type: ([Op(op_type, [v, v], [y := vector()])], [y]), x
        )
        yield Case(Net([x], loop.outputs, [loop]))


def named(name="total"):
    return Op("VAR_HANDLE", [], [handle()], {"shared_name": name})


def adding(own, x):
    """Nodes that add `x` to a variable, and what it held before."""
    before, after = vector(), vector()
    nodes = [
        Op("READ_VARIABLE", [own], [before]),
        Op("ADD", [before, x], [after]),
        Op("ASSIGN_VARIABLE", [own, after], []),
    ]
    return nodes, before


def starting(computed):
    """A CALL_ONCE node that gives the variable a constant, or what it works out."""
    found, value = named(), stored([1.0, 2.0, 3.0])
    nodes = [Op("EXP", [value], [value := vector()])] if computed else []
    init = Net([], [], [found, *nodes, Op("ASSIGN_VARIABLE", [*found.outputs, value], [])])
    return Op("CALL_ONCE", [], [], {"init_subgraph": init})


def accumulator(computed=False):
    x, found = T(drawn("float32", 3), name="x"), named()
    nodes, before = adding(*found.outputs, x)
    return Net([x], [before], [starting(computed), found, *nodes])


def variables():
    yield Case(accumulator())
    yield Case(accumulator(computed=True))
    x, found, y = T(drawn("float32", 3)), named(), vector()
    (own,) = found.outputs
    loop = counting(2, lambda inner, v: (adding(inner, v)[0], [inner, v]), own, x)
    yield Case(
        Net([x], [y], [starting(False), found, loop, Op("READ_VARIABLE", [loop.outputs[1]], [y])])
    )
    flags, flag, inner, given, taken = (
        T(np.array([True, False, False])),
        result("bool"),
        named(),
        vector(),
        vector(),
    )
    nodes, before = adding(*inner.outputs, given)
    branches = {
        "then_subgraph": Net([given], [before], [inner, *nodes]),
        "else_subgraph": unary_net("NEG"),
    }
    nodes = [
        Op("GATHER", [flags, 1], [flag]),
        Op("IF", [flag, x], [taken], branches),
        Op("READ_VARIABLE", [own], [y]),
    ]
    yield Case(Net([flags, x], [taken, y], [starting(False), found, *nodes]))


CASES = [*simple(), *lstms(), *subgraphs(), *variables()]
