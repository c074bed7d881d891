"""No command replaces a file that it reads, and no path or damaged file ends in a traceback."""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import irimport
from irimport.cli.inputs import read_array
from tests.support.commands import command
from tests.support.models import with_weights

LAYER = """
g (float[1, 64] x, float[1] s) => (float[1, 64] y) { p = MatMul (x, w)  y = Mul (p, s) }"""
RUN = "run m.onnx --inputs x.npy --set s=s.npy -o"


def write_model(location):
    proto = irimport.to_onnx(irimport.load(with_weights(LAYER, w=(64, 64))))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location=location)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("weights")
    np.save("x.npy", np.ones((1, 64), np.float32))
    np.save("s.npy", np.ones(1, np.float32))
    Path("devices.json").write_text(
        json.dumps({"NPU_supported_ops": ["Mul"], "CPU_supported_ops": ["MatMul"]})
    )


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(line, message):
    before, result = contents(), command(*line.split())
    assert result.code == 1 and message in result.err and result.err.count("\n") == 1
    assert contents() == before


@pytest.mark.parametrize("output", ["m.onnx", "weights", "x.npy", "s.npy", "here/weights"])
def test_run_replaces_nothing_that_it_reads(output):
    Path("here").symlink_to(".")
    assert_refused(f"{RUN} {output}", "would replace")


@pytest.mark.parametrize("place", ["graph", "branch", "function", "training"])
def test_run_keeps_external_data_that_it_has_no_use_for(place):
    Path("spare").write_bytes(bytes(4))
    spare = onnx.TensorProto(name="spare", data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    spare.external_data.add(key="location", value="spare")
    model = onnx.load("m.onnx", load_external_data=False)
    constant = onnx.helper.make_node("Constant", [], ["c"], value=spare)
    if place == "graph":
        model.graph.initializer.append(spare)
    elif place == "branch":
        branch = onnx.helper.make_graph([constant], "b", [], [onnx.ValueInfoProto(name="c")])
        model.graph.node.extend(
            [
                onnx.helper.make_node("IsNaN", ["s"], ["n"]),
                onnx.helper.make_node("If", ["n"], ["r"], then_branch=branch, else_branch=branch),
            ]
        )
    elif place == "function":
        model.functions.add(name="F", domain="acme", output=["c"], node=[constant])
    else:
        model.training_info.add().algorithm.initializer.append(spare)
    onnx.save(model, "m.onnx")
    assert_refused(f"{RUN} spare", "would replace")


def test_run_keeps_the_files_of_a_data_set():
    Path("set").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(np.load("x.npy")), "set/input_0.pb")
    assert_refused("run m.onnx --inputs set --set s=2 -o set/input_0.pb", "would replace")


@pytest.mark.parametrize(
    "line",
    [
        "convert m.onnx -o data.irm",
        "convert m.onnx -o data.onnx",
        "simplify m.onnx -o data.onnx",
        "extract m.onnx -o data.onnx",
        "inspect m.onnx --draw data.dot",
    ],
)
def test_no_command_replaces_the_external_data(line):
    write_model(line.split()[-1])
    assert_refused(line, "would replace a file that this command reads")


@pytest.mark.parametrize("name", ["convert", "simplify", "extract"])
def test_a_model_can_be_rewritten_in_place_again_and_again(name):
    expected = irimport.build("m.onnx")(np.load("x.npy"), [2.0])
    for _ in range(3):
        assert command(name, "m.onnx", "-o", "m.onnx").code == 0
        assert np.array_equal(irimport.build("m.onnx")(np.load("x.npy"), [2.0]), expected)


def test_an_earlier_output_is_replaced():
    for _ in range(2):
        assert command(*RUN.split(), "y.npy").code == 0


@pytest.mark.parametrize("path", [".", "..", "/"])
def test_a_folder_is_no_model(path):
    assert_refused(f"convert {path}", "this is a folder")


@pytest.mark.parametrize(
    "line",
    [
        "convert {}.onnx",
        "convert {}.irm -o o.irm",
        "convert m.onnx -o {}.irm",
        "convert m.onnx -o {}.onnx",
        "convert m.onnx -o o.irm --rules {}.toml",
        "convert m.onnx -o o.irm --set s={}.npy",
        "verify {}",
        "verify {}.irm",
        "run m.onnx --inputs {} -o o.npz",
        "run m.onnx --inputs q={} -o o.npz",
        RUN + " {}",
        "inspect m.onnx --draw {}.dot",
        "partition m.onnx --config {} -o parts",
        "partition m.onnx --config devices.json -o {}",
    ],
)
@pytest.mark.parametrize("path", ["n" * 300, "loop/m", "x.npy/m"], ids=["long", "loop", "in file"])
def test_a_path_that_cannot_be_examined(line, path):
    Path("loop").symlink_to("loop")
    assert_refused(line.format(path), path)


@pytest.mark.parametrize("path", ["n" * 300, "a\0b"], ids=["long", "null"])
def test_such_a_path_in_python(path):
    for suffix in (".onnx", ".irm"):
        with pytest.raises(irimport.FileError):
            irimport.load(path + suffix)
        with pytest.raises(irimport.FileError):
            irimport.save(irimport.load("m.onnx"), path + suffix)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("write", [np.save, np.savez, np.savez_compressed])
def test_any_damaged_byte_of_an_array_file(write):
    write(file := io.BytesIO(), np.ones(2, np.float32))
    whole = file.getvalue()
    for position in range(len(whole)):
        for byte in {ord("("), whole[position] ^ 1}:
            Path("bad").write_bytes(whole[:position] + bytes([byte]) + whole[position + 1 :])
            with contextlib.suppress(irimport.IRImportError):
                assert isinstance(read_array(Path("bad")), np.ndarray)


@pytest.mark.parametrize(
    ("package", "line", "extra"),
    [
        ("torch", "check m.onnx --target torch", "torch"),
        ("torch", "generate m.onnx -o out", "torch"),
        ("tflite", "check m.tflite", "tflite"),
        ("huggingface_hub", "check hf://acme/net/m.onnx", "hub"),
    ],
)
def test_a_missing_extra_gets_one_plain_line(package, line, extra):
    irimport.save(irimport.convert("m.onnx"), "m.tflite")
    script = f"import sys; sys.modules[{package!r}] = None; from irimport.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *line.split()], capture_output=True)
    (error,) = done.stderr.decode().splitlines()
    assert done.returncode == 1 and error.endswith(f'pip install "irimport[{extra}]"')
    assert "plug-in" not in error
