"""Inputs for scaled_matmul. Each family makes them in whichever scheme its case names.

Elements times scales, and sums of elements times either scale, stay within float32, so any order of work is right.
"""

from typing import NamedTuple

import numpy as np

from goldref.ops.call import Call
from goldref.ops.case import Family
from goldref.ops.draw import Draw
from goldref.reference.block_scaling import SCHEMES, quantise, scale_shape, spread
from goldref.reference.formats import E2M1, E8M0, NARROW_FLOATS, Array, Format, cast, largest_of, widen

PLAIN_SCHEME = "deepseek"
#: NVFP4's quantiser takes a tensor's peak to the largest element times the largest scale, and `alpha` undoes that.
GLOBAL_SCALE = 6 * 448


class Sizes(NamedTuple):
    M: int = 9
    N: int = 20
    K: int = 288

    @property
    def a(self) -> tuple[int, int]:
        return (self.M, self.K)

    @property
    def b(self) -> tuple[int, int]:
        return (self.K, self.N)

    @property
    def work(self) -> int:
        return self.M * self.N * self.K

    @property
    def valid(self) -> bool:
        return True


class _Blocks:
    """The scheme of a draw, at some sizes."""

    def __init__(self, draw: Draw, s: Sizes) -> None:
        self._draw, self._sizes = draw, s
        self.elements, self.scales, (m, k, n) = SCHEMES[draw.options.get("scheme", PLAIN_SCHEME)]
        self.m, self.k, self.n = m or s.M, k or s.K, n or s.N
        self.of_a, self.of_b = scale_shape(s.a, (self.m, self.k)), scale_shape(s.b, (self.k, self.n))
        #: How many binades a scale may move either way.
        self.span = 4 if self.scales == "float8_e4m3fn" else 40

    @property
    def values(self) -> Array:
        """Every finite element, in order."""
        every = widen(np.arange(16 if self.elements == E2M1 else 256, dtype=np.uint8).view(self.elements))
        return np.sort(every[np.isfinite(every)], kind="stable")

    def call(self, a: Array, b: Array, a_scale: Array | float, b_scale: Array | float) -> Call:
        arrays = {"a": cast(a, self.elements), "b": cast(b, self.elements)}
        arrays["a_scale"] = cast(np.broadcast_to(a_scale, self.of_a), self.scales)
        arrays["b_scale"] = cast(np.broadcast_to(b_scale, self.of_b), self.scales)
        return Call(self._draw.dtype, arrays, {"block": (self.m, self.k, self.n), "out_dtype": self._draw.dtype})

    def uneven(self, shape: tuple[int, ...]) -> Array:
        """Near 1, and so unlike their neighbours that even a scale of one bit differs."""
        return self._draw.powers_of_two(*shape, low=-2, high=1) * self._draw.uniform(*shape, low=1, high=2)

    def quantised(self, a: Array, b: Array, a_sizes: Array | float = 1.0, b_sizes: Array | float = 1.0) -> Call:
        """As a quantiser gives them, with blocks of about these sizes. Long sums are made smaller, for float16."""
        shrink = 2.0 ** -(self._sizes.K.bit_length() // 6)
        a, b = (
            x * spread(shrink * sizes * self.uneven(shape), block, x.shape)
            for x, sizes, shape, block in (
                (a, a_sizes, self.of_a, (self.m, self.k)),
                (b, b_sizes, self.of_b, (self.k, self.n)),
            )
        )
        a, a_scale = quantise(a, (self.m, self.k), self.elements, self.scales)
        b, b_scale = quantise(b, (self.k, self.n), self.elements, self.scales)
        return self.call(*map(widen, (a, b, a_scale, b_scale)))

    def normal(self, a_sizes: Array | float = 1.0, b_sizes: Array | float = 1.0) -> Call:
        return self.quantised(self._draw.normal(*self._sizes.a), self._draw.normal(*self._sizes.b), a_sizes, b_sizes)


def normal(draw: Draw, s: Sizes) -> Call:
    return _Blocks(draw, s).normal()


def positive(draw: Draw, s: Sizes) -> Call:
    """Every product has the same sign, so the sum outgrows its terms."""
    return _Blocks(draw, s).quantised(draw.uniform(*s.a), draw.uniform(*s.b))


def opposed_scales(draw: Draw, s: Sizes) -> Call:
    """Neighbours along K are many binades apart. Large blocks of a meet small ones of b, so that all matter alike."""
    blocks = _Blocks(draw, s)
    count = blocks.of_a[1]
    exponents = draw.integers(count, low=blocks.span // 2, high=blocks.span) * (-1) ** np.arange(count)
    sizes = np.ldexp(1.0, exponents * int(draw.signs()))
    return blocks.normal(sizes, 1 / sizes[:, None])


def graded(side: str) -> Family:
    """Each block of one operand has a size of its own, so rows or columns of the output differ widely."""

    def graded_scales(draw: Draw, s: Sizes) -> Call:
        blocks = _Blocks(draw, s)
        span = min(blocks.span, draw.format.max_exponent // 3)
        if side == "a":
            return blocks.normal(a_sizes=draw.powers_of_two(blocks.of_a[0], 1, low=-span, high=span))
        return blocks.normal(b_sizes=draw.powers_of_two(*blocks.of_b, low=-span, high=span))

    return graded_scales


def small_outputs(draw: Draw, s: Sizes) -> Call:
    """The product of two scales is far below what float16 holds, as it is for small activations and weights."""
    blocks = _Blocks(draw, s)
    size = 2.0 ** -min(blocks.span, draw.format.max_exponent // 4)
    return blocks.normal(size, size)


def globally_scaled(draw: Draw, s: Sizes) -> Call:
    """Scales reach e4m3's largest, and the product is beyond float16 until `global_alpha` has multiplied it."""
    blocks, size = _Blocks(draw, s), GLOBAL_SCALE / 8 * 2.0 ** (s.K.bit_length() // 6)
    return blocks.normal(size, size)


def global_alpha(draw: Draw, s: Sizes) -> float:
    return float(np.float32(draw.uniform(low=1, high=2) / GLOBAL_SCALE**2))


def bias(draw: Draw, s: Sizes) -> Array:
    return draw.cast(4 * draw.normal(s.N))


def largest_elements(draw: Draw, s: Sizes) -> Call:
    """Every element is at an end of its format, and no products cancel. Their unscaled sum is as large as can be."""
    blocks = _Blocks(draw, s)
    least, most = blocks.values[[0, -1]]
    a, b = (np.where(draw.signs(*shape) > 0, most, least) for shape in ((s.M, 1), (1, s.N)))
    size = 2.0 ** -(s.K.bit_length() // 3) / most
    scales = (size * blocks.uneven(shape) for shape in (blocks.of_a, blocks.of_b))
    return blocks.call(np.broadcast_to(a, s.a), np.broadcast_to(b, s.b), *scales)


def subnormal_elements(draw: Draw, s: Sizes) -> Call:
    """Both operands hold nothing else. For int8 those are the integers next to zero."""
    blocks = _Blocks(draw, s)
    normal_from = NARROW_FLOATS[blocks.elements].smallest_normal if blocks.elements in NARROW_FLOATS else 2.0
    tiny = blocks.values[np.abs(blocks.values) < normal_from]
    a, b = (tiny[draw.integers(*shape, low=0, high=len(tiny) - 1)] for shape in (s.a, s.b))
    return blocks.call(a, b, *(blocks.uneven(shape) / normal_from for shape in (blocks.of_a, blocks.of_b)))


def _one_in_each_row(draw: Draw, s: Sizes) -> Array:
    return draw.integers(s.M, 1, low=0, high=s.K - 1) == np.arange(s.K)


def extreme_scales(side: str, *, least: bool) -> Family:
    """That operand's scales are the least or the largest of their format, and the other's nearly make up for it.

    float32 scales stay normal numbers.
    """

    def at_the_end(draw: Draw, s: Sizes) -> Call:
        blocks = _Blocks(draw, s)
        own, other = (blocks.of_a, blocks.of_b) if side == "a" else (blocks.of_b, blocks.of_a)
        if blocks.scales == "float8_e4m3fn":
            ends = (2.0**-9 * draw.integers(*own, low=1, high=7), 64.0) if least else (448.0, 2.0**-6)
        else:
            ends = (2.0 ** (-127 if blocks.scales == E8M0 else -125), 2.0**120) if least else (2.0**127, 2.0**-120)
        # One term an output, which stays a normal number whichever scale multiplies it first.
        size = 2.0 if least else 1.0 if blocks.elements == "int8" else 0.5
        a, b = _one_in_each_row(draw, s), draw.signs(*s.b)
        scales = ends[0], ends[1] * draw.powers_of_two(*other, low=0, high=2)
        return blocks.call(a * size, b, *scales) if side == "a" else blocks.call(a, b * size, *scales[::-1])

    return at_the_end


def every_element(side: str) -> Family:
    """Each output is one element of that operand times a scale of up to 14 bits, which float32 holds exactly."""

    def selection(draw: Draw, s: Sizes) -> Call:
        blocks = _Blocks(draw, s)
        shape, of_scales = (s.a, blocks.of_a) if side == "a" else (s.b, blocks.of_b)
        values = np.resize(blocks.values[draw.permutation(len(blocks.values))], shape)
        scales = Format(14).round(blocks.uneven(of_scales) / 8)
        if side == "a":
            return blocks.call(values, np.eye(*s.b), scales, 1.0)
        return blocks.call(np.eye(*s.a), values, 1.0, scales)

    return selection


def small_beside_large(draw: Draw, s: Sizes) -> Call:
    """The first product and the last are large and cancel. float32 holds every partial sum, and 13 bits do not."""
    blocks = _Blocks(draw, s)
    a, b = (draw.integers(*shape, low=3, high=7).astype(float) for shape in (s.a, s.b))
    large = min(largest_of(blocks.elements), 192.0)
    a[:, [0, -1]], b[0], b[-1] = large, large, -large
    return blocks.call(a, b, draw.powers_of_two(blocks.of_a[0], 1, low=-4, high=-2), 0.5)


def cancelling(draw: Draw, s: Sizes) -> Call:
    """The second half of the sum undoes the first, but for one term and the last bits of its scales."""
    blocks, half = _Blocks(draw, s), s.K // 2
    a, b, a_scale, b_scale = map(widen, positive(draw, s).arrays.values())
    a[:, half : 2 * half], b[half + 1 : 2 * half], b[half] = a[:, :half], -b[1:half], 0
    if count := half // blocks.k:
        a_scale[:, count : 2 * count] = a_scale[:, :count] * (1 + draw.uniform(len(a_scale), count) / 512)
        b_scale[count : 2 * count] = b_scale[:count]
    return blocks.call(a, b, a_scale, b_scale)


def zero_blocks(draw: Draw, s: Sizes) -> Call:
    """Some blocks and whole rows are zero, and so are their scales, or the least that e8m0 has."""
    blocks = _Blocks(draw, s)
    is_live = draw.uniform(*blocks.of_a) < 0.6
    is_live[: len(is_live) // 3], is_live[-1, -1] = False, True
    return blocks.normal(a_sizes=is_live * 1.0)


def one_nan(name: str) -> Family:
    def with_nan(draw: Draw, s: Sizes) -> Call:
        x = (call := normal(draw, s)).wide(name)
        x[len(x) // 2, 0] = np.nan
        return call.with_(**{name: x})

    return with_nan
