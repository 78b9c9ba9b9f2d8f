"""The time and memory of an audit of SmolLM2-135M, which it downloads: python benchmarks/audit.py

Each row is a new process, so its time includes tracing, and its memory is its peak less the weights.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import goldref
from goldref.terminal import table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
#: The dtype, the layers and the tokens.
ROWS = [
    *((dtype, 30, 128) for dtype in ("float32", "float16", "bfloat16")),
    *(("bfloat16", layers, 128) for layers in (10, 20)),
    ("bfloat16", 30, 512),
]


def megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def measure(dtype: str, layers: int, count: int) -> tuple[object, ...]:
    import transformers

    from goldref.tools.audit.hugging_face import eager_twin

    transformers.logging.set_verbosity_error()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype, num_hidden_layers=layers)
    text = (Path(__file__).parents[1] / "docs" / "budgets.md").read_text(encoding="utf-8")
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids[:, :count]
    model(tokens[:, :1])  # The weights are read only when they are used.
    weights, start, cpu = sum(x.nbytes for x in model.parameters()) >> 20, time.perf_counter(), time.process_time()
    report = goldref.audit(model, (tokens,), eager_twin(model))
    seconds = (f"{x:.0f}" for x in (time.perf_counter() - start, time.process_time() - cpu))
    assert report.passed, report
    return dtype, layers, count, sum(x.judged for x in report.modules), *seconds, megabytes() - weights


if __name__ == "__main__":
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = [pool.submit(measure, *row).result() for row in ROWS]
    print(table(("dtype", "layers", "tokens", "calls judged", "seconds", "CPU seconds", "MB"), rows))
