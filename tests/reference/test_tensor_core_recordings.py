"""The model against dot products that Faizan A. Khattak and Mantas Mikaitis recorded on real GPUs.

GOLDREF_TENSOR_CORE_RECORDINGS names `model_validation/` of github.com/north-numerical-computing/MATLAB-tensor-core, or
a folder that is laid out like it.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from goldref.reference.tensor_cores import TENSOR_CORES
from goldref.tensor_cores import dot

FOLDER = os.environ.get("GOLDREF_TENSOR_CORE_RECORDINGS")
GPUS = {"v100": "V100", "a100": "A100", "ada": "Ada", "h100": "H100", "b200": "B200"}
DTYPES = {"float16": "fp16", "bfloat16": "bf16", "tf32": "tf32", "float8_e4m3fn": "E4M3", "float8_e5m2": "E5M2"}

pytestmark = pytest.mark.skipif(not FOLDER, reason="GOLDREF_TENSOR_CORE_RECORDINGS is not set")


def read(path, base):
    lines = [line.split() for line in path.read_text().splitlines() if line.strip()]
    return np.array([[int(word, base) for word in line] for line in lines], np.uint32).view(np.float32)


@pytest.mark.parametrize(("gpu", "dtype"), [(gpu, dtype) for gpu in TENSOR_CORES for dtype in TENSOR_CORES[gpu]])
def test_the_model_gives_the_recorded_bits(gpu, dtype):
    device, operands = GPUS[gpu], DTYPES[dtype]
    folder = Path(FOLDER) / device / operands
    assert folder.is_dir(), f"GOLDREF_TENSOR_CORE_RECORDINGS is set, but there is no {folder}"
    a, b = (read(folder / f"{name}_{device}_{operands}.txt", 16) for name in "ab")
    recorded = read(folder / f"d_{device}_fp32.txt", 2)[:, 0]
    # The H100's FP8 was recorded with an empty accumulator, whatever its file says.
    is_empty = gpu == "h100" and dtype.startswith("float8")
    c = np.zeros_like(recorded) if is_empty else read(folder / f"c_{device}_fp32.txt", 2)[:, 0]
    assert len(recorded) >= 100
    np.testing.assert_array_equal(dot(a, b, c, gpu=gpu, dtype=dtype).view(np.uint32), recorded.view(np.uint32))
