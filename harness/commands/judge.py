"""Grade the outputs that a program wrote for `goldref export`.

It needs the manifest and the outputs, not the inputs. Declarations are laid over those of the export.
"""

import argparse
from pathlib import Path

from goldref.commands.kernel_arguments import add_declaration_arguments, declarations
from goldref.commands.output import add_report_argument, write_reports
from goldref.exchange.manifest import FILE_NAME
from goldref.exchange.replay import judge_folder
from goldref.exchange.tensor_files import MAX_BYTES, MIB
from goldref.kernels.backend import Device


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, help=f"the folder that holds {FILE_NAME}")
    parser.add_argument("--case", action="append", metavar="GLOB", help="judge only the cases that match")
    parser.add_argument("--name", help="what to call the program in the report (default: the folder's name)")
    parser.add_argument(
        "--max-mib", default=MAX_BYTES // MIB, type=int, metavar="N", help="refuse larger files (default: %(default)s)"
    )
    parser.add_argument("--no-diagnosis", action="store_true", help="do not look for the causes of failures")
    add_report_argument(parser)
    parser.add_argument("--ran-on", default="an unnamed device", metavar="TEXT", help="the device, for report files")
    add_declaration_arguments(parser.add_argument_group("what the program declares"), in_process=False)


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder.parent if arguments.folder.name == FILE_NAME else arguments.folder
    settings = {"cases": arguments.case, "max_bytes": arguments.max_mib * MIB, "diagnose": not arguments.no_diagnosis}
    report = judge_folder(folder, name=arguments.name, **settings, **declarations(arguments))
    print(report)
    device = Device(arguments.ran_on, "outputs read from files", emulated=False)
    write_reports(arguments.report, [report], backend="files", device=device)
    return 0 if report.passed else 1
