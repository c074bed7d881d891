import contextlib
import io

import numpy as np
import onnx
import pytest

from irimport.cli import main
from tests.support.models import parse


@pytest.mark.parametrize(
    "arguments",
    [
        "inspect 模型.onnx",
        "inspect 模型.onnx --graph",
        "convert 模型.onnx",
        "check 模型.onnx",
        "run 模型.onnx --inputs in.npz -o out.npz",
        "verify 模型.onnx",
        "extract 模型.onnx --outputs 模型 -o 模型2.onnx",
    ],
)
def test_what_the_encoding_lacks_is_escaped(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("g (float[1] x) => (float[1] y) { y = Neg (x) }")
    model.graph.node[0].output[0] = model.graph.output[0].name = "模型"
    onnx.save(model, "模型.onnx")
    np.savez("in.npz", x=np.ones(1, np.float32))
    out = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    with contextlib.redirect_stdout(out), pytest.raises(SystemExit) as exit_:
        main(arguments.split())
    assert exit_.value.code == 0 and rb"\u6a21\u578b" in out.buffer.getvalue()
