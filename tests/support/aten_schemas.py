"""Write the table of PyTorch's operator schemas: `python -m tests.support.aten_schemas`."""

import importlib
import re

import torch

from irimport.formats.pt2.schemas import TABLE

_NOT_FOR_INFERENCE = re.compile(
    r"backward|sparse|nested|cudnn|miopen|mkldnn|mps|fbgemm|nnpack|thnn|slow_conv|cufft|jagged"
    r"|::_(foreach|amp|fused|test|cast|cslt|validate|wrapped|triton|debug|propagate|spdiags)"
)
_NOT_SERIALIZED = re.compile(r"\b(Storage|Stream|QScheme|Any|complex)\b[^(]|\[\]\[\]|str\[|Dict\(")


def core_aten():
    """The names of the overloads that are tagged as Core ATen."""
    return [name for name, op in _operators().items() if torch.Tag.core in op.tags]


def _operators():
    for module in ("torch._refs", "torch.ao.quantization.fx._decomposed"):
        importlib.import_module(module)
    found = {}
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        domain, base, overload = re.fullmatch(r"(\w+)::(\w+)\.?(\w*)", name).groups()
        if domain in ("aten", "prims", "quantized_decomposed"):
            found[name] = getattr(getattr(getattr(torch.ops, domain), base), overload or "default")
    return found


def _is_listed(name, op):
    """In-place and `out=` overloads are read as their functional ones, and need no schema."""
    written = [
        each for each in op._schema.arguments if each.alias_info and each.alias_info.is_write
    ]
    if name != "prims::as_strided" and any(
        each.kwarg_only or each.name == op._schema.arguments[0].name for each in written
    ):
        return False
    is_left_out = _NOT_FOR_INFERENCE.search(name) or _NOT_SERIALIZED.search(str(op._schema))
    return torch.Tag.core in op.tags or not is_left_out


def table():
    return [str(op._schema) for name, op in _operators().items() if _is_listed(name, op)]


if __name__ == "__main__":
    header = f"# The schemas of PyTorch {torch.__version__}, from tests/support/aten_schemas.py."
    TABLE.write_text("\n".join([header, *table(), ""]))
