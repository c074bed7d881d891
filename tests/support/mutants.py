"""Damaged models, and what must hold for each: it works, or raises irimport's own error."""

import contextlib
import hashlib
import json

import numpy as np
import onnx
from google.protobuf.message import Message

import irimport
from irimport.formats.irm import container

ODD_NUMBERS = [0, 1, -1, 2, 3, 7, 100, -100, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]


def survives(path):
    """Whether the file loads, prints, converts, saves and builds. Any foreign error escapes."""
    with contextlib.suppress(irimport.IRImportError):
        model = irimport.load(path)
        str(model)
        irimport.save(irimport.convert(model), path.with_name("converted.irm"))
        irimport.build(model, "primitives")
        return True
    return False


def with_bytes_changed(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([0, 1, 1, 1, 4])] = rng.randbytes(rng.choice([0, 1, 1, 1]))
    return bytes(data)


def with_number_changed(data, rng):
    """A flatbuffer in which one small aligned number, such as an index or a size, is another."""
    words = np.frombuffer(data[: len(data) // 4 * 4], "<i4").copy()
    at = rng.choice(np.flatnonzero((words >= -1) & (words < 200)))
    words[at] = rng.choice([number for number in ODD_NUMBERS if abs(number) < 2**31])
    return words.tobytes()


def with_field_changed(data, rng):
    """An ONNX model that still parses, with one field cleared or given another value."""
    model = onnx.ModelProto.FromString(data)
    fields = list(_fields(model))
    words = [held for _, _, held in fields if isinstance(held, str)]
    message, field, held = rng.choice(fields)
    other = {int: rng.choice(ODD_NUMBERS), str: rng.choice(words), float: -1e30, bytes: b"\xff"}
    with contextlib.suppress(ValueError):  # A number that the field cannot hold.
        if type(held) in other:
            setattr(message, field.name, other[type(held)])
        elif isinstance(held, Message):
            message.ClearField(field.name)
        elif type(held[0]) in other and rng.random() < 0.7:
            held[rng.randrange(len(held))] = other[type(held[0])]
        else:
            del held[rng.randrange(len(held))]
    return model.SerializeToString()


def _fields(message):
    for field, held in message.ListFields():
        yield message, field, held
        if field.message_type is not None:
            for child in [held] if isinstance(held, Message) else held:
                yield from _fields(child)


def with_graph_replaced(data, change):
    """An .irm whose graph text is `change(text)`, with a checksum that fits."""
    length = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + length])
    metadata = header[container.METADATA]
    text = metadata[container.GRAPH_KEY] = change(metadata[container.GRAPH_KEY])
    metadata[container.CHECKSUM_KEY] = hashlib.sha256(text.encode()).hexdigest()
    return container.header_bytes(header) + data[8 + length :]


def with_graph_changed(data, rng):
    """An .irm with one item of its graph removed or replaced, and a checksum that fits."""

    def change(text):
        document = json.loads(text)
        places = list(_places(document))
        (holder, key), (source, other) = rng.choice(places), rng.choice(places)
        copy = json.loads(json.dumps(source[other]))
        holder[key] = rng.choice([copy, copy, None, rng.choice(ODD_NUMBERS), rng.randrange(8)])
        if rng.random() < 0.2:
            del holder[key]
        return json.dumps(document)

    return with_graph_replaced(data, change)


def _places(item):
    if isinstance(item, dict | list):
        for key in item if isinstance(item, dict) else range(len(item)):
            yield item, key
            yield from _places(item[key])
