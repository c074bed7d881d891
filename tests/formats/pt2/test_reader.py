"""Reading an archive needs no PyTorch, runs nothing, and names what is wrong with it."""

import contextlib
import copy
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import irimport
from irimport import FileError, LimitError, RuleSet, RunError, UnsupportedError, Value, dims
from irimport.formats.pt2.expressions import parse_size
from irimport.ir.mapped import file_behind
from tests.support.commands import command
from tests.support.pt2 import WEIGHT, archive, members, node, tensor

X = np.float32([[1, 1, 1], [0, 2, 1]])
EXPECTED = np.maximum(X @ WEIGHT.T, 0).tolist()
PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "net.pt2").write_bytes(archive(members()))
    return tmp_path / "net.pt2"


def changed(*steps, to):
    contents = place = members()
    for step in steps[:-1]:
        place = place[step]
    place[steps[-1]] = to
    return archive(contents)


def test_a_file_is_mapped_and_keeps_its_names(path):
    model = irimport.load(path)
    assert [str(v.type) for v in model.graph.inputs] == ["float32[s0, 3]"]
    assert [v.name for v in model.graph.outputs] == ["scores"]
    assert file_behind(model.graph.value("fc.weight").initializer.numpy()) is not None
    assert [scope.name for scope in model.graph.node("h").scope] == ["fc"]
    assert irimport.build(model)(X).tolist() == EXPECTED


def test_converting_does_not_import_pytorch(path):
    code = "import sys, irimport; irimport.build(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_the_commands_take_a_file(path, tmp_path):
    assert "aten::linear" in command("inspect", path).out
    assert command("check", path).code == 0
    command("convert", path, "-o", tmp_path / "net.irm")
    assert irimport.build(tmp_path / "net.irm")(X).tolist() == EXPECTED
    assert "normalized_shape" in command("ops", "aten::layer_norm", "--format", "pt2").out


def test_another_suffix_and_an_archive_that_was_zipped_again(tmp_path):
    (tmp_path / "net.pt").write_bytes(archive(members(), zipfile.ZIP_DEFLATED))
    assert irimport.build(tmp_path / "net.pt")(X).tolist() == EXPECTED


def test_sizes_outside_the_ranges_and_guards_fail(path):
    built = irimport.build(path)
    assert built(X[:1]).shape == (1, 2)
    for rows, message in ((9, r"8 >= x.shape\[0\]"), (5, r"x.shape\[0\] != 5")):
        with pytest.raises(RunError, match=message):
            built(np.zeros((rows, 3), np.float32))
    with pytest.raises(irimport.InputError, match="8 >= x"):
        irimport.convert(path, dims={"s0": 9})


def test_each_program_of_a_package_is_a_signature():
    contents = members()
    contents |= {
        k.replace("model_", "other_").replace("model.", "other."): copy.deepcopy(v)
        for k, v in contents.items()
    }
    contents["models/other.json"]["graph_module"]["graph"]["nodes"][1]["target"] = (
        "torch.ops.aten.neg.default"
    )
    assert irimport.load(archive(contents)).signatures == ["model", "other"]
    assert (
        irimport.build(archive(contents), signature="other")(X).tolist() == (-X @ WEIGHT.T).tolist()
    )


def test_a_custom_operator_is_reported_and_can_be_given_a_rule():
    custom = node("acme.scale.default", "y", x=tensor("h"), factor={"as_float": 3.0})
    data = changed(PROGRAM, "graph_module", "graph", "nodes", 1, to=custom)
    with pytest.raises(UnsupportedError, match=r"acme::scale .*no rule"):
        irimport.convert(data)
    rules = RuleSet("pt2")

    @rules.lower("acme::scale")
    def scale(x: Value, *, factor: float) -> Value:
        return x * factor

    assert irimport.build(data, rules=rules)(X).tolist() == (3 * X @ WEIGHT.T).tolist()


def test_without_pytorch_an_operator_without_a_rule_is_told_of_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    other = node("aten.fliplr.default", "y", self=tensor("h"))
    with pytest.raises(UnsupportedError, match=r"aten::fliplr .*Or install PyTorch"):
        irimport.convert(changed(PROGRAM, "graph_module", "graph", "nodes", 1, to=other))


