"""BERT-base from a .pt2 file to ONNX, beside PyTorch's own exporter."""

import time

import numpy as np
import onnx

import irimport
from irimport.formats.onnx.runtime import Session
from tests.benchmarks.measuring import peak_private_megabytes, report, side_by_side
from tests.support.corpus import needs


def pt2_to_onnx(folder):
    """PyTorch gets the program in memory, and its imports are not timed. We start from the file."""
    torch, transformers = needs("torch"), needs("transformers")
    needs("onnxscript")
    module = transformers.BertModel(transformers.BertConfig(return_dict=False)).eval()
    inputs = {
        "input_ids": torch.randint(30000, (2, 16)),
        "attention_mask": torch.ones(2, 16).long(),
    }
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence", max=512)}
    program = torch.export.export(module, (), inputs, dynamic_shapes=dict.fromkeys(inputs, axes))
    source, ours, theirs = folder / "bert.pt2", folder / "ours.onnx", folder / "theirs.onnx"
    torch.export.save(program, source)
    rivals = {
        "irimport": lambda: irimport.save(irimport.convert(source), ours),
        "torch.onnx.export": lambda: torch.onnx.export(program, f=theirs, verbose=False),
    }
    report("BERT-base from .pt2 to ONNX", side_by_side(rivals, 3))
    for name, rival in rivals.items():
        start = time.process_time()
        rival()
        print(f"  CPU time of {name}: {time.process_time() - start:.2f} s")
    print(f"  private memory: {peak_private_megabytes('convert', source, '-o', ours):.0f} MB")
    counts = [len(onnx.load(path, load_external_data=False).graph.node) for path in (ours, theirs)]
    print(f"  nodes: irimport {counts[0]}, torch.onnx.export {counts[1]}")
    other = {
        "input_ids": torch.randint(30000, (3, 9)),
        "attention_mask": torch.ones(3, 9).tril(4).long(),
    }
    actual = Session(irimport.load(ours), optimized=True)({k: x.numpy() for k, x in other.items()})
    error = np.abs(actual[0] - module(**other)[0].numpy(force=True)).max()
    print(f"  largest error at another size: {error:.2g}")


PARTS = (pt2_to_onnx,)
