"""The figures that do not depend on the machine: cases that pass, and nodes that remain."""

import collections

import irimport
from irimport.testing import conformance, node_cases
from tests.conformance.test_written_cases import at, failures, runs_right
from tests.real_models.test_optimized import rewritten
from tests.real_models.test_passes import BOTH, NETWORKS
from tests.support import genai
from tests.support.cases import TRICKY_CASES, read_case
from tests.support.corpus import corpus_model
from tests.support.models import oracle
from tests.support.quantizing import quantized_resnet18


def node_cases_passed(folder):
    for target in ("numpy", "primitives", "torch", "torch.nn", "jax"):
        counts = collections.Counter(each.status for each in conformance(target).outcomes)
        print(f"{target}: {dict(counts)}", flush=True)


def cases_written(folder):
    cases = [*node_cases(), *map(read_case, TRICKY_CASES)]
    cases = [case for case in cases if runs_right(case, oracle)]
    for opset in (None, 11, 12, 13, 23):
        failed = failures(cases, at(opset))
        print(f"opset {opset}: {len(cases) - len(failed)} of {len(cases)}; not {[*failed]}")


def core_nodes(folder):
    models = [(name, corpus_model(name), []) for name in ("minilm", "magika", "minilm_quantized")]
    models += [("minilm with MatMulNBits", rewritten("four_bits"), [])]
    models += [(f"smollm2 {p}", genai.built("smollm2", p), []) for p in ("fp32", "int4", "fp16")]
    models += [(name, path(), BOTH) for name, path in NETWORKS.items()]
    for form in ("QDQ", "QOperator"):
        models.append((f"resnet18 {form}", quantized_resnet18(form), ["quantized", *BOTH]))
    for name, path, passes in models:
        before, after = irimport.load(path).graph, irimport.convert(path, passes=passes).graph
        counts = collections.Counter(node.op_type for node in after.walk())
        print(f"{name} {passes}: {len(before.nodes)} nodes to {counts.total()}: {dict(counts)}")


PARTS = (node_cases_passed, cases_written, core_nodes)
