"""The second round: paged attention, FP8 and FP4, the LSE and KDA."""

from . import kda, moe, paged_attention, scaled_matmul, sdpa

ENTRIES = [entry for module in (paged_attention, sdpa, kda, scaled_matmul, moe) for entry in module.ENTRIES]
