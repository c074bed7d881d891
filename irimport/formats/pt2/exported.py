"""An `ExportedProgram` in memory, read as the file would be that it is saved to."""

from __future__ import annotations

import json
from typing import Any

import torch

from irimport.diagnosis import EXPORT_ADVICE
from irimport.formats.pt2.reader import model_of
from irimport.formats.pt2.signature import Placed
from irimport.formats.pt2.torch_values import array_of
from irimport.ir import IRModel, Tensor
from irimport.ir.errors import FileError
from irimport.ir.quotes import quoted


def adapt(source: object) -> IRModel | None:
    """The model of a program, whose weights are viewed. None for what is not PyTorch's."""
    if isinstance(source, torch.export.ExportedProgram):
        return model_of(_document(source), lambda key: _placed(source, key), "model")
    if isinstance(source, torch.nn.Module):
        what = "TorchScript module" if isinstance(source, torch.jit.ScriptModule) else "module"
        raise FileError(
            f"{type(source).__name__} is a PyTorch {what}, and not an exported program. "
            "Pass torch.export.export(module.eval(), example_inputs)"
        )
    if isinstance(source, dict) and any(map(torch.is_tensor, source.values())):
        raise FileError(f"this is a checkpoint, which has weights but no graph. {EXPORT_ADVICE}")
    return None


def _document(program: Any) -> Any:
    from torch._export.serde import serialize

    serializer = serialize.GraphModuleSerializer(program.graph_signature, program.module_call_graph)
    try:
        module = serialize._dataclass_to_dict(serializer.serialize(program.graph_module))
    except Exception as error:
        cause = str(error.__cause__ or error).strip().splitlines()
        raise FileError(f"PyTorch cannot serialize the program: {cause[0][:300]}") from error
    ranges = serialize.serialize_range_constraints(program.range_constraints)
    document = {
        "graph_module": module,
        "range_constraints": serialize._dataclass_to_dict(ranges),
        "guards_code": getattr(program, "_guards_code", []),
        "torch_version": torch.__version__,
    }
    return json.loads(json.dumps(document, cls=serialize.EnumEncoder))


def _placed(program: Any, key: str) -> Placed:
    tensor = program.state_dict[key] if key in program.state_dict else program.constants[key]
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta:
        raise FileError(
            f"{quoted(key)} is a tensor subclass, or has no data. "
            "Replace it with a plain tensor before exporting"
        )
    place = (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())
    return Tensor(array_of(tensor), key), tensor.untyped_storage().data_ptr(), place
