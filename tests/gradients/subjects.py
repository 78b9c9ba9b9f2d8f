"""The honest backward passes, and the faulty ones with a case that catches each."""

from ..subjects.honest.sdpa import torch_attention
from . import delta_rules, flash, mixtures

HONEST = {
    "sdpa-autodiff": ("sdpa", torch_attention),
    "sdpa-flash": ("sdpa", flash.Flash()),
    "sdpa-flash-other-order": ("sdpa", flash.RecomputedInAnotherOrder()),
    "delta_rule-recurrent": ("delta_rule", delta_rules.Recurrent()),
    "delta_rule-recurrent-narrow": ("delta_rule", delta_rules.Recurrent(narrow=True)),
    "delta_rule-chunked-16": ("delta_rule", delta_rules.Chunked(size=16)),
    "delta_rule-chunked-64-narrow": ("delta_rule", delta_rules.Chunked(narrow=True)),
    "delta_rule-chunked-128": ("delta_rule", delta_rules.Chunked(size=128)),
    "moe-float32": ("moe", mixtures.Mixture()),
    "moe-dense": ("moe", mixtures.every_variant),
    "moe-narrow": ("moe", mixtures.Mixture(narrow=True)),
    "moe-weights-hidden-narrow": ("moe", mixtures.WeightsHidden(narrow=True)),
}

FAULTS = [
    ("sdpa", flash.NoRowSum(), "bfloat16", "normal"),
    ("sdpa", flash.RowSumInBfloat16(), "float32", "normal"),
    ("sdpa", flash.UnscaledKeyGradient(), "bfloat16", "normal"),
    ("sdpa", flash.BackwardIgnoresWindow(), "bfloat16", "window"),
    ("sdpa", flash.CapHasNoSlope(), "bfloat16", "softcap"),
    ("sdpa", flash.LastHeadOfGroupWins(), "bfloat16", "grouped-causal"),
    ("sdpa", flash.NarrowAccumulator(), "bfloat16", "many-queries"),
    ("sdpa", flash.DropsLastQueryBlock(), "bfloat16", "causal"),
    ("sdpa", flash.NarrowLogSumExp(), "float16", "common-shift"),
    ("sdpa", flash.FrozenSinks(), "bfloat16", "sinks"),
    ("delta_rule", delta_rules.CutsStateBetweenChunks(), "bfloat16", "normal"),
    ("delta_rule", delta_rules.IgnoresFinalState(), "bfloat16", "final-state-alone"),
    ("delta_rule", delta_rules.MasksAfterExponential(), "float32", "strong-decay"),
    ("delta_rule", delta_rules.ConstantNorm(), "bfloat16", "l2norm"),
    ("delta_rule", delta_rules.OtherEpsilonBackwards(), "bfloat16", "l2norm-norm-0.002"),
    ("delta_rule", delta_rules.FirstOrderInverse(), "bfloat16", "normal"),
    ("delta_rule", delta_rules.NarrowStateGradient(), "bfloat16", "creeping"),
    ("delta_rule", delta_rules.HalfPrecisionBackwards(), "float32", "normal"),
    ("delta_rule", delta_rules.TransposedStateGradient(), "bfloat16", "grouped-square"),
    ("moe", mixtures.FrozenRouter(), "bfloat16", "normal"),
    ("moe", mixtures.ConstantDenominator(), "bfloat16", "normal"),
    ("moe", mixtures.SiluSlopeIsSigmoid(), "bfloat16", "normal"),
    ("moe", mixtures.OverflowingSilu(), "float32", "saturated-gates"),
    ("moe", mixtures.ScatterOverwrites(), "bfloat16", "normal"),
    ("moe", mixtures.NarrowWeightGradient(narrow=True), "bfloat16", "many-tokens"),
]
