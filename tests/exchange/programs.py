"""A program in Python that knows only the documented manifest, with a NumPy function for its kernel."""

import json

import ml_dtypes
import numpy as np
from safetensors.numpy import load_file, save_file

from goldref.cli import main
from goldref.ops.registry import load_op
from goldref.run.files.manifest import read_manifest
from goldref.run.files.replay import plan_replay
from goldref.run.files.tensor_files import MAX_BYTES
from goldref.run.journal import Journal, run
from goldref.run.options import Options
from goldref.run.report import Report
from goldref.run.runner import Runner


def calls_of(folder):
    return json.loads((folder / "manifest.json").read_text())["calls"]


def exported(folder, op, *cases, flags=()):
    assert main(["export", str(folder), f"--op={op}", *(f"--case={case}" for case in cases), *flags]) == 0
    return folder


def read(folder, tensor):
    x = load_file(folder / tensor["file"])[tensor["key"]] if tensor["key"] else np.load(folder / tensor["file"])
    return x.view(getattr(ml_dtypes, tensor["dtype"], x.dtype))


def answer(folder, kernel, save=np.save):
    for call in calls_of(folder):
        inputs = {name: read(folder, tensor) for name, tensor in call["inputs"].items()}
        options = {name: tuple(x) if isinstance(x, list) else x for name, x in call["options"].items()}
        try:
            with np.errstate(all="ignore"):
                result = kernel(**inputs, **options)
        except NotImplementedError as reason:
            (folder / call["unsupported"]).write_text(str(reason))
            continue
        outputs = list(zip(call["outputs"].values(), result if isinstance(result, tuple) else [result], strict=True))
        if outputs[0][0]["key"]:
            arrays = {tensor["key"]: np.ascontiguousarray(x) for tensor, x in outputs}
            save_file(arrays, folder / outputs[0][0]["file"])
        else:
            for tensor, x in outputs:
                save(folder / tensor["file"], x)
    return folder


def judge_folder(folder, **declarations):
    """What `goldref judge` finds, as a Report."""
    manifest = read_manifest(folder)
    options = Options.of(manifest.dtype, seed=manifest.seed)
    planned = plan_replay(
        load_op(manifest.op), folder, manifest, options, "program", "a device", declarations, MAX_BYTES
    )
    with Journal(options) as journal:
        run(planned, Runner(options), journal)
    return Report.of(planned.tests[0].subject, journal)
