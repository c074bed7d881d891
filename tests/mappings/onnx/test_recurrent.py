"""RNN, GRU and LSTM, against onnxruntime."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irimport
from irimport import InvalidModelError, RunError
from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    node_model,
    oracle,
    random_array,
)

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
SCALES = {  # Whether each takes an alpha and a beta.
    "Tanh": (0, 0),
    "Sigmoid": (0, 0),
    "Relu": (0, 0),
    "Softsign": (0, 0),
    "Softplus": (0, 0),
    "LeakyRelu": (1, 0),
    "ThresholdedRelu": (1, 0),
    "Elu": (1, 0),
    "Affine": (1, 1),
    "ScaledTanh": (1, 1),
    "HardSigmoid": (1, 1),
}


def layer_inputs(op_type, directions=1, steps=3, batch=2, size=4, lengths=None):
    rows, state = GATES[op_type] * size, (directions, batch, size)
    shapes = [(steps, batch, 3), (directions, rows, 3), (directions, rows, size)]
    shapes += [(directions, 2 * rows), state]
    shapes += [state, (directions, 3 * size)] if op_type == "LSTM" else []
    inputs = [random_array(shape, seed=seed) / 2 for seed, shape in enumerate(shapes)]
    inputs.insert(4, None if lengths is None else np.array(lengths, np.int32))
    return inputs


def layer(op_type, inputs, opset=14, size=4, **options):
    outputs = 3 if op_type == "LSTM" else 2
    return node_model(op_type, inputs, opset=opset, outputs=outputs, hidden_size=size, **options)


@pytest.mark.parametrize("op_type", GATES)
@settings(max_examples=50)
@given(data=st.data())
def test_matches_onnxruntime(op_type, data):
    draw = data.draw
    direction = draw(st.sampled_from(["forward", "reverse", "bidirectional"]))
    directions = 1 + (direction == "bidirectional")
    steps, batch, size = (draw(st.integers(1, 3)) for _ in range(3))
    lengths = draw(st.none() | st.lists(st.integers(0, steps), min_size=batch, max_size=batch))
    inputs = layer_inputs(op_type, directions, steps, batch, size, lengths)
    inputs[3:] = [x if draw(st.booleans()) else None for x in inputs[3:]]
    attributes = {"direction": direction, "clip": draw(st.sampled_from([None, None, 0.4]))}
    if op_type != "RNN":
        flag = "input_forget" if op_type == "LSTM" else "linear_before_reset"
        attributes[flag] = draw(st.integers(0, 1))
    if draw(st.booleans()):
        names = [
            draw(st.sampled_from(list(SCALES))) for _ in range(FUNCTIONS[op_type] * directions)
        ]
        attributes["activations"] = names
        for key, column in (("activation_alpha", 0), ("activation_beta", 1)):
            # For RNN, onnxruntime wants an entry for each function, whether it has a use or not.
            takers = [name for name in names if SCALES[name][column] or op_type == "RNN"]
            attributes[key] = [0.3 + index / 8 for index in range(len(takers))] or None
    opset, dynamic = draw(st.sampled_from([7, 14, 22])), draw(st.booleans())
    model, feeds = layer(op_type, inputs, opset, size, dynamic=dynamic, **attributes)
    assert_matches_oracle(model, feeds)


@pytest.mark.parametrize("op_type", GATES)
def test_batch_first_layout_is_the_transpose(op_type):
    inputs = layer_inputs(op_type, directions=2, lengths=[3, 1])
    outputs, *last = oracle(*layer(op_type, inputs, direction="bidirectional"))
    swapped = [x.swapaxes(0, 1) if i in (0, 5, 6) else x for i, x in enumerate(inputs)]
    expected = [outputs.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in last)]
    assert_gives(*layer(op_type, swapped, direction="bidirectional", layout=1), expected)


@pytest.mark.parametrize(("op_type", "opset"), [("RNN", 1), ("GRU", 1), ("GRU", 3), ("LSTM", 1)])
def test_first_versions_mean_the_same(op_type, opset):
    inputs = layer_inputs(op_type)
    expected = oracle(*layer(op_type, inputs))
    assert_gives(*layer(op_type, inputs, opset, output_sequence=1), expected)


def test_scales_default_to_those_of_the_operators():
    inputs, names = layer_inputs("LSTM"), ["HardSigmoid", "LeakyRelu", "Elu"]
    scales = {"activation_alpha": [0.2, 0.01, 1.0], "activation_beta": [0.5]}
    expected = oracle(*layer("LSTM", inputs, activations=names, **scales))
    assert_gives(*layer("LSTM", inputs, activations=names), expected)


@pytest.mark.parametrize(
    ("op_type", "attributes"), [("RNN", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {})]
)
def test_usual_forms_stay_whole(op_type, attributes):
    inputs = layer_inputs(op_type, directions=2, lengths=[3, 1])[:7]
    model, _ = layer(op_type, inputs, direction="bidirectional", **attributes)
    found = [node.op_type for node in irimport.convert(model).graph.walk()]
    assert found.count(op_type.lower()) == 2
    assert "while" not in found


def test_padding_that_is_not_a_number_has_no_effect():
    inputs = layer_inputs("LSTM", directions=2, lengths=[3, 1])[:7]
    expected = oracle(*layer("LSTM", inputs, direction="bidirectional"))
    inputs[0][1:, 1] = np.nan
    assert_gives(*layer("LSTM", inputs, direction="bidirectional"), expected)


def test_a_length_beyond_the_input_is_an_error():
    model, feeds = layer("GRU", layer_inputs("GRU", lengths=[4, 1]))
    with pytest.raises(RunError, match="sequence length"):
        irimport.build(model)(**feeds)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"activations": ["Swish", "Tanh"]}, "unknown activation"),
        ({"activations": ["Tanh"]}, "needs 2"),
        ({"activations": ["Tanh", "ScaledTanh"]}, "needs an alpha"),
        ({"direction": "bidirectional"}, "does not fit"),
        ({"size": 5}, "does not fit"),
    ],
)
def test_invalid_attributes_are_refused(attributes, message):
    with pytest.raises(InvalidModelError, match=message):
        irimport.convert(layer("GRU", layer_inputs("GRU"), **attributes)[0])
