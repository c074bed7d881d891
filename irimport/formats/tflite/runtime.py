"""LiteRT, as something to compare with. No result of irimport's ever comes from it."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.util
import itertools
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from irimport.formats.tflite.reader import TfliteModel
from irimport.formats.tflite.writer import WrittenModel, encode
from irimport.ir import Array, DType, Graph, GraphValue, IRModel, Model, Node, Tensor, TensorType
from irimport.ir.errors import PluginError, RunError
from irimport.ir.quotes import printable
from irimport.ir.tensors import as_array

_keys = itertools.count()
_lock = threading.Lock()
_finished: list[int] = []
"""The sessions that the process may forget."""


@functools.cache
def _process() -> subprocess.Popen[bytes]:
    """The one process that all sessions share, until it crashes."""
    if importlib.util.find_spec("ai_edge_litert") is None:
        raise PluginError('comparing needs LiteRT: install "ai-edge-litert"')
    command = [sys.executable, "-P", str(Path(__file__).with_name("interpreter.py"))]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    atexit.register(_stop, process)
    return process


def _stop(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), process:
        process.kill()


def _with_decoded_blocks(part: IRModel) -> IRModel:
    """`part` with layers that do not round their data, as those with a weight in blocks would.

    It is still LiteRT that decodes such a weight: all its rows are looked up.
    """
    nodes: list[Any] = []
    for node in part.graph.nodes:
        if node.op_type != "FULLY_CONNECTED" or not any(node.inputs[3:]):
            nodes.append(node)
            continue
        x, weight, bias, scales = cast(Any, node.inputs)
        ids = Tensor(np.arange(weight.type.shape[0], dtype=np.int32))
        reals = GraphValue("decoded", TensorType(DType.FLOAT32, weight.type.shape))
        nodes.append(
            Node("EMBEDDING_LOOKUP", [GraphValue("ids", ids.type, ids), weight, scales], [reals])
        )
        nodes.append(Node(node.op_type, [x, reals, bias], cast(Any, node.outputs), node.attributes))
    graph = Graph(part.graph.inputs, part.graph.outputs, nodes)
    return part if len(nodes) == len(part.graph.nodes) else Model(part.format, graph)


class Session:
    """A model in LiteRT's reference kernels, or if it is exported in the default ones.

    It keeps its state from call to call.
    """

    def __init__(self, model: IRModel) -> None:
        if not (isinstance(model, WrittenModel) or model.state):
            model = _with_decoded_blocks(model)
        self._model = (
            (model.data.tobytes(), model.signature, False)
            if isinstance(model, TfliteModel)
            else (encode(model), None, isinstance(model, WrittenModel))
        )
        self._graph, self._key = model.graph, next(_keys)
        self._known_to: subprocess.Popen[bytes] | None = None
        weakref.finalize(self, _finished.append, self._key)

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        """Every output."""
        given = {v.name: np.asarray(inputs[v.name], order="C") for v in self._graph.inputs}
        with _lock:
            results, failure = self._ask((given, [value.name for value in self._graph.outputs]))
        if failure:
            raise RunError(
                f"LiteRT cannot run the model: {printable(' '.join(failure.split()))[:600]}"
            )
        return [as_array(result) for result in results]

    def _ask(self, call: object) -> tuple[list[Array], str]:
        process = _process()
        assert process.stdin is not None and process.stdout is not None
        model = None if self._known_to is process else self._model
        finished = [_finished.pop() for _ in range(len(_finished))]
        try:
            pickle.dump((self._key, model, call, finished), process.stdin)
            process.stdin.flush()
            answer: tuple[list[Array], str] = pickle.load(process.stdout)
        except BaseException as error:  # An answer that nobody waits for would go to the next call.
            _stop(process)
            _process.cache_clear()
            if isinstance(error, EOFError | OSError | pickle.UnpicklingError):
                return [], "it crashed"
            raise
        self._known_to = process
        return answer
