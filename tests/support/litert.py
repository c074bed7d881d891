"""Running written .tflite files as their users do, in a child process, since LiteRT can crash."""

import collections
import multiprocessing
import os
import tempfile
import traceback
from pathlib import Path

import numpy as np

import irimport
from irimport import DType, Tensor, TensorType, dims, ops
from irimport.api.runner import ArrayRunner
from irimport.core.graph import CORE
from irimport.ir import Model
from irimport.testing import mismatch
from tests.support.corpus import needs

litert = needs("ai_edge_litert.interpreter")
schema = needs("ai_edge_litert.schema_py_generated")
FLOAT = DType.FLOAT32
KERNELS = {
    "xnnpack": litert.OpResolverType.AUTO,
    "builtin": litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": litert.OpResolverType.BUILTIN_REF,
}


def written(source, profile=None, **conversion):
    """The bytes of the file that a model is converted to."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        irimport.save(irimport.convert(source, **conversion), path, profile=profile)
        return path.read_bytes()


def operators(data):
    """How often a file has each operator, in all its subgraphs."""
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    model = schema.Model.GetRootAs(data)
    codes = [model.OperatorCodes(i) for i in range(model.OperatorCodesLength())]
    kinds = [names[max(c.BuiltinCode(), c.DeprecatedBuiltinCode())] for c in codes]
    graphs = map(model.Subgraphs, range(model.SubgraphsLength()))
    return collections.Counter(
        kinds[graph.Operators(i).OpcodeIndex()]
        for graph in graphs
        for i in range(graph.OperatorsLength())
    )


def isolated(function, *arguments):
    """The result of a call in a forked process. A failure or a crash is a `RuntimeError`."""
    reader, writer = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            writer.send((function(*arguments), None))
        except BaseException:
            writer.send((None, traceback.format_exc(limit=-1)))
        finally:
            os._exit(0)
    writer.close()
    try:
        result, failure = reader.recv()
    except EOFError:
        result, failure = None, "it crashed"
    finally:
        reader.close()
        os.waitpid(child, 0)
    if failure:
        raise RuntimeError(failure)
    return result


def run(data, calls, kernels="xnnpack"):
    """The outputs for each list of inputs, in one interpreter that is resized where need be."""
    if kernels == "micro":
        return isolated(_in_micro, data, calls, needs("tflite_micro.python.tflite_micro.runtime"))
    return isolated(_in_litert, data, calls, kernels)


def _in_litert(data, calls, kernels):
    interpreter = litert.Interpreter(
        model_content=data, experimental_op_resolver_type=KERNELS[kernels], num_threads=1
    )
    results = []
    for inputs in calls:
        pairs = list(zip(interpreter.get_input_details(), map(np.asarray, inputs), strict=True))
        resized = [(formal, x) for formal, x in pairs if tuple(formal["shape"]) != x.shape]
        for formal, x in resized:
            interpreter.resize_tensor_input(formal["index"], x.shape)
        if resized or not results:
            interpreter.allocate_tensors()
        for formal, x in pairs:
            if x.size:
                interpreter.set_tensor(formal["index"], x)
        interpreter.invoke()
        results.append([_output(interpreter, each) for each in interpreter.get_output_details()])
    return results


def _output(interpreter, formal):
    """The Python API cannot read a tensor that is empty."""
    if 0 in formal["shape"]:
        return np.empty(formal["shape"], formal["dtype"])
    return interpreter.get_tensor(formal["index"])


def _in_micro(data, calls, runtime):
    count = len(irimport.load(data).graph.outputs)
    interpreter, results = runtime.Interpreter.from_bytes(data, arena_size=2**26), []
    for inputs in calls:
        for index, x in enumerate(inputs):
            interpreter.set_input(np.asarray(x), index)
        interpreter.invoke()
        results.append([np.array(interpreter.get_output(index)) for index in range(count)])
    return results


def traced(function, *types):
    """The converted model that `function` emits. A type is a shape of float32, or a `TensorType`.

    A size may be a name.
    """

    def type_of(given):
        dtype, shape = (given.dtype, given.shape) if hasattr(given, "dtype") else (FLOAT, given)
        return TensorType(dtype, [dims.symbol(n) if isinstance(n, str) else n for n in shape])

    return Model(CORE, ops.trace(function, *map(type_of, types)))


def weight(*shape, seed=0):
    """For use inside `traced`."""
    array = np.random.default_rng(seed).standard_normal(shape).astype(np.float32)
    return ops.weight(Tensor(array), f"weight_{seed}")


def made_up(model, seed=0, **sizes):
    """Inputs for a converted model: normal floats, and small integers."""
    rng, inputs = np.random.default_rng(seed), []
    for value in model.graph.inputs:
        shape = [dims.evaluate(dim, sizes) for dim in value.shape]
        low = 0 if value.dtype.finite_range[0] == 0 else -9
        drawn = rng.standard_normal(shape) if value.dtype.is_float else rng.integers(low, 9, shape)
        inputs.append(np.asarray(drawn).astype(value.dtype.numpy))
    return inputs


def assert_runs_alike(model, *calls, profile=None, tolerance=1e-4):
    """The file gives what NumPy does, with XNNPACK and without it. Returns its operators."""
    model = irimport.convert(model)
    data, calls = written(model, profile), calls or [made_up(model)]
    reference = ArrayRunner(model, "numpy")
    expected = [reference(inputs) for inputs in calls]
    for kernels in ["micro"] if profile == "micro" else ["xnnpack", "builtin"]:
        for actual, wanted in zip(run(data, calls, kernels), expected, strict=True):
            problem = mismatch(actual, wanted, rtol=tolerance, atol=tolerance)
            assert problem is None, f"{kernels}: {problem}"
    return operators(data)
