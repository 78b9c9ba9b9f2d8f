"""The five ops by name. Each takes a Launcher, and then the op's own arguments."""

from goldref.kernels.metal.attention import sdpa
from goldref.kernels.metal.delta_rule import delta_rule
from goldref.kernels.metal.matmul import matmul
from goldref.kernels.metal.moe import moe
from goldref.kernels.metal.polar_express import polar_express

__all__ = ["delta_rule", "matmul", "moe", "polar_express", "sdpa"]
