"""What training needs travels in the graph, and through an .irm."""

import numpy as np
import pytest

import irimport
from irimport import Role, ops
from tests.support.corpus import needs
from tests.support.models import assert_same, parse, random_array, run_written, with_weights

TRAINED = with_weights(
    """g (float[n, 4] x) => (y) {
        a = BatchNormalization <momentum = 0.75> (x, scale, bias, mean, mean)
        p = Constant <value_float = 0.5> ()
        y = Dropout (a, p)
    }""",
    scale=(4,),
    bias=(4,),
    mean=(4,),
)


def through_a_file(model, folder):
    irimport.save(irimport.convert(model), folder / "m.irm")
    return irimport.load(folder / "m.irm")


def test_roles_dropout_and_momentum_are_stored(tmp_path):
    graph = through_a_file(TRAINED, tmp_path).graph
    norm, dropout = graph.nodes
    assert (dropout.op, norm.params["momentum"]) == (ops.dropout, 0.75)
    roles = {value.name: value.role for value in graph.initializers if value.is_weight}
    assert roles == {"scale": Role.PARAMETER, "bias": Role.PARAMETER, "mean": Role.BUFFER}


@pytest.mark.parametrize("target", ["torch", "torch.nn"])
def test_dropout_from_an_irm_drops_in_training(target, tmp_path):
    torch = needs("torch")
    model = parse(
        "g (float[n] x) => (y) { p = Constant <value_float = 0.5> () y = Dropout (x, p) }"
    )
    module, x = irimport.build(through_a_file(model, tmp_path), target), torch.ones(200)
    assert module(x).unique().tolist() == [1]
    assert module.train()(x).unique().tolist() == [0, 2]


def test_a_model_that_was_converted_for_layers_is_written_as_onnx():
    needs("torch")
    model = parse("g (float[n] x) => (y) { a = Dropout (x) y = Neg (a) }")
    x = random_array((3,))
    assert_same(run_written(irimport.to_onnx(irimport.convert(model, "torch.nn")), {"x": x}), [-x])


@pytest.mark.parametrize("target", ["torch", "torch.nn"])
@pytest.mark.parametrize("name", ["freq", "inv_freq"])
def test_a_name_does_not_freeze_a_weight(name, target):
    needs("torch")
    model = with_weights(f"g (float[n, 4] x) => (y) {{ y = Mul (x, {name}) }}", **{name: (4,)})
    (weight,) = irimport.build(model, target).parameters()
    assert weight.requires_grad and np.shape(weight) == (4,)
