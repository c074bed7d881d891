"""Train the sample model, and write digits.onnx and digits_inputs.npz beside this file.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine
Learning Repository), as scikit-learn ships it. Needs torch and scikit-learn.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HELD_OUT = 297


def main() -> None:
    """Train, report the accuracy on the held-out images, and export."""
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    network = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(256, 10),
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=3e-3)
    for _ in range(40):
        for batch in torch.randperm(len(images) - HELD_OUT).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
    right = network(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]
    print(f"{int(right.sum())} of {HELD_OUT} held-out images are right")

    folder = Path(__file__).parent
    torch.onnx.export(
        network.append(nn.Softmax(1)).eval(),
        (images[:1],),
        folder / "digits.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    # One held-out image of each digit, from 0 to 9.
    examples = [images[labels == digit][-1] for digit in range(10)]
    np.savez_compressed(folder / "digits_inputs.npz", image=torch.stack(examples).numpy())


if __name__ == "__main__":
    main()
