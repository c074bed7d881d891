"""The zoo as exported programs: on NumPy, as written ONNX and TFLite, and as generated modules."""

import contextlib
import warnings

import pytest

import irimport
from irimport.formats.onnx.runtime import Session
from irimport.testing.comparison import mismatch
from tests.support import litert
from tests.support.corpus import cached, needs
from tests.support.pt2 import arrays, saved
from tests.support.zoo import NAMES, architecture

torch = needs("torch")


def program_file(name):
    """Its sizes are open unless PyTorch cannot export that."""
    found = architecture(name)

    def make(folder):
        axes = tuple(
            dict.fromkeys(each, torch.export.Dim.AUTO) for each in found.open_axes().values()
        )
        for shapes in ((axes,), None):
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
                inputs = tuple(found.examples()[0].values())
                program = torch.export.export(found.original(), inputs, dynamic_shapes=shapes)
                (folder / "model.pt2").write_bytes(saved(program))
                return

    path = cached(f"zoo-pt2-{torch.__version__}-{name}", make) / "model.pt2"
    return path if path.exists() else pytest.skip("PyTorch cannot export this model")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(n, marks=pytest.mark.slow if n == "yolo" else pytest.mark.exhaustive)
        for n in NAMES
    ],
)
def test_an_architecture(name, tmp_path):
    found, model = architecture(name), irimport.convert(program_file(name))
    module, formals = found.original(), model.graph.inputs
    calls = [
        list(each.values())
        for each in found.examples()
        if not any(
            isinstance(dim, int) and dim != size
            for formal, x in zip(formals, each.values(), strict=True)
            for dim, size in zip(formal.shape, x.shape, strict=True)
        )
    ]
    irimport.save(model, tmp_path / "m.onnx")
    session = Session(irimport.load(tmp_path / "m.onnx"), optimized=True)
    built, generated = irimport.build(model), irimport.build(model, "torch.nn").eval()
    in_litert = litert.run(litert.written(model), [*map(arrays, calls)])
    for inputs, on_litert in zip(calls, in_litert, strict=True):
        expected = arrays(module(*inputs))
        results = {
            "numpy": arrays(built(*arrays(inputs))),
            "onnx": session({v.name: x for v, x in zip(formals, arrays(inputs), strict=True)}),
            "tflite": on_litert,
            "generated": arrays(generated(*inputs)),
        }
        differences = {k: mismatch(v, expected, rtol=1e-3, atol=1e-3) for k, v in results.items()}
        assert differences == dict.fromkeys(results)
    torch.testing.assert_close(
        dict(generated.state_dict()), dict(module.state_dict()), rtol=0, atol=0
    )
