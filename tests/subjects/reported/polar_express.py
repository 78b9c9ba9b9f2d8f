import numpy as np

from goldref.reference.schedules import CLASSIC_MUON

from ..formats import as_f16
from ..plain.polar_express import Polar
from .entry import reporter

ENTRIES = []
reported = reporter("polar_express", ENTRIES)
OPTIONS = {"coefficients": (CLASSIC_MUON,) * 5, "norm_scale": 1.0, "eps": 1e-7}


@reported(
    "HomebrewML/HeavyBall#96",
    "float32",
    "shape interface state",
    "batch N",
    lambda draw: ((draw(6, 8, 6),), OPTIONS),
)
class NormsLoseTheirAxes(Polar):
    """A batch's norms broadcast along the columns: wrong if the sizes agree, and an exception if they do not."""

    def squares(self, x):
        return super().squares(x)[..., 0, 0]


@reported("pytorch/pytorch#194664", "bfloat16", "side-effect", "x", lambda draw: ((draw(8, 5),), OPTIONS))
class NormalisesTheInputInPlace(Polar):
    """The cast to bfloat16 copies nothing if the input already has that type, and the division is in place."""

    def run(self, x, **options):
        self.given = x
        return super().run(x, **options)

    def normalise(self, x, norm_scale, eps):
        x = super().normalise(x, norm_scale, eps)
        if self.dtype.name == "bfloat16" and self.given.flags.writeable:
            self.given[...] = x
        return x


@reported(
    "openvpi/DiffSinger#301", "float16", "range", "squares x", lambda draw: ((draw(16, 32, scale=8000),), OPTIONS)
)
class NormInHalf(Polar):
    """Normalising in float16 overflows or underflows. No detail is given; here the norm and divisor are float16."""

    def normalise(self, x, norm_scale, eps):
        if self.dtype != np.float16:
            return super().normalise(x, norm_scale, eps)
        return x / as_f16(norm_scale * as_f16(np.sqrt(self.squares(x))) + eps)


@reported(
    "NVIDIA-NeMo/Emerging-Optimizers#229",
    "float32",
    "range convention ignored-option",
    "x eps",
    lambda draw: ((draw(8, 8, scale=1e-10),), OPTIONS | {"eps": 1e-30}),
)
class DivisorHasAFloor(Polar):
    """The divisor never falls below 1e-7, so a smaller matrix starts too small for the iteration to lift."""

    def normalise(self, x, norm_scale, eps):
        return x / np.maximum(norm_scale * np.sqrt(self.squares(x)) + eps, 1e-7)


@reported("microsoft/dion#121", "bfloat16", "shape state", "batch", lambda draw: ((draw(3, 8, 16),), OPTIONS))
class StackFlattenedToOneMatrix(Polar):
    """Each matrix of a stack becomes one row, so the iteration makes the matrices orthogonal to one another."""

    def compute(self, x, **options):
        if x.ndim == 2 or len(x) < 2:
            return super().compute(x, **options)
        return super().compute(x.reshape(len(x), -1), **options).reshape(x.shape)
