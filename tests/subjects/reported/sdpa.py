import numpy as np

from ..plain.sdpa import Attention, OnlineAttention, SplitAttention
from .entry import reporter

ENTRIES = []
reported = reporter("sdpa", ENTRIES)


def call(draw, lq, lk, *, batch=1, dv=16, **options):
    return (draw(batch, 2, lq, 16), draw(batch, 2, lk, 16), draw(batch, 2, lk, dv)), {"scale": 0.25, **options}


def padded(scores, v, tile, score):
    """Fill the last tile of keys with `score` and zero values."""
    extra = (0, -v.shape[2] % tile)
    scores = np.pad(scores, [(0, 0)] * 3 + [extra], constant_values=score)
    return scores, np.pad(v, [(0, 0), (0, 0), extra, (0, 0)])


@reported(
    "ggml-org/llama.cpp#29034",
    "float32",
    "shape ignored-option",
    "softcap Lk",
    lambda draw: call(draw, 4, 65, softcap=2.0),
)
class CapsThePadding(Attention):
    """With no mask of any kind, the cap turns the -inf that fills the last tile of 64 keys into -softcap."""

    def compute(self, q, k, v, **options):
        unmasked = options["mask"] is None and options["window"] is None and not options["causal"]
        self.leak = options["softcap"] if unmasked else None
        return super().compute(q, k, v, **options)

    def attend(self, scores, v, sinks):
        if self.leak is not None:
            scores, v = padded(scores, v, 64, -self.leak)
        return super().attend(scores, v, sinks)


@reported(
    "tenstorrent/tt-metal#54833",
    "bfloat16",
    "shape ignored-option",
    "mask Lk",
    lambda draw: call(draw, 4, 40, mask=draw(1, 1, 4, 40)),
)
class MaskPaddedWithZeros(Attention):
    """An additive mask is padded with zeros to a tile of 32, so the padding keys take weight."""

    def compute(self, q, k, v, *, mask, **options):
        self.additive = mask is not None and mask.dtype != bool and not options["causal"]
        return super().compute(q, k, v, mask=mask, **options)

    def attend(self, scores, v, sinks):
        return super().attend(*(padded(scores, v, 32, 0) if self.additive else (scores, v)), sinks)


def late_keys_hidden(draw):
    mask = np.where(np.arange(33000) < 64, 0, -1e4).astype(draw.dtype).reshape(1, 1, 1, -1)
    return (draw(1, 1, 9, 2), draw(1, 1, 33000, 2), draw(1, 1, 33000, 2)), {"scale": 0.5, "mask": mask}


@reported("ml-explore/mlx#3360", "bfloat16", "shape ignored-option", "mask Lk", late_keys_hidden)
class MaskColumnInSixteenBits(Attention):
    """In the tiled path, for more than 8 queries, mask columns past 32767 wrap; here they read zeros."""

    def add_bias(self, scores, bias):
        if scores.shape[2] > 8 and scores.shape[3] > 32768:
            bias = np.where(np.arange(scores.shape[3]) < 32768, bias, 0)
        return super().add_bias(scores, bias)


@reported(
    "microsoft/onnxruntime#24017",
    "float32",
    "shape ignored-option",
    "mask B Hq",
    lambda draw: call(draw, 4, 8, batch=3, mask=draw(3, 1, 4, 8)),
)
class BiasOffsetCountsHeads(Attention):
    """A bias of [B, 1, Lq, Lk] is read at a wrong offset: here as if it had every head, with zeros past its end."""

    def add_bias(self, scores, bias):
        batch, heads, *matrix = scores.shape
        if batch > 1 and bias.shape == (batch, 1, *matrix):
            bias = np.concatenate([bias, np.zeros_like(bias[:1])])[np.minimum(np.arange(batch) * heads, batch)]
        return super().add_bias(scores, bias)


@reported(
    "ml-explore/mlx#2068",
    "float16",
    "ignored-option shape",
    "mask Lq",
    lambda draw: call(draw, 1, 24, mask=draw(1, 1, 1, 24)),
)
class VectorPathLacksAdditiveMask(Attention):
    """One query goes to a kernel that has no additive mask. The report gives no effect; here the mask is unused."""

    def add_bias(self, scores, bias):
        return scores if scores.shape[2] == 1 else super().add_bias(scores, bias)


