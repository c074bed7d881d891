"""A model as one `torch.fx.GraphModule`."""
