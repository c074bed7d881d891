"""Networks in PyTorch, to be exported."""

import torch
from torch import nn
from torch.nn import functional


class _Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = after // before
        self.conv1, self.bn1 = (
            nn.Conv2d(before, after, 3, stride, 1, bias=False),
            nn.BatchNorm2d(after),
        )
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        projection = [nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after)]
        self.downsample = nn.Sequential(*(projection if stride > 1 else []))

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Sequential):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.relu, self.maxpool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        for index, (before, after) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
            stage = nn.Sequential(_Residual(before, after), _Residual(after, after))
            self.add_module(f"layer{index}", stage)
        self.avgpool, self.flatten, self.fc = (
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(512, 1000),
        )


class _Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)
        self.mlp = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, x, keys, values, visible):
        batch, length, _ = x.shape
        heads = self.qkv(self.norm(x)).view(batch, length, 6, 8).transpose(1, 2)
        query, key, value = heads.split(2, dim=1)
        keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        mixed = functional.scaled_dot_product_attention(query, keys, values, visible)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, 16))
        return x + self.mlp(x), keys, values


class Decoder(nn.Module):
    """Two layers of two heads. A cache is [layer, batch, head, past, 8]."""

    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(50, 16), nn.Embedding(64, 16)
        self.layers, self.head = nn.ModuleList([_Layer(), _Layer()]), nn.Linear(16, 50)

    def forward(self, tokens, keys, values):
        past, length = keys.shape[3], tokens.shape[1]
        positions = torch.arange(past, past + length)
        visible = torch.arange(past + length) <= positions[:, None]
        x, new_keys, new_values = self.tokens(tokens) + self.positions(positions), [], []
        for index, layer in enumerate(self.layers):
            x, layer_keys, layer_values = layer(x, keys[index], values[index], visible)
            new_keys.append(layer_keys)
            new_values.append(layer_values)
        return self.head(x), torch.stack(new_keys), torch.stack(new_values)