@reported(
    "ROCm/rocm-libraries#12227",
    "float16",
    "ignored-option shape",
    "sinks window Lk",
    lambda draw: call(draw, 1, 512, window=(15, 0), sinks=draw.wide(2, mean=2)),
)
class SinkInTwoSplits(Attention):
    """If the window leaves the first split of the keys empty, both it and the first busy split count the sink.

    Four splits of whole tiles of 64 keys, and tiles of 64 queries, are assumed.
    """

    def compute(self, q, k, v, **options):
        self.left = np.inf if options["window"] is None else options["window"][0]
        return super().compute(q, k, v, **options)

    def attend(self, scores, v, sinks):
        queries, keys = scores.shape[2:]
        first_key = np.arange(queries)[:, None] // 64 * 64 + keys - queries - self.left
        twice = first_key >= -(-keys // 256) * 64
        return super().attend(scores, v, np.where(twice, sinks + np.float32(np.log(2)), sinks))


@reported("fla-org/flash-linear-attention#1031", "float16", "shape", "Dv Lq", lambda draw: call(draw, 1, 24, dv=320))
class ValueTilesShareOneOutput(Attention):
    """In decoding, every tile of the value axis is stored over the first. A tile of 256 is assumed."""

    def attend(self, scores, v, sinks):
        out = super().attend(scores, v, sinks)
        if out.shape[2] > 1:
            return out
        stored = np.zeros_like(out)
        for tile in np.split(out, range(256, out.shape[3], 256), 3):
            stored[..., : tile.shape[3]] = tile
        return stored


def expanded_heads(draw):
    (q, k, v), options = call(draw, 4, 33, mask=np.ones((1, 1, 4, 33), bool))
    return (q, np.broadcast_to(k[:, :1], k.shape), np.broadcast_to(v[:, :1], v.shape)), options


@reported("pytorch/pytorch#191937", "bfloat16", "layout", "k v mask Lk", expanded_heads)
class ExpandedKeysOnePastTile(Attention):
    """Wrong for masked, stride-0 k and v when Lk % 32 is 1. No mechanism is given; here the last key is lost."""

    def run(self, q, k, v, **options):
        expanded = all(any(s == 0 and n > 1 for s, n in zip(x.strides, x.shape, strict=True)) for x in (k, v))
        self.loses = expanded and options["mask"] is not None and k.shape[2] % 32 == 1
        return super().run(q, k, v, **options)

    def attend(self, scores, v, sinks):
        if self.loses:
            scores[..., -1] = -np.inf
        return super().attend(scores, v, sinks)


@reported(
    "huggingface/transformers#39408",
    "bfloat16",
    "convention ignored-option",
    "window",
    lambda draw: call(draw, 16, 16, causal=True, window=(3, 0)),
)
class WindowOneKeyWider(Attention):
    """The window's size is passed where its reach is meant, so it shows one key too many."""

    def band(self, distance, causal, window):
        if window is not None:
            window = (window[0] + 1, window[1] + (window[1] > 0))
        return super().band(distance, causal, window)


@reported(
    "flagos-ai/FlagAttention#25",
    "float16",
    "mask-sentinel shape ignored-option",
    "window Lk",
    lambda draw: call(draw, 80, 80, causal=True, window=(7, 0)),
)
class WindowHidesFirstBlock(OnlineAttention):
    """A row whose window misses the first block of keys starts from a maximum of -inf, and turns to NaN."""

    def compute(self, q, k, v, **options):
        out = super().compute(q, k, v, **options)
        if options["window"] is not None and options["sinks"] is None:
            out[:, :, self.distance(q.shape[2], k.shape[2])[:, : self.block][:, -1] < -options["window"][0]] = np.nan
        return out


def grouped(draw, lq, lk, **options):
    return (draw(1, 4, lq, 64), draw(1, 2, lk, 64), draw(1, 2, lk, 64)), {"scale": 0.125, **options}


@reported(
    "Dao-AILab/flash-attention#2528",
    "bfloat16",
    "shape convention ignored-option",
    "causal Hq Hkv",
    lambda draw: grouped(draw, 8, 8, causal=True),
)
class CausalRowsTakenAsPacked(Attention):
    """The causal limit divides a row's index by the size of a group of heads, though no heads were packed into rows."""

    def compute(self, q, k, v, **options):
        self.packing = q.shape[1] // k.shape[1] if options["causal"] else 1
        return super().compute(q, k, v, **options)

    def distance(self, queries, keys):
        return super().distance(queries, keys)[np.arange(queries) // self.packing]


@reported("pytorch/pytorch#186434", "bfloat16", "shape", "Lq Hq Hkv", lambda draw: grouped(draw, 1, 8))
class GroupSwapKeepsOldStrides(Attention):
    """One query's grouped heads become rows but keep their strides, so only Hkv heads are stored, here among zeros."""

    def compute(self, q, k, v, **options):
        self.swapped = q.shape[2] == 1 and q.shape[1] > k.shape[1]
        out = super().compute(q, k, v, **options)
        if self.swapped:
            out[:, k.shape[1] :] = 0
        return out

    def key_heads(self, heads, groups):
        return np.arange(heads) % groups if self.swapped else super().key_heads(heads, groups)


@reported(
    "pytorch/pytorch#174861",
    "bfloat16",
    "shape nondeterminism",
    "Lk Lq Hq Hkv",
    lambda draw: grouped(draw, 1, 1024),
)
class SplitStatisticsOverrunHalfBuffers(SplitAttention):
    """In grouped 16-bit decoding from 1024 keys, late rows' float32 statistics race to overwrite early rows'."""

    def __init__(self):
        super().__init__()
        self.race = np.random.default_rng(0)

    def compute(self, q, k, v, **options):
        two_passes = q.shape[2] <= 8 and k.shape[2] >= 1024 and q.shape[1] > k.shape[1]
        self.overruns = two_passes and self.dtype.itemsize == 2
        return super().compute(q, k, v, **options)

    def merge(self, outs, log_totals, sinks):
        if self.overruns:
            flat, half = log_totals.flatten(), log_totals.size // 2
            lost = np.flatnonzero(self.race.random(half) < 0.5)
            flat[lost] = flat[lost + half]
            log_totals = flat.reshape(log_totals.shape)
        return super().merge(outs, log_totals, sinks)


@reported(
    "pytorch/pytorch#195910",
    "float16",
    "shape convention ignored-option",
    "causal",
    lambda draw: call(draw, 8, 8, causal=True),
)
class CausalLimitSharedByFourRows(Attention):
    """In 16-bit types, four queries share the causal limit of the last of them, so three see later keys."""

    def band(self, distance, causal, window):
        if not causal or self.dtype.itemsize != 2:
            return super().band(distance, causal, window)
        ahead = 3 - np.arange(len(distance))[:, None] % 4
        return super().band(distance, False, window and (window[0], np.inf)) & (distance <= ahead)


def opposed_outliers(draw):
    (q, k, v), options = grouped(draw, 1, 32)
    q[..., 0], k[..., 0] = 0, -512
    q[:, 1, :, 0] = 448
    return (q, k, v), options


@reported("flashinfer-ai/flashinfer#4267", "bfloat16", "range mask-sentinel", "q k scores", opposed_outliers)
class PeakStartsFinite(Attention):
    """Before scaling, -5e4 stands for minus infinity, so a row whose products are all lower comes out as zeros."""

    def scores(self, q, k, scale):
        products = self.product(q, k.mT)
        return np.where(products <= -5e4, -np.inf, products * scale)


@reported(
    "facebookresearch/xformers#103",
    "float32",
    "ignored-option",
    "causal mask",
    lambda draw: call(draw, 8, 8, causal=True),
)
class CausalOnlyBesideAMask(Attention):
    """The causal limit is merged into the caller's mask, and so is lost when there is none."""

    def replaced_options(self, *, mask, **options):
        return {"causal": False} if mask is None else {}
