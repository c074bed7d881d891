"""`simplify` beside onnxsim, onnxslim and onnxscript's optimizer."""

import functools

import onnx
import onnxruntime
import onnxscript.optimizer
import onnxsim
import onnxslim

import irimport
from irimport.api.simplify import operator_counts
from tests.benchmarks import synthetic
from tests.benchmarks.measuring import peak_private_megabytes, report, side_by_side
from tests.support.corpus import CORPUS, corpus_inputs, corpus_model
from tests.support.exports import decoder, resnet18
from tests.support.torch_exports import exported
from tests.support.zoo import NAMES, zoo_model

PEERS = {
    "onnxsim": lambda proto: onnxsim.simplify(proto)[0],
    "onnxslim": onnxslim.slim,
    "onnxscript": onnxscript.optimizer.optimize,
}


def tools(source, result):
    """For each tool, a function that reads `source`, simplifies it and writes `result`."""

    def peer(simplify):
        onnx.save(simplify(onnx.load(source)), result)

    ours = {"irimport": lambda: irimport.save(irimport.simplify(source), result)}
    return ours | {name: functools.partial(peer, simplify) for name, simplify in PEERS.items()}


def models():
    for name in CORPUS:
        yield name, corpus_model(name)
    for name in (*NAMES, "vae.dynamo"):
        yield name, zoo_model(name)
    for exporter in ("script", "dynamo"):
        yield f"resnet18 {exporter}", resnet18(exporter == "dynamo")
        yield f"decoder {exporter}", decoder(exporter == "dynamo")
    older = [("script", 14), ("dynamo", 18)]
    for block, styles, exports in [
        ("gpt", ["eager", "sdpa", "padded"], [*older, ("script", 20), ("dynamo", 23)]),
        ("gpt2", ["eager", "sdpa"], older[1:]),
        ("llama", ["eager", "sdpa"], older[1:]),
        ("whisper", ["eager", "sdpa"], older),
    ]:
        for style in styles:
            for exporter, opset in exports:
                yield f"{block} {style} {exporter} {opset}", exported(block, style, exporter, opset)


def simplified_nodes(folder):
    def count(path):
        return operator_counts(irimport.load(path)).total()

    result, ours, best = folder / "result.onnx", 0, 0
    print(f"| Model | Source | irimport | {' | '.join(PEERS)} |")
    for name, path in models():
        row = []
        for tool, simplify in tools(path, result).items():
            try:
                simplify()
                row.append(count(result))
            except Exception as error:  # A peer's failure leaves the source.
                assert tool != "irimport"
                print(f"{tool} fails on {name}: {str(error)[:80]}")
                row.append(count(path))
        ours, best = ours + row[0], best + min(row[1:])
        print(f"| {name} | {' | '.join(f'{n:,}' for n in [count(path), *row])} |", flush=True)
    print(f"{ours:,} nodes against {best:,} for the best peer on each: {1 - ours / best:.0%} fewer")


def simplifying_time(folder):
    """onnxslim and onnxscript take so long on Piper that one round is enough."""
    for name in ("minilm", "piper"):
        rivals = tools(corpus_model(name), folder / "result.onnx")
        slow = {key: rivals.pop(key) for key in ("onnxslim", "onnxscript") if name == "piper"}
        report(f"Simplify {name}", side_by_side(rivals, 5) | side_by_side(slow, 1))


def simplified_speed(folder):
    """The threads of a session rest after each run, so the rivals can take turns at every call."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    bare = [(name, False) for name in ("minilm", "minilm_quantized")]
    for name, value_info in [*((name, True) for name in CORPUS), *bare]:
        paths = {"irimport": folder / f"{name}.onnx", "the source": corpus_model(name)}
        result = irimport.simplify(corpus_model(name), value_info=value_info)
        irimport.save(result, paths["irimport"])
        feeds = corpus_inputs(name)[-1]
        sessions = {key: onnxruntime.InferenceSession(path, options) for key, path in paths.items()}
        rivals = {key: functools.partial(each.run, None, feeds) for key, each in sessions.items()}
        rounds = 9 if name == "kokoro" else 300
        title = f"Run {name} in onnxruntime{'' if value_info else ', without value_info'}"
        report(title, side_by_side(rivals, rounds, collect=False))


def simplifying_memory(folder):
    synthetic.write_inline(folder / "big.onnx", 2**30)
    peak = peak_private_megabytes("simplify", folder / "big.onnx", "-o", folder / "result.onnx")
    print(f"Simplify 1 GB: {peak:.0f} MB of private memory")


PARTS = (simplified_nodes, simplifying_time, simplified_speed, simplifying_memory)
