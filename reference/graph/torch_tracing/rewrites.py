"""ATen ops in terms of others, where torch has no decomposition, or one that looks at data or rounds less."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.nn import functional

from goldref.reference.graph.recorder import refusal

aten = torch.ops.aten

_HALVES = (torch.float16, torch.bfloat16)
#: ATen's numbers for a loss's `reduction`.
_NO_REDUCTION, _MEAN = 0, 1
#: And for a `mask_type` of one row for each sequence.
_PADDING = 1
_LOSSES_IN_A_RUN = 16
#: With more, torch.cdist expands the square into a matrix product.
_MOST_ROWS_SUBTRACTED = 25


def _index(x: Any, indices: list[Any]) -> Any:
    """A mask becomes positions, which only one that no argument bears on can."""
    spelled = [part for i in indices for part in (i.nonzero().unbind(1) if _is_mask(i) else [i])]
    return aten._unsafe_index(x, spelled)


def _is_mask(index: Any) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _one_hot(x: Any, classes: int = -1) -> Any:
    positions = torch.arange(int(x.max()) + 1 if classes == -1 else classes)
    # The lookup has no answer for a class that is out of range.
    return (aten.embedding(positions[:, None], x) == positions).long()


def _rrelu(x: Any, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, generator: Any = None) -> Any:
    if training:
        raise refusal("Randomness (aten.rrelu)", "call .eval() on the module")
    return aten.leaky_relu(x, (lower + upper) / 2)


def _median(x: Any, dim: int, keepdim: bool = False) -> Any:
    return x.kthvalue((torch.atleast_1d(x).shape[dim] + 1) // 2, dim, keepdim)


def _masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = torch.broadcast_tensors(x, mask)
    positions = (mask.flatten().cumsum(0) - 1).clamp(min=0).view(x.shape)
    return torch.where(mask, source.flatten()[positions], x)


def _bilinear(a: Any, b: Any, weight: Any, bias: Any = None) -> Any:
    product = torch.einsum("...oj,...j->...o", torch.einsum("...i,oij->...oj", a, weight), b)
    return product if bias is None else product + bias


def _distances(a: Any, b: Any, p: float, mode: int | None) -> Any:
    if p == 2 and (mode == 1 or (not mode and max(a.shape[-2], b.shape[-2]) > _MOST_ROWS_SUBTRACTED)):
        return aten._euclidean_dist(a, b)
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], p, -1)


def _histogram(x: Any, bins: int = 100, min: float = 0, max: float = 0) -> Any:
    if min == max:
        raise refusal("aten.histc over the range of its data", "give min and max")
    x = x.reshape(-1, 1)
    chosen = ((x.float() - min) * bins / (max - min)).floor().clamp(max=bins - 1) == torch.arange(bins)
    return (chosen & (x <= max)).sum(0).to(x.dtype)


def _grouped_product(a: Any, b: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    """Runs of the rows of `a`, each by its own matrix. Rows past the last run, which torch leaves unset, are 0."""
    if (a.ndim, b.ndim) != (2, 3) or bias is not None or out_dtype not in (None, a.dtype):
        raise refusal("aten._grouped_mm, other than of [rows, K] by [groups, K, N],")
    rows = torch.arange(len(a))
    groups = (offs <= rows[:, None]).sum(-1)
    return functional.pad(a @ b, (0, 0, 0, 0, 0, 1))[groups, rows]


def _in_blocks(terms: Any) -> Any:
    """Their sum as `nll_loss` takes it on a CPU: in runs of a few, with each partial sum in their own dtype."""
    if terms.dtype not in _HALVES:
        return terms.sum()
    while terms.numel() > 1:
        run = min(terms.numel(), _LOSSES_IN_A_RUN)
        terms = reduce(torch.add, functional.pad(terms.flatten(), (0, -terms.numel() % run)).view(-1, run).unbind(1))
    return terms.sum()


def _nll_loss(x: Any, target: Any, weight: Any, reduction: int, ignored: int) -> Any:
    losses, _ = decomposition_table[aten.nll_loss2d_forward.default](x, target, weight, _NO_REDUCTION, ignored)
    is_kept = target != ignored
    total = is_kept.sum().to(x.dtype) if weight is None else _in_blocks(weight[target * is_kept] * is_kept)
    if reduction == _NO_REDUCTION:
        return losses, total
    return _in_blocks(losses) / total if reduction == _MEAN else _in_blocks(losses), total


def _reduced(losses: Any, reduction: int) -> Any:
    return losses if reduction == _NO_REDUCTION else losses.mean() if reduction == _MEAN else losses.sum()


def _batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *settings: float) -> Any:
    """A CPU normalises by the statistics that it returns, which are half types if all its arguments are."""
    given = (weight, bias, mean, variance)
    y, centre, scale = decomposition_table[aten.native_batch_norm.default](x, *given, training, *settings)
    if training and x.dtype in _HALVES and all(part is None or part.dtype == x.dtype for part in given):
        y = (x.float().movedim(1, -1) - centre) * scale
        y = y if weight is None else y * weight
        y = (y if bias is None else y + bias).movedim(-1, 1).to(x.dtype)
    return y, centre, scale


def _self_attention(
    q: Any,
    k: Any,
    v: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    is_averaged: bool = True,
    mask_type: int | None = None,
) -> Any:
    """The fast path of nn.MultiheadAttention. True in its mask rules a key out."""
    projected = map(functional.linear, (q, k, v), weight.chunk(3), bias.chunk(3))
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in projected)
    scores = q * (width // heads) ** -0.5 @ k.mT
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _PADDING else mask).bool(), -torch.inf)
    weights = scores.softmax(-1)
    out = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return out, None if not need_weights else weights.mean(1) if is_averaged else weights


def _encoder_layer(x: Any, *given: Any) -> Any:
    """The fast path of nn.TransformerEncoderLayer."""
    attention, (is_gelu, is_norm_first, eps), norms = given[:6], given[6:9], (given[9:11], given[11:13])
    up, down, (mask, mask_type) = given[13:15], given[15:17], (*given[17:], None, None)[:2]
    activation = functional.gelu if is_gelu else functional.relu
    branches: list[Callable[[Any], Any]] = [
        lambda y: _self_attention(y, y, y, *attention, mask, False, True, mask_type)[0],  # type: ignore[call-arg]
        lambda y: functional.linear(activation(functional.linear(y, *up)), *down),
    ]
    for branch, parameters in zip(branches, norms, strict=True):
        norm = partial(functional.layer_norm, normalized_shape=x.shape[-1:], weight=parameters[0], bias=parameters[1])
        x = x + branch(norm(x, eps=eps)) if is_norm_first else norm(x + branch(x), eps=eps)
    return x


#: By the op's name, or by "name.overload".
REWRITES: dict[str, Callable[..., Any]] = {
    "index.Tensor": _index,
    "one_hot.default": _one_hot,
    "rrelu.default": _rrelu,
    "median.dim": _median,
    "median.default": lambda x: _median(x.flatten(), 0)[0],
    "take": lambda x, index: x.flatten()[index.flatten()].view(index.shape),
    "masked_scatter": _masked_scatter,
    "bilinear.default": _bilinear,
    "_cdist_forward": _distances,
    "histc": _histogram,
    "_grouped_mm": _grouped_product,
    "nll_loss_forward": _nll_loss,
    "nll_loss2d_forward": _nll_loss,
    # Eager execution computes these two in the inputs' dtype, where their decompositions widen it.
    "mse_loss.default": lambda x, y, reduction=_MEAN: _reduced((x - y).square(), reduction),
    "soft_margin_loss.default": lambda x, y, reduction=_MEAN: _reduced((-x * y).exp().log1p(), reduction),
    "native_batch_norm.default": _batch_norm,
    "_native_multi_head_attention.default": _self_attention,
    "_transformer_encoder_layer_fwd.default": _encoder_layer,
    "_unsafe_view": lambda x, shape: x.view(shape),
    "_unsafe_index_put": aten.index_put,
    "copy": lambda x, source, non_blocking=False: torch.empty_like(x).copy_(source),
}
