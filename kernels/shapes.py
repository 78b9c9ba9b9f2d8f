"""The sizes of each op's arguments, checked once for every backend. Arrays of any framework will do."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from goldref.kernels.blocks import unpacked


class MatmulShape(NamedTuple):
    batch: tuple[int, ...]
    m: int
    n: int
    k: int


class SdpaShape(NamedTuple):
    batch: int
    query_heads: int
    key_heads: int
    queries: int
    keys: int
    head_dim: int
    value_dim: int


class PagedShape(NamedTuple):
    batch: int
    tokens: int
    query_heads: int
    key_heads: int
    pages: int
    page_size: int
    head_dim: int
    value_dim: int


class DeltaRuleShape(NamedTuple):
    batch: int
    tokens: int
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    #: Where each sequence starts, and the last one ends, among the batch * tokens tokens.
    offsets: tuple[int, ...]

    @property
    def state(self) -> tuple[int, int, int, int]:
        return (len(self.offsets) - 1, self.value_heads, self.key_dim, self.value_dim)


class GdnLayerShape(NamedTuple):
    hidden: int
    conv_width: int
    rule: DeltaRuleShape

    @property
    def channels(self) -> int:
        """Of the conv: all of q, k and v."""
        return 2 * self.rule.key_heads * self.rule.key_dim + self.rule.value_heads * self.rule.value_dim

    @property
    def conv_state(self) -> tuple[int, int, int]:
        return (self.rule.state[0], self.conv_width - 1, self.channels)

    @property
    def widths(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """What one key head has of q, k, v and z, and of b and a."""
        ratio, key_dim = self.rule.value_heads // self.rule.key_heads, self.rule.key_dim
        return (key_dim, key_dim, ratio * self.rule.value_dim, ratio * self.rule.value_dim), (ratio, ratio)


class MoeShape(NamedTuple):
    tokens: int
    experts: int
    hidden: int
    intermediate: int


class PolarShape(NamedTuple):
    batch: tuple[int, ...]
    rows: int
    columns: int


def _sizes(**arrays: tuple[Any, str]) -> dict[str, int]:
    """The size of each dimension letter, from (array, "B T H") pairs that must agree."""
    sizes: dict[str, int] = {}
    for name, (array, letters) in arrays.items():
        shape, dims = tuple(array.shape), letters.split()
        earlier = sizes.copy()
        if len(shape) != len(dims) or tuple(map(sizes.setdefault, dims, shape)) != shape:
            known = ", ".join(f"{dim} = {earlier[dim]}" for dim in dims if dim in earlier)
            raise ValueError(f"{name} has shape {shape}; expected [{', '.join(dims)}]" + (known and f" with {known}"))
    return sizes


def _require_multiple(sizes: dict[str, int], many: str, few: str) -> None:
    if sizes[many] % sizes[few]:
        raise ValueError(f"{many} = {sizes[many]} heads are not a multiple of {few} = {sizes[few]}")


def _offsets(batch: int, tokens: int, cu_seqlens: Any) -> tuple[int, ...]:
    if cu_seqlens is None:
        return tuple(sequence * tokens for sequence in range(batch + 1))
    offsets = tuple(cu_seqlens.tolist())
    if batch != 1 or offsets[:1] != (0,) or offsets[-1] != tokens or any(a > b for a, b in pairwise(offsets)):
        raise ValueError(f"cu_seqlens {offsets} must rise from 0 to T = {tokens}, with B = 1 (B is {batch})")
    return offsets


def matmul_shape(a: Any, b: Any, quantization: str | None = None) -> MatmulShape:
    left, right = tuple(a.shape), tuple(b.shape)
    if quantization is not None and len(right) >= 2:
        right = (*right[:-2], unpacked(b, quantization).shape[-1], right[-2])
    if min(len(left), len(right)) < 2 or left[-1] != right[-2]:
        raise ValueError(f"a has shape {left} and b {right}; expected [..., M, K] and [..., K, N]")
    batch = left[:-2] if left[:-2] == right[:-2] else np.broadcast_shapes(left[:-2], right[:-2])
    return MatmulShape(batch, left[-2], right[-1], left[-1])


def scaled_matmul_shape(
    a: Any, b: Any, a_scale: Any, b_scale: Any, block: tuple[int, int, int], bias: Any = None
) -> tuple[int, int, int]:
    """M, N and K."""
    rows, depth, columns = _sizes(
        a=(a, "M K"), b=(b, "K N"), **({} if bias is None else {"bias": (bias, "N")})
    ).values()
    if len(block) != 3 or min(block) < 1:
        raise ValueError(f"block is {block}; give three positive lengths, (m, k, n)")
    down, along, across = (-(-size // length) for size, length in zip((rows, depth, columns), block, strict=True))
    for name, scale, expected in (("a_scale", a_scale, (down, along)), ("b_scale", b_scale, (along, across))):
        if tuple(scale.shape) != expected:
            raise ValueError(f"{name} has shape {tuple(scale.shape)}; expected {expected} with block = {block}")
    return rows, columns, depth


def sdpa_shape(q: Any, k: Any, v: Any) -> SdpaShape:
    sizes = _sizes(q=(q, "B Hq Lq D"), k=(k, "B Hkv Lk D"), v=(v, "B Hkv Lk Dv"))
    _require_multiple(sizes, "Hq", "Hkv")
    return SdpaShape(*(sizes[dim] for dim in ("B", "Hq", "Hkv", "Lq", "Lk", "D", "Dv")))


def paged_shape(
    q: Any, k_cache: Any, v_cache: Any, block_table: Any, seq_lens: Any, cu_seqlens_q: Any, *, sinks: Any = None
) -> PagedShape:
    """From shapes alone, since reading the lengths would make a GPU wait."""
    s = _sizes(
        q=(q, "T Hq D"),
        k_cache=(k_cache, "pages P Hkv D"),
        v_cache=(v_cache, "pages P Hkv Dv"),
        block_table=(block_table, "B width"),
        seq_lens=(seq_lens, "B"),
        **({} if sinks is None else {"sinks": (sinks, "Hq")}),
    )
    _require_multiple(s, "Hq", "Hkv")
    if tuple(cu_seqlens_q.shape) != (s["B"] + 1,):
        raise ValueError(f"cu_seqlens_q has shape {tuple(cu_seqlens_q.shape)}; expected [B + 1] with B = {s['B']}")
    return PagedShape(*(s[name] for name in ("B", "T", "Hq", "Hkv", "pages", "P", "D", "Dv")))


def delta_rule_shape(
    q: Any, k: Any, v: Any, g: Any, beta: Any, initial_state: Any = None, cu_seqlens: Any = None, *, kda: bool = False
) -> DeltaRuleShape:
    gates = "B T Hv K" if kda else "B T Hv"
    sizes = _sizes(q=(q, "B T Hk K"), k=(k, "B T Hk K"), v=(v, "B T Hv V"), g=(g, gates), beta=(beta, "B T Hv"))
    _require_multiple(sizes, "Hv", "Hk")
    batch, tokens = sizes["B"], sizes["T"]
    offsets = _offsets(batch, tokens, cu_seqlens)
    shape = DeltaRuleShape(batch, tokens, sizes["Hk"], sizes["Hv"], sizes["K"], sizes["V"], offsets)
    if initial_state is not None and tuple(initial_state.shape) != shape.state:
        raise ValueError(f"initial_state has shape {tuple(initial_state.shape)}; expected {shape.state}")
    return shape


def gdn_layer_shape(
    *arrays: Any,
    key_heads: int,
    conv_state: Any = None,
    recurrent_state: Any = None,
    cu_seqlens: Any = None,
    transposed: bool = False,
    padding_mask: Any = None,
) -> GdnLayerShape:
    x, w_qkvz, w_ba, w_conv, a_log, dt_bias, w_norm, w_out = arrays
    sizes = _sizes(x=(x, "B T H"), w_conv=(w_conv, "C W"), a_log=(a_log, "Hv"), w_norm=(w_norm, "V"))
    batch, tokens, hidden, channels, width, value_heads, value_dim = sizes.values()
    if key_heads < 1 or value_heads % key_heads:
        raise ValueError(f"key_heads = {key_heads} must divide the Hv = {value_heads} value heads")
    values = value_heads * value_dim
    key_dim, rest = divmod(channels - values, 2 * key_heads)
    if key_dim < 1 or rest or width < 2:
        raise ValueError(f"w_conv has shape {(channels, width)}; expected [2 * {key_heads} * K + {values}, W >= 2]")
    offsets = _offsets(batch, tokens, cu_seqlens)
    rule = DeltaRuleShape(batch, tokens, key_heads, value_heads, key_dim, value_dim, offsets)
    shape, order = GdnLayerShape(hidden, width, rule), -1 if transposed else 1
    for name, array, expected in (
        ("w_qkvz", w_qkvz, (channels + values, hidden)[::order]),
        ("w_ba", w_ba, (2 * value_heads, hidden)[::order]),
        ("w_out", w_out, (hidden, values)[::order]),
        ("dt_bias", dt_bias, (value_heads,)),
        ("conv_state", conv_state, shape.conv_state),
        ("recurrent_state", recurrent_state, rule.state),
        ("padding_mask", padding_mask, (batch, tokens)),
    ):
        if array is not None and tuple(array.shape) != expected:
            raise ValueError(f"{name} has shape {tuple(array.shape)}; expected {expected}")
    return shape


def moe_shape(
    x: Any,
    router_logits: Any,
    w_gate: Any,
    w_up: Any,
    w_down: Any,
    top_k: int,
    quantization: tuple[str, str, str] | None = None,
) -> MoeShape:
    if quantization is not None:
        if len(quantization) != 3:
            raise ValueError(f"quantization is {quantization!r}; give three types, for w_gate, w_up and w_down")
        w_gate, w_up, w_down = map(unpacked, (w_gate, w_up, w_down), quantization)
    sizes = _sizes(
        x=(x, "T H"),
        router_logits=(router_logits, "T E"),
        w_gate=(w_gate, "E I H"),
        w_up=(w_up, "E I H"),
        w_down=(w_down, "E H I"),
    )
    if not 1 <= top_k <= sizes["E"]:
        raise ValueError(f"top_k = {top_k} must be between 1 and the {sizes['E']} experts")
    return MoeShape(sizes["T"], sizes["E"], sizes["H"], sizes["I"])


def polar_shape(x: Any) -> PolarShape:
    shape = tuple(x.shape)
    if len(shape) < 2:
        raise ValueError(f"x has shape {shape}; expected [..., M, N]")
    return PolarShape(shape[:-2], *shape[-2:])
