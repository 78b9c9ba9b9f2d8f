"""Matrix products as GPU libraries schedule them, on the tensor cores' own sums."""

from itertools import pairwise, product

import numpy as np

from ..formats import rounded
from ..plain.matmul import Matmul
from ..products import on_gpu

#: The depth of one iteration of the main loop.
STEP = 32


class Gemm(Matmul):
    """One accumulator for the whole inner dimension."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def product(self, a, b):
        return on_gpu(self.gpu, self.dtype)(a, b)


class StreamK(Gemm):
    """The iterations of all tiles are dealt evenly to the SMs. Those that share a tile add their parts in float32."""

    tile, workers = 128, 13

    def product(self, a, b):
        out = np.zeros((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), np.float32)
        tiles = list(product(*([slice(x, x + self.tile) for x in range(0, n, self.tile)] for n in out.shape[-2:])))
        steps = -(-a.shape[-1] // STEP)
        total = len(tiles) * steps
        cuts = {total * worker // self.workers for worker in range(self.workers)} | {*range(0, total + 1, steps)}
        for first, end in pairwise(sorted(cuts)):
            index, step = divmod(first, steps)
            (rows, columns), inner = tiles[index], slice(step * STEP, (step + end - first) * STEP)
            out[..., rows, columns] += super().product(a[..., rows, inner], b[..., inner, columns])
        return out


class ReducedSplitK(Gemm):
    """Each slice is stored in the input type: added into the output `in_place`, or else left in a workspace."""

    def __init__(self, gpu, *, splits, in_place):
        super().__init__(gpu)
        self.splits, self.in_place = splits, in_place

    def product(self, a, b):
        depth, total = a.shape[-1], 0
        length = -(-depth // (self.splits * STEP)) * STEP
        for start in range(0, depth, length):
            part = super().product(a[..., start : start + length], b[..., start : start + length, :])
            total = rounded(total + part, self.dtype) if self.in_place else total + rounded(part, self.dtype)
        return total
