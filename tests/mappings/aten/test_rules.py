"""Rules that PyTorch's test database does not reach, or only with easy samples."""

import numpy as np
import pytest

import irimport
from irimport import DType
from irimport.formats.pt2 import schemas
from irimport.testing import check_rule
from irimport_mappings.aten import rules
from tests.support.corpus import needs
from tests.support.pt2 import arrays, assert_imports, export, module_of

torch = needs("torch")
nn, F = torch.nn, torch.nn.functional


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def check(operator, *inputs, outputs=1, atol=1e-5, **attributes):
    how = {"outputs": outputs, "atol": atol, "format": "pt2", "targets": ["numpy"]}
    check_rule(f"aten::{operator}", inputs, attributes, **how)


def test_all_of_core_aten_has_rules():
    from tests.support.aten_schemas import core_aten

    functional = {"aten::atan2.out": "aten::atan2", "aten::resize_": "aten::resize"}
    wanted = {functional.get(name, name) for name in core_aten()}
    assert len(wanted) > 180
    assert wanted <= {rule.operator for rule in rules}


def test_the_schemas_are_pytorchs():
    from irimport.formats.pt2.torch_values import overload_of

    for schema in map(schemas.schema_of, schemas.operators()):
        if schema.domain == "aten" and (op := overload_of(schema.operator)):
            assert [*schema.formals] == [each.name for each in op._schema.arguments], schema.doc


@pytest.mark.parametrize("transposed", [False, True])
def test_convolution_backward(transposed):
    how = {"stride": [2, 3], "padding": [1, 0], "dilation": [1, 2], "groups": 2}
    how |= {"transposed": transposed, "output_padding": [int(transposed), 0]}
    x, weight = normal(2, 4, 8, 9), normal(4, 2, 3, 2)
    y = torch.convolution(torch.tensor(x), torch.tensor(weight), None, **how).numpy()
    how |= {"bias_sizes": [4], "output_mask": [True] * 3}
    check("convolution_backward", y, x, weight, outputs=3, atol=1e-3, **how)


def test_normalizations_backward():
    x, gradient, mask = normal(2, 4, 3), normal(2, 4, 3)[::-1], {"output_mask": [True] * 3}
    _, *statistics = torch.native_layer_norm(torch.tensor(x), [3], None, None, 1e-5)
    operands = (gradient, x, *(each.numpy() for each in statistics), normal(3), normal(3))
    check("native_layer_norm_backward", *operands, outputs=3, normalized_shape=[3], **mask)
    _, *statistics = torch.native_group_norm(torch.tensor(x), None, None, 2, 4, 3, 2, 1e-5)
    operands = (gradient, x, *(each.numpy() for each in statistics), normal(4))
    check("native_group_norm_backward", *operands, outputs=3, N=2, C=4, HxW=3, group=2, **mask)


def test_pooling_and_embedding_backward():
    x, window = normal(2, 3, 8, 7), {"kernel_size": [3, 2], "stride": [2, 2], "padding": [1, 0]}
    window["ceil_mode"] = True
    y, places = (v.numpy() for v in F.max_pool2d(torch.tensor(x), **window, return_indices=True))
    check("max_pool2d_with_indices_backward", y, x, places, dilation=[1, 1], **window)
    for includes in (False, True):
        check("avg_pool2d_backward", y, x, count_include_pad=includes, **window)
    check("_adaptive_avg_pool2d_backward", y, x)
    how = {"num_weights": 5, "padding_idx": 1, "scale_grad_by_freq": True}
    check("embedding_dense_backward", normal(4, 3), np.int64([0, 1, 3, 3]), **how)


@pytest.mark.parametrize(
    "name", ["erfc", "special_erfcx", "lgamma", "digamma", "i0", "special_i1", "special_i1e"]
)
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 3e-5), (np.float64, 1e-10)])
def test_special_functions_over_their_range(name, dtype, rtol):
    x = np.concatenate([np.linspace(-8.1, 9, 173), [0, -3, 1, 2, 1e-6, 25, 80, np.nan]]).astype(
        dtype
    )
    atol = rtol / 10 if "gamma" in name else 1e-37
    check_rule(f"aten::{name}", [x], format="pt2", targets=["numpy"], rtol=rtol, atol=atol)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float64, 1e-10)])
def test_inverse_error_functions(dtype, rtol):
    x = np.concatenate([np.linspace(-1, 1, 41), [1e-20, 1e-4, 1 - 1e-6, 1.5]]).astype(dtype)
    for name, atol in (("erfinv", 0), ("special_ndtri", rtol / 10)):
        check_rule(f"aten::{name}", [x], format="pt2", targets=["numpy"], rtol=rtol, atol=atol)


def test_exact_corners_of_arithmetic():
    check("div.Scalar_mode", np.float32([1, -1, 7.5]), other=0.1, rounding_mode="floor")
    check("floor_divide", np.int8([-128, 127, -7]), np.int8([3, -2, 2]))
    check("log2", np.float32(2.0 ** np.arange(-20, 30)), atol=0)
    check("arange.start_step", start=0, end=0.6, step=0.2)
    check("linspace", start=-3, end=7.5, steps=8, dtype=DType.INT32)


