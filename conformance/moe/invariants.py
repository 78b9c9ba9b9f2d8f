"""What a mixture of experts must not depend on."""

import numpy as np

from goldref.conformance.invariants import unaligned
from goldref.conformance.moe.scaling import WEIGHTS
from goldref.judge.trial import Trial
from goldref.ops.call import Call
from goldref.reference.moe import top_experts


def token_order_does_not_matter(trial: Trial, call: Call) -> None:
    order = trial.draw.permutation(len(call["x"]))
    (out,) = trial.run(call.with_(x=call["x"][order], router_logits=call["router_logits"][order]))
    trial.conforms(call, (out[np.argsort(order)],), context="after shuffling the tokens")


def expert_order_does_not_matter(trial: Trial, call: Call) -> None:
    order = trial.draw.permutation(len(call["w_up"]))
    weights = {name: call[name][order] for name in WEIGHTS}
    shuffled = call.with_(router_logits=call["router_logits"][:, order], **weights)
    trial.conforms(call, trial.run(shuffled), context="after renumbering the experts")


def unchosen_experts_do_not_matter(trial: Trial, call: Call) -> None:
    """The junk is small enough for a kernel that runs every expert, and weights most by zero, to stay finite."""
    experts = np.arange(len(call["w_up"]))
    unchosen = ~np.isin(experts, top_experts(call["router_logits"], call["top_k"]))[:, None, None]
    junk = call.with_(**{name: np.where(unchosen, -8, 1) * call.wide(name) for name in WEIGHTS})
    trial.same_bits(call, junk, "experts that no token chose must change nothing", unaligned)
