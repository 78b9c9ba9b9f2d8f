"""Find the cheapest precision that is safe for the chunked delta rule.

Sweeps precision and chunk size over qk-norm, decay and key correlation, on the rounding model or on a real kernel.
"""

import argparse
from collections.abc import Callable
from typing import Any

from goldref.tools import flags
from goldref.tools.output import add_outputs, write_outputs
from goldref.tools.study.sweep import study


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
    parser.add_argument("kernel", nargs="?", help=f"{flags.KERNEL_HELP} (default: the rounding model)")
    flags.add_flags(parser, "dtype")
    parser.add_argument(
        "--gradients", action=argparse.BooleanOptionalAction, help="(default: for the model and shipped kernels)"
    )
    add_outputs(parser, "json", "plot")
    for heading, keywords in _KEYWORDS.items():
        group = parser.add_argument_group(heading)
        for name, (kind, text) in keywords.items():
            group.add_argument(f"--{name.replace('_', '-')}", type=kind, help=text, default=argparse.SUPPRESS)
    flags.add_flags(parser.add_argument_group("where it runs"), *flags.PLACE)
    flags.add_flags(parser.add_argument_group("what the kernel declares"), "convention", *flags.CALLING)


def run(arguments: argparse.Namespace) -> int:
    given = {name: getattr(arguments, name) for group in _KEYWORDS.values() for name in group if name in arguments}
    given |= {"dtype": arguments.dtype, "gradients": arguments.gradients}
    found = study(arguments.kernel, **given, **flags.declarations(arguments))
    print(found)
    write_outputs(arguments, found.as_dict(), found)
    return 0 if any(map(found.target.is_met_by, found.rows)) else 1
