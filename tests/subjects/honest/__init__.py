"""Kernels that goldref must never fail. Those in torch and JAX import their framework at the first call."""

from . import (
    delta_rule,
    gdn_layer,
    kda,
    matmul,
    moe,
    paged_attention,
    polar_express,
    scaled_experts,
    scaled_matmul,
    sdpa,
    small_ops,
)
from .subject import Subject

__all__ = ["HONEST", "Subject"]

HONEST = [
    subject
    for module in (
        matmul,
        sdpa,
        delta_rule,
        moe,
        scaled_experts,
        polar_express,
        gdn_layer,
        kda,
        paged_attention,
        scaled_matmul,
        small_ops,
    )
    for subject in module.SUBJECTS
]