@pytest.mark.parametrize("name", ["upsample_nearest1d", "_upsample_nearest_exact1d"])
def test_nearest_neighbours_round_as_pytorchs(name):
    for old, new in ((14, 46), (26, 22), (39, 33), (7, 21), (10, 4), (2, 82)):
        check(f"{name}.vec", normal(1, 1, old), output_size=[new])
    check(f"{name}.vec", normal(1, 1, 11), scale_factors=[1.7])


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, dropout=0.1),
        lambda: nn.LSTM(3, 4, proj_size=2, bidirectional=True),
        lambda: nn.GRU(3, 4, 2, bias=False),
        lambda: nn.RNN(3, 4, nonlinearity="relu"),
    ],
)
def test_recurrent_layers(layer):
    module = module_of(lambda self, x: self.layer(x), layer=layer())
    model = assert_imports(module, [torch.randn(5, 2, 3)])
    whole = {node.op_type for node in model.graph.nodes} & {"lstm", "gru", "rnn"}
    assert bool(whole) != bool(module.layer.proj_size)


def test_recurrent_cells():
    def forward(self, x):
        return self.lstm(x, self.lstm(x)), self.gru(x, self.gru(x)), self.rnn(x)

    cells = {
        "lstm": nn.LSTMCell(3, 4),
        "gru": nn.GRUCell(3, 4),
        "rnn": nn.RNNCell(3, 4, bias=False),
    }
    assert_imports(module_of(forward, **cells), [torch.randn(2, 3)])


def test_rotations_by_complex_numbers_and_spectra_need_no_complex_target():
    def forward(self, x):
        pairs = torch.view_as_complex(x.reshape(2, -1, 2))
        spectra = torch.stft(x, 8, window=torch.hann_window(8), return_complex=True)
        signal = torch.istft(spectra * 2, 8, window=torch.hann_window(8), length=31)
        return torch.view_as_real(pairs * self.turns[:16]), spectra.abs(), signal

    module = module_of(forward, turns=torch.polar(torch.ones(40), torch.arange(40.0)))
    model = assert_imports(module, [torch.randn(2, 32)])
    assert "complex" not in str(model)


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fast_paths_of_a_transformer(norm_first):
    x, padding = normal(2, 3, 4), np.array([[False, False, True], [False] * 3])
    shapes = [(12, 4), (12,), (4, 4), *[(4,)] * 5, (6, 4), (6,), (4, 6), (4,)]
    weights = [normal(*shape) / (2 + index) for index, shape in enumerate(shapes)]
    how = {"use_gelu": norm_first, "norm_first": norm_first, "eps": 1e-5, "mask_type": 1}
    check("_transformer_encoder_layer_fwd", x, *weights, padding, embed_dim=4, num_heads=2, **how)
    how = {"average_attn_weights": norm_first, "embed_dim": 4, "num_head": 2}
    check("_native_multi_head_attention", x, x * 2, -x, *weights[:4], outputs=2, **how)


def test_products_of_groups_of_rows():
    check("_grouped_mm", normal(7, 4), normal(3, 4, 8), np.int32([2, 2, 7]))


@pytest.mark.parametrize("offset", [-2, 0, 1, 9])
def test_the_indices_of_a_triangle(offset):
    for name in ("tril_indices", "triu_indices"):
        check(name, row=3, col=5, offset=offset)


def test_random_numbers_have_pytorchs_distributions():
    def forward(x):
        chances = torch.tensor([0.2, 0, 0.8]).expand(4000, 3)
        picked = torch.multinomial(chances, 1), torch.multinomial(chances[0], 4000, True)
        filled = x.clone().uniform_(2, 5), x.clone().exponential_(2), x.clone().normal_(1, 3)
        counted = torch.randint(3, 7, [4000]), torch.randperm(4000) / 4000
        return *picked, *filled, *counted, torch.bernoulli(x * 0.3), F.dropout(x, 0.4)

    drawn = irimport.build(export(forward, x := torch.ones(4000)))(x.numpy())
    for ours, theirs in zip(drawn, arrays(forward(x)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert abs(ours.mean() - theirs.mean()) < 0.15 * theirs.std()
        assert abs(ours.std() - theirs.std()) < 0.2 * theirs.std()


@pytest.mark.parametrize(
    "name", ["upsample_bilinear2d", "upsample_bicubic2d", "_upsample_bicubic2d_aa"]
)
@pytest.mark.parametrize("aligned", [False, True])
def test_scale_factors_that_are_not_the_ratio_of_the_sizes(name, aligned):
    for factors in ([1.7, 2.0], [0.6, 1.1], [0.3, 0.45]):
        check(f"{name}.vec", normal(1, 2, 9, 7), scale_factors=factors, align_corners=aligned)
