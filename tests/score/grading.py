"""How good a first diagnosis is, by its kind and by the options, sizes and sites that it names."""

import re

from goldref.ops.registry import load_op

GRADES = ("right", "partial", "unknown", "misleading")
#: These say no more than that the failure needs what they name, which is true whatever the mechanism.
_CONDITIONS = ("shape", "ignored-option")


def vocabulary(op):
    """The names that can be evidence, by sort."""
    op = load_op(op)
    return {
        "option": {*op.required, *op.features, *op.open_options},
        "size": set(op.usual_sizes._fields),
        "site": {site.name for site in op.sites},
        "other": {*op.arrays, *op.conventions},
    }


def expected_evidence(fault):
    """The names in its `evidence`, which may be words or a list. Without that, those that its own name gives away."""
    names = vocabulary(fault.op)
    if fault.evidence:
        parts = [fault.evidence] if isinstance(fault.evidence, str) else fault.evidence
        # In a phrase, "a" is an article and not an array.
        words = {x for part in parts for x in re.findall(r"[\w@#]+", part) if x != "a" or part == "a"}
        return words & set().union(*names.values())
    words = f"_{fault.name.removeprefix(fault.op).replace('-', '_').strip('_')}_"
    options = {x for x in names["option"] if f"_{x}_" in words and "ignored-option" in fault.diagnoses}
    return options | {x for x in names["site"] if words.startswith(f"_{x}_in_")}


def grade(fault, diagnosis):
    """One of GRADES. A partial diagnosis is true, but leaves out some of the evidence or the mechanism."""
    if diagnosis is None or diagnosis.kind == "unknown":
        return "unknown"
    expected, named = expected_evidence(fault), set(diagnosis.evidence)
    if diagnosis.kind not in fault.diagnoses:
        return "partial" if diagnosis.kind in _CONDITIONS and expected & named else "misleading"
    if expected <= named:
        return "right"
    sorts = (x for sort, x in vocabulary(fault.op).items() if sort != "other")
    points_elsewhere = any(expected & x and named & x and not expected & named & x for x in sorts)
    return "misleading" if points_elsewhere else "partial"
