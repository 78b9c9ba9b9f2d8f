"""Kernels that goldref must fail: each is a plain kernel with one step gone wrong."""

from . import (
    any_op,
    crossed,
    delta_rule,
    features,
    gated_activation,
    gdn_layer,
    kda,
    matmul,
    moe,
    norms,
    paged_attention,
    polar_express,
    rope,
    scaled_experts,
    scaled_matmul,
    sdpa,
    signatures,
    softmax,
)
from .fault import Fault

__all__ = ["FAULTS", "Fault"]

_OWN_FORMULAS = (matmul, sdpa, delta_rule, moe, polar_express, gdn_layer, kda, paged_attention, scaled_matmul)
_SMALL_OPS = (norms, rope, softmax, gated_activation)
FAULTS = [
    fault
    for module in (*_OWN_FORMULAS, features, scaled_experts, signatures, crossed, any_op, *_SMALL_OPS)
    for fault in module.FAULTS
]
