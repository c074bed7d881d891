"""Parsing a model through the scan, for comparison with protobuf alone."""

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from irimport.formats.onnx.tensors import TensorReader, tensors_in
from irimport.formats.onnx.wire import cut_raw_data


def cut_and_parse(data):
    """The proto after cutting even small data and putting it back, and the number of cuts."""
    skeleton = cut_raw_data(memoryview(data), min_bytes=4)
    proto = onnx.ModelProto.FromString(skeleton.data)
    whole = np.frombuffer(data, np.uint8)
    reader = TensorReader(None, {mark: whole[span] for mark, span in skeleton.spans.items()})
    for tensor in tensors_in(proto):
        reader.reattach(tensor)
    return proto, len(skeleton.spans)


def assert_scan_is_invisible(data):
    def outcome(parse):
        try:
            return parse(data).SerializeToString()
        except DecodeError:
            return None

    assert outcome(lambda data: cut_and_parse(data)[0]) == outcome(onnx.ModelProto.FromString)
