"""What PyTorch's programs mean beyond single operators, against the modules in eager mode."""

import collections
import copy
import dataclasses
import warnings

import numpy as np
import pytest

import irimport
from irimport import FileError, Role, RuleSet, RunError, UnsupportedError, attr, ops
from irimport.testing import check_rule, verify
from tests.support.corpus import needs
from tests.support.pt2 import assert_imports, assert_runs_as, export, module_of, saved

torch = needs("torch")
nn, F = torch.nn, torch.nn.functional


def images(*shape):
    return (torch.randn(shape, generator=torch.manual_seed(sum(shape))),)


def test_writes_reach_every_view_of_their_memory():
    def forward(x):
        y = x.clone()
        row, columns, (left, right) = y[0], y.t(), y.chunk(2, dim=1)
        y[1:, ::2] += 1
        row.mul_(3)
        columns[1] = 7
        right.neg_()
        y.view(-1)[2:5].clamp_(min=0)
        y.diagonal().zero_()
        y.permute(1, 0).narrow(0, 3, 1).add_(x[:, 0])
        y[y > 2] = -1
        y[torch.tensor([0, 1]), torch.tensor([2, 0])] = x[0, :2]
        return y, row, columns, left + right

    assert_imports(forward, images(3, 4))


def test_a_reshape_shares_memory_only_where_it_is_a_view():
    def forward(x):
        y = x + 1
        view, copied, same = y.reshape(-1), y.t().reshape(-1), y.contiguous().float()
        packed, dropped = y.t().contiguous(), F.dropout(y, 0.5, training=False)
        y[0] = 5
        copied[0] = 9
        view[-1] = 8
        y[:, 1:-1].mul_(2)
        return y, view, copied, same, packed, dropped

    assert_imports(forward, images(3, 4), images(5, 6), open_axes=[0, 1])


def test_an_operator_in_place_keeps_the_type_of_its_target():
    def forward(x):
        narrow, flags = x.half(), x.clone()
        narrow += x
        flags.lt_(0)
        z = torch.empty_like(x)
        torch.mul(x, 2, out=z)
        return narrow, flags, z.unsqueeze_(0).add_(1)

    assert_imports(forward, images(3, 4))


def test_a_write_to_an_input_is_refused_unless_it_is_returned():
    with pytest.raises(UnsupportedError, match=r"writes to the input .* Clone that input"):
        irimport.convert(export(lambda x: x.add_(1) * 2, *images(3)))
    assert_imports(lambda x: (x.relu_() * 2, x), images(3))


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_mutated_buffer_is_state(decomposed, tmp_path):
    def forward(self, x):
        self.cache.index_copy_(0, self.step % 3, x)
        self.step += 1
        return self.cache.sum(0)

    module = module_of(forward, cache=torch.zeros(3, 2), step=torch.tensor([0]))
    program = export(copy.deepcopy(module), *images(1, 2))
    with warnings.catch_warnings(action="ignore"):
        program = program.run_decompositions() if decomposed else program
    model = irimport.convert(saved(program))
    assert sorted(each.before for each in model.state) == ["cache", "step"]
    assert_runs_as(module, model, *[(torch.randn(1, 2),) for _ in range(5)])
    assert verify(saved(program)).passed


def test_batch_normalization_in_training_keeps_its_statistics_as_state():
    norm = nn.BatchNorm1d(3)
    module = module_of(lambda self, x: self.norm(x) + self.norm.running_var, norm=norm).train()
    model = irimport.convert(export(copy.deepcopy(module), *images(4, 3)))
    assert_runs_as(module, model, images(4, 3), images(4, 3))


def test_type_promotion():
    names = "bool uint8 int8 int32 int64 float16 bfloat16 float32 float64"
    dtypes = [getattr(torch, name) for name in names.split()]

    def forward(*xs):
        scalars = [x[0] for x in xs]
        mixed = [a * b for a in xs for b in (*xs, *scalars, 2, 2.5, True)]
        return *mixed, *(x / 2 for x in xs), *(x > 1.5 for x in xs), *(x * 0.5 for x in scalars)

    assert_imports(forward, [torch.tensor([3, 1, 0]).to(dtype) for dtype in dtypes])


def test_a_number_beyond_float16_is_not_rounded_first():
    x = torch.tensor([1e-3, 6e4], dtype=torch.float16)
    assert_imports(lambda x: (x * 1e5, x * 1e-9 * 1e4, x / 1e5), [x], tolerance=1e-3)


