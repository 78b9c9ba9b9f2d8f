import numpy as np

from .kernel import Kernel


class Polar(Kernel):
    """The iteration on the wide orientation, where the Gram matrix is the smaller."""

    def __call__(self, x, *, coefficients, norm_scale, eps):
        steps = [tuple(map(float, triple)) for triple in coefficients]
        return self.run(x, coefficients=steps, norm_scale=float(norm_scale), eps=float(eps))

    def compute(self, x, *, coefficients, norm_scale, eps):
        x = self.activation(self.normalise(x, norm_scale, eps))
        if self.transposes(*x.shape[-2:]):
            return self.transpose_back(self.iterate(x.mT, coefficients))
        return self.iterate(x, coefficients)

    def normalise(self, x, norm_scale, eps):
        return x / (norm_scale * np.sqrt(self.squares(x)) + eps)

    def squares(self, x):
        return (x * x).sum((-2, -1), keepdims=True)

    def transposes(self, rows, columns):
        return rows > columns

    def transpose_back(self, x):
        return x.mT

    def iterate(self, x, coefficients):
        for a, b, c in coefficients:
            x = self.activation(self.step(x, a, b, c))
        return x

    def gram(self, x):
        return self.activation(self.product(x, x.mT))

    def step(self, x, a, b, c):
        gram = self.gram(x)
        return a * x + self.product(b * gram + c * self.product(gram, gram), x)
