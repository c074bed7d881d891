"""The module tree of a core graph, with no framework."""

import subprocess
import sys

import irimport
from irimport import Role, modules, ops
from irimport.modules import Call, Layer, Module, Repeat
from tests.support.models import SAMPLE, with_weights


def stack(weight_of=lambda i: f"blocks.{i}.fc", depth=3):
    """Blocks of a dense layer and a residual sum, with the node names that PyTorch gives."""
    body = "".join(
        f'["/blocks.{i}/fc/Gemm"] p{i} = Gemm <transB = 1> (x{i}, "{weight_of(i)}.weight")\n'
        f'["/blocks.{i}/Add"] x{i + 1} = Add (p{i}, x{i})\n'
        for i in range(depth)
    )
    weights = {f"{weight_of(i)}.weight": (4, 4) for i in range(depth)}
    text = f"g (float[n, 4] x0) => (x{depth}) {{ {body} }}"
    return irimport.convert(with_weights(text, **weights))


def test_the_hierarchy_follows_the_scopes():
    tree = modules.module_tree(stack())
    assert list(tree.lists[("blocks",)]) == [0, 1, 2]
    block, layer = tree["blocks", "1"], tree["blocks", "1", "fc"]
    assert isinstance(block, Module) and block.children == {"fc": layer}
    assert isinstance(layer, Layer) and layer.node.op is ops.linear
    assert tree.paths[layer.weights["weight"]] == [("blocks", "1", "fc", "weight")]
    assert layer.weights["weight"].role is Role.PARAMETER
    call, total = block.forward.steps
    assert isinstance(call, Call) and call.path == layer.path
    assert total.op is ops.add and list(block.forward.outputs) == list(total.outputs)


def test_blocks_that_repeat_are_a_chain_or_a_loop():
    tree = modules.module_tree(stack())
    loops = [step for step in tree[()].forward.steps if isinstance(step, Repeat)]
    assert tree[("blocks",)].is_chain or len(loops) == 1


def test_a_weight_that_several_layers_read_is_one_value():
    tree = modules.module_tree(stack(lambda _: "blocks.0.fc"))
    layers = [each for each in tree[()].walk() if isinstance(each, Layer)]
    assert len({layer.weights["weight"] for layer in layers}) == 1


def test_a_node_that_the_framework_has_no_layer_for_stays_an_op():
    tree = modules.module_tree(stack(), is_layer=lambda node: False)
    assert not any(isinstance(each, Layer) for each in tree[()].walk())
    assert ("blocks", "2", "fc", "weight") in [paths[0] for paths in tree.paths.values()]


def test_a_reserved_name_is_not_given_to_a_module():
    tree = modules.module_tree(stack(), reserved={"fc"})
    assert not any("fc" in path for path in tree.modules)


def test_it_imports_no_framework():
    code = (
        f"import irimport, sys; irimport.modules.module_tree(irimport.convert({str(SAMPLE)!r}));"
        "assert not {'torch', 'jax', 'keras'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
