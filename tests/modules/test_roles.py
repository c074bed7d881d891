"""The report on a model's weights, and the pass that overrides what it tells."""

import runpy

import pytest

import irimport
from irimport import Role
from irimport.modules import module_tree
from irimport.modules.report import report_of
from tests.support.cases import FAULTS, read_case
from tests.support.commands import command
from tests.support.corpus import needs
from tests.support.models import assert_same, with_weights

TIED = FAULTS / "tied_head_untied" / "model.onnx"
CONSTANTS = FAULTS / "constants_trained" / "model.onnx"


def report(source, settings=""):
    return report_of(
        module_tree(irimport.convert(source, passes=[f"roles:{settings}"] * bool(settings)))
    )


def test_the_report():
    assert report(TIED).tied == [["model.embed.weight", "lm_head.weight"]]
    assert str(report(TIED)) == "Tied:\n  model.embed.weight = lm_head.weight"
    assert report(CONSTANTS).constants[0] == "/Constant_output_0"
    assert report(FAULTS / "batchnorm_momentum" / "model.onnx").frozen[0].endswith("running_mean")


def test_many_weights_are_told_as_globs():
    body = "".join(f'x{i + 1} = Mul (x{i}, "blocks.{i}.gain") ' for i in range(12))
    weights = {f"blocks.{i}.gain": (2,) for i in range(12)}
    model = with_weights(f"net (float[2] x0) => (x12) {{ {body} }}", **weights)
    assert (
        str(report(model, "blocks.*=buffer,blocks.3.*=parameter"))
        == "Frozen:\n  blocks.*.gain (11)"
    )


@pytest.mark.parametrize("glob", ["lm_head.*", "model.embed.weight", "*"])
def test_untying_keeps_the_keys_and_the_results(glob):
    untied = report(TIED, f"{glob}=untied")
    assert not untied.tied and untied.roles == report(TIED).roles
    inputs, expected = read_case(TIED.parent).data_sets[0]
    assert_same([irimport.build(TIED, passes=[f"roles:{glob}=untied"])(*inputs)], expected)


def test_tying_equal_weights(tmp_path):
    irimport.save(irimport.convert(TIED, passes=["roles:*=untied"]), path := tmp_path / "m.irm")
    assert not report(path).tied
    assert report(path, "*[de].weight=tied").tied == report(TIED).tied
    with pytest.raises(irimport.InputError, match="the tensors differ"):
        report(path, "*.weight=tied")


def test_a_constant_is_made_a_parameter_by_its_name_in_the_file():
    changed = report(CONSTANTS, "/Constant_output_0=parameter,conv.bias=constant")
    assert "/Constant_output_0" not in changed.constants and "conv.bias" in changed.constants
    assert list(changed.roles.values()) == [Role.PARAMETER] * 2


def test_statistics_never_become_parameters():
    path = FAULTS / "batchnorm_momentum" / "model.onnx"
    assert report(path, "*=parameter").roles == report(path).roles


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("lm_heads.weight=frozen", "did you mean lm_head.weight"),
        ("*=fixed", "choose one of parameter, frozen"),
        ("model.fc.*=untied", "no layer shares its weight"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(irimport.InputError, match=message):
        report(TIED, settings)


def test_generate_prints_the_report_and_freezes(tmp_path):
    needs("torch")
    result = command("generate", TIED, "-o", tmp_path, "--pass", "roles:model.fc.*=frozen")
    assert result.out.splitlines()[1:] == [
        *("Tied:", "  model.embed.weight = lm_head.weight"),
        *("Frozen:", "  model.fc.weight", "  model.fc.bias"),
    ]
    module = runpy.run_path(str(tmp_path / "model.py"))["load"]()
    assert [key for key, p in module.named_parameters() if p.requires_grad] == [
        "model.embed.weight"
    ]
    assert irimport.generate(TIED, tmp_path) == irimport.weight_report(TIED) == report(TIED)


@pytest.mark.parametrize("target", ["torch.nn", "torch"])
def test_a_frozen_weight_stays_so_in_an_irm(target, tmp_path):
    needs("torch")
    irimport.save(irimport.convert(TIED, passes=["roles:*fc.weight=frozen"]), tmp_path / "m.irm")
    module = irimport.build(tmp_path / "m.irm", target)
    assert [tuple(p.shape) for p in module.parameters() if not p.requires_grad] == [(8, 8)]
