"""Write an op's cases as files, for a kernel in another language or on another machine.

The program makes each call in the manifest and writes its outputs; `goldref judge` then grades them.
"""

import argparse
import shlex
from collections import Counter
from pathlib import Path

from goldref.commands.kernel_arguments import add_declaration_arguments, declarations
from goldref.exchange.export import export
from goldref.exchange.tensor_files import CONTAINERS
from goldref.judge.case import TIERS
from goldref.reference.formats import DTYPES
from goldref.registry import OPS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help="a new or empty folder")
    parser.add_argument("--op", choices=OPS, required=True)
    parser.add_argument("--format", default=CONTAINERS[0], choices=CONTAINERS, help=f"(default: {CONTAINERS[0]})")
    parser.add_argument("--dtype", default="float32", choices=DTYPES, help="of the inputs (default: float32)")
    parser.add_argument("--seed", default=0, type=int, help="of the inputs (default: 0)")
    parser.add_argument("--tier", default="quick", choices=TIERS)
    parser.add_argument("--case", action="append", metavar="GLOB", help="export only the cases that match")
    group = parser.add_argument_group("what the program declares")
    group.add_argument(
        "--features",
        type=_names,
        metavar="NAME,...",
        help="the op's optional keywords that it handles, or none (default: all but extensions such as quantization)",
    )
    add_declaration_arguments(group, in_process=False)


def _names(text: str) -> list[str]:
    return [name for name in text.replace(",", " ").split() if name != "none"]


def run(arguments: argparse.Namespace) -> int:
    selection = {"dtype": arguments.dtype, "seed": arguments.seed, "tier": arguments.tier, "cases": arguments.case}
    folder, declared = arguments.folder, declarations(arguments)
    manifest = export(
        arguments.op, folder, container=arguments.format, features=arguments.features, **selection, **declared
    )
    cases = len({call.case for call in manifest.calls})
    print(f"wrote {len(manifest.calls)} calls of {cases} {manifest.op} cases in {manifest.dtype} to {folder}")
    for reason, count in Counter(manifest.left_out.values()).items():
        print(f"left out: {reason} ({count} case{'s' * (count > 1)})")
    print(f"once your program has written the outputs: {shlex.join(['goldref', 'judge', str(folder)])}")
    return 0
