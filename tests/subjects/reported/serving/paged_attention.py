import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...plain.paged_attention import PagedAttention
from ..entry import reporter

ENTRIES = []
reported = reporter("paged_attention", ENTRIES)

FP8 = ml_dtypes.float8_e4m3fn
DECODE = {"Lq": 1}


def call(draw, lengths, queries=1, *, page=16, heads=(4, 2), widths=(64, 64), **options):
    """Sequences with `queries` queries each, in shuffled pages. Page 0 is spare, and fills the table's short rows."""
    counts = [-(-length // page) for length in lengths]
    free = iter(1 + draw.rng.permutation(sum(counts)))
    table = np.array([[next(free) if n < count else 0 for n in range(max(counts))] for count in counts], np.int32)
    k, v = (draw(1 + sum(counts), page, heads[1], width) for width in widths)
    if "k_scale" in options:
        k, v = (np.float32(k) / options["k_scale"]).astype(FP8), (np.float32(v) / options["v_scale"]).astype(FP8)
    offsets = queries * np.arange(len(lengths) + 1, dtype=np.int32)
    arrays = draw(offsets[-1], heads[0], widths[0]), k, v, table, np.array(lengths, np.int32), offsets
    return arrays, {"scale": widths[0] ** -0.5, **options}


def round_up(size, step):
    return -(-size // step) * step


class Serving(PagedAttention):
    """Values that no query sees are not loaded, since their pages may have been handed back."""

    def sequences(self, offsets):
        self.offsets = offsets
        return super().sequences(offsets)

    def length(self, seq_lens, number, queries):
        self.seq_lens, self.number = seq_lens, number
        return super().length(seq_lens, number, queries)

    def sequence(self, q, k, v, length):
        self.queries = q.shape[1]
        return super().sequence(q, k, np.where(self.loaded(length)[:, None], v, 0), length)

    def loaded(self, length):
        return self.visible(self.queries, length, length).any(0)


class Partitioned(Serving):
    def __init__(self):
        super().__init__(split=256)


@reported(
    "tile-ai/TileOPs#1787",
    "float16",
    "shape state",
    "P Lk",
    lambda draw: call(draw, [768], page=192),
    limits=DECODE,
)
class PageTailSkipped(Serving):
    """A page is taken to hold a whole number of tiles of 128 keys, so the slots left over are stepped past."""

    def slots(self, pages, length):
        tile = min(128, self.page_size)
        page, slot = np.divmod(np.arange(length), self.page_size // tile * tile)
        return pages.take(page, mode="clip"), slot


@reported(
    "local-inference-lab/b12x#24",
    "bfloat16",
    "shape",
    "Hq Hkv",
    lambda draw: call(draw, [40], heads=(32, 2)),
    limits=DECODE,
)
class UpperHalfOfGroupNotStored(Serving):
    """A group's heads are the rows of a tile of 16, and only rows 0 to 7 are stored. The rest are zeros here."""

    def sequence(self, q, k, v, length):
        out, lse = super().sequence(q, k, v, length)
        stored = (np.arange(len(q)) % (len(q) // len(k)) % 16 < 8)[:, None, None]
        return np.where(stored, out, 0), np.where(stored, lse, 0)


@reported(
    "vllm-project/vllm#47188",
    "bfloat16",
    "shape ignored-option state",
    "window Lk",
    lambda draw: call(draw, [4096], heads=(4, 1), widths=(576, 512), causal=True, window=(16, 0)),
    limits={**DECODE, "Hkv": 1, "D": 576, "Dv": 512},
)
class MergesUnwrittenSplits(Serving):
    """The splits share out the window, but the merge counts them from the whole context, and so reads old scratch.

    One split for every 512 keys of the longest sequence, rounded up to a power of two, is assumed.
    """

    def __init__(self):
        super().__init__()
        self.scratch = {}

    def splits(self, keys):
        count = 1 << (max(int(self.seq_lens.max()) // 512, 1) - 1).bit_length()
        live = keys if self.window is None else min(keys, self.window[0] + 1)
        self.merged = len(range(0, keys, -(-keys // count) or 1))
        step = -(-live // count) or 1
        return [slice(start, start + step) for start in range(keys - live, keys, step)]

    def merge(self, sink, parts):
        zeros = sink[0][0]
        scratch = self.scratch.setdefault((self.number, zeros.shape), {})
        scratch.update(enumerate(parts))
        stale = [scratch.get(split, (zeros, zeros[..., :1])) for split in range(len(parts), self.merged)]
        return super().merge(sink, parts + stale)


@reported(
    "flashinfer-ai/flashinfer#4972",
    "float16",
    "shape ignored-option",
    "window causal Lq Lk",
    lambda draw: call(draw, [1024], 300, window=(333, 1024)),
)
class SplitsSizedForCausalWindow(Serving):
    """A tile of 128 queries gets only the chunks of 128 keys that a causal window needs, even if it looks ahead."""

    def visible(self, queries, keys, length):
        visible = super().visible(queries, keys, length)
        if self.causal or self.window is None or self.window[0] == 0:  # One chunk is not a split.
            return visible
        left = self.window[0]
        first = np.maximum(np.arange(queries) // 128 * 128 + length - queries - left, 0)
        return visible & (np.arange(keys) < first[:, None] + round_up(left + 128, 128))


@reported(
    "NVIDIA/TensorRT-LLM#19220",
    "bfloat16",
    "range mask-sentinel shape ignored-option",
    "sinks window Lq Lk",
    lambda draw: call(draw, [258], 4, causal=True, window=(127, 0), sinks=draw.wide(4, mean=2)),
)
class SinkAgainstPlaceholderPeak(Serving):
    """The first split weighs the sink against its own peak, which is -1e5 for a draft token whose window has left it.

    Splits of one tile of 64 keys, and up to 16 draft tokens, are assumed.
    """

    def sequence(self, q, k, v, length):
        out, lse = super().sequence(q, k, v, length)
        if self.sinks is None or self.window is None or not self.causal or not self.queries <= min(16, length):
            return out, lse
        end = max(length - self.queries - self.window[0], 0) // 64 * 64 + 64
        empty = ~self.visible(self.queries, length, length)[:, :end].any(1, keepdims=True)
        # The merge scales the infinite weight by zero.
        poison = np.where(empty, 0 * np.exp(self.sinks[:, None, None] + np.float32(1e5)), 0)
        return out + poison, lse + poison


def expired_pages_reused(draw):
    arrays, options = call(draw, [400], page=32, causal=True, window=(127, 0))
    _, k, v, table, *_ = arrays
    # The report has NaN. Infinity acts alike, and lets the inputs be compared for equality.
    k[table[0, :8]] = v[table[0, :8]] = np.inf
    return arrays, options


@reported("vllm-project/vllm#53628", "bfloat16", "state mask-sentinel", "window v_cache Lk", expired_pages_reused)
class LoadsExpiredValues(Serving):
    """Values behind the window are loaded and given no weight, which does not hide a NaN in a reused page."""

    def loaded(self, length):
        return np.ones(length, bool)


@reported(
    "ROCm/aiter#5642",
    "bfloat16",
    "precision range ignored-option",
    "k_scale v_scale probabilities Lk",
    lambda draw: call(draw, [1024], widths=(128, 128), k_scale=0.02, v_scale=0.03),
    limits=DECODE,
)
class SubnormalProbabilities(Partitioned):
    """With an FP8 cache, weights are normalised over 256 keys and then cast to e4m3, where most are subnormal."""

    def scales(self, k_scale, v_scale):
        self.quantised = k_scale is not None
        return super().scales(k_scale, v_scale)

    def average(self, weights, v, total):
        if not self.quantised:
            return super().average(weights, v, total)
        return self.product(self.divide(weights, total).astype(FP8).astype(self.working), v)


@reported(
    "vllm-project/flash-attention#87",
    "float16",
    "shape convention state",
    "return_lse lse B Hq Hkv Lq Lk",
    lambda draw: call(draw, [600, 300, 450], heads=(8, 2), return_lse=True),
)
class MergedLseInAnotherOrder(Partitioned):
    """In a batch of single queries a group's heads stand in for queries, and the merge of splits forgets that order.

    It is taken to write [Hkv, group, B] where [Hkv, B, group] is read. A window turns the swap off.
    """

    def keys(self, cache, pages, slots):
        self.kv_heads = cache.shape[2]
        return super().keys(cache, pages, slots)

    def store_lse(self, lse):
        if self.window is not None or (np.diff(self.offsets) != 1).any() or self.seq_lens.max() <= self.split:
            return lse
        return lse.T.reshape(self.kv_heads, len(lse), -1).swapaxes(0, 1).reshape(lse.shape)


def interleaved_caches(draw):
    (q, k, v, *index), options = call(draw, [40, 70])
    both = np.stack([k, v], 1)
    return (q, both[:, 0], both[:, 1], *index), options


@reported("ROCm/aiter#3498", "bfloat16", "layout", "k_cache v_cache", interleaved_caches, limits=DECODE)
class PageStrideFromSlotStride(Serving):
    """Pages are taken to lie P slots apart. A read that could leave the buffer gives zeros here."""

    def read(self, cache, pages, slots):
        assumed = self.page_size * cache.strides[1]
        if cache.flags.c_contiguous or len(cache) == 1 or assumed == cache.strides[0]:
            return super().read(cache, pages, slots)
        if not 0 <= assumed < cache.strides[0]:
            return super().read(np.zeros_like(cache), pages, slots)
        bits = as_strided(cache.view(f"u{cache.itemsize}"), strides=(assumed, *cache.strides[1:]), writeable=False)
        return super().read(bits.view(cache.dtype), pages, slots)


@reported(
    "paiml/aprender#2030",
    "float32",
    "state",
    "B Lk seq_lens",
    lambda draw: call(draw, [1100, 700]),
    lambda draw: call(draw, [1000, 600]),
    limits=DECODE,
)
class PlanKeyedByBatchSize(Serving):
    """A graph is captured once for each batch size above 1, with room for the keys of that step, or for 1024."""

    def __init__(self):
        super().__init__()
        self.room = {}

    def visible(self, queries, keys, length):
        visible, batch = super().visible(queries, keys, length), len(self.seq_lens)
        if batch == 1:
            return visible
        room = self.room.setdefault(batch, max(1024, round_up(int(self.seq_lens.max()), 128)))
        return visible & (np.arange(keys) < room)


@reported(
    "flashinfer-ai/flashinfer#1023",
    "bfloat16",
    "ignored-option",
    "k_scale v_scale return_lse",
    lambda draw: call(draw, [50, 20], 8, causal=True, k_scale=0.011, v_scale=0.011, return_lse=True),
)
class LsePathLosesScales(Serving):
    """The entry point that also returns the LSE passes the cache's scales by position, where nothing reads them."""

    def __call__(
        self,
        q,
        k_cache,
        v_cache,
        block_table,
        seq_lens,
        cu_seqlens_q,
        *,
        scale,
        causal=False,
        window=None,
        softcap=None,
        k_scale=None,
        v_scale=None,
        return_lse=False,
    ):
        options = {"return_lse": True} if return_lse else {"k_scale": k_scale, "v_scale": v_scale}
        arrays = q, k_cache, v_cache, block_table, seq_lens, cu_seqlens_q
        return super().__call__(*arrays, scale=scale, causal=causal, window=window, softcap=softcap, **options)


@reported(
    "sgl-project/sglang-jax#1297",
    "bfloat16",
    "state shape",
    "B P Lk seq_lens",
    lambda draw: call(draw, [21, 40, 9]),
)
class OffsetsIgnorePagePadding(Serving):
    """Decoding lists each sequence's slots in whole pages, but finds a sequence there by the sum of bare lengths."""

    def pages(self, block_table, number):
        self.block_table = block_table
        return super().pages(block_table, number)

    def slots(self, pages, length):
        if (np.diff(self.offsets) > 1).any():
            return super().slots(pages, length)
        counts = -(-self.seq_lens // self.page_size)
        listed = np.concatenate([row[:count] for row, count in zip(self.block_table, counts, strict=True)])
        page, slot = np.divmod(self.seq_lens[: self.number].sum() + np.arange(length), self.page_size)
        return listed[page], slot


@reported(
    "EricLBuehler/mistral.rs#2094",
    "bfloat16",
    "ignored-option shape",
    "window Lq",
    lambda draw: call(draw, [40], causal=True, window=(15, 0)),
)
class DecodeLacksWindow(Serving):
    """A batch of single queries goes to a kernel that is not told the window."""

    def band(self, distance, causal, window):
        return super().band(distance, causal, window if (np.diff(self.offsets) > 1).any() else None)


@reported(
    "tenstorrent/tt-metal#30362",
    "bfloat16",
    "shape ignored-option convention",
    "window Lk seq_lens",
    lambda draw: call(draw, [143], page=32, causal=True, window=(127, 0)),
    limits=DECODE,
)
class WindowStartOnFaceEdge(Serving):
    """A window that starts at slot 15 of a tile of 32 has the first 16 slots masked, and so loses its first key."""

    def visible(self, queries, keys, length):
        visible = super().visible(queries, keys, length)
        first = 0 if self.window is None else max(length - 1 - self.window[0], 0)
        return visible & (np.arange(keys) != first) if queries == 1 and first % 32 == 15 else visible


@reported(
    "openvinotoolkit/openvino#38034",
    "float16",
    "state shape ignored-option",
    "window seq_lens B Lk",
    lambda draw: call(draw, [512, 300], causal=True, window=(255, 0)),
    limits={"P": 16},
)
class PartitionsCountedForLongestSequence(Serving):
    """In decoding, all get as many partitions as the longest sequence's window needs, here of 256 keys.

    A shorter sequence whose window straddles one more page can need another, and loses its newest keys.
    """

    def visible(self, queries, keys, length):
        visible = super().visible(queries, keys, length)
        if self.window is None or (np.diff(self.offsets) > 1).any():
            return visible
        longest = int(self.seq_lens.max())
        room = round_up(round_up(longest, self.page_size) - self.first_slot(longest), 256)
        return visible & (np.arange(keys) < self.first_slot(length) + room)

    def first_slot(self, length):
        return max(length - 1 - self.window[0], 0) // self.page_size * self.page_size


@reported(
    "golang-design/accel#10",
    "float32",
    "shape state ignored-option",
    "block_table Lq",
    lambda draw: call(draw, [40], 40, causal=True),
)
class PrefillIgnoresPageTable(Serving):
    """A sequence with several queries goes to the unpaged kernel, which reads the pool from its first slot."""

    def read(self, cache, pages, slots):
        if np.diff(self.offsets)[self.number] > 1:
            pages = np.arange(len(slots)) // self.page_size % len(cache)
        return super().read(cache, pages, slots)
