"""PyTorch's own test database, with each sample exported once into the cache."""

import contextlib
import importlib
import io
import logging
import pickle
import warnings

import irimport
from irimport.testing.comparison import mismatch
from tests.support.corpus import cached, needs
from tests.support.pt2 import arrays, export, saved

TOLERANCES = {"float16": 1e-2, "bfloat16": 5e-2, "float64": 1e-7}
UNINITIALIZED = (
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
)


def operators():
    """Each entry of the database, by name."""
    database = importlib.import_module("torch.testing._internal.common_methods_invocations")
    return {entry.full_name: entry for entry in database.op_db}


def samples_of(entry, dtype):
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    dtype = getattr(torch, dtype)
    return list(entry.sample_inputs("cpu", dtype)) if entry.supports_dtype(dtype, "cpu") else []


def module_of(entry, sample):
    """A module that calls the operator as the sample does, and the sample's tensors."""
    torch = importlib.import_module("torch")
    trees = torch.utils._pytree
    leaves, spec = trees.tree_flatten((sample.input, sample.args, sample.kwargs))

    class Call(torch.nn.Module):
        def forward(self, *tensors):
            given = iter(tensors)
            filled = [next(given) if torch.is_tensor(leaf) else leaf for leaf in leaves]
            first, args, kwargs = trees.tree_unflatten(filled, spec)
            return tuple(trees.tree_leaves(entry.op(first, *args, **kwargs)))

    return Call(), tuple(leaf.detach().clone() for leaf in leaves if torch.is_tensor(leaf))


def exported(module, tensors, form):
    """The archive, the inputs, and the results of two runs, which differ if they are random."""
    program = export(module, *tensors, open_axes=range(8 * (form == "open")))
    program = program.run_decompositions() if form == "decomposed" else program

    def results():
        return arrays(program.module()(*(tensor.clone() for tensor in tensors)))

    return saved(program), arrays(tensors), results(), results()


def cases(dtype, position, form="plain"):
    """What `exported` gives for the "first", "middle" or "last" sample of each operator.

    The form of the program is "plain", "decomposed" into Core ATen, or with all sizes "open".
    """
    torch = needs("torch")
    needs("expecttest")

    def make(folder):
        found = {}
        logging.disable(logging.CRITICAL)
        for name, entry in operators().items():
            with contextlib.suppress(Exception), contextlib.redirect_stderr(io.StringIO()):
                samples = samples_of(entry, dtype)
                index = {"first": 0, "middle": len(samples) // 2, "last": -1}[position]
                found[name] = exported(*module_of(entry, samples[index]), form)
        logging.disable(logging.NOTSET)
        (folder / "cases.pickle").write_bytes(pickle.dumps(found))

    with warnings.catch_warnings(action="ignore"):
        folder = cached(f"op_db-{torch.__version__}-{dtype}-{position}-{form}", make)
    return pickle.loads((folder / "cases.pickle").read_bytes())


def outcome(name, case, dtype):
    """ "right", "random", "refused" or "wrong", and the message for the last two."""
    archive, inputs, expected, again = case
    try:
        model = irimport.convert(archive)
    except irimport.UnsupportedError as error:
        return "refused", str(error)
    try:
        actual = irimport.build(model)(*inputs)
    except irimport.RunError as error:
        return "wrong", str(error)
    actual = list(actual) if isinstance(actual, tuple) else [actual]
    if name.split(".")[0] in UNINITIALIZED or mismatch(again, expected, rtol=0, atol=0):
        types = [[(each.dtype, each.shape) for each in side] for side in (actual, expected)]
        return ("random", "") if types[0] == types[1] else ("wrong", str(types))
    tolerance = TOLERANCES.get(dtype, 1e-4)
    difference = mismatch(actual, expected, rtol=tolerance, atol=tolerance)
    return ("wrong", difference) if difference else ("right", "")
