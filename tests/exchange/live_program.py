"""A live program that knows only the documented protocol. Its argument names what it does wrong, if anything.

A matmul goes wrong only where M is 3, so that the cases around that one show whether the run went on.
"""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

MANNER = sys.argv[1]


def read(folder, tensor):
    if tensor["key"]:
        return load_file(folder / tensor["file"])[tensor["key"]]
    x = np.load(folder / tensor["file"])
    return x.view(ml_dtypes.bfloat16) if tensor["dtype"] == "bfloat16" else x


def write(folder, tensors, arrays):
    if tensors[0]["key"]:
        by_key = {tensor["key"]: np.ascontiguousarray(x) for tensor, x in zip(tensors, arrays, strict=True)}
        save_file(by_key, folder / tensors[0]["file"])
        return
    for tensor, x in zip(tensors, arrays, strict=True):
        np.save(folder / tensor["file"], x)


def matmul(folder, call, a, b):
    out, tensors = (a.astype(float) @ b.astype(float)).astype(a.dtype), list(call["outputs"].values())
    match MANNER if a.shape[-2] == 3 else "right":
        case "crash":
            ctypes.string_at(0)
        case "hang":
            time.sleep(600)
        case "exit":
            write(folder, tensors, [out])
            os._exit(0)
        case "decline":
            return (folder / call["unsupported"]).write_text("three rows are too many")
        case "decline-and-answer":
            (folder / call["unsupported"]).write_text("three rows are too many")
        case "no-output":
            return None
        case "garbage":
            return (folder / tensors[0]["file"]).write_text("not a tensor")
        case "transposed":
            out = out.T
        case "float64":
            out = out.astype(float)
        case "chatter":
            print("goldref done is what comes next\n" + "x" * 100_000, flush=True)
            os.write(1, b"\xff\xfe\n")
            print("a warning", file=sys.stderr)
            print("half a line, ", end="")
    return write(folder, tensors, [out])


for line in sys.stdin:
    call = json.loads(line)
    assert (call["format"], call["version"]) == ("goldref-call", 1)
    folder = Path(call["folder"])
    inputs = {name: read(folder, tensor) for name, tensor in call["inputs"].items()}
    if call["op"] == "matmul":
        matmul(folder, call, **inputs)
    else:
        from goldref.kernels.cpu.delta_rule import recurrent

        inputs |= {"initial_state": None} if MANNER == "forgetful" else {}
        write(folder, list(call["outputs"].values()), recurrent(**call["options"] | inputs))
    print("goldref done", flush=True)
