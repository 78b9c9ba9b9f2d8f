"""Known ways to get a mixture of experts wrong, as experiments for the diagnosis."""

from collections.abc import Iterator

import numpy as np

from goldref.conformance.moe.scaling import GLOBAL_SCALES, NVFP4_RANGE, SCALES, WEIGHTS
from goldref.conformance.moe.stand_ins import with_stand_ins
from goldref.ops.call import Call, Outputs
from goldref.ops.experiments import Experiment, Run
from goldref.reference.block_scaling import pack, unpack
from goldref.reference.formats import E2M1, FORMATS, Array
from goldref.reference.moe import top_experts

_BY_EXPERT = {"selection_bias", "groups", "b_gate", "b_up", "b_down", "scheme"}
_QUICK_GELU = 1.702
#: An expert is crowded at this many times the mean load, if that is more than a few tokens.
_CROWDED, _FEW = 2, 8
_MOST_ALONE = 400
_ANOTHER_ANSWER = 1 / 8
_MANY_EXPERTS = 64


def misreadings(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    logits = call.wide("router_logits")
    sigmoid = call.unrounded(router_logits=-np.logaddexp(0, -logits))
    yield Experiment("convention", "it scores experts by a sigmoid, not a softmax", sigmoid, outputs)
    if not call.options.keys() & {"quantization", "scheme"}:
        scaled = {"w_gate": call.wide("w_gate") * _QUICK_GELU, "w_down": call.wide("w_down") / _QUICK_GELU}
        claim = f"its activation is x sigmoid({_QUICK_GELU} x), not {call.options.get('gate_function', 'silu')}"
        yield Experiment("convention", claim, call.without("gate_function").unrounded(**scaled), outputs)
    for name in ("bfloat16", "float16"):
        rounded = call.with_(router_logits=FORMATS[name].round(logits))
        yield Experiment("precision", f"the router's logits are held in {name}", rounded, outputs, evidence=("logits",))


def misread_routing(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    call = with_stand_ins(call, ["topk_ids"], {})
    ids, weights = call["topk_ids"], call.wide("topk_weights")
    misread = {
        "it renormalises the weights that it is given": weights / weights.sum(axis=-1, keepdims=True),
        "it sorts each token's experts, but not their weights": np.take_along_axis(
            weights, ids.argsort().argsort(), -1
        ),
        "it sorts each token's weights by expert, but not its experts": np.take_along_axis(weights, ids.argsort(), -1),
        "it applies each routing weight twice": weights * weights,
        "it leaves out the routing weights": np.ones(weights.shape),
    }
    for claim, changed in misread.items():
        yield Experiment("convention", claim, call.with_(topk_weights=changed), outputs)


def _misread_scales(call: Call) -> Iterator[tuple[str, dict[str, Array]]]:
    for kind, names in (("block", SCALES), ("global", GLOBAL_SCALES)):
        if not (scales := {name: call[name] for name in names if name in call.options}):
            continue
        for chosen in (scales, *({name: x} for name, x in scales.items())):
            which = f"{kind} scales" if chosen is scales else next(iter(chosen))
            first = {name: np.broadcast_to(x[:1], x.shape) for name, x in chosen.items() if x.ndim}
            yield f"every expert gets the first expert's {which}", first
            if kind == "block":
                first = {name: np.broadcast_to(x[..., :1], x.shape) for name, x in chosen.items()}
                yield f"every block of a row gets its first block's {which}", first
                turned = {name: x.mT.reshape(x.shape) for name, x in chosen.items()}
                yield f"it reads the {which} in transposed order", turned
                turned = {name: x.reshape(x.mT.shape).mT for name, x in chosen.items()}
                yield f"it expects the {which} transposed", turned
        if (gate := names[0]) in scales and (up := names[1]) in scales:
            yield f"w_up gets the {kind} scales of w_gate", {up: call[gate]}
            yield (
                f"w_gate and w_up both get the larger of their {kind} scales",
                dict.fromkeys(names[:2], np.maximum(call[gate], call[up])),
            )


def misread_scaling(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    if "scheme" not in call.options:
        return
    if call["w_up"].dtype.name == E2M1:
        swapped = {name: unpack(pack(call[name]), high_first=True) for name in WEIGHTS}
        yield Experiment("convention", "it swaps the two FP4 weights of each byte", call.with_(**swapped), outputs)
    if "x_global_scale" in call.options and np.abs(x := call.wide("x")).max() > NVFP4_RANGE:
        clipped = call.with_(x=x.clip(-NVFP4_RANGE, NVFP4_RANGE), x_global_scale=np.ones(1))
        proof = f"the output is right for x clipped at {NVFP4_RANGE:g}, as under a global scale of 1"
        yield Experiment("ignored-option", "x_global_scale is ignored", clipped, outputs, proof)
    for claim, changes in _misread_scales(call):
        yield Experiment("convention", claim, call.with_(**changes), outputs)


def _minds_their_sign(call: Call, run: Run) -> bool:
    """Whether the same order of experts gives another answer just below zero than just above, where no range ends."""
    ranks = np.argsort(top_experts(logits := call.wide("router_logits"), logits.shape[-1]), axis=-1)
    below, above = (run(call.with_(router_logits=top - np.minimum(ranks, 63) / 32))[0] for top in (-1.0, 3.0))
    return bool(np.linalg.norm(below - above) > _ANOTHER_ANSWER * np.linalg.norm(above))


def remedies(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    def rerun(kind: str, text: str, changed: Call, variant: str = "") -> Experiment:
        return Experiment(kind, text, changed, run(changed), variant)

    if "scheme" in call.options and not np.isfinite(outputs[0]).all() and not (x := call.wide("x")).all():
        filled = call.with_(x=np.where(x == 0, np.abs(x).max(), x))
        yield rerun("range", "it is not finite where x has zeros, and right without", filled, "a block's scale of 0?")
    if "topk_ids" in call.options:
        return
    logits, top_k = call.wide("router_logits"), call["top_k"]
    ordered = np.sort(logits, axis=-1)
    if (ordered[:, 1:] == ordered[:, :-1]).mean() > 0.1:
        untied = call.with_(router_logits=logits + np.arange(logits.shape[-1]) / 64)
        yield rerun("routing", "it is wrong on tied logits, and right once the ties are broken", untied)
    if call.options.get("scoring", "softmax") == "softmax":  # Only a softmax is the same after a shift.
        raised = call.with_(router_logits=logits - ordered[:, :1] + 1)
        if _minds_their_sign(call, run):
            yield rerun("routing", "it is wrong on negative logits, however small", raised, "it is right from 1 up")
        yield rerun("range", "it depends on a common shift of the logits", raised, "it is right when they start at 1")
    used, loads = np.unique(top_experts(logits, top_k), return_counts=True)
    is_crowded = loads.max() > max(_CROWDED * loads.sum() / logits.shape[-1], _FEW)
    if is_crowded and len(logits) <= _MOST_ALONE:
        alone = [run(call.with_(x=call["x"][[t]], router_logits=logits[[t]]))[0] for t in range(len(logits))]
        text = "it is wrong when many tokens choose one expert, and right for each token alone"
        yield Experiment("routing", text, call, (np.concatenate(alone),), "is there a capacity?")
    # Fewer experts would also cure a limit on their number, which is a matter of shape.
    if len(used) < logits.shape[-1] <= _MANY_EXPERTS and not call.options.keys() & _BY_EXPERT:
        busy = call.with_(router_logits=logits[:, used], **{name: call[name][used] for name in WEIGHTS})
        yield rerun("routing", "it is wrong when an expert gets no token, and right without the idle experts", busy)
