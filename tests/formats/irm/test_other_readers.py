"""What docs/irm-format.md promises to readers in other languages."""

import hashlib
import json

import numpy as np

import irimport
from tests.support.models import parse, random_array
from tests.support.quantizing import with_arrays


def split(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return json.loads(data[8:start]), start, data


def test_every_weight_lies_at_a_multiple_of_64_bytes(tmp_path):
    weights = {
        "a": random_array([3]),
        "b": random_array([5, 3], np.float16),
        "c": random_array([7, 1, 3]),
    }
    text = """g (float[3] x) => (y) {
        p = Add (x, a)  w = Cast <to = 1> (b)  q = Mul (p, w)  y = Add (q, c) }"""
    irimport.save(irimport.convert(with_arrays(parse(text), **weights)), tmp_path / "m.irm")
    header, start, data = split(tmp_path / "m.irm")
    for name, array in weights.items():
        first, end = (start + offset for offset in header[name]["data_offsets"])
        assert (first % 64, data[first:end]) == (0, array.tobytes())


def test_the_order_of_keys_means_nothing(tmp_path):
    model = parse("""g (bool c, float[2] x) => (y) { y = If (c) <
        then_branch = a () => (q) { p = Neg (x)  q = Relu (p) },
        else_branch = b () => (s) { r = Add (x, x)  s = Mul (r, x) }> }""")
    irimport.save(irimport.convert(model), tmp_path / "m.irm")
    header, start, data = split(tmp_path / "m.irm")

    def backward(text):
        return json.dumps(json.loads(text, object_pairs_hook=lambda pairs: dict(pairs[::-1])))

    metadata = header["__metadata__"]
    document = metadata["irimport.graph"] = backward(metadata["irimport.graph"])
    assert document.index('"otherwise"') < document.index('"then"')
    metadata["irimport.graph_sha256"] = hashlib.sha256(document.encode()).hexdigest()
    text = backward(json.dumps(header)).encode()
    text += b" " * (-(8 + len(text)) % 64)
    (tmp_path / "r.irm").write_bytes(len(text).to_bytes(8, "little") + text + data[start:])
    run = irimport.build(tmp_path / "r.irm")
    assert [run(flag, [-1, 3]).tolist() for flag in (np.True_, np.False_)] == [[1, 0], [2, 18]]
