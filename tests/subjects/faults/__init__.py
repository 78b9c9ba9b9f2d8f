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
    polar_express,
    rope,
    sdpa,
    softmax,
)
from .fault import Fault

__all__ = ["FAULTS", "Fault"]

_SMALL_OPS = (norms, rope, softmax, gated_activation)
FAULTS = [
    fault
    for module in (matmul, sdpa, delta_rule, moe, polar_express, gdn_layer, kda, features, crossed, any_op, *_SMALL_OPS)
    for fault in module.FAULTS
]
