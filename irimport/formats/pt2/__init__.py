"""PyTorch's exported programs: the .pt2 files of `torch.export.save`."""
