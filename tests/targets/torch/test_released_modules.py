"""A module that a release has saved with `torch.save` loads for ever. Never rewrite the files."""

import importlib
import io
import pickletools
import zipfile
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

PICKLED_NAMES = {
    "irimport.ir.dtypes": "DType",
    "irimport.ir.polynomial": "Atom Expr",
    "irimport.ir.types": "MapType OptionalType SequenceType TensorType",
    "irimport.ops.core.graph": "Value",
    "irimport.targets.torch.control": "If While",
    "irimport.targets.torch.emitting": "size_in",
    "irimport.targets.torch.kernels.containers": "container_op",
    "irimport.targets.torch.kernels.random": "Seeded",
    "irimport.targets.torch.module": "Block ImportedModule _FlatNode _Reference",
    "irimport.targets.torch.target": "TORCH",
}


@pytest.mark.parametrize("module", PICKLED_NAMES)
def test_every_name_that_a_saved_module_may_hold_is_there(module):
    assert set(PICKLED_NAMES[module].split()) <= set(vars(importlib.import_module(module)))


def test_a_module_of_the_first_release():
    """A dense layer, then relu or neg by a flag, then a loop that adds the input."""
    module = torch.load(Path(__file__).with_name("released_module.pt"), weights_only=False)
    x, count = torch.tensor([[1.0, -2.0]]), torch.tensor(3)
    assert module(x, torch.tensor(True), count).tolist() == [[3, -6]]
    assert module(x=x, flag=torch.tensor(False), count=count).tolist() == [[5, 0]]
    assert list(module.state_dict()) == ["fc.weight", "fc.bias"]


@pytest.mark.parametrize("index", [0, 1], ids=["torch", "torch.nn"])
def test_modules_of_the_second_release(index):
    """A bidirectional LSTM, dropout and a dense layer. Saved again, it names only `restore`."""
    stored = torch.load(Path(__file__).with_name("released_modules_2.pt"), weights_only=False)
    torch.save(stored["modules"][index], file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        operations = pickletools.genops(archive.read("archive/data.pkl"))
    names = {name for op, name, _ in operations if op.name == "GLOBAL" and "irimport" in name}
    assert names == {"irimport.targets.torch.pickles restore"}
    file.seek(0)
    for module in (stored["modules"][index], torch.load(file, weights_only=False)):
        torch.testing.assert_close(module(stored["x"]), stored["y"])
