import numpy as np

from ..plain.kda import ChunkedKda, Kda
from .delta_rule import ByInverse
from .subject import subjects_of


class BaseTwo(ChunkedKda, ByInverse):
    """Keep the running sums of the gates in base two, and apply the inverse as a product, as FLA does."""

    def cumulative(self, g):
        return super().cumulative(g) * np.float32(np.log2(np.e))

    def decay(self, g):
        return np.exp2(g)


subject = subjects_of("kda")
SUBJECTS = [
    subject("recurrent", Kda()),
    subject("chunked-64-exp2-inverse-narrow", BaseTwo(chunk=64, narrow=True)),
]
