"""Models that are exported from PyTorch once, into the cache."""

import warnings

from tests.support.corpus import cached, needs, unavailable


def _exported(name, dynamo, make):
    """`make` gives the module, its example inputs by name, its output names and the open axes."""
    torch = needs("torch")
    if dynamo:
        needs("onnxscript")

    def export(folder):
        torch.manual_seed(0)
        module, inputs, outputs, axes = make()
        if dynamo:
            open_ = [dict.fromkeys(axes[key], torch.export.Dim.DYNAMIC) for key in inputs]
            options = {"dynamic_shapes": open_, "verbose": False}
        else:
            options = {"dynamic_axes": axes}
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                folder / "model.onnx",
                dynamo=dynamo,
                input_names=list(inputs),
                output_names=outputs,
                **options,
            )

    return cached(f"{name}-{dynamo}-{torch.__version__}", export) / "model.onnx"


def resnet18(dynamo):
    """ResNet-18 with the published weights of timm/resnet18.a1_in1k, for any batch and size."""

    def make():
        import torch
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        from tests.support.networks import ResNet18

        try:
            weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
        except Exception as error:
            unavailable(f"the weights of ResNet-18 cannot be downloaded: {error}")
        network = ResNet18()
        network.load_state_dict(weights)
        axes = {"image": {0: "batch", 2: "height", 3: "width"}}
        return network, {"image": torch.zeros(2, 3, 224, 224)}, ["logits"], axes

    return _exported("resnet18", dynamo, make)


def resnet50():
    """microsoft/resnet-50, for any batch."""

    def make():
        classifier = needs("transformers").ResNetForImageClassification
        try:
            network = classifier.from_pretrained("microsoft/resnet-50")
        except Exception as error:
            unavailable(f"ResNet-50 cannot be downloaded: {error}")
        return network, {"x": needs("torch").zeros(1, 3, 224, 224)}, ["logits"], {"x": {0: "batch"}}

    return _exported("resnet50", False, make)


def decoder(dynamo):
    """A small untrained decoder that takes and returns its cache of keys and values."""

    def make():
        import torch

        from tests.support.networks import Decoder

        caches = {name: torch.zeros(2, 3, 2, 5, 8) for name in ("keys", "values")}
        axes = {"tokens": {0: "batch", 1: "length"}} | {k: {1: "batch", 3: "past"} for k in caches}
        inputs = {"tokens": torch.zeros(3, 4, dtype=torch.int64), **caches}
        return Decoder(), inputs, ["logits", "next_keys", "next_values"], axes

    return _exported("decoder", dynamo, make)
