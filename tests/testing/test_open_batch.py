import numpy as np
import pytest

import irimport
from irimport import UnsupportedError
from tests.support.float_networks import images, network
from tests.support.models import assert_same, oracle, run_written
from tests.support.writing import checked
from tests.support.zoo import ZOO, zoo_case, zoo_model

WEIGHTS = {"w": (4, 4), "token": (1, 1, 4), "kernel": (1, 12, 4), "recurrence": (1, 12, 3)}
KEEP_ITEMS_APART = {
    "flatten": "s = Constant <value_ints = [B, 24]> () y = Reshape (x, s)",
    "rows": """s = Constant <value_ints = [-1, 4]> () a = Reshape (x, s) b = MatMul (a, w)
        t = Constant <value_ints = [B, 6, 4]> () y = Reshape (b, t)""",
    "time first": """a = Transpose <perm = [1, 0, 2]> (x)
        s = Constant <value_ints = [6, -1, 2]> () b = Reshape (a, s) c = Softmax <axis = 0> (b)
        t = Constant <value_ints = [-1, 4]> () d = Reshape (c, t) e = MatMul (d, w)
        u = Constant <value_ints = [6, B, 4]> () f = Reshape (e, u)
        y = Transpose <perm = [1, 0, 2]> (f)""",
    "class token": """s = Constant <value_ints = [B, 1, 4]> () a = Expand (token, s)
        y = Concat <axis = 1> (a, x)""",
    "recurrent": """a = Transpose <perm = [1, 0, 2]> (x)
        b, c = LSTM <hidden_size = 3> (a, kernel, recurrence)
        y = Transpose <perm = [1, 0, 2]> (c)""",
}


def model(nodes, batch):
    text = f"g (float[B, 6, 4] x) => (y) {{ {nodes} }}".replace("B", str(batch))
    return network(text, **WEIGHTS)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("kind", KEEP_ITEMS_APART)
def test_a_batch_gives_what_its_items_give(kind, batch):
    opened = irimport.convert(model(KEEP_ITEMS_APART[kind], batch), passes="open_batch")
    assert str(opened.graph.inputs[0].type) == "float32[batch, 6, 4]"
    x, single = images(3, shape=(6, 4)), model(KEEP_ITEMS_APART[kind], 1)
    expected = np.concatenate([oracle(single, {"x": item[None]})[0] for item in x])
    assert_same(run_written(checked(opened), {"x": x}), [expected])


@pytest.mark.parametrize(
    "nodes",
    [
        '["culprit"] y = Softmax <axis = 0> (x)',
        'a = Constant <value_ints = [0]> () ["culprit"] m = ReduceMean (x, a) y = Sub (x, m)',
        's = Constant <value_ints = [3, 16]> () ["culprit"] y = Reshape (x, s)',
        'i = Constant <value_int = 0> () ["culprit"] y = Gather (x, i)',
        """a = Transpose <perm = [1, 2, 0]> (x) ["culprit"] b = MaxPool <kernel_shape = [3],
            pads = [1, 1]> (a) y = Transpose <perm = [2, 0, 1]> (b)""",
    ],
)
def test_a_node_that_mixes_the_items_is_named(nodes):
    with pytest.raises(UnsupportedError, match='node "culprit".* mixes the items'):
        irimport.convert(model(nodes, 2), passes="open_batch")


def test_a_constant_that_differs_from_item_to_item_is_refused():
    source = network("g (float[2, 4] x) => (y) { y = Add (x, c) }", c=(2, 4))
    with pytest.raises(UnsupportedError, match="each place in the batch"):
        irimport.convert(source, passes="open_batch")


def test_inputs_and_axes_can_be_chosen():
    text = (
        "g (float[5, 1, 4] x, float[1, 4] h, float[1] k) => (y) { a = Add (x, h) y = Mul (a, k) }"
    )
    opened = irimport.convert(network(text), passes="open_batch:inputs=x,h,axes=1,0,name=n")
    assert [v.type.shape[:2] for v in opened.graph.inputs] == [
        (5, irimport.dims.symbol("n")),
        (irimport.dims.symbol("n"), 4),
        (1,),
    ]


def test_an_open_batch_leaves_nothing_to_do():
    with pytest.warns(UserWarning, match="nothing to do"):
        irimport.convert(network("g (float[n, 4] x) => (y) { y = Neg (x) }"), passes="open_batch")


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_at_a_fixed_batch(name, batch):
    inputs, expected = zoo_case(name).data_sets[1]
    formals = irimport.load(zoo_model(name)).graph.inputs
    shapes = {v.name: [batch, *x.shape[1:]] for v, x in zip(formals, inputs, strict=True)}
    if name in ("clip", "siglip", "vits"):  # Texts meet images, and VITS picks by a mask.
        with pytest.raises(UnsupportedError, match=r'node "/.*mixes the items of the batch'):
            irimport.convert(zoo_model(name), shapes=shapes, passes="open_batch")
        return
    opened = irimport.build(zoo_model(name), shapes=shapes, passes="open_batch")
    outputs = opened(*inputs)
    assert_same([*outputs] if len(expected) > 1 else [outputs], [*expected], rtol=1e-3, atol=1e-4)
