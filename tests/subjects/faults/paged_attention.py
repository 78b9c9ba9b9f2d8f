"""These were written beside the op's cases, not blind. Those that name a report are modelled on its description."""

import ml_dtypes
import numpy as np

from ..formats import rounded
from ..plain.paged_attention import PagedAttention
from .fault import planter

FAULTS = []
plant = planter("paged_attention", FAULTS)


class Split(PagedAttention):
    def __init__(self):
        super().__init__(split=128)


@plant("float16", "mapping", "shape")
class LongestLengthForEverySequence(PagedAttention):
    def length(self, seq_lens, number, queries):
        return int(seq_lens.max())


@plant("bfloat16", "stale-memory", "mask-sentinel")
class UnusedSlotsTimesZero(PagedAttention):
    """Whole pages are loaded, and only the scores are masked: vllm#936, flashinfer#942, ROCm/aiter#5401."""

    def slots(self, pages, length):
        return super().slots(pages, -(-length // self.page_size) * self.page_size)


@plant("bfloat16", "index-overflow", "shape")
class PageNumberIn16Bits(PagedAttention):
    """ROCm/aiter#3062."""

    def pages(self, block_table, number):
        return block_table[number].astype(np.uint16)


@plant("float16", "index-overflow", "shape")
class PageNumberInSigned16Bits(PagedAttention):
    def pages(self, block_table, number):
        return block_table[number].astype(np.int16)


@plant("bfloat16", "tail", "shape", evidence="P")
class PagesOfAtMost128(PagedAttention):
    """Wrong for larger pages, as in flashinfer#4347."""

    def read(self, cache, pages, slots):
        return super().read(cache, pages, slots % 128)


@plant("float32", "tail", "shape")
class FullLastPageIsEmpty(PagedAttention):
    def length(self, seq_lens, number, queries):
        pages = -(-seq_lens[number] // self.page_size)
        return max((pages - 1) * self.page_size + seq_lens[number] % self.page_size, 0)


@plant("bfloat16", "tail", "shape")
class OnePagePastAFullLastPage(PagedAttention):
    """pegainfer#291."""

    def length(self, seq_lens, number, queries):
        return seq_lens[number] + self.page_size * (seq_lens[number] % self.page_size == 0)


@plant("float16", "mapping", "shape")
class PagesFollowTheFirst(PagedAttention):
    def read(self, cache, pages, slots):
        return super().read(cache, (pages[:1] + np.arange(len(pages)) // self.page_size) % len(cache), slots)


@plant("float16", "mapping", "unknown")
class PageZeroIsPadding(PagedAttention):
    def values(self, cache, pages, slots):
        return super().values(cache, pages, slots) * (pages > 0)[:, None, None]


@plant("bfloat16", "mapping", "shape")
class IdleSequencesAreNotCounted(PagedAttention):
    def sequences(self, offsets):
        return list(enumerate(rows for _, rows in super().sequences(offsets)))


@plant("bfloat16", "mapping", "shape")
class DecodesWheneverTokensEqualSequences(PagedAttention):
    def sequences(self, offsets):
        return super().sequences(np.arange(len(offsets)) if offsets[-1] == len(offsets) - 1 else offsets)


@plant("float32", "mapping", "shape")
class SharedPageHasOneOwner(PagedAttention):
    """An inverse of the block table, from each page to the last sequence that has it."""

    def pages(self, block_table, number):
        self.taken = block_table[number + 1 :]
        return block_table[number]

    def values(self, cache, pages, slots):
        return super().values(cache, pages, slots) * ~np.isin(pages, self.taken)[:, None, None]


@plant("bfloat16", "option", "convention")
class CausalFromTheTopLeft(PagedAttention):
    def visible(self, queries, keys, length):
        return self.band(np.arange(keys) - np.arange(queries)[:, None], self.causal, self.window)


@plant("float16", "option", "ignored-option", evidence="k_scale v_scale")
class DropsBothScales(PagedAttention):
    """vllm#42580, sglang#18882."""

    def scales(self, k_scale, v_scale):
        return 1.0, 1.0


@plant("bfloat16", "option", "convention", evidence="v_scale")
class ValuesTakeTheKeysScale(PagedAttention):
    def scales(self, k_scale, v_scale):
        return super().scales(k_scale, k_scale)


@plant("bfloat16", "option", "unknown")
class EveryFp8IsE4m3(PagedAttention):
    def read(self, cache, pages, slots):
        return super().read(cache.view(ml_dtypes.float8_e4m3fn) if cache.itemsize == 1 else cache, pages, slots)


@plant("float16", "hidden-precision", "precision")
class WeightsInTheCachesFormat(PagedAttention):
    def average(self, weights, v, total):
        narrow = weights.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
        return super().average(weights if self.v_scale == 1 else narrow, v, total)


@plant("float16", "mask-sentinel", "mask-sentinel")
class SplitOutsideTheWindowIsNan(Split):
    """Long keys under a window give NaN in the output and not in the LSE, as in flash-attention-npu#168."""

    def part(self, scores, v):
        out, lse = super().part(scores, v)
        return np.where(lse == -np.inf, np.nan, out), lse


@plant("float16", "mapping", "mask-sentinel")
class SplitPastAShortSequenceIsNan(Split):
    """The splits are counted for the longest sequence."""

    def length(self, seq_lens, number, queries):
        self.longest = seq_lens.max()
        return super().length(seq_lens, number, queries)

    def merge(self, sink, parts):
        out, lse = super().merge(sink, parts)
        return out + (np.nan if 0 < len(parts) < len(self.splits(self.longest)) else 0), lse


@plant("float32", "option", "convention")
class LseLacksItsMaximum(PagedAttention):
    def part(self, scores, v):
        out, lse = super().part(scores, v)
        peak = self.peak(scores, -np.inf)
        return out, lse - (np.where(peak == -np.inf, 0, peak) if self.sinks is None else 0)


@plant("bfloat16", "mask-sentinel", "mask-sentinel")
class MergeOfEmptySplitsIsNan(Split):
    """-inf - -inf: vllm#39148, vllm#27491."""

    def merge(self, sink, parts):
        out, lse = super().merge(sink, parts)
        return np.where(lse == -np.inf, np.nan, out), lse


@plant("bfloat16", "mask-sentinel", "mask-sentinel")
class NoKeysLeaveTheOutputUnwritten(PagedAttention):
    """ROCm/aiter#1442, flash-attention#2568."""

    def sequence(self, q, k, v, length):
        out, lse = super().sequence(q, k, v, length)
        return out + (length == 0), lse


@plant("float16", "mask-sentinel", "convention", evidence="lse_empty")
class LseOfAnEmptyRowIsZero(PagedAttention):
    """Such a row then takes weight in a merge; see flashinfer#4484."""

    def store_lse(self, lse):
        return np.where(lse == -np.inf, 0, lse)


@plant("bfloat16", "hidden-precision", "precision", evidence="lse")
class LseInInputType(PagedAttention):
    def store_lse(self, lse):
        return rounded(lse, self.dtype)


@plant("bfloat16", "option", "shape", "ignored-option", evidence="sinks Lk")
class SinkInEverySplit(Split):
    def merge(self, sink, parts):
        return super().merge(sink * max(len(parts), 1), parts)


@plant("float32", "state-carry", "shape", evidence="Lk")
class AtMost32Splits(Split):
    def splits(self, keys):
        return super().splits(keys)[:32]


@plant("float16", "strides", "layout")
class CacheIsTakenForContiguous(PagedAttention):
    def read(self, cache, pages, slots):
        strides = np.cumprod([cache.itemsize, *cache.shape[:0:-1]])[::-1]
        return super().read(np.lib.stride_tricks.as_strided(cache, strides=strides), pages, slots)


@plant("float16", "race", "state")
class PlanIsKeptByShape(PagedAttention):
    def __init__(self):
        super().__init__()
        self.plans = {}

    def pages(self, block_table, number):
        key = (block_table.shape, self.page_size, self.lengths)
        return self.plans.setdefault(key, block_table.copy())[number]

    def length(self, seq_lens, number, queries):
        self.lengths = seq_lens.tobytes()
        return super().length(seq_lens, number, queries)
