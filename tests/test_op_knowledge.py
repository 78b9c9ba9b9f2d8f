"""Only an op's own folder knows its options, and what it declares of them is true of its cases."""

import ast
from pathlib import Path

import numpy as np
import pytest

import goldref
from goldref.judge.layouts import LAYOUTS
from goldref.ops.registry import OPS, load_op
from goldref.run.own_call import canonical_call

#: "transposed" is also the name of a view, which any op's arrays can be, and "bias" that of a check.
OPTIONS = {name for op in map(load_op, OPS) for name in (*op.required, *op.features)} - {*LAYOUTS, "bias"}


@pytest.mark.parametrize("package", ["judge", "diagnosis", "run", "results"])
def test_the_engine_names_no_option(package):
    paths = list((Path(goldref.__file__).parent / package).rglob("*.py"))
    nodes = [(path.name, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    assert paths
    assert [(name, x.value) for name, x in nodes if isinstance(x, ast.Constant) and x.value in OPTIONS] == []


@pytest.mark.parametrize("op", list(map(load_op, OPS)), ids=OPS)
def test_each_option_of_the_cases_is_read_back_from_json(op):
    unseen = {*op.required, *op.features}
    for case in sorted(op.cases(), key=lambda case: case.work):
        if "bfloat16" in case.dtypes and unseen & (call := case.build("bfloat16", 0)).options.keys():
            call = op.to_kernel(call, {})
            listed = {name: list(x) if isinstance(x, tuple) else x for name, x in call.options.items()}
            read = canonical_call(op, {**call.arrays, **listed}, {})
            for name, x in call.options.items():
                assert np.array_equal(read.options.get(name, op.features.get(name)), x)
                assert not isinstance(x, tuple) or isinstance(read[name], tuple)
            if not op.dtype_option:  # Otherwise the scheme decides which are float32.
                assert {name for name, x in call.arrays.items() if x.dtype == np.float32} == set(op.float32_arrays)
            unseen -= call.options.keys()
    assert not unseen
