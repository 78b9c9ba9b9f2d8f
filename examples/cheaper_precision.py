"""Is a cheaper precision safe for the chunked delta rule?

One report ran Qwen3-Next's delta rule at one bfloat16 pass in place of six, and lost nothing that mattered. Another
found that one pass breaks (I + S) A = I at chunk 128, and needed three. This finds where each of them holds.

    python examples/cheaper_precision.py [--small]
"""

import argparse
from typing import Any

import goldref

#: The first report's sizes, with one head standing for its 4 x 32.
REPORTED: dict[str, Any] = {"tokens": 4096, "seeds": 8, "segments": 30, "decays": (0.001, 0.01, 0.1, 1.0)}
SMALL: dict[str, Any] = {"tokens": 256, "seeds": 1, "segments": 4, "decays": 0.001}


def main() -> None:
    parser = argparse.ArgumentParser(description="Is a cheaper precision safe?")
    parser.add_argument("--small", action="store_true", help="a few hundred tokens and one seed")
    sizes = SMALL if parser.parse_args().small else REPORTED

    first = goldref.study(precisions="bf16x1", chunk_sizes=64, inverses="f32", qk_norm=True, correlations=0, **sizes)
    print(first, end="\n\n")

    # The second report's kernel also does the inverse on the matrix unit.
    second = goldref.study(
        precisions=("bf16x1", "bf16x3"),
        chunk_sizes=128,
        inverses="doubling",
        decays=0.001,
        correlations=(0, 0.9),
        tokens=sizes["tokens"],
        segments=1,
    )
    print(second, end="\n\n")

    print(f"Chunk 64, qk-norm, unrelated keys: {first.cheapest()} is enough.")
    print(f"Chunk 128, unrelated keys: {second.cheapest(correlation=0)} is enough.")
    print(f"Chunk 128, correlated keys: {second.cheapest(correlation=0.9)} is needed.")


if __name__ == "__main__":
    main()
