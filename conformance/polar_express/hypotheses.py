"""Known ways to get the iteration wrong, as experiments for the diagnosis."""

from collections.abc import Iterator

import numpy as np

from goldref.ops.call import Call, Outputs
from goldref.ops.experiments import Experiment, Run
from goldref.reference.formats import FORMATS
from goldref.reference.schedules import CLASSIC_MUON, nanogpt_schedule, paper_schedule

#: Every dtype holds it, and its reciprocal.
_AMPLE_EPS = 1e-3

_Schedule = list[tuple[float, float, float]]


def _schedules(given: _Schedule) -> Iterator[tuple[str, str, str, _Schedule]]:
    steps = len(given)
    fixed = {
        "classic Muon's triple": [CLASSIC_MUON] * steps,
        "five of classic Muon's triple": [CLASSIC_MUON] * 5,
        "the paper's schedule": list(paper_schedule(steps)),
        "modded-nanogpt's schedule": list(nanogpt_schedule()),
        "its first triple at every step": given[:1] * steps,
        "its last triple at every step": given[-1:] * steps,
        "five steps, repeating the last triple": (given + given[-1:] * 5)[:5],
    }
    for count in range(1, steps):
        fixed[f"only the first {count} triples"] = given[:count]
        fixed[f"the first {count} triples in a cycle"] = [given[step % count] for step in range(steps)]
        fixed[f"the first {count} triples, then the last of them again"] = (given[:count] + [given[count - 1]] * steps)[
            :steps
        ]
    yield "convention", "it leaves out the last step", "", given[:-1]
    yield "convention", "it repeats the last step", "", given + given[-1:]
    yield "convention", "it takes the steps in reverse", "", given[::-1]
    for words, schedule in fixed.items():
        yield "ignored-option", "coefficients is not honoured", f"it uses {words}", schedule
    for name in ("bfloat16", "float16"):
        yield "precision", f"it holds the coefficients in {name}", "", FORMATS[name].round(np.array(given)).tolist()
    for decimals in (2, 3, 4, 5):
        yield "precision", f"it keeps {decimals} decimals of each coefficient", "", np.round(given, decimals).tolist()
    for factor in (1.01, 1.02):
        safer = [(a / factor, b / factor**3, c / factor**5) for a, b, c in given]
        yield "convention", f"it applies a safety factor of {factor} of its own", "", safer


def remedies(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    if call["eps"] < _AMPLE_EPS and not call.wide("x").any(axis=(-2, -1)).all() and np.isnan(outputs[0]).any():
        ample = call.with_(eps=_AMPLE_EPS)
        text = f"a matrix of zeros gives NaN, unless eps is raised to {_AMPLE_EPS:g}"
        yield Experiment("range", text, ample, run(ample), "eps or 1 / eps is out of range")


def misreadings(call: Call, outputs: Outputs, run: Run) -> Iterator[Experiment]:
    for kind, claim, variant, schedule in _schedules(list(call["coefficients"])):
        yield Experiment(kind, claim, call.with_(coefficients=schedule), outputs, variant)
    x = call.wide("x")
    if x.ndim == 2:
        norm = np.linalg.norm(x)
        inside = call["norm_scale"] * float(np.sqrt(norm**2 + call["eps"]) - norm)
        yield Experiment("convention", "it adds eps under the norm's root", call.with_(eps=inside), outputs)
    if (aspect := x.shape[-2] / x.shape[-1]) > 1:
        text = "it scales a tall result by sqrt(M / N), as the Muon optimiser does"
        yield Experiment("convention", text, call, (outputs[0] / np.sqrt(aspect),))
