"""Views and numbers are written as a person writes them, and mean what the model's ops mean."""

import inspect

import numpy as np
import pytest

import irimport
from tests.support.models import assert_same, oracle, parse, random_array, with_weights

pytest.importorskip("torch")


def ints(**named):
    """Constant nodes for vectors of int64."""
    return " ".join(f"{k} = Constant <value_ints = {list(v)}> ()" for k, v in named.items())


def sliced(start, end, step=1, axis=1, result="y"):
    names = [f"{result}_{part}" for part in "abcd"]
    bounds = dict(zip(names, ([start], [end], [axis], [step]), strict=True))
    return f"{ints(**bounds)} {result} = Slice (x, {', '.join(names)})"


def number(value):
    return f"c = Constant <value_float = {value}> ()"


END = 2**62
CASES = {
    "x[:, :3]": sliced(0, 3),
    "x[:, 2:]": sliced(2, END),
    "x[:, :-2]": sliced(0, -2),
    "x[:, -1:]": sliced(-1, END),
    "x[:, 1:-1]": sliced(1, -1),
    "x[..., 1::2]": sliced(1, END, 2, axis=2),
    "x.flip(2)": sliced(-1, -END, -1, axis=2),
    "x.roll(1, 2)": f"""{sliced(5, 6, axis=2, result="p")} {sliced(0, 5, axis=2, result="q")}
        y = Concat <axis = 2> (p, q)""",
    "x.chunk(2, 2)": f"""{sliced(0, 3, axis=2, result="p")} {sliced(3, 6, axis=2, result="q")}
        y = Mul (p, q)""",
    "x.flatten(1)": "y = Flatten (x)",
    "x.unsqueeze(1)": f"{ints(a=[1])} y = Unsqueeze (x, a)",
    "x[None, :, None]": f"{ints(a=[0, 2])} y = Unsqueeze (x, a)",
    "x[..., 4]": "i = Constant <value_int = 4> () y = Gather <axis = 2> (x, i)",
    "torch.stack((x, ": f"""{ints(a=[1])} n = Neg (x) p = Unsqueeze (x, a) q = Unsqueeze (n, a)
        y = Concat <axis = 1> (p, q)""",
    "x / 2.0": f"{number(2.0)} y = Div (x, c)",
    "x - 5.0": f"{number(-5.0)} y = Add (x, c)",
    "torch.where(x > 0.5, x, 0.5)": f"{number(0.5)} m = Less (c, x) y = Where (m, x, c)",
    "(1.0 - x.clamp(0.0, 1.0)).clamp(min=0.25)": f"""{number(0.25)}
        a = Constant <value_float = 0.0> () b = Constant <value_float = 1.0> ()
        p = Clip (x, a, b) q = Sub (b, p) y = Clip (q, c)""",
    "x != 0.5": f"{number(0.5)} m = Equal (x, c) y = Not (m)",
    "reflect(x, 2, 8, 1)": f"""{ints(p=[0, 0, 8, 0, 0, 1])} y = Pad <mode = "reflect"> (x, p)""",
}


@pytest.mark.parametrize("code", CASES)
def test_each_idiom(code):
    model = parse(f"net (float[n, m, 6] x) => (y) {{ {CASES[code]} }}")
    module, reference = irimport.build(model, "torch.nn"), irimport.build(model)
    assert code in inspect.getsource(module.forward)
    assert not list(module.buffers())
    for shape in [(2, 5, 6), (1, 1, 6), (3, 0, 6), (0, 2, 6)]:
        assert_same(module(x := random_array(shape)).numpy(), reference(x))


def test_a_table_is_cut_to_the_length_of_an_input():
    text = f"""net (float[1, n] x) => (y) {{
        {ints(zero=[0], one=[1])} n = Shape <start = 1> (x)
        part = Slice (table, zero, n, one) y = Add (x, part)
    }}"""
    model = with_weights(text, table=(1, 8))
    module, x = irimport.build(model, "torch.nn"), random_array((1, 5))
    assert "self.table[:, :n]" in inspect.getsource(module.forward)
    assert_same([module(x).detach().numpy()], oracle(model, {"x": x}))


def test_the_activation_of_a_layer_is_pytorchs_own():
    model = with_weights("net (float[n, 3] x) => (y) { h = MatMul (x, w) y = Gelu (h) }", w=(3, 4))
    module = irimport.build(model, "torch.nn")
    assert "return F.gelu(self.linear(x))" in inspect.getsource(module.forward)


def test_a_quotient_that_is_rounded_has_a_tensor_for_its_divisor():
    """CUDA would multiply by the reciprocal of a number."""
    model = parse(f"net (float[n] x) => (y) {{ {number(0.1)} q = Div (x, c) y = Round (q) }}")
    assert "/ 0.1" not in inspect.getsource(irimport.build(model, "torch.nn").forward)


def test_a_long_forward_is_cut_into_methods():
    """`skip` is read at the very end, and each branch assigns a variable that is new."""
    steps = "".join(
        f"""a{i} = Sin (h{i}) b{i} = Mul (a{i}, h{i}) h{i + 1} = If (flag) <
            then_branch = one () => (r) {{ t = Add (a{i}, b{i}) r = Mul (t, t) }},
            else_branch = other () => (r) {{ r = Sub (a{i}, b{i}) }}
        >"""
        for i in range(20)
    )
    model = parse(
        f"net (float[n] h0, bool flag) => (y) {{ skip = Cos (h0) {steps} y = Add (h20, skip) }}"
    )
    module, x = irimport.build(model, "torch.nn"), random_array((5,)) / 4
    assert "self._stage_2(" in inspect.getsource(module.forward)
    for flag in map(np.array, (True, False)):
        assert_same(module(x, flag).numpy(), irimport.build(model)(x, flag))
