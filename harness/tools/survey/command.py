"""Judge the kernels of whichever libraries are installed, and say what is wrong with them.

Each library runs in a process of its own. A known failure is diagnosed and shown, but does not fail the run. --strict
also leaves out the known failures that goldref ships.
"""

import argparse
from dataclasses import asdict

from goldref.errors import UsageError
from goldref.kernels.adapters.libraries import LIBRARIES
from goldref.ops.registry import OPS
from goldref.results.model import FAILED
from goldref.results.text import as_text
from goldref.run.host import Setup
from goldref.run.known_failures import SHIPPED
from goldref.run.plan import KernelCase
from goldref.tools import flags
from goldref.tools.output import add_outputs, conclude, write_outputs
from goldref.tools.survey.engine import Survey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    only = parser.add_argument_group("what to judge; each may be repeated (default: everything)")
    only.add_argument("--library", action="append", choices=LIBRARIES)
    only.add_argument("--kernel", action="append", metavar="GLOB", help="such as 'torch-flex*'")
    only.add_argument("--op", action="append", choices=OPS)
    flags.add_flags(only, "dtype", action="append", default=None, help=None)
    flags.add_flags(parser, "seed", *flags.SELECTION, *flags.JUDGING, "diagnosis-seconds", *flags.PLACE)
    parser.add_argument("--gradients", action="store_true", help="judge those of the kernels that have them, too")
    add_outputs(parser, "json")


def run(arguments: argparse.Namespace) -> int:
    for name in arguments.library or ():
        if missing := LIBRARIES[name].missing:
            raise UsageError(f"{name} is not installed; `pip install {' '.join(missing)}`")
    known = [*[SHIPPED] * (not arguments.strict), *(arguments.known_failures or ())]
    gradients = None if arguments.gradients else False
    options = flags.options(arguments, known_failures=known, diagnose_known=True, gradients=gradients)

    def rerun(library: str, test: KernelCase) -> str:
        one = {"library": library, "kernel": test.subject.name, "dtype": test.dtype, "case": test.case.id, "op": None}
        return flags.rerun_command(["survey"], add_arguments, vars(arguments) | one)

    setup = Setup.of(flags.declarations(arguments))
    survey = Survey(options, setup, arguments.op or OPS, arguments.kernel or ["*"])
    try:
        survey.visit({name: LIBRARIES[name] for name in arguments.library or LIBRARIES}, rerun)
    except BaseException:
        if survey.journal.sheets:
            print(as_text(survey.journal.document))
        raise
    document = survey.journal.document
    fields = {"not_installed": survey.missing, "not_loaded": survey.broken, "run": asdict(document.runs[0])}
    write_outputs(arguments, fields | {"findings": list(map(asdict, survey.costs))})
    status = conclude(arguments, document, as_text(document))
    if survey.broken and document.status != FAILED:
        raise UsageError(f"could not load {', '.join(survey.broken)}")
    return status
