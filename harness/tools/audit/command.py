"""Find the first module and op at fault in a model that gives garbage.

The model is a Hugging Face name or folder, whose twin with eager attention is the reference; or file.py:function, which
returns (model, inputs) or (model, inputs, reference).
"""

import argparse
import traceback
from pathlib import Path
from typing import Any

from goldref.errors import UsageError
from goldref.importing import imported
from goldref.reference.formats import DTYPES
from goldref.tools import flags
from goldref.tools.audit.api import audit, load_engine
from goldref.tools.output import conclude

_PROMPT = "The lighthouse keeper counted 1,204 steps on the way up, and asked herself why the way down felt longer."
_FOR_A_NAME = ("prompt", "dtype", "attention", "trust_remote_code")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a name, a folder, or file.py:function")
    named = parser.add_argument_group("for a name or a folder")
    named.add_argument("--prompt", action="append", metavar="TEXT", help="repeat it for a padded batch")
    named.add_argument("--dtype", choices=DTYPES, help="(default: the checkpoint's)")
    named.add_argument("--device", help="such as cuda; with --replay, run the ops again there")
    named.add_argument("--attention", metavar="KIND", help="such as sdpa or flash_attention_2")
    named.add_argument("--trust-remote-code", action="store_true", help="run the code that comes with the model")
    parser.add_argument("--decode", default=0, type=int, metavar="N", help="audit N generation steps after the prefill")
    parser.add_argument("--module", action="append", metavar="GLOB", help="only these, by name or class")
    parser.add_argument("--skip", action="append", metavar="GLOB", help="not these")
    flags.add_flags(parser, "precision", "report")
    parser.add_argument(
        "--cases", default="goldref-audit", metavar="FOLDER", help="for findings (default: %(default)s)"
    )
    halves = parser.add_mutually_exclusive_group()
    halves.add_argument("--capture", type=Path, metavar="FOLDER", help="judge nothing, and keep all for --replay")
    halves.add_argument("--replay", type=Path, metavar="PATH", help="judge a capture, or a finding's file")


def _model(arguments: argparse.Namespace) -> dict[str, Any]:
    chosen = {"decode": arguments.decode, "modules": arguments.module or (), "skip": arguments.skip or ()}
    if arguments.model.endswith(".py") and not Path(arguments.model).is_dir():
        raise UsageError(f"name the function that makes the model, as in {arguments.model}:build")
    if ":" not in arguments.model or Path(arguments.model).is_dir():
        loading = {name: vars(arguments)[name] for name in ("device", *_FOR_A_NAME[1:])}
        return {"model": arguments.model, "inputs": arguments.prompt or _PROMPT, **chosen, **loading}
    _refuse(arguments, ("device", *_FOR_A_NAME), "is for a model's name or folder")
    try:
        made = imported(arguments.model)()
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"{arguments.model} raised\n{''.join(traceback.format_exception(error, limit=-3))}") from error
    if not (isinstance(made, tuple) and len(made) in (2, 3)):
        raise UsageError(f"{arguments.model} must return (model, inputs) or (model, inputs, reference)")
    return dict(zip(("model", "inputs", "reference"), made, strict=False)) | chosen


def _refuse(arguments: argparse.Namespace, names: tuple[str, ...], why: str) -> None:
    for name in (name for name in names if vars(arguments)[name]):
        raise UsageError(f"--{name.replace('_', '-')} {why}")


def run(arguments: argparse.Namespace) -> int:
    if bool(arguments.model) == bool(arguments.replay):
        raise UsageError("name a model, or give --replay, but not both")
    engine = load_engine()
    if arguments.capture:
        _refuse(arguments, ("precision", "report"), "needs verdicts; give it with --replay")
        count = engine.capture(arguments.capture, engine.ModelRun(**_model(arguments)))
        print(f"kept {count} observations in {arguments.capture}; judge them with `goldref audit --replay`")
        return 0
    if arguments.replay:
        _refuse(arguments, ("decode", "module", "skip", *_FOR_A_NAME), "is for running a model, not for --replay")
        cases = arguments.cases if arguments.replay.is_dir() else None
        report = engine.replay(arguments.replay, precision=arguments.precision, device=arguments.device, cases=cases)
    else:
        report = audit(**_model(arguments), precision=arguments.precision, cases=arguments.cases)
    if arguments.report:
        report.save(*arguments.report)
    return conclude(arguments, report.document, str(report))
