"""Find the cheapest precision that is safe for the chunked delta rule.

Sweeps precision and chunk size over qk-norm, decay and key correlation, on the rounding model or on a real kernel.
"""

import argparse
from collections.abc import Callable
from typing import Any

import goldref
from goldref.commands.kernel_arguments import KERNEL_HELP, add_backend_arguments, declarations, load_kernel
from goldref.commands.output import add_output_arguments, write_json, write_plot
from goldref.judge.frameworks import FRAMEWORKS
from goldref.reference.formats import DTYPES

_FORMAT_VERSION = 1


def _several(kind: Callable[[str], Any], name: str) -> Callable[[str], list[Any]]:
    def parse(text: str) -> list[Any]:
        try:
            return [kind(part.strip()) for part in text.split(",")]
        except ValueError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a comma-separated list of {name}") from None

    return parse


#: By heading, the keywords of `goldref.study`, each with its type and its help.
_KEYWORDS: dict[str, dict[str, tuple[Callable[[str], Any], str]]] = {
    "what to sweep; each takes a list such as 64,128": {
        "precisions": (_several(str, "names"), "cheapest first (default: bf16x1,tf32,bf16x3,bf16x6,f32)"),
        "chunk_sizes": (_several(int, "integers"), "(default: 16,32,64,128,256)"),
        "inverses": (_several(str, "names"), "of f32, doubling and series (default: f32,doubling)"),
        "storage": (_several(str, "names"), "of intermediates: bfloat16, float16 or float32 (default: not swept)"),
        "qk_norm": (_several(("off", "on").index, "on and off"), "(default: on,off)"),
        "decays": (_several(float, "numbers"), "means of -g (default: 0.001,0.1)"),
        "correlations": (_several(float, "numbers"), "mean cosines between keys (default: 0,0.9)"),
    },
    "the target": {
        "min_cosine": (float, "of the output, the state and every gradient (default: 0.9999)"),
        "max_nmse": (float, "of the same"),
        "max_residual": (float, "of the entries of (I + S) A - I; for the model only"),
    },
    "the inputs": {
        "tokens": (int, "(default: 512)"),
        "heads": (int, "(default: 1)"),
        "head_dim": (int, "K and V (default: 128)"),
        "segments": (int, "the long horizon, in multiples of --tokens; 1 for none (default: 30)"),
        "seeds": (int, "how many to take the worst of (default: 1)"),
        "seed": (int, "the first of them (default: 0)"),
    },
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kernel", nargs="?", help=f"{KERNEL_HELP} (default: the rounding model)")
    parser.add_argument("--dtype", default="float32", choices=DTYPES, help="of the inputs (default: float32)")
    parser.add_argument(
        "--gradients", action=argparse.BooleanOptionalAction, help="(default: for the model and shipped kernels)"
    )
    add_output_arguments(parser)
    for heading, keywords in _KEYWORDS.items():
        group = parser.add_argument_group(heading)
        for name, (kind, text) in keywords.items():
            group.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text, default=argparse.SUPPRESS)
    add_backend_arguments(parser)
    group = parser.add_argument_group("what the kernel declares")
    group.add_argument("--framework", choices=FRAMEWORKS, help="whose arrays it takes and returns (default: numpy)")
    group.add_argument("--device", help="where the framework is to put the inputs, such as cuda")
    group.add_argument("--convention", action="append", metavar="NAME=CHOICE", help="such as state=VK")
    # A study has no budget, so these declarations would change nothing.
    parser.set_defaults(op="delta_rule", precision=None, form=None, deterministic=None, limit=None)


def run(arguments: argparse.Namespace) -> int:
    kernel = load_kernel(arguments.kernel, arguments) if arguments.kernel else None
    given = {name: getattr(arguments, name) for group in _KEYWORDS.values() for name in group if name in arguments}
    given |= {name: value for name, value in declarations(arguments).items() if value is not None}
    study = goldref.study(kernel, dtype=arguments.dtype, gradients=arguments.gradients, **given)
    print(study)
    if arguments.json:
        write_json(arguments.json, "study", _FORMAT_VERSION, study.as_dict())
    if arguments.plot:
        from goldref.analysis.study.plot import draw

        write_plot(arguments.plot, draw(study))
    return 0 if any(map(study.target.is_met_by, study.rows)) else 1
