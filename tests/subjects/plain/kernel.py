import numpy as np

from ..formats import rounded


class Kernel:
    """Load the inputs into the working type, compute, and store the result in the type of the first input.

    Args:
        multiply: The matrix product.
        narrow: Whether product operands and stored activations are rounded to the input type.
        working: The type of everything else.
    """

    def __init__(self, multiply=np.matmul, *, narrow=False, working=np.float32):
        self.multiply = multiply
        self.narrow = narrow
        self.working = working

    def run(self, *arrays, **options):
        self.dtype = arrays[0].dtype
        options = options | self.replaced_options(**options)
        with np.errstate(all="ignore"):  # A device overflows silently.
            options = {name: self.load(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}
            return self.finish(self.compute(*map(self.load, arrays), **options))

    def replaced_options(self, **options):
        return {}

    def load(self, x):
        return x.copy() if x.dtype.kind in "bi" else x.astype(self.working, order="C")

    def compute(self, *arrays, **options):
        raise NotImplementedError

    def activation(self, x):
        return rounded(x, self.dtype) if self.narrow else x

    def product(self, a, b):
        return self.multiply(self.activation(a), self.activation(b))

    def finish(self, result):
        return self.store(result)

    def store(self, out):
        return out.astype(self.dtype, order="C")


class GroupedHeads(Kernel):
    def key_heads(self, heads, groups):
        """The key head that each of `heads` heads reads."""
        return np.arange(heads) // (heads // groups)
