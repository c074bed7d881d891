import shutil
from xml.etree import ElementTree

import pytest

import irimport
from irimport import Device, FileError, OnnxBuilder
from tests.support.corpus import unavailable
from tests.support.models import parse

SVG = "{http://www.w3.org/2000/svg}"
MODEL = parse("""m (float[n, 4] x, bool c) => (float[?, 4] y) <float[4] w = {1, 2, 3, 4}> {
    a = Add(x, w)
    y = If(c) <
        then_branch = yes () => (float[?, 4] t) { t = Concat <axis = 0> (a, a) },
        else_branch = no () => (float[?, 4] e) { e = Neg(a) }>
}""")


@pytest.fixture
def svg(tmp_path):
    if shutil.which("dot") is None:
        unavailable("Graphviz is not installed")
    return tmp_path / "m.svg"


def groups(path, kind):
    found = ElementTree.parse(path).iterfind(f".//{SVG}g[@class='{kind}']")
    return {tuple(text.text.strip() for text in g.iter(f"{SVG}text")): g for g in found}


@pytest.mark.parametrize("prepare", [irimport.load, irimport.convert])
def test_edges_have_types_and_subgraphs_are_boxes(prepare, svg):
    irimport.draw(prepare(MODEL), svg)
    assert {("float32[n, 4]",), ("float32[2 * n, 4]",), ("bool[]",)} <= groups(svg, "edge").keys()
    assert len(groups(svg, "cluster")) == 2
    assert any("+ float32[4]" in lines for lines in groups(svg, "node"))


def test_each_device_has_a_colour(svg):
    irimport.partition(MODEL, [Device("NPU", ["Add"]), Device("CPU")]).draw(svg)
    fills = {lines[:2]: group[1].get("fill") for lines, group in groups(svg, "node").items()}
    assert fills["Add", "NPU, part 0"] != fills["If", "CPU, part 1"] == fills["Neg",]


@pytest.mark.parametrize(
    "name", ['" URL="x', "a\\", "\\N\\l", "<b>&amp;</b>", "a|{b}", "é漢", '"]; n0 -> n0 //']
)
def test_names_stay_text(name, svg):
    builder = OnnxBuilder(name=name)
    x = builder.input(name, "float32", [name])
    builder.output(builder.node("Relu", x, name=f"{name}\n\0"), "y")
    irimport.draw(builder.model(), svg)
    assert groups(svg, "node").keys() == {(name,), ("Relu", f"{name}\\n\\x00"), ("y",)}
    assert groups(svg, "edge").keys() == {(f"float32[{name}]",)}


def test_only_a_dot_file_needs_no_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileError, match=r"Install Graphviz, or draw to a \.dot file"):
        irimport.draw(MODEL, tmp_path / "m.svg")
    with pytest.raises(FileError, match=r"must end in one of \.svg"):
        irimport.draw(MODEL, tmp_path / "m.onnx")
    irimport.draw(MODEL, tmp_path / "m.dot")
    assert (tmp_path / "m.dot").read_text().count("subgraph cluster") == 2


def test_in_a_large_graph_a_long_edge_becomes_a_name(tmp_path):
    nodes = "".join(f"v{index + 1} = Neg(v{index})  " for index in range(1000))
    irimport.draw(
        parse(f"m (float v0) => (float y) {{ {nodes} y = Add(v1000, v0) }}"), tmp_path / "m.dot"
    )
    text = (tmp_path / "m.dot").read_text()
    assert (text.count('"from v0"'), text.count("n0 ->"), text.count("->")) == (1, 1, 1003)
