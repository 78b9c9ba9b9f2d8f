from .kernel import Kernel


class Matmul(Kernel):
    def __call__(self, a, b):
        return self.run(a, b)

    def compute(self, a, b):
        return self.product(a, b)
