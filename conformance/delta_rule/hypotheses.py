"""Known ways to get the delta rule wrong, as experiments for the diagnosis."""

from collections.abc import Iterator

import numpy as np

from goldref.conformance.delta_rule.invariants import in_pieces, separately
from goldref.ops.call import Call, Outputs
from goldref.ops.experiments import Experiment, Run
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.delta_rule import L2_EPSILON, delta_rule
from goldref.reference.formats import FORMATS

_PIECE = 16
#: A state that is lost between chunks shows within a few of them. What takes longer to show is something else.
_FEW_CHUNKS = 600
_ALIKE = 1 / 64


def _misread_arguments(call: Call) -> Iterator[tuple[str, str, str, Call]]:
    q, k, g = call.wide("q"), call.wide("k"), call.wide("g")
    usual = call.with_(scale=q.shape[-1] ** -0.5)
    yield "ignored-option", "scale is ignored", "the output is right for 1 / sqrt(K)", usual
    if g.shape == call["beta"].shape:
        yield "convention", "it takes beta before g", "", call.with_(g=call["beta"], beta=call["g"])
    yield "convention", "it takes g as a base-2 logarithm", "", call.unrounded(g=g * np.log(2))
    yield "convention", "it applies a sigmoid to beta", "", call.unrounded(beta=1 / (1 + np.exp(-call.wide("beta"))))
    yield "ignored-option", "g is ignored", "nothing decays", call.unrounded(g=0 * g)
    yield "ignored-option", "beta is ignored", "the output is right for 1", call.unrounded(beta=np.ones(g.shape[:3]))
    for name in ("bfloat16", "float16"):
        rounded = np.log(FORMATS[name].round(np.exp(g)) + 1e-300)
        yield "precision", f"the decay exp(g) is held in {name}", "", call.unrounded(g=rounded)
    if call.options.get("l2norm"):
        plain = call.without("l2norm")

        def unit(x: np.ndarray, epsilon: float = L2_EPSILON) -> np.ndarray:
            return x / np.sqrt((x * x).sum(axis=-1, keepdims=True) + epsilon)

        yield "ignored-option", "l2norm is applied to k but not to q", "", plain.unrounded(k=unit(k))
        yield "ignored-option", "l2norm is applied to q but not to k", "", plain.unrounded(q=unit(q))
        for epsilon in (1e-5, 1e-8, 1e-12, 0.0):
            text = f"the epsilon under its L2 norm's root is {epsilon:g}, not {L2_EPSILON:g}"
            yield "convention", text, "", plain.unrounded(q=unit(q, epsilon), k=unit(k, epsilon))


def misreadings(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    for kind, claim, variant, misread in _misread_arguments(call):
        yield Experiment(kind, claim, misread, outputs, variant)
    out, state = outputs
    as_values_by_keys = state.mT.shape
    if "initial_state" in call.options:
        call = call.with_(initial_state=call["initial_state"].reshape(as_values_by_keys).mT)
    text = "its state has the shape [K, V] but is laid out as [V, K]"
    yield Experiment("convention", text, call, (out, state.reshape(as_values_by_keys).mT))


def misread_channels(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    """Of a gate for each channel."""
    if (g := call.wide("g")).ndim == call["beta"].ndim:
        return
    heads, group = np.arange(g.shape[2]), g.shape[2] // call["k"].shape[2]
    misread = {
        "every channel decays by the first channel's gate": g[..., :1],
        "every channel decays by the mean of the gates": g.mean(axis=-1, keepdims=True),
        "it reads the gates by key head, not by value head": g[:, :, heads // group],
    }
    for claim, gates in misread.items():
        yield Experiment("convention", claim, call.unrounded(g=np.broadcast_to(gates, g.shape)), outputs)


def remedies(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    batch, tokens = call["q"].shape[:2]
    if "cu_seqlens" in call.options:
        claim, variant = "packed sequences are not independent", "each is right when it is run alone"
        yield Experiment("state", claim, call, separately(run, call), variant)
    if call["g"].ndim > call["beta"].ndim and np.ptp(call["g"], axis=-1).any():
        level = call.with_(g=call["g"].min(axis=-1, keepdims=True).repeat(call["g"].shape[-1], axis=-1))
        claim = "it is right only when the channels of a head have equal gates"
        yield Experiment("convention", claim, level, run(level), "is g applied along V, or to the wrong channels?")
    if "initial_state" in call.options:
        fresh = call.without("initial_state")
        yield Experiment("state", "it is right from a zero state, but not from a given one", fresh, run(fresh))
    _, exact_state = delta_rule(Arithmetic(), *call.arrays.values(), **call.options)
    yield Experiment("state", "the outputs are right, but the final state is not", call, (outputs[0], exact_state))
    if "cu_seqlens" not in call.options and _PIECE < tokens <= _FEW_CHUNKS:
        text = f"it is right when given {_PIECE} tokens a call"
        pieces = in_pieces(run, call, [*range(0, tokens, _PIECE), tokens])
        # A path for long calls that is wrong from its first token has lost no state.
        if np.linalg.norm((pieces[0] - outputs[0])[:, 0]) <= _ALIKE * np.linalg.norm(pieces[0][:, 0]):
            yield Experiment("state", text, call, pieces, "the state is lost between chunks, or their solve is bad")
    if batch > 1:
        names = [name for name in call.tensors if name != "cu_seqlens"]
        rows = [run(call.with_(**{name: call[name][row : row + 1] for name in names})) for row in range(batch)]
        alone = tuple(map(np.concatenate, zip(*rows, strict=True)))
        yield Experiment("state", "the rows of a batch are not independent", call, alone, "each is right alone")
