"""`goldref.study`, its command and its example."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import goldref
from goldref.cli import main
from goldref.conformance.delta_rule.regimes import Regime, Workload
from goldref.kernels.cpu.delta_rule import chunked, recurrent
from goldref.reference.formats import cast
from goldref.reference.matrix_unit import PRECISIONS, Exact, MatrixUnit

ONE = {"qk_norm": True, "decays": 0.001, "correlations": 0, "tokens": 64, "head_dim": 32, "segments": 1}
ONE_SETTING = {"precisions": "bf16x1", "chunk_sizes": 32, "inverses": "f32"}
SMALL = ["--qk-norm=on", "--decays=0.01", "--correlations=0", "--tokens=32", "--head-dim=16", "--segments=1"]


def study(kernel=None, **keywords):
    return goldref.study(kernel, **ONE | ({} if kernel else ONE_SETTING) | keywords)


def test_the_example_shows_where_each_report_holds(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["example", "--small"])
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "cheaper_precision.py"), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "Chunk 64, qk-norm, unrelated keys: bf16x1 is enough.",
        "Chunk 128, unrelated keys: bf16x1 is enough.",
        "Chunk 128, correlated keys: bf16x3 is needed.",
    ]


def test_the_cheapest_precision_follows_the_target():
    targets = {"bf16x1": 1e-3, "tf32": 1e-5, "bf16x3": 1e-9, "bf16x6": 1e-12, None: 1e-20}
    found = [study(precisions=PRECISIONS, max_nmse=limit).cheapest() for limit in targets.values()]
    assert found == list(targets)


def test_every_gradient_is_measured_and_counts_towards_the_target():
    (row,) = study().rows
    assert list(row.errors) == ["out", "final_state", "d_q", "d_k", "d_v", "d_g", "d_beta", "d_initial_state"]
    between = (row.gradients.nmse + max(row.errors["out"].nmse, row.errors["final_state"].nmse)) / 2
    assert study(max_nmse=between).cheapest() is None
    assert study(max_nmse=between, gradients=False).cheapest() == "bf16x1"


def test_only_an_inverse_on_the_matrix_unit_has_the_residual_of_its_precision():
    found = study(precisions=("bf16x1", "bf16x3"), inverses=("f32", "doubling"), max_residual=1e-4)
    assert (found.cheapest(inverse="f32"), found.cheapest(inverse="doubling")) == ("bf16x1", "bf16x3")


def test_a_series_fails_on_correlated_keys_even_in_float32():
    found = study(precisions="f32", inverses=("doubling", "series"), correlations=(0, 0.9), chunk_sizes=64, tokens=128)
    assert [found.target.is_met_by(row) for row in found.rows] == [True, True, True, False]


@pytest.mark.parametrize("inverse", ["f32", "doubling", "series"])
@pytest.mark.parametrize("size", [1, 2, 5, 16, 24])
def test_each_inverse_inverts(inverse, size):
    a = np.random.default_rng(size).uniform(-0.3, 0.3, (2, 3, size, size))
    expected = np.linalg.inv(np.eye(size) + np.tril(a, -1))
    np.testing.assert_allclose(MatrixUnit("f32", inverse).invert_unit_lower(a), expected, atol=1e-6)


def test_max_s_is_that_of_the_strict_triangle():
    exact = Exact()
    exact.invert_unit_lower(np.array([[9.0, 9.0], [-0.5, 9.0]]))
    assert exact.max_s == 0.5
    unit, long = study(qk_norm=(True, False), correlations=1).rows
    assert 0.9 < unit.max_s < 1 < long.max_s


def test_the_inputs_are_what_the_regime_says():
    call = Workload(256, 1, 128, "float32").call(Regime(True, decay=0.1, correlation=0.7), seed=0)
    keys = call["k"][0, :, 0] / np.linalg.norm(call["k"][0, :, 0], axis=-1, keepdims=True)
    assert (keys @ keys.T).mean() == pytest.approx(0.7, abs=0.02)
    assert -call["g"].mean() == pytest.approx(0.1, rel=0.1)


def test_several_seeds_give_the_worst_of_them():
    alone = [study(seed=seed).rows[0].errors["out"].nmse for seed in (3, 4, 5)]
    assert study(seed=3, seeds=3).rows[0].errors["out"].nmse == max(alone) > min(alone)


def test_the_long_horizon_tells_drift_from_none():
    def leaky(*arrays, **options):
        out, state = chunked(*arrays, **options)
        return out, state * np.float32(1.003)

    lasting = {"decays": 0, "correlations": 1, "segments": 12, "tokens": 16}
    (drifting,), (steady,) = study(leaky, **lasting).rows, study(segments=12).rows
    assert drifting.drift > 50
    assert steady.drift < 3
    assert len(steady.chain) == 12
    assert (study(leaky).cheapest(), study(leaky, max_nmse=1e-4, **lasting).cheapest()) == ("as is", None)


def test_a_kernel_is_swept_along_the_keywords_that_it_names():
    def kernel(q, k, v, g, beta, *, scale, precision="f32"):
        if precision == "tf32":
            raise NotImplementedError("no tf32 here")
        v = cast(v, "bfloat16").astype(v.dtype) if precision == "bf16x1" else v
        return recurrent(q, k, v, g, beta, scale=scale)

    found = study(kernel, qk_norm=None, max_nmse=1e-9, segments=3)
    assert [(row.regime.qk_norm, *row.setting) for row in found.rows] == [
        (False, None, None, x, None) for x in PRECISIONS
    ]
    assert found.cheapest() == "f32"  # bf16x3 and bf16x6 gave the same bits as it did.
    assert "no tf32 here" in str(found)


def test_an_output_that_is_not_finite_meets_no_target():
    found = study(lambda *arrays, **options: [x * np.nan for x in chunked(*arrays, **options)], min_cosine=0.5)
    assert found.cheapest() is None


def test_the_jax_kernel_errs_as_the_model_says():
    pytest.importorskip("jax")
    from goldref.kernels.cpu.jax_delta_rule import CPU_KERNELS

    setting = {"precisions": "bf16x1", "chunk_sizes": 32, "inverses": "doubling", "correlations": 0.9, "tokens": 128}
    (real,), (modelled,) = study(CPU_KERNELS[0], **setting).rows, study(**setting).rows
    assert real.residual is None
    for name, error in modelled.errors.items():
        assert real.errors[name].nmse == pytest.approx(error.nmse, rel=0.5)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"precisions": "bf16"}, "one of bf16x1"),
        ({"chunk_sizes": [64, 0]}, "integer of 1 or more"),
        ({"decays": -1}, "decays has -1"),
        ({"storage": "bf16"}, "one of bfloat16"),
        ({"kernel": chunked, "storage": "bfloat16"}, "no keyword `storage`"),
        ({"correlations": []}, "correlations is empty"),
        ({"min_cosine": 99.99}, "from 0 to 1"),
        ({"max_nmse": float("nan")}, "finite"),
        ({"tokens": 1.5}, "tokens has 1.5"),
        ({"dtype": "int8"}, "unknown dtype"),
        ({"framework": "torch"}, "describe a kernel"),
        ({"kernel": chunked, "chunk_sizes": 64}, "no keyword `chunk_size`"),
        ({"kernel": chunked, "max_residual": 1e-3}, "does not return its inverse"),
        ({"kernel": chunked, "gradients": True}, "numpy cannot differentiate"),
        ({"kernel": lambda *arrays, **options: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_bad_input_names_its_cause(keywords, words):
    with pytest.raises(goldref.UsageError, match=words):
        study(**keywords)


def test_the_command_prints_tables_and_writes_json_and_a_plot(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    sweep = "--precisions bf16x1,bf16x3 --chunk-sizes 8,16 --qk-norm on --decays 0.01 --correlations 0 --max-nmse 1e-8"
    command = ["study", *sweep.split(), "--tokens=32", "--head-dim=16", "--segments=2"]
    assert main([*command, "--json", str(tmp_path / "a.json"), "--plot", str(tmp_path / "a.png")]) == 0
    assert capsys.readouterr().out.split()[-6:] == ["on", "0.01", "0.0", "doubling", "bf16x3", "bf16x3"]
    written = json.loads((tmp_path / "a.json").read_text())
    assert (written["format"], len(written["rows"])) == ("goldref-study", 8)
    assert [row["meets_target"] for row in written["rows"]] == [False, True] * 4
    assert {entry["precision"] for entry in written["cheapest"]} == {"bf16x3"}
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert main([*command, "--precisions", "bf16x1"]) == 1
    assert main([*command, "--inverses", "lu"]) == 2


def test_bfloat16_storage_leaves_more_passes_nothing_to_gain():
    found = study(precisions=("bf16x1", "bf16x6"), storage=("float32", "float16", "bfloat16"), max_nmse=1e-6)
    nmse = {(row.setting.storage, row.setting.precision): row.errors["out"].nmse for row in found.rows}
    assert nmse["float32", "bf16x1"] == study().rows[0].errors["out"].nmse
    assert nmse["bfloat16", "bf16x6"] == pytest.approx(nmse["bfloat16", "bf16x1"], rel=0.01)
    assert nmse["bfloat16", "bf16x6"] / nmse["float16", "bf16x6"] == pytest.approx(4**3, rel=0.3)  # Three bits fewer.
    assert [found.cheapest(storage=name) for name in ("float32", "bfloat16")] == ["bf16x6", None]
    assert found.select(storage="bfloat16")[0].residual > 1e-4 > found.select(storage="float32")[0].residual


def test_storage_has_a_column_and_a_line_only_when_it_is_swept(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    from goldref.tools.study.plot import plot

    assert "storage" not in str(study())
    labels = plot(study(storage=("float32", "bfloat16"))).axes[0].get_legend_handles_labels()[1]
    assert labels == ["bf16x1, inverse f32, in float32", "bf16x1, inverse f32, in bfloat16", "target"]
    flags = "--precisions=f32 --inverses=f32 --chunk-sizes=8 --storage=bfloat16,float32 --max-nmse=1e-9"
    assert main(["study", *flags.split(), *SMALL, "--json", str(tmp_path / "a.json")]) == 0
    assert [line.split()[-2:] for line in capsys.readouterr().out.splitlines()[-2:]] == [
        ["bfloat16", "none"],
        ["float32", "f32"],
    ]
    cheapest = json.loads((tmp_path / "a.json").read_text())["cheapest"]
    assert {entry["storage"]: entry["precision"] for entry in cheapest} == {"bfloat16": None, "float32": "f32"}


def rounding_v(formats):
    """A kernel that rounds `v` at the precisions in `formats`, and ignores every other setting."""

    def kernel(q, k, v, g, beta, *, scale, l2norm, precision="f32", storage="float32"):
        rounded = cast(v, formats.get(precision, "float32")).astype(v.dtype)
        return recurrent(q, k, rounded, g, beta, scale=scale, l2norm=l2norm)

    return kernel


JAX_KERNEL = """
import jax
import jax.numpy as jnp

