"""Small TensorFlow Lite files, written with LiteRT's own schema, and compared with its kernels."""

import re

import attrs
import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

import irimport
from irimport import DType, Tensor
from irimport.api.runner import ArrayRunner
from irimport.formats.tflite import options as known_options
from irimport.formats.tflite.dtypes import DTYPE_CODES, RESOURCE
from irimport.formats.tflite.format import TFLITE
from irimport.formats.tflite.operators import builtins
from tests.support.corpus import needs

schema = needs("ai_edge_litert.schema_py_generated")
rng = np.random.default_rng(0)


@attrs.frozen(eq=False)
class T:
    """A tensor of a file. `data` is what it stores, or else what it is fed, or only its type."""

    data: np.ndarray = attrs.field(converter=np.asarray)
    scale: object = None
    zero: object = 0
    axis: int = 0
    role: str = "input"
    name: str = ""
    fields: dict = attrs.field(factory=dict)


def drawn(dtype, *shape, low=None, high=None):
    """Normal floats, or integers from all of their type's range; of wide ones, small ones."""
    dtype = DType(dtype)
    if dtype.is_float or "complex" in dtype.value:
        data = rng.standard_normal(shape) if low is None else rng.uniform(low, high, shape)
        data = data + 1j * rng.standard_normal(shape) if not dtype.is_float else data
    else:
        least, most = (
            dtype.finite_range if dtype.bits <= 16 else (-99 * (not dtype.is_unsigned), 99)
        )
        data = rng.integers(
            least if low is None else low, most if high is None else high, shape, endpoint=True
        )
    return np.asarray(data).astype(dtype.numpy)


def stored(data, scale=None, zero=0, axis=0, **more):
    """A constant. Python's ints are int32, and its floats float32."""
    if not hasattr(data, "dtype"):
        data = np.asarray(data)
        data = data.astype({"i": np.int32, "f": np.float32}.get(data.dtype.kind, data.dtype))
    return T(data, scale, zero, axis, "stored", **more)


def result(dtype, scale=None, zero=0, shape=(), **more):
    return T(np.zeros(shape, DType(dtype).numpy), scale, zero, role="result", **more)


def variable(dtype, *shape, scale=None, zero=0):
    return T(np.zeros(shape, dtype), scale, zero, role="variable")


def handle():
    return T(np.int32(0), role="result", fields={"type": RESOURCE})


def zero_of(dtype):
    return {"int8": int(rng.integers(-40, 40)), "uint8": int(rng.integers(90, 160))}.get(dtype, 0)


def scale_of(dtype, reach):
    """An odd scale at which the codes span about -`reach` to `reach`."""
    return reach * rng.uniform(0.8, 1.2) / (32767 if dtype == "int16" else 127)


def coded(dtype, *shape, reach=4, **bounds):
    return T(drawn(dtype, *shape, **bounds), scale_of(dtype, reach), zero_of(dtype))


def coded_result(dtype, reach=4):
    return result(dtype, scale_of(dtype, reach), zero_of(dtype))


def as_tensor(x):
    return x if x is None or isinstance(x, T) else T(x) if hasattr(x, "dtype") else stored(x)


@attrs.frozen
class Op:
    """A node. An option that is a `Net` becomes a subgraph, and `custom` bytes or a dict."""

    op_type: str
    inputs: list
    outputs: list
    options: dict = attrs.field(factory=dict)
    custom: object = None
    version: int = 1
    intermediates: list = ()


@attrs.frozen(eq=False)
class Net:
    inputs: list
    outputs: list
    nodes: list


def _camel(name):
    return re.sub("_(.)", lambda match: match[1].upper(), name)


def _made(table, **fields):
    made = getattr(schema, f"{table}T")()
    assert fields.keys() <= vars(made).keys(), fields
    vars(made).update(fields)
    return made


def _bytes_of(data):
    if data.dtype.kind not in "OU":
        return Tensor(data).packed()
    texts = [text.encode() for text in data.flat]
    offsets = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
    return np.frombuffer(np.int32([len(texts), *offsets]).tobytes() + b"".join(texts), np.uint8)


def _tensor(model, x, number):
    tensor = _made(
        "Tensor",
        name=x.name or f"t{number}",
        shape=list(x.data.shape),
        type=DTYPE_CODES[DType.from_numpy(x.data.dtype)],
        isVariable=x.role == "variable",
    )
    if x.role == "stored":
        tensor.buffer = len(model.buffers)
        model.buffers.append(_made("Buffer", data=_bytes_of(x.data)))
    if x.scale is not None:
        scales = np.atleast_1d(x.scale).astype(np.float32)
        zeros = np.broadcast_to(x.zero, scales.shape).astype(np.int64)
        tensor.quantization = _made(
            "QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=x.axis
        )
    vars(tensor).update(x.fields)
    return tensor


