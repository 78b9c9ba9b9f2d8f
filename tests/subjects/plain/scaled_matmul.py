import numpy as np


class ScaledMatmul:
    """Each block of K is summed, scaled and added in float32.

    Args:
        multiply: The product of one block's elements.
        narrow: Whether the product is stored in the output's dtype before the bias is added.
    """

    def __init__(self, multiply=np.matmul, *, narrow=False):
        self.multiply = multiply
        self.narrow = narrow

    def __call__(self, a, b, a_scale, b_scale, *, block, out_dtype, alpha=1.0, bias=None):
        self.block, self.dtype, self.elements = block, out_dtype, a.dtype.name
        self.M, self.K, self.N = *a.shape, b.shape[1]
        with np.errstate(all="ignore"):  # A device overflows silently.
            rows, columns = self.spread(self.load_scales(a_scale), self.load_scales(b_scale))
            total = self.product(self.load(a), self.load(b), rows, columns)
            return self.finish(total, np.float32(alpha), bias if bias is None else bias.astype(np.float32))

    def load(self, x):
        return x.astype(np.float32, order="C")

    def load_scales(self, x):
        return x.astype(np.float32, order="C")

    def spread(self, a_scale, b_scale):
        """[M, blocks] and [blocks, N]."""
        return a_scale[np.arange(self.M) // self.block[0]], b_scale[:, np.arange(self.N) // self.block[2]]

    def block_sums(self, a, b):
        """[blocks, M, N]."""
        k = min(self.block[1], self.K)
        a, b = (np.pad(x, ((0, 0), (0, -self.K % k))).reshape(len(x), -1, k).swapaxes(0, 1) for x in (a, b.T))
        return self.multiply(a, b.mT)

    def product(self, a, b, rows, columns):
        return np.add.reduce(self.block_sums(a, b) * rows.T[:, :, None] * columns[:, None])

    def finish(self, total, alpha, bias):
        total = total * alpha
        if bias is not None:
            total = (total.astype(self.dtype).astype(np.float32) if self.narrow else total) + bias
        return total.astype(self.dtype)


class Dequantising(ScaledMatmul):
    """The elements are scaled, and then multiplied as float32 matrices."""

    def dequantised(self, x):
        return x

    def product(self, a, b, rows, columns):
        blocks = np.arange(self.K) // self.block[1]
        return self.multiply(self.dequantised(a * rows[:, blocks]), self.dequantised(b * columns[blocks]))
