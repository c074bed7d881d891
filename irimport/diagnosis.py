"""Recognising the files that people pass in place of a model, and saying what to do instead."""

from __future__ import annotations

import re

_EXPORT = "Export the model to ONNX, for example with torch.onnx.export"
_DOWNLOAD = "Download the file itself, from its raw or resolve address"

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
    (
        rb"PK\x03\x04.{26,200}data\.pkl",
        f"this is a PyTorch checkpoint (a zip archive), which is never unpickled. {_EXPORT}",
    ),
    (
        rb"PK(\x03\x04|\x05\x06)",
        "this is a zip archive. Unpack it or, if it is a checkpoint, export the model to ONNX",
    ),
    (rb'.{4}\0{4}\{"__metadata__":\{"irimport\.', "this is an .irm file. Name it *.irm"),
    (
        rb'.{4}\0{4}\{\s*["}]',
        f"this is a safetensors file, which has weights but no graph. {_EXPORT}",
    ),
    (rb"\x80[\x02-\x05]", f"this is a pickled checkpoint, which is never unpickled. {_EXPORT}"),
    (rb"\x1f\x8b\x08", "this is a gzip archive. Unpack it"),
    (rb"\x89HDF", "this is an HDF5 (Keras) checkpoint. Export the model to ONNX"),
    (rb"GGUF", "this is a GGUF file. Use an ONNX export of the model"),
    (rb".{4}TFL3", "this is a TensorFlow Lite model. Name it *.tflite"),
    (rb".{4}ORTM", "this is in onnxruntime's own format. Use the .onnx file that it was made from"),
]


def diagnose(data: memoryview) -> str | None:
    """What a file that failed to parse really is, and the way out; None if it is not recognised."""
    head = bytes(data[:512])
    return next((verdict for sign, verdict in _SIGNS if re.match(sign, head, re.DOTALL)), None)
