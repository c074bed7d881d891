"""Files of other formats are named, with the way to one that is read."""

import io
import zipfile

import pytest

import irimport
from irimport import FileError
from tests.support.commands import command


def field(number, *contents):
    """A length-delimited protobuf field."""
    content = b"".join(contents)
    size = len(content)
    length = [size] if size < 128 else [size & 127 | 128, size >> 7]
    return bytes([number << 3 | 2, *length]) + content


def graph_def(op, attribute=b"dtype"):
    type_ = field(5, field(1, attribute), field(2, b"\x30\x01"))
    return field(1, field(1, b"scope/" * 30), field(2, op), type_) + field(4, b"\x08\x1b")


def archive(*members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as written:
        for member in members:
            written.writestr(member, bytes(3000))
    return file.getvalue()


SAVED_MODEL = b"\x08\x01" + field(2, field(1, field(4, b"serve")), field(2, graph_def(b"Const")))

FILES = [
    ("frozen.pb", graph_def(b"Placeholder"), "GraphDef.*--graphdef"),
    ("frozen.onnx", graph_def(b"Identity", b"T"), "GraphDef"),
    ("graph.pbtxt", b'# Notes\nnode {\n  name: "x"\n  op: "Placeholder"\n}\n', "GraphDef"),
    ("saved_model.pb", SAVED_MODEL, "SavedModel.*--saved-model"),
    ("saved_model.pbtxt", b"saved_model_schema_version: 1\nmeta_graphs {}", "SavedModel"),
    ("m.keras", archive("metadata.json", "config.json", "model.weights.h5"), "Keras model.*export"),
    ("hands.task", archive("hand_detector.tflite", "landmarks.tflite"), "MediaPipe.*Unzip"),
    ("padded.task", bytes(2) + archive("face_detector.tflite"), "MediaPipe"),
    ("llm.task", bytes(4) + archive("TF_LITE_PREFILL_DECODE", "METADATA"), "MediaPipe"),
    ("renamed.tflite", bytes(2) + archive("face_detector.tflite"), "MediaPipe"),
    ("llm.litertlm", b"LITERTLM\1\0\0\0" + bytes(100), "LiteRT-LM.*litert-lm-peek"),
    ("cut.pt", archive("cut/data.pkl")[:100], "PyTorch checkpoint.*torch.export.export"),
    ("script.pt", archive("s/data.pkl", "s/constants.pkl"), "TorchScript.*torch.export.export"),
    ("script.pt2", archive("s/data.pkl", "s/code/__torch__.py"), "TorchScript"),
    ("cut.zip", archive("model/data/weights/weight_0")[:100], "exported program"),
]


@pytest.mark.parametrize(("name", "content", "message"), FILES, ids=[each[0] for each in FILES])
def test_a_file_of_another_format(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FileError, match=f"{name}: this is .*{message}"):
        irimport.load(tmp_path / name)


@pytest.mark.parametrize(
    ("member", "message"), [("saved_model.pb", "SavedModel"), ("model.weights.h5", "Keras model")]
)
def test_a_folder_of_another_format(member, message, tmp_path):
    (tmp_path / member).touch()
    with pytest.raises(FileError, match=message):
        irimport.load(tmp_path)
    for name in ("convert", "inspect", "verify"):
        assert message in command(name, tmp_path).err
