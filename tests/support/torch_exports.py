"""The blocks of `torch_blocks`, exported once into the cache by either of PyTorch's exporters."""

import warnings

from tests.support.corpus import cached, unavailable


def exported(block, style, exporter, opset):
    """The path of the model. Its input is `x`, with a dimension `batch`, and `length` if it can."""

    def export(folder):
        try:
            import onnxscript  # noqa: F401
            import torch

            from tests.support import torch_blocks

            torch.manual_seed(0)
            module, x = getattr(torch_blocks, block)(style)
        except (ImportError, OSError) as error:
            unavailable(f"{block} cannot be exported: {error}")
        axes = {0: "batch"} if block == "whisper" else {0: "batch", 1: "length"}
        options = (
            {"dynamo": True, "dynamic_shapes": [axes], "external_data": False, "verbose": False}
            if exporter == "dynamo"
            else {"dynamo": False, "dynamic_axes": {"x": axes}}
        )
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            path = folder / "model.onnx"
            torch.onnx.export(
                module.eval(), (x,), path, input_names=["x"], opset_version=opset, **options
            )

    return cached(f"{block}-{style}-{exporter}-{opset}", export) / "model.onnx"
