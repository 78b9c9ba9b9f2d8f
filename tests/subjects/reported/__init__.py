"""Faulty kernels modelled on public bug reports, written without sight of the suite's cases. Do not tune them."""

from . import delta_rule, gdn_layer, matmul, moe, polar_express, sdpa, serving, small_ops
from .entry import Reported

REPORTED = [
    entry
    for module in (matmul, sdpa, delta_rule, moe, polar_express, gdn_layer, serving, small_ops)
    for entry in module.ENTRIES
]

__all__ = ["REPORTED", "Reported"]
