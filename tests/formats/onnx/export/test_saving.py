"""`save`, `to_onnx` and `convert -o` for converted models."""

import tracemalloc

import numpy as np
import onnx
import pytest

import irimport
from irimport import InputError, UnsupportedError
from tests.support.commands import command
from tests.support.models import SAMPLE, SAMPLE_INPUTS, parse, random_array, with_weights
from tests.support.writing import assert_alike, checked, counts, written

BITCAST = parse("g (float[2] x) => (int32[2] y) { y = BitCast<to = 6>(x) }", opset=26)


def opset_of(proto):
    return irimport.load(proto).opsets[""]


@pytest.mark.parametrize("opset", range(13, onnx.defs.onnx_opset_version() + 1))
def test_every_opset(opset):
    assert opset_of(checked(irimport.convert(SAMPLE), opset)) == opset


@pytest.mark.parametrize("opset", [10, 1000, 21.0])
def test_no_other_opset(opset):
    with pytest.raises(InputError, match="the opset must be from 11 to"):
        irimport.to_onnx(irimport.convert(SAMPLE), opset=opset)


def test_the_opset_is_18_or_as_new_as_the_model_needs():
    assert opset_of(written(SAMPLE)) == 18
    assert opset_of(written(BITCAST)) == 26


def test_a_refusal_names_the_opset_and_leaves_the_file(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(b"earlier")
    with pytest.raises(UnsupportedError, match='"y": ONNX has BitCast from opset 26 on'):
        irimport.save(irimport.convert(BITCAST), path, opset=21)
    assert path.read_bytes() == b"earlier"


def test_a_loaded_model_changes_its_opset(tmp_path):
    irimport.save(irimport.load(SAMPLE), tmp_path / "m.onnx", opset=13)
    assert irimport.load(tmp_path / "m.onnx").opsets == {"": 13}
    assert_alike(SAMPLE, tmp_path / "m.onnx", dict(np.load(SAMPLE_INPUTS)))
    with pytest.raises(InputError, match='"irm" has no option "opset"'):
        irimport.save(irimport.load(SAMPLE), tmp_path / "m.irm", opset=13)


def test_what_is_no_model_is_refused():
    with pytest.raises(InputError, match="Program is not a model"):
        irimport.to_onnx(irimport.build(SAMPLE))


def test_names_scopes_and_metadata_stay():
    source = with_weights(
        """g (float[n, m, 4] x) => (float[n, m, 4] y) {
            ["/block/fc/MatMul"] p = MatMul(x, w)
            ["/block/fc/Add"] q = Add(p, b)
            ["/block/act/Gelu"] y = Gelu(q)
        }""",
        w=(4, 4),
        b=(4,),
    )
    source.doc_string, source.model_version = "about", 7
    source.metadata_props.add(key="licence", value="none")
    model = irimport.load(written(source, opset=13))
    assert model.metadata == irimport.load(source).metadata
    assert {"w", "b"} < {value.name for value in model.graph.initializers}
    scopes = [[level.name for level in node.scope] for node in model.graph.nodes]
    assert scopes == [["block", "fc"]] * 2 + [["block", "act"]] * 5
    assert len({node.name for node in model.graph.nodes}) == 7
    assert all(value.type.shape is not None for value in model.graph.values.values())


def test_outputs_that_are_inputs_constants_or_each_other():
    source = parse("""g (float[2] x) => (float[2] x, float[2] a, float[2] b, float[2] c, float[2] d)
        <float[2] c = {1, 2}> {
        a = Relu(x)
        b = Relu(x)
        d = Identity(x)
    }""")
    proto = written(source, {"x": random_array(2)})
    assert [output.name for output in proto.graph.output] == ["x", "a", "b", "c", "d"]


def test_computed_weights_are_written_one_at_a_time(tmp_path):
    layers = "".join(f"t{i} = Transpose(w{i})\n v{i + 1} = MatMul(t{i}, v{i})\n" for i in range(16))
    weights = {f"w{i}": (512, 512) for i in range(16)}
    source = with_weights(f"g (float[512, n] v0) => (float[512, n] v16) {{ {layers} }}", **weights)
    onnx.save(source, tmp_path / "source.onnx")
    model = irimport.simplify(tmp_path / "source.onnx")
    for external_data in (False, True):
        tracemalloc.start()
        irimport.save(model, tmp_path / "m.onnx", external_data=external_data)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 4 * 2**20
        assert counts(tmp_path / "m.onnx") == {"MatMul": 16}
        assert_alike(source, tmp_path / "m.onnx", {"v0": np.full((512, 1), 1e-20, np.float32)})


def test_the_command(tmp_path):
    assert command("convert", SAMPLE, "-o", tmp_path / "m.onnx", "--opset", 14).code == 0
    assert irimport.load(tmp_path / "m.onnx").opsets == {"": 14}
    assert command("convert", SAMPLE, "-o", tmp_path / "m.irm", "--opset", 14).code == 2
