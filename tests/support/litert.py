"""Running written .tflite files as their users do, in a child process, since LiteRT can crash."""

import collections
import multiprocessing
import os
import tempfile
import traceback
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import irimport

KERNELS = {
    "xnnpack": OpResolverType.AUTO,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}


def written(source, profile=None, **conversion):
    """The bytes of the file that a model is converted to."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        irimport.save(irimport.convert(source, **conversion), path, profile=profile)
        return path.read_bytes()


def operators(data):
    """How often a file has each operator, in all its subgraphs."""
    from ai_edge_litert import schema_py_generated as schema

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
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2) if not os.environ.get("LOUD") else None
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
    return isolated(_in_micro if kernels == "micro" else _in_litert, data, calls, kernels)


def _in_litert(data, calls, kernels):
    interpreter = Interpreter(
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


def _in_micro(data, calls, _):
    from tflite_micro.python.tflite_micro import runtime

    count = len(irimport.load(data).graph.outputs)
    interpreter, results = runtime.Interpreter.from_bytes(data, arena_size=2**26), []
    for inputs in calls:
        for index, x in enumerate(inputs):
            interpreter.set_input(np.asarray(x), index)
        interpreter.invoke()
        results.append([np.array(interpreter.get_output(index)) for index in range(count)])
    return results
