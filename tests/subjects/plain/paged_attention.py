import numpy as np

from .sdpa import Attention


class PagedAttention(Attention):
    """Each sequence's slots are gathered. Each split of its keys gives an output and an LSE, and those are merged.

    Args:
        split: How many keys a split has; by default all.
    """

    def __init__(self, *multiply, split=None, **precision):
        super().__init__(*multiply, **precision)
        self.split = split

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
        sinks=None,
        k_scale=None,
        v_scale=None,
        return_lse=False,
    ):
        self.dtype, self.page_size, self.scale = q.dtype, k_cache.shape[1], scale
        self.causal, self.window, self.softcap, self.sinks = causal, window, softcap, sinks
        self.k_scale, self.v_scale = self.scales(k_scale, v_scale)
        out, lse = np.zeros((*q.shape[:2], v_cache.shape[-1]), self.working), np.zeros(q.shape[:2], np.float32)
        with np.errstate(all="ignore"):
            for number, rows in self.sequences(cu_seqlens_q):
                length = self.length(seq_lens, number, rows.stop - rows.start)
                places = self.slots(self.pages(block_table, number), length)
                k, v = self.keys(k_cache, *places), self.values(v_cache, *places)
                mean, log = self.sequence(*(x.swapaxes(0, 1) for x in (self.load(q[rows]), k, v)), length)
                out[rows], lse[rows] = mean.swapaxes(0, 1), log[..., 0].T
            return (self.store(out), self.store_lse(lse)) if return_lse else self.store(out)

    def scales(self, k_scale, v_scale):
        return (1.0, 1.0) if k_scale is None else (k_scale, v_scale)

    def sequences(self, offsets):
        spans = enumerate(map(slice, offsets[:-1].tolist(), offsets[1:].tolist()))
        return [(number, rows) for number, rows in spans if rows.stop > rows.start]

    def length(self, seq_lens, number, queries):
        return int(seq_lens[number])

    def pages(self, block_table, number):
        return block_table[number]

    def slots(self, pages, length):
        page, slot = np.divmod(np.arange(length), self.page_size)
        return pages.take(page, mode="clip"), slot

    def read(self, cache, pages, slots):
        return self.load(cache[pages, slots])

    def keys(self, cache, pages, slots):
        return self.read(cache, pages, slots) * self.working(self.k_scale)

    def values(self, cache, pages, slots):
        return self.read(cache, pages, slots) * self.working(self.v_scale)

    def visible(self, queries, keys, length):
        distance = np.arange(keys) + self.distance(queries, 1) + 1 - length
        return self.band(distance, self.causal, self.window) & (np.arange(keys) < length)

    def sequence(self, q, k, v, length):
        heads = self.key_heads(len(q), len(k))
        scores = self.scores(q, k[heads], float(self.scale))
        if self.softcap is not None:
            scores = self.cap(scores, float(self.softcap))
        scores, v = self.hide(scores, self.visible(q.shape[1], k.shape[1], length)), v[heads]
        parts = [self.part(scores[..., keys], v[:, keys]) for keys in self.splits(k.shape[1])]
        zeros = np.zeros((*q.shape[:2], v.shape[-1]), self.working)
        sinks = -np.inf if self.sinks is None else self.sinks[:, None, None]
        return self.merge([(zeros, zeros[..., :1] + sinks)], parts)

    def splits(self, keys):
        step = self.split or max(keys, 1)
        return [slice(start, start + step) for start in range(0, keys, step)]

    def part(self, scores, v):
        peak = self.peak(scores, -np.inf)
        weights = self.weights(scores, peak)
        total = self.total(weights)
        return self.average(weights, v, total), peak + np.log(total)

    def merge(self, sink, parts):
        outs, logs = map(np.stack, zip(*sink, *parts, strict=True))
        weights = self.weights(logs, peak := logs.max(0))
        total = weights.sum(0)
        return (self.divide(weights, total) * outs).sum(0), peak + np.log(total)

    def store_lse(self, lse):
        return lse
