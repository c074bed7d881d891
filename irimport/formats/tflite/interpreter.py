"""A program that runs models in LiteRT, which some files crash. It imports nothing of irimport.

It reads pickled requests from its input, and answers each with a result and an error's text.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

from ai_edge_litert.interpreter import Interpreter, OpResolverType

_RESOLVERS = ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "AUTO")
"""The reference kernels lack some types, and only the delegate has MediaPipe's convolution."""


class _Session:
    def __init__(self, data: bytes, signature: str | None, is_default: bool) -> None:
        self._data, self._signature = data, signature
        self._resolvers = _RESOLVERS[-1:] if is_default else _RESOLVERS
        self._interpreter: Any = None
        self._runner: Any = None

    def __call__(self, inputs: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        if self._interpreter is not None:
            return self._run(inputs, outputs)
        failures = []
        for name in self._resolvers:
            try:
                self._start(OpResolverType[name])
                return self._run(inputs, outputs)
            except (RuntimeError, ValueError) as error:
                self._interpreter = None
                failures.append(error)
        raise failures[0]

    def _start(self, resolver: Any) -> None:
        self._interpreter = Interpreter(
            model_content=self._data, experimental_op_resolver_type=resolver, num_threads=1
        )
        if self._signature is not None:
            self._runner = self._interpreter.get_signature_runner(self._signature)

    def _run(self, inputs: Mapping[str, Any], outputs: Sequence[str]) -> list[Any]:
        if self._signature is not None:
            results = self._runner(**inputs)
            return [results[name] for name in outputs]
        interpreter = self._interpreter
        pairs = list(zip(interpreter.get_input_details(), inputs.values(), strict=True))
        resized = [(formal, x) for formal, x in pairs if tuple(formal["shape"]) != x.shape]
        for formal, x in resized:
            interpreter.resize_tensor_input(formal["index"], x.shape)
        if resized or self._runner is None:  # Allocating again would reset the variables.
            interpreter.allocate_tensors()
            self._runner = interpreter.invoke
        for formal, x in pairs:
            interpreter.set_tensor(formal["index"], x)
        self._runner()
        return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What LiteRT prints must not mix with the answers.
    sessions: dict[int, _Session] = {}
    questions = os.fdopen(0, "rb")
    while questions.peek(1):
        key, model, call, finished = pickle.load(questions)
        for each in finished:
            sessions.pop(each, None)
        try:
            if model is not None:
                sessions[key] = _Session(*model)
            answer = sessions[key](*call), ""
        except Exception as error:
            answer = [], str(error) or type(error).__name__
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