def test_a_result_of_another_type_than_the_file_declares_is_refused():
    data = changed(PROGRAM, "graph_module", "graph", "tensor_values", "h", "dtype", to=5)
    with pytest.raises(UnsupportedError, match=r"would be float32.* PyTorch's is int64"):
        irimport.convert(data)


META = (WEIGHTS, "config", "fc.weight", "tensor_meta")


@pytest.mark.parametrize(
    ("steps", "value", "message"),
    [
        ((PROGRAM, "schema_version", "major"), 9, "schema version 9.*Upgrade irimport"),
        ((PROGRAM, "schema_version", "major"), 7, "before PyTorch 2.9"),
        (("data/weights/model.pt",), pickle.dumps({}), "before PyTorch 2.9"),
        ((*META[:3], "use_pickle"), True, '"fc.weight" is pickled'),
        ((*META[:3], "path_name"), "../../etc", "damaged: it lacks"),
        ((*META, "storage_offset"), {"as_int": 1}, '"fc.weight" reaches beyond'),
        ((*META, "strides", 0), {"as_int": -3}, '"fc.weight" reaches beyond'),
        (("data/weights/weight_0",), b"", 'no data for "fc.weight"'),
        ((PROGRAM,), b"{", "is not JSON"),
        ((PROGRAM,), b"[" * 100_000, "is not JSON"),
        ((PROGRAM, "graph_module"), {}, "its program lacks 'graph'"),
        (("byteorder",), b"big", "big-endian"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_read_is_named(steps, value, message):
    with pytest.raises(FileError, match=message):
        irimport.load(changed(*steps, to=value))


def test_a_truncated_file_and_a_flipped_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(FileError, match=r"net.pt2: the archive is damaged: it is cut short"):
        irimport.load(path)
    with pytest.raises(FileError, match=r"weight_0.* does not match its checksum"):
        irimport.convert(data.replace(WEIGHT.tobytes(), (-WEIGHT).tobytes()))


def test_an_archive_that_unpacks_to_too_much_is_refused():
    contents = members() | {"data/weights/weight_0": bytes(2**26 + 2**22)}
    with pytest.raises(LimitError, match="unpacks to more than"):
        irimport.load(archive(contents, zipfile.ZIP_DEFLATED))


def test_a_weight_that_expands_to_too_much_is_refused():
    contents = members()
    meta = contents[WEIGHTS]["config"]["fc.weight"]["tensor_meta"]
    meta["sizes"], meta["strides"] = [{"as_int": 2**20}] * 2, [{"as_int": 0}] * 2
    with pytest.raises(LimitError, match='"fc.weight" expands'):
        irimport.load(archive(contents))


def test_sizes_are_parsed_and_never_evaluated(tmp_path):
    n = dims.symbol("n")
    text = "Add(FloorDiv(Add(Symbol('n', integer=True), Integer(-1)), Integer(2)), Integer(1))"
    assert parse_size(text) == (n + 1) // 2
    assert parse_size("Max(Integer(1), Pow(Symbol('n'), Integer(2)))") == dims.maximum(1, n * n)
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for hostile in (code, "9**9**9**9", "Pow(Integer(9), Integer(99999999))", "(" * 9999, "1 // 0"):
        assert parse_size(hostile) is None
    irimport.convert(changed(PROGRAM, "guards_code", to=[code]))
    assert not (tmp_path / "ran").exists()


def _places(tree, path=()):
    yield path
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield from _places(tree[key], (*path, key))


_ODD = [
    None,
    -1,
    2**70,
    1.5,
    "",
    "w",
    [],
    {},
    [[]],
    True,
    tensor("x"),
    {"as_int": 0},
    {"as_ints": []},
]


@given(st.sampled_from([p for p in _places(members()) if len(p) > 1]), st.sampled_from(_ODD))
def test_any_field_may_hold_anything(steps, value):
    with contextlib.suppress(irimport.IRImportError):
        model = irimport.load(changed(*steps, to=value))
        assert "graph" in str(model)
        irimport.convert(model)
