"""Reading and converting large files and large graphs."""

import compileall
import functools
import os
import shutil
import subprocess
import sys

import onnx
import onnx_ir

import irimport
import irimport_mappings
from tests.benchmarks import synthetic
from tests.benchmarks.measuring import peak_private_megabytes, report, side_by_side

GIGABYTE = 2**30


def large_files(folder):
    source, copy, converted = folder / "big.onnx", folder / "copy", folder / "big.irm"
    synthetic.write_inline(source, GIGABYTE)
    os.sync()
    opening = {
        "irimport": lambda: [node.op_type for node in irimport.load(source).graph.nodes],
        "onnx.load": lambda: [node.op_type for node in onnx.load(source).graph.node],
        "onnx_ir.load": lambda: [node.op_type for node in onnx_ir.load(source).graph],
    }
    report("Open 1 GB and list its nodes", side_by_side(opening, 3))

    def flushed_copy():
        shutil.copyfile(source, copy)
        with copy.open("rb+") as file:
            os.fsync(file.fileno())

    writing = {
        "irimport": lambda: irimport.save(irimport.convert(source), converted),
        "flushed copy": flushed_copy,
    }
    report("Convert 1 GB to .irm", side_by_side(writing, 5))
    print(f"  private memory: {peak_private_megabytes('convert', source):.0f} MB", flush=True)
    folding = peak_private_megabytes("convert", source, "--pass", "fold_weights")
    print(f"  with fold_weights: {folding:.0f} MB", flush=True)
    copy.unlink()
    synthetic.write_external(source, 5 * GIGABYTE)
    print(f"  for 5 GB of external data: {peak_private_megabytes('convert', source):.0f} MB")


def large_graphs(folder):
    """Each rival is a process of its own, so that its imports count too."""

    def python(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return functools.partial(subprocess.run, command, check=True, capture_output=True)

    for package in (irimport, irimport_mappings):  # As pip does when it installs them.
        compileall.compile_dir(package.__path__[0], quiet=1)
    source = folder / "chain.onnx"
    rivals = {
        "irimport": python("-m", "irimport", "convert", source, "-o", folder / "chain.irm"),
        "onnx_ir.load": python("-c", "import onnx_ir, sys; onnx_ir.load(sys.argv[1])", source),
    }
    for name, steps in synthetic.CHAINS.items():
        synthetic.write_chain(source, 100_000, steps)
        report(f"Convert 100,000 nodes, {name}", side_by_side(rivals, 11))


PARTS = (large_files, large_graphs)
