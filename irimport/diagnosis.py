"""Recognising the files that people pass in place of a model, and saying what to do instead."""

from __future__ import annotations

import os
import re
from pathlib import Path

EXPORT_ADVICE = (
    "Export the module with "
    'torch.export.save(torch.export.export(module.eval(), example_inputs), "model.pt2")'
)
_DOWNLOAD = "Download the file itself, from its raw or resolve address"
_SAVED_MODEL = (
    "this is a TensorFlow SavedModel. Convert its folder to ONNX with "
    "`python -m tf2onnx.convert --saved-model`, or to TFLite with tf.lite.TFLiteConverter"
)
_GRAPH_DEF = (
    "this is a TensorFlow GraphDef. Convert it to ONNX with `python -m tf2onnx.convert --graphdef`"
)
_KERAS = 'Load it in Keras, and write ONNX with model.export("model.onnx", format="onnx")'

_VARINT = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_COMMENTS = rb"(\s|#[^\n]*\n)*"

_SIGNS = [
    (rb"\Z", "the file is empty. Download or export it again"),
    (
        rb"(\xef\xbb\xbf)?version https?://\S*git-lfs",
        "this is a Git LFS pointer, not the file that it points to. Run `git lfs pull`",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)",
        f"this is an HTML page. {_DOWNLOAD}",
    ),
    (rb'.{4}\0{4}\{"__metadata__":\{"irimport\.', "this is an .irm file. Name it *.irm"),
    (
        rb'.{4}\0{4}\{\s*["}]',
        f"this is a safetensors file, which has weights but no graph. {EXPORT_ADVICE}",
    ),
    (
        rb"\x80[\x02-\x05]",
        f"this is a pickled checkpoint, which is never unpickled. {EXPORT_ADVICE}",
    ),
    (rb"\x1f\x8b\x08", "this is a gzip archive. Unpack it"),
    (rb"\x89HDF", f"this is an HDF5 (Keras) checkpoint. {_KERAS}"),
    (
        rb"LITERTLM",
        "this is a LiteRT-LM bundle (.litertlm), which holds TFLite models. Unpack it with "
        "`litert-lm-peek --litertlm_file FILE --dump_files_dir DIR`, and pass one of them",
    ),
    # Schema version 1, then a MetaGraphDef that begins with its MetaInfoDef or its graph.
    (rb"\x08\x01\x12" + _VARINT + rb"[\n\x12]" + _VARINT + rb"[\n\x12\x22]", _SAVED_MODEL),
    (_COMMENTS + rb"saved_model_schema_version:", _SAVED_MODEL),
    # A node with its name, then an op without inputs, or the attribute that gives a type.
    (
        rb"\n" + _VARINT + rb"\n.*(\x12\x0bPlaceholder|\x12\x05Const|\x12\x04NoOp"
        rb"|\n(\x01T|\x05dtype)\x12\x02\x30)",
        _GRAPH_DEF,
    ),
    (_COMMENTS + rb'node:?\s*\{\s*name:\s*"[^"]*"\s*op:', _GRAPH_DEF),
    (rb"GGUF", "this is a GGUF file. Use an ONNX export of the model"),
    (rb".{4}TFL3", "this is a TensorFlow Lite model. Name it *.tflite"),
    (rb".{4}ORTM", "this is in onnxruntime's own format. Use the .onnx file that it was made from"),
]

_ZIP = rb"\0{0,64}PK(\x03\x04|\x05\x06)"  # MediaPipe pads the start, to align the members.
_ZIP_MEMBERS = [
    (
        rb"[^/]*/(archive_format|data/weights/weight_\d+|models/[^/]*\.json)",
        "this is a PyTorch exported program that is cut short or misnamed. Name it *.pt2",
    ),
    (
        rb"(.*/)?(constants\.pkl|code/.*\.py)",
        f"this is a TorchScript file, which is never unpickled. {EXPORT_ADVICE}",
    ),
    (
        rb"(.*/)?data\.pkl",
        f"this is a PyTorch checkpoint (a zip archive), which is never unpickled. {EXPORT_ADVICE}",
    ),
    (rb"model\.weights\.(h5|npz)", f"this is a Keras model (.keras). {_KERAS}"),
    (
        rb"[^/]*\.(tflite|task)|TF_LITE_\w+",
        "this is a zip archive of TFLite models, such as a MediaPipe bundle (.task). "
        "Unzip it, and pass one of them",
    ),
]
_ZIP_DIRECTORY_BYTES = 2**20


def diagnose(data: memoryview) -> str | None:
    """What a file that failed to parse really is, and the way out; None if it is not recognised."""
    head = bytes(data[:1024])
    if re.match(_ZIP, head):
        return _diagnose_zip(head + bytes(data[-_ZIP_DIRECTORY_BYTES:]))
    return next((verdict for sign, verdict in _SIGNS if re.match(sign, head, re.DOTALL)), None)


def _diagnose_zip(ends: bytes) -> str:
    """The members are named by their own headers too, so a truncated archive is recognised."""
    headers = re.finditer(rb"PK(?:\x03\x04.{22}(..).{2}|\x01\x02.{24}(..).{16})", ends, re.DOTALL)
    names = [
        ends[
            header.end() : header.end() + min(int.from_bytes(header[1] or header[2], "little"), 512)
        ]
        for header in headers
    ]
    for member, verdict in _ZIP_MEMBERS:
        if any(re.fullmatch(member, name) for name in names):
            return verdict
    return "this is a zip archive. Unpack it or, if it is a checkpoint, export the model to ONNX"


def diagnose_folder(folder: Path) -> str | None:
    """What a folder that was passed as a model is, and the way out; None if not recognised."""
    if any(os.path.lexists(folder / f"saved_model.{suffix}") for suffix in ("pb", "pbtxt")):
        return _SAVED_MODEL
    if os.path.lexists(folder / "model.weights.h5"):
        return f"this is an unzipped Keras model. {_KERAS}"
    return None