PASSES = {"bf16x1": "default", "tf32": "high", "bf16x3": "high", "bf16x6": "highest", "f32": "highest"}


def delta_rule(q, k, v, g, beta, *, scale, precision="f32"):
    def step(state, token):
        q, k, v, g, beta = token
        state = state * jnp.exp(g)[..., None, None]
        update = beta[..., None] * (v - jnp.einsum("bhk,bhkv->bhv", k, state, precision=PASSES[precision]))
        state = state + k[..., None] * update[..., None, :]
        return state, scale * jnp.einsum("bhk,bhkv->bhv", q, state, precision=PASSES[precision])

    state = jnp.zeros((q.shape[0], *q.shape[2:], v.shape[-1]))
    state, out = jax.lax.scan(step, state, [x.swapaxes(0, 1) for x in (q, k, v, g, beta)])
    return out.swapaxes(0, 1), state
"""


def test_nothing_is_recommended_for_jax_on_a_cpu_which_ignores_precision(tmp_path, capsys):
    pytest.importorskip("jax")
    (tmp_path / "cpu_einsums.py").write_text(JAX_KERNEL)
    kernel = [f"{tmp_path / 'cpu_einsums.py'}:delta_rule", "--framework=jax", "--device=cpu"]
    assert main(["study", *kernel, *SMALL, "--qk-norm=off", "--json", str(tmp_path / "a.json")]) == 1
    printed = capsys.readouterr().out
    assert "not measured: precision bf16x1 = tf32 = bf16x3 = bf16x6 = f32, bit for bit" in printed
    assert printed.rstrip().endswith("not measured")
    written = json.loads((tmp_path / "a.json").read_text())
    assert [entry["precision"] for entry in written["cheapest"]] == [None]
    for row in written["rows"]:
        assert row["errors"]["out"]["nmse"] < 1e-12
        assert (row["meets_target"], row["same_bits"]) == (False, {"precision": list(PRECISIONS)})


def test_a_single_value_is_checked_against_a_control_that_is_not_shown():
    ignoring, following = rounding_v({}), rounding_v({"bf16x1": "bfloat16"})
    assert [row.same_bits for row in study(ignoring, precisions="bf16x1").rows] == [{"precision": ["bf16x1", "f32"]}]
    assert study(following, precisions="bf16x1").cheapest() == "bf16x1"
    (row,) = study(following, precisions="bf16x1", storage="bfloat16").rows
    assert row.same_bits == {"storage": ["bfloat16", "float32"]}


def test_of_some_equal_precisions_only_the_most_precise_is_recommended():
    kernel = rounding_v({"bf16x1": "float16", "tf32": "float16"})
    assert study(kernel).cheapest() == study(kernel, precisions=("tf32", "bf16x1")).cheapest() == "tf32"
    assert [bool(row.same_bits) for row in study(kernel).rows] == [True, False, True, True, False]


def test_an_ignored_chunk_size_or_inverse_is_not_measured():
    def unchunked(q, k, v, g, beta, *, scale, l2norm, chunk_size=64):
        return recurrent(q, k, v, g, beta, scale=scale, l2norm=l2norm)

    def one_inverse(q, k, v, g, beta, *, scale, l2norm, inverse="f32"):
        return chunked(q, k, v, g, beta, scale=scale, l2norm=l2norm)

    by_size, by_inverse = study(unchunked, chunk_sizes=(16, 64)), study(one_inverse, inverses="series")
    assert [row.same_bits for row in by_size.rows] == [{"chunk_size": [16, 64]}] * 2
    assert [row.same_bits for row in by_inverse.rows] == [{"inverse": ["series", "f32"]}]
    assert (by_size.cheapest(), by_inverse.cheapest()) == (None, None)


def test_a_chunk_longer_than_the_sequence_is_not_measured():
    found = study(chunk_sizes=(32, 64, 128))
    assert [found.cheapest(chunk_size=size) for size in (32, 64, 128)] == ["bf16x1", "bf16x1", None]


def test_equal_outputs_that_are_not_finite_are_a_miss_and_not_a_tie():
    def diverging(*arrays, scale, l2norm, precision="f32"):
        return [x * np.nan for x in chunked(*arrays, scale=scale, l2norm=l2norm)]

    found = study(diverging)
    assert found.summary().split()[-1] == "none"


def test_inverses_that_are_one_algorithm_are_no_tie():
    pytest.importorskip("jax")
    from goldref.kernels.cpu.jax_delta_rule import CPU_KERNELS

    found = study(CPU_KERNELS[0], precisions="f32", chunk_sizes=64, gradients=False)
    assert found.rows[0].digest == found.rows[1].digest
    assert found.cheapest() == "f32"


def test_a_kernel_that_fails_during_the_long_horizon_meets_no_target():
    calls = iter(range(3))

    def tiring(*arrays, **options):
        next(calls)
        return chunked(*arrays, **options)

    found = study(tiring, segments=5)
    assert (len(found.rows[0].chain), found.cheapest()) == (2, None)