def test_branches_and_loops():
    def forward(x):
        y = torch.cond(x.sum() > 0, lambda v: v.sin() * v.shape[0], lambda v: v.cos(), [x])
        count, total = torch.while_loop(
            lambda i, t: (i < 4) & (t.abs().sum() < 50),
            lambda i, t: (i + 1, t * 2 + x),
            (torch.tensor(0), y),
        )
        return count, total

    calls = [[torch.ones(3, 2)], [-torch.ones(4, 2)], [9 * torch.ones(2, 2)]]
    program = export(forward, *calls[0], open_axes=[0])
    assert_runs_as(program.module(), irimport.convert(saved(program)), *calls)
    assert verify(program).passed


def test_autocast_and_no_grad_regions():
    def forward(self, x):
        with torch.no_grad():
            y = x + 1
            y[0] = 2
        with torch.autocast("cpu", torch.bfloat16):
            low = self.fc(y)
            with torch.autocast("cpu", enabled=False):
                exact = self.fc(y)
            return low, exact, low + x, F.mse_loss(low, low * 2)

    assert_imports(module_of(forward, fc=nn.Linear(4, 4)), images(3, 4), tolerance=2e-2)


def test_sizes_stay_symbolic():
    def forward(x):
        batch, _, height, width = x.shape
        half = F.interpolate(x, size=(torch.sym_int(height * 0.5), width // 2), mode="bilinear")
        ramp = torch.arange(width) / width * batch
        return half.flatten(2), F.pad(x, (0, -width % 4)) * height**-0.5, ramp, height

    model = assert_imports(forward, images(2, 3, 9, 10), images(3, 3, 14, 7), open_axes=[0, 2, 3])
    assert "?" not in "".join(str(value.type) for value in model.graph.outputs)


def test_a_derived_size_and_a_range_are_checked():
    n = torch.export.Dim("n", min=3, max=9)
    module = module_of(lambda _, x, y: x.reshape(-1, 2) + y[1:, None])
    shapes = {"x": [2 * n], "y": [n + 1]}
    built = irimport.build(
        torch.export.export(module, (torch.ones(8), torch.ones(5)), dynamic_shapes=shapes)
    )
    assert built(np.ones(6, np.float32), np.ones(4, np.float32)).shape == (3, 2)
    for a, b in ((6, 2), (20, 11), (4, 3)):
        with pytest.raises(RunError, match="holds only for"):
            built(np.ones(a, np.float32), np.ones(b, np.float32))


@pytest.mark.parametrize(
    ("function", "alike", "other"),
    [
        (lambda x: x + 1 if x.shape[0] % 2 else x - 1, 6, 5),
        (lambda x: x * int(x.shape[0] * 0.3), 6, 7),
        (lambda x: x[:, None].squeeze(), 6, 1),
        (lambda x: x * float(x.shape[0] ** 0.5), 4, 6),
    ],
)
def test_what_python_decided_from_a_size_is_guarded(function, alike, other):
    model = assert_imports(function, images(4), images(alike), open_axes=[0])
    with pytest.raises(RunError, match=r"holds only for|must not be 1"):
        irimport.build(model)(np.ones(other, np.float32))


def test_a_size_that_a_guard_makes_a_sum_is_named_so():
    def forward(past, new, mask):
        return torch.cat([past, new]) * mask[: past.shape[0] + new.shape[0]] + mask

    program = export(forward, *images(3), *images(4), *images(7), open_axes=[0])
    assert " + " in str(irimport.load(program).graph.inputs[2].type)
    assert verify(program).passed


def test_sizes_that_depend_on_the_data():
    def forward(x):
        kept, count = x[x > 0], (x < 0).sum().item()
        return kept * kept.shape[0], torch.zeros(count, 2), x.nonzero(), torch.unique(x.round())

    assert_imports(forward, images(6), [torch.ones(6)])


def test_a_slice_whose_start_depends_on_the_data():
    def forward(x, start):
        return x[start.item() : start.item() + 2] * 2

    x = images(6, 3)[0]
    assert_imports(forward, [x, torch.tensor(1)], [x, torch.tensor(4)])


Pair = collections.namedtuple("Pair", "boxes scores")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


@dataclasses.dataclass
class Output:
    logits: object
    absent: object = None


torch.export.register_dataclass(Output, serialized_type_name="tests.Output")


def test_nested_inputs_and_outputs_get_their_names():
    def forward(_, batch, scale):
        x, (a, b) = batch["image"], batch["masks"]
        return {"found": Pair(x * scale, a), "head": Output(x + b), "cache": [x, None, x]}

    batch = {"image": torch.ones(2), "masks": [torch.ones(2), torch.zeros(2)]}
    graph = _same_as_its_file(export(module_of(forward), batch, 3))
    assert [v.name for v in graph.inputs] == ["batch_image", "batch_masks_0", "batch_masks_1"]
    assert [v.name for v in graph.outputs] == [
        *("found_boxes", "found_scores", "head_logits", "cache_0", "cache_2")
    ]


def _same_as_its_file(program):
    assert str(irimport.load(program)) == str(irimport.load(saved(program)))
    return irimport.convert(program).graph


def _tied_network():
    def forward(self, ids):
        x = self.norm(self.embed(ids).transpose(1, 2)).transpose(1, 2)
        return self.head(self.drop(x) * self.scale + self.table[self.order])

    layers = {"embed": nn.Embedding(9, 4), "norm": nn.BatchNorm1d(4, momentum=0.25)}
    layers |= {"drop": nn.Dropout(0.3), "head": nn.Linear(4, 9), "unused": nn.Linear(2, 2)}
    module = module_of(forward, **layers, table=torch.randn(5, 4), order=torch.tensor([4, 0, 2]))
    module.head.weight = module.embed.weight
    module.norm.num_batches_tracked += 17
    module.register_buffer("scale", torch.rand(4), persistent=False)
    return module, torch.tensor([[1, 5, 8], [0, 2, 2]])


def test_roles_and_ties_arrive(tmp_path):
    module, ids = _tied_network()
    module.norm.bias.requires_grad_(False)
    with torch.no_grad():
        irimport.save(irimport.convert(saved(export(module, ids))), tmp_path / "m.irm")
    model = irimport.load(tmp_path / "m.irm")
    stored = {
        v.provenance.key: v for v in (*model.graph.initializers, *model.unread) if v.is_weight
    }
    assert stored["embed.weight"].provenance.aliases == ("head.weight",)
    roles = [stored[key].role for key in ("head.bias", "table", "order", "scale")]
    assert roles == [Role.PARAMETER, Role.BUFFER, Role.BUFFER, Role.CONSTANT]
    assert not stored["head.bias"].provenance.frozen and stored["norm.bias"].provenance.frozen
    assert stored["norm.num_batches_tracked"].constant == 17


def test_the_generated_module_has_the_original_state_dict():
    module, ids = _tied_network()
    built = irimport.build(saved(export(module, ids)), "torch.nn")
    torch.testing.assert_close(dict(built.state_dict()), dict(module.state_dict()), rtol=0, atol=0)
    assert built.head.weight is built.embed.weight
    assert (built.norm.momentum, built.drop.p) == (0.25, 0.3)
    torch.testing.assert_close(built.eval()(ids), module(ids))


def test_an_operator_without_a_rule_is_decomposed_by_pytorch():
    def forward(x):
        return F.huber_loss(x, x * x), torch.rot90(x), torch.dstack([x, x]), F.softsign(x).trace()

    assert_imports(forward, images(3, 4), images(5, 2), open_axes=[0, 1])
    with pytest.raises(UnsupportedError, match="linalg_eig.*no rule"):
        irimport.convert(export(lambda x: torch.linalg.eig(x)[0], *images(3, 3)))


def test_quantize_and_dequantize_become_the_cores():
    needs("torch.ao.quantization.fx._decomposed")
    q, weight = torch.ops.quantized_decomposed, torch.randint(-127, 128, (3, 4), dtype=torch.int8)

    def forward(self, x):
        grid = (0.05, 3, -128, 127, torch.int8)
        x = q.dequantize_per_tensor(q.quantize_per_tensor(x, *grid), *grid)
        w = q.dequantize_per_channel(self.weight, self.scales, self.zeros, 0, -127, 127, torch.int8)
        scale, zero = q.choose_qparams.tensor(x, 0, 255, 1e-7, torch.uint8)
        dynamic = q.quantize_per_tensor.tensor(x, scale, zero, 0, 255, torch.uint8)
        return q.quantize_per_tensor(F.linear(x, w), 0.1, 0, -100, 100, torch.int8), dynamic

    stored = {"scales": torch.rand(3) / 100, "zeros": torch.zeros(3, dtype=torch.int64)}
    model = assert_imports(module_of(forward, weight=weight, **stored), images(2, 4))
    assert "quantized_matmul" in str(irimport.convert(model, passes="quantized"))


def test_verify_finds_a_wrong_rule():
    program = export(
        lambda x: F.leaky_relu(x.view(x.shape[0], -1), 0.2) + 1, *images(2, 3, 2), open_axes=[0]
    )
    assert verify(program, each_node=True).passed
    rules = RuleSet("pt2")
    rules.map("aten::leaky_relu", to=ops.elu, alpha=attr("negative_slope"), override=True)
    assert verify(program, rules=rules).divergence.node == "leaky_relu"


def test_a_custom_operator_is_verified_against_its_kernel():
    @torch.library.custom_op("irimport_tests::mix", mutates_args=())
    def mix(x: torch.Tensor, others: list[torch.Tensor], factor: float, n: int) -> torch.Tensor:
        return x * factor + sum(others) + n

    mix.register_fake(lambda x, *_: torch.empty_like(x))
    program = export(lambda x: mix(x, [x, -2 * x], 1.5, x.shape[0]), *images(3), open_axes=[0])
    rules = RuleSet("pt2")

    @rules.lower("irimport_tests::mix")
    def _(x, a, b, n, *, factor: float):
        return x * factor + a + b + ops.cast(n, dtype=x.dtype)

    assert verify(program, rules=rules, each_node=True).passed


@pytest.mark.slow
def test_scan_and_map():
    from torch._higher_order_ops import map as map_rows
    from torch._higher_order_ops import scan

    def forward(x):
        total, products = scan(lambda kept, row: (kept + row, kept * row), torch.zeros(2), x)
        return total, products, map_rows(lambda row, factor: row * factor, x, total)

    program = export(forward, *images(3, 2))
    assert_runs_as(program.module(), irimport.convert(saved(program)), images(3, 2))


def test_check_rule_compares_with_pytorch():
    x = np.float32([[1, -2], [3, 4]])
    check_rule("aten::add.Tensor", [x, x], {"alpha": 2}, format="pt2")
    check_rule("aten::cat", [x, x], {"dim": 1}, format="pt2")
    check_rule("aten::sum.dim_IntList", [x], {"dim": [0], "dtype": torch.float64}, format="pt2")
    rules = RuleSet("pt2")
    rules.map("aten::relu", to=ops.absolute, override=True)
    with pytest.raises(AssertionError, match="differ"):
        check_rule("aten::relu", [x], rules=rules)


def test_a_module_or_a_checkpoint_is_told_what_to_call(tmp_path):
    module = nn.Linear(2, 2)
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    for source in (module, module.state_dict(), tmp_path / "weights.pt"):
        with pytest.raises(FileError, match=r"torch\.export\.export\(module"):
            irimport.convert(source)


def test_written_onnx_transposes_only_a_tied_weight():
    def forward(self, ids):
        return self.head(self.fc(self.embed(ids)))

    layers = {"embed": nn.Embedding(9, 4), "fc": nn.Linear(4, 4), "head": nn.Linear(4, 9)}
    module, ids = module_of(forward, **layers), torch.tensor([[1, 5, 8]])
    module.head.weight = module.embed.weight
    written = irimport.load(irimport.to_onnx(irimport.convert(export(module, ids))))
    assert [node.op_type for node in written.graph.nodes].count("Transpose") == 1
    assert {"embed.weight", "fc.weight_transposed"} <= written.graph.values.keys()
    assert_runs_as(module, written, [ids])


@pytest.mark.parametrize("target", ["torch", "torch.nn"])
def test_gradients_stop_where_the_original_stops_them(target, tmp_path):
    def forward(self, x):
        hidden = self.first(x)
        with torch.no_grad():
            peak = self.teacher(hidden).abs().amax(-1, keepdim=True)
        rounded = hidden + (hidden.round() - hidden).detach()
        return self.second(rounded) / peak + (x * x).detach()

    torch.manual_seed(0)
    layers = {name: torch.nn.Linear(3, 3) for name in ("first", "teacher", "second")}
    module, x = module_of(forward, **layers), torch.randn(4, 3)
    irimport.save(irimport.convert(export(module, x)), tmp_path / "m.irm")

    def gradients(each):
        each(given := x.clone().requires_grad_()).sum().backward()
        return {"x": given.grad} | {key: weight.grad for key, weight in each.named_parameters()}

    expected = gradients(module)
    assert expected["teacher.weight"] is None
    torch.testing.assert_close(gradients(irimport.build(tmp_path / "m.irm", target)), expected)


def test_a_stop_that_no_gradient_reaches_leaves_no_node():
    def forward(self, x, positions):
        with torch.no_grad():
            table = (positions * self.frequencies).cos()
        return x.detach() * table

    module = module_of(forward, frequencies=torch.rand(3))
    program = export(module, torch.rand(3), torch.arange(3))
    for target, count in ((None, 1), ("numpy", 0)):
        nodes = irimport.convert(program, target).graph.nodes
        assert [node.op for node in nodes].count(irimport.ops.stop_gradient) == count
