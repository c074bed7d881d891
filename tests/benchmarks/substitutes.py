"""The torch target's stand-ins against the plain calls: `python -m tests.benchmarks.substitutes`.

Each figure is the plain call's time over the stand-in's. The limits on sizes are lifted, so that
the losses outside them show too.
"""

import functools
from unittest import mock

import torch
from torch import nn

from irimport.targets.torch import substitutes
from tests.benchmarks.measuring import side_by_side

CACHED_WEIGHTS = 10_000_000
"""As in a model, a turn goes through more weights than the caches hold."""


def gain(plain, stand_in):
    def repeated(calls):
        return lambda: [call() for call in calls]

    times = side_by_side({"plain": repeated(plain), "ours": repeated(stand_in)}, 5, burst=2)
    return f"{times['plain'] / times['ours']:.1f}"


def product_gain(rows, depth, width, is_transposed):
    shape = (width, depth) if is_transposed else (depth, width)
    weights = [nn.Parameter(torch.randn(shape)) for _ in range(CACHED_WEIGHTS // depth // width)]
    x, bias, linear = torch.randn(rows, depth), torch.randn(width), nn.functional.linear
    products = [substitutes.Product(is_transposed=is_transposed) for _ in weights]
    return gain(
        [functools.partial(linear, x, w if is_transposed else w.t(), bias) for w in weights],
        [functools.partial(p.linear, x, w, bias) for p, w in zip(products, weights, strict=True)],
    )


def pooling_gain(shape):
    x, pools = torch.randn(shape), (torch.max_pool2d, substitutes.max_pool2d)
    return gain(*([functools.partial(pool, x, 3, 2, 1)] * 10 for pool in pools))


@torch.no_grad()
@mock.patch.multiple(
    substitutes, _FEW_ROWS=range(1000), _LEAST_WEIGHTS=0, _LEAST_CHANNELS=0, _LEAST_POOLED=0
)
def main():
    for is_transposed in (False, True):
        for size in [(128, 256), (384, 384), (384, 1536), (1536, 384), (768, 3072)]:
            gains = [f"{n}: {product_gain(n, *size, is_transposed)}" for n in (1, 4, 16, 64, 256)]
            print(size, "transposed," * is_transposed, "by rows:", ", ".join(gains), flush=True)
    for shape in [(1, 3, 224, 224), (1, 16, 8, 8), (1, 16, 64, 64), (1, 64, 112, 112)]:
        print(f"max_pool2d of {shape}: {pooling_gain(shape)}")


if __name__ == "__main__":
    main()
