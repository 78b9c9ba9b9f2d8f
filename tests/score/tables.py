"""The score in words and tables."""

from collections import Counter, defaultdict
from statistics import median

from goldref.terminal import table

from .rules import BUDGET, RULES

LEAST_RIGHT = 0.9


def _group(records, heading):
    return {name.partition(" ")[2]: x for name, x in records.items() if name.startswith(f"{heading} ")}


def _faults(faults):
    """An advisory fails no run, so it is no catch."""
    caught = {name: x for name, x in faults.items() if x["failures"]}
    advised = [name for name, x in faults.items() if x["advisories"] and name not in caught]
    missed = [name for name in faults if name not in caught and name not in advised]
    right = sum(x["is_right"] for x in caught.values())
    unknown = Counter(x["is_right"] for x in caught.values() if x["kind"] == "unknown")
    lines = [
        f"caught: {len(caught)} of {len(faults)} planted faults; only an advisory shows {len(advised)}",
        *(f"  ONLY AN ADVISORY {name}" for name in advised),
        *(f"  MISSED {name}" for name in missed),
        f"first diagnosis: {right} right ({unknown[True]} of them `unknown`, for a fault of no kind), "
        f"{unknown[False]} unknown, {len(caught) - right - unknown[False]} of another kind",
        *(f"  {name}: {x['diagnosis']}" for name, x in caught.items() if not x["is_right"]),
    ]
    return lines, len(caught) == len(faults) and right >= LEAST_RIGHT * len(faults)


def _honest(rounds):
    alarms = [alarm for x in rounds.values() for alarm in x["alarms"]]
    seeds = Counter(name for x in rounds.values() for name in x["worst"])
    spread = ", ".join(f"{kernels} kernels in {count} seeds" for count, kernels in Counter(seeds.values()).items())
    worst, name = max((ratio, name) for x in rounds.values() for name, ratio in x["worst"].items())
    advised = defaultdict(set)
    for x in rounds.values():
        for kernel, cases in x["advisories"].items():
            advised[kernel].update(cases)
    shares = defaultdict(float)
    for task, x in rounds.items():
        for case, share in x["ordinary"].items():
            shares[case, task.split()[1]] = max(shares[case, task.split()[1]], share)
    slack = {key: 1 / share for key, share in shares.items() if share}
    lines = [
        f"false alarms: {len(alarms)}, with {spread}; the closest call is {name} at {worst:.2f} of its budget",
        *(f"  FALSE ALARM {alarm}" for alarm in alarms),
        *(f"  advisories for {kernel}: {', '.join(sorted(cases))}" for kernel, cases in advised.items()),
    ]
    if slack:  # Only the first seeds measure it.
        loosest = max(slack, key=slack.get)
        lines.append(
            f"limit over the worst honest error, on {len(slack)} ordinary cases: median {median(slack.values()):.1f}, "
            f"{sum(x > 10 for x in slack.values())} above 10, at most {slack[loosest]:.1f} ({' '.join(loosest)})"
        )
    return lines, not alarms


def _rules(records):
    faults, honest = _group(records, "rules-fault"), _group(records, "rules-honest")
    kernels = {name.split()[0] for name in honest}

    def cells(rule, inputs):
        alarmed = {name.split()[0] for name, x in honest.items() if rule in x[inputs]}
        return sum(rule in x[inputs] for x in faults.values()), len(alarmed)

    rows = [(rule, *cells(rule, "uniform"), *cells(rule, "aimed")) for rule in RULES]
    if (own := _group(records, "fault")) and (rounds := _group(records, "honest")):
        alarmed = {alarm.split()[0] for x in rounds.values() for alarm in x["alarms"]} & kernels
        rows.append((BUDGET, *cells(BUDGET, "uniform"), sum(x["failures"] > 0 for x in own.values()), len(alarmed)))
    headings = ("rule", "uniform: caught", "false alarms", "goldref's cases: caught", "false alarms")
    return [f"\nof {len(faults)} faults and {len(kernels)} honest kernels of default precision:", table(headings, rows)]


def summarise(records):
    """The text, and whether every target is met."""
    parts = [
        part(group) for name, part in (("fault", _faults), ("honest", _honest)) if (group := _group(records, name))
    ]
    lines = [line for text, _ in parts for line in text]
    lines += _rules(records) if _group(records, "rules-fault") else []
    return "\n".join(lines), all(is_met for _, is_met in parts)
