"""A damaged file gets an error that names the cause."""

import random

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import irimport
from irimport import FileError, InvalidModelError, LimitError, UnsupportedError
from tests.mappings.tflite.cases import layers, movement, stateful
from tests.support import mutants
from tests.support.tflite_files import Net, Op, T, drawn, file_of, result, stored, tables_of

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"


def scaling():
    x, y = T(drawn("int8", 2, 3), 0.1), result("int8", 0.1)
    return tables_of(Net([x], [y], [Op("MUL", [x, stored(drawn("int8", 3), 0.1)], [y])]))


def load(data, folder):
    (folder / "m.tflite").write_bytes(data)
    return irimport.load(folder / "m.tflite")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (POINTER, "Git LFS"),
        (b"<!DOCTYPE html><html></html>", "HTML page"),
        (b"\x1c\0\0", "truncated"),
        (bytes(64), "not a TensorFlow Lite model"),
        (b"\xff\xff\xff\x7fTFL3" + bytes(64), "offset is out of range"),
    ],
)
def test_what_is_no_model(data, cause, tmp_path):
    with pytest.raises(FileError, match=f"m.tflite.*{cause}"):
        load(data, tmp_path)


def test_every_truncation(tmp_path):
    data = file_of(scaling())
    for size in range(1, len(data) - 4):  # The last bytes may be padding.
        with pytest.raises(FileError, match="truncated"):
            load(data[:size], tmp_path)


@pytest.mark.parametrize(
    ("place", "fields", "cause"),
    [
        ("operator", {"opcodeIndex": 7}, "operator code index 7 is out of range"),
        ("operator", {"inputs": [0, 9]}, "tensor index 9 is out of range"),
        ("operator", {"inputs": [0, 2]}, "nothing writes it"),
        ("graph", {"outputs": [-2]}, "tensor index -2 is out of range"),
        ("weight", {"buffer": 5}, "buffer index 5 is out of range"),
        ("weight", {"shape": [2**30, 2**30]}, "impossible shape"),
        ("weight", {"shape": [2**20]}, "bytes"),
        ("weight", {"type": 99}, "unknown element type 99"),
        ("scales", {"scale": np.float32([1, 2])}, "2 scales do not fit"),
        ("scales", {"scale": np.float32([np.nan])}, "not finite"),
        ("scales", {"zeroPoint": np.int64([300])}, "zero points do not fit"),
        ("buffer", {"data": None, "offset": 2**40, "size": 3}, "offset is out of range"),
        ("model", {"subgraphs": []}, "subgraph index 0 is out of range"),
    ],
)
def test_a_field_out_of_range(place, fields, cause, tmp_path):
    model = scaling()
    (graph,) = model.subgraphs
    tables = {"model": model, "graph": graph, "operator": graph.operators[0]}
    tables |= {"weight": graph.tensors[1], "scales": graph.tensors[1].quantization}
    vars((tables | {"buffer": model.buffers[1]})[place]).update(fields)
    with pytest.raises((FileError, InvalidModelError), match=cause):
        load(file_of(model), tmp_path)


def dense(**options):
    x, y = T(drawn("float32", 2, 3)), result("float32")
    model = tables_of(
        Net([x], [y], [Op("FULLY_CONNECTED", [x, stored(drawn("float32", 4, 3))], [y])])
    )
    (operator,) = model.subgraphs[0].operators
    operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
    operator.builtinOptions = schema.FullyConnectedOptionsT(**options)
    return model


NEWER_OPTIONS = [
    ({"quantSpec": [1, 2]}, "quant_spec"),
    ({"fusedActivationFunction": 99}, "fused_activation_function"),
]


@pytest.mark.parametrize(("options", "name"), NEWER_OPTIONS)
def test_an_option_of_a_newer_schema_can_be_inspected(options, name, tmp_path):
    (node,) = load(file_of(dense(**options)), tmp_path).graph.nodes
    assert [key for key, attribute in node.attributes.items() if attribute.is_newer] == [name]


@pytest.mark.parametrize(("options", "name"), NEWER_OPTIONS)
def test_an_option_of_a_newer_schema_is_unsupported(options, name, tmp_path):
    with pytest.raises(UnsupportedError, match=f"FULLY_CONNECTED.*{name}.*newer schema"):
        irimport.convert(load(file_of(dense(**options)), tmp_path))


def test_options_of_a_newer_type_are_unsupported(tmp_path):
    model = dense()
    model.subgraphs[0].operators[0].builtinOptionsType = 250
    with pytest.raises(UnsupportedError, match="newer schema"):
        load(file_of(model), tmp_path)


def branching(depth):
    """Each subgraph runs the next in both of its branches, so a small file spells 2**depth."""
    x, y = stateful.vector(), stateful.vector()
    net = Net([x], [y], [Op("IF", [[True], x], [y])])
    model = tables_of(*[net] * depth, stateful.unary_net("NEG"))
    for index, graph in enumerate(model.subgraphs[:-1], 1):
        options = graph.operators[0].builtinOptions
        options.thenSubgraphIndex = options.elseSubgraphIndex = index
    return model


def test_a_small_file_cannot_spell_a_vast_model():
    assert irimport.build(file_of(branching(3)))(np.ones(3, np.float32)).tolist() == [-1] * 3
    with pytest.raises(LimitError, match="far more tensors and operators"):
        irimport.load(file_of(branching(40)))


def test_a_subgraph_cannot_call_itself():
    model = branching(2)
    model.subgraphs[1].operators[0].builtinOptions.thenSubgraphIndex = 0
    with pytest.raises(InvalidModelError, match="calls itself"):
        irimport.load(file_of(model))


@pytest.mark.parametrize("mutate", [mutants.with_bytes_changed, mutants.with_number_changed])
def test_a_mutant_works_or_raises_our_error(mutate, tmp_path):
    rng, path, outcomes = random.Random(0), tmp_path / "mutant.tflite", set()
    for case in [*layers.CASES, *movement.CASES, *stateful.CASES]:
        path.unlink(missing_ok=True)
        path.write_bytes(mutate(file_of(case.net), rng))
        outcomes.add(mutants.survives(path))
    assert outcomes == {True, False}