def _operator(model, node, index):
    is_custom = not hasattr(schema.BuiltinOperator, node.op_type)
    code = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else node.op_type)
    model.operatorCodes.append(
        _made(
            "OperatorCode",
            builtinCode=code,
            deprecatedBuiltinCode=min(code, 127),
            customCode=node.op_type if is_custom else None,
            version=node.version,
        )
    )
    lists = {
        side: [*map(index, getattr(node, side))] for side in ("inputs", "outputs", "intermediates")
    }
    operator = _made("Operator", opcodeIndex=len(model.operatorCodes) - 1, **lists)
    if node.custom is not None:
        data = node.custom if isinstance(node.custom, bytes) else flexbuffers.Dumps(node.custom)
        operator.customOptions = list(data)
    if node.op_type in builtins() and (table := builtins()[node.op_type][0].options):
        fields = {}
        for name, value in node.options.items():
            if isinstance(value, Net):
                name, value = f"{name}_index", _subgraph(model, value)
            elif name in known_options.ENUMERATIONS and isinstance(value, str):
                value = getattr(getattr(schema, known_options.ENUMERATIONS[name]), value)
            fields[_camel(name)] = value
        union = "" if hasattr(schema.BuiltinOptions, table) else "2"
        setattr(operator, f"builtinOptions{union}", _made(table, **fields))
        code = getattr(getattr(schema, f"BuiltinOptions{union}"), table)
        setattr(operator, f"builtinOptions{union}Type", code)
    return operator


def _subgraph(model, net):
    graph, numbers, position = _made("SubGraph", tensors=[]), {None: -1}, len(model.subgraphs)
    model.subgraphs.append(graph)

    def index(x):
        if (x := as_tensor(x)) not in numbers:
            numbers[x] = len(graph.tensors)
            graph.tensors.append(_tensor(model, x, numbers[x]))
        return numbers[x]

    graph.inputs = [*map(index, net.inputs)]
    graph.operators = [_operator(model, node, index) for node in net.nodes]
    graph.outputs = [*map(index, net.outputs)]
    return position


def tables_of(*nets):
    """The schema's objects for a file of these subgraphs, which a test may still change."""
    model = _made("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[_made("Buffer")])
    for net in nets:
        _subgraph(model, net)
    return model


def file_of(model):
    """The bytes of a `Net`, or of what `tables_of` gave."""
    builder = flatbuffers.Builder()
    builder.Finish((tables_of(model) if isinstance(model, Net) else model).Pack(builder), b"TFL3")
    return bytes(builder.Output())


@attrs.frozen
class Case:
    """A model whose integers may be off by `steps`. One with state is called three times."""

    net: Net
    steps: int = 0

    @property
    def id(self):
        types = dict.fromkeys(
            str(as_tensor(x).data.dtype) for x in self.net.nodes[-1].inputs if x is not None
        )
        return "-".join([self.net.nodes[-1].op_type, *types])


def one(
    op_type, inputs, outputs=None, *, steps=0, custom=None, version=1, intermediates=(), **options
):
    """A case of one node. By default its result has the type and the scale of its first input."""
    inputs = [*map(as_tensor, inputs)]
    if outputs is None:
        outputs = result(
            inputs[0].data.dtype.name.replace("object", "string"), inputs[0].scale, inputs[0].zero
        )
    outputs = [
        result(x) if isinstance(x, str) else x
        for x in (outputs if isinstance(outputs, list) else [outputs])
    ]
    node = Op(op_type, inputs, outputs, options, custom, version, intermediates)
    fed = [x for x in inputs if x is not None and x.role == "input"]
    return Case(Net(fed, outputs, [node]), steps)


def assert_close(actual, expected, steps=0, tolerance=1e-5):
    """Floats may be off by `tolerance` times the largest of their tensor, or times 1."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind in "fc":
            share = tolerance if theirs.itemsize > 2 else 2e-3
            size = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, rtol=share, atol=share * size)
        elif steps:
            np.testing.assert_allclose(ours.astype(np.int64), theirs, rtol=0, atol=int(steps))
        else:
            np.testing.assert_array_equal(ours, theirs)


def assert_matches_litert(case, targets=("numpy", "primitives")):
    model = irimport.load(file_of(case.net))
    first = {
        value.name: x.data for value, x in zip(model.graph.inputs, case.net.inputs, strict=True)
    }
    later = [{name: np.roll(x, shift) for name, x in first.items()} for shift in (1, 2)]
    calls, oracle = [first, *later] if model.state else [first], TFLITE.oracle(model)
    expected = [oracle(inputs) for inputs in calls]
    for target in targets:
        run = running(model, target)
        for inputs, wanted in zip(calls, expected, strict=True):
            assert_close(run(inputs), wanted, case.steps)


def running(model, target, **options):
    """A function from inputs by name to outputs.

    The target "onnx" is an exact file in onnxruntime, and "qdq" is the default one.
    """
    if target in ("onnx", "qdq"):
        return _in_onnxruntime(irimport.convert(model, **options), exact=target == "onnx")
    if target.startswith("torch"):
        needs("torch")
    return ArrayRunner(model, target, **options)


def _in_onnxruntime(converted, exact):
    """The state is further inputs and outputs of the file, and is fed back here."""
    data = irimport.to_onnx(converted, exact=exact).SerializeToString()
    session = needs("onnxruntime").InferenceSession(data)
    state = {each.before: each.initial.numpy().copy() for each in converted.state}

    def run(inputs):
        results = session.run(None, inputs | state)
        own = len(results) - len(state)
        state.update(zip(state, results[own:], strict=True))
        return results[:own]

    return run
