import numpy as np

from .. import products
from ..plain.delta_rule import ChunkedDeltaRule, DeltaRule
from .subject import FLOAT32, HALVES, subjects_of


class ReadsOldState(DeltaRule):
    """Take both reads from the state as it was before the token, and correct them afterwards."""

    def step(self, q, k, v, decay, beta, state):
        update = beta * v - (beta * decay) * self.product(k, state)
        out = decay * self.product(q, state) + self.product(q, k.mT) * update
        return out, decay * state + k.mT * update


class ByInverse(ChunkedDeltaRule):
    """Invert I + A and apply the inverse as a matrix product, as FLA does."""

    def solve(self, coupling, rhs):
        identity = np.broadcast_to(np.eye(coupling.shape[-1], dtype=coupling.dtype), coupling.shape)
        return self.product(super().solve(coupling, identity), rhs)


class ByTriangularSolve(ChunkedDeltaRule):
    def solve(self, coupling, rhs):
        import torch

        coupling, rhs = torch.from_numpy(coupling), torch.from_numpy(rhs)
        return torch.linalg.solve_triangular(coupling, rhs, upper=False, unitriangular=True).numpy()


subject = subjects_of("delta_rule")
SUBJECTS = [
    subject("recurrent", DeltaRule()),
    subject("recurrent-old-state", ReadsOldState()),
    subject("recurrent-narrow", DeltaRule(narrow=True), dtypes=HALVES),
    subject("chunked-16-substitution", ChunkedDeltaRule(chunk=16)),
    subject("chunked-32-substitution-narrow", ChunkedDeltaRule(chunk=32, narrow=True)),
    subject("chunked-64-inverse-narrow", ByInverse(chunk=64, narrow=True)),
    subject("chunked-64-triangular-solve", ByTriangularSolve(chunk=64)),
    subject("chunked-128-inverse", ByInverse(chunk=128)),
    subject("chunked-float64", ChunkedDeltaRule(chunk=32, working=np.float64)),
    subject("tf32", ByInverse(products.tf32), dtypes=FLOAT32, precision=("tf32",)),
]
