"""The scan that cuts out raw_data must never change what protobuf makes of a file."""

import onnx
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.wire import assert_scan_is_invisible, cut_and_parse


def varint(number, padding=0):
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    groups += [0] * padding
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def delimited(number, content, padding=0):
    return varint(number << 3 | 2) + varint(len(content), padding) + content


# Fields that are unknown, or known under another wire type.
NUMBERS = st.sampled_from([1, 5, 7, 9, 1000])
STRAYS = st.one_of(
    st.builds(lambda n, v: varint(n << 3) + varint(v), NUMBERS, st.integers(0, 2**64 - 1)),
    st.builds(lambda n: varint(n << 3 | 1) + bytes(8), NUMBERS),
    st.builds(lambda n: varint(n << 3 | 5) + bytes(4), NUMBERS),
    st.builds(delimited, st.just(999), st.binary(max_size=20)),
)


def message(*fields):
    """Any number of each field, in any order."""
    known = [st.builds(delimited, st.just(n), content, st.integers(0, 2)) for n, content in fields]
    return st.lists(st.one_of(*known, *known, STRAYS), min_size=1, max_size=3).map(b"".join)


TENSOR = message((9, st.binary(max_size=20)), (9, st.just(b"sixteen bytes..!")), (8, st.just(b"w")))
SPARSE = message((1, TENSOR), (2, TENSOR))


def graph(depth):
    subgraphs = [(6, graph(depth - 1)), (11, graph(depth - 1))] if depth else []
    attribute = message((5, TENSOR), (10, TENSOR), (22, SPARSE), *subgraphs)
    return message((5, TENSOR), (15, SPARSE), (1, message((5, attribute))))


MODELS = message((7, graph(1)), (25, message((7, message((5, message((5, TENSOR))))))))


@settings(max_examples=200)
@given(MODELS)
def test_fields_in_any_order_repeated_and_unknown(data):
    assert cut_and_parse(data)[0] == onnx.load_model_from_string(data)


@settings(max_examples=200)
@given(MODELS, st.data())
def test_damaged_bytes(data, choose):
    position = choose.draw(st.integers(0, len(data) - 1))
    rest = choose.draw(st.sampled_from([b"", data[position + 1 :]]))
    assert_scan_is_invisible(data[:position] + choose.draw(st.binary(max_size=2)) + rest)


def test_weights_are_cut_from_constants_and_subgraphs():
    tensor = delimited(9, b"0123456789")
    constant = delimited(1, delimited(5, delimited(5, tensor)))
    branch = delimited(1, delimited(5, delimited(6, delimited(5, tensor) + constant)))
    _, cuts = cut_and_parse(delimited(7, delimited(5, tensor) + constant + branch))
    assert cuts == 4
