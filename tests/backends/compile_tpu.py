"""Compile every Pallas kernel with the real TPU compiler, for v5e and v6e. Run it as `tox -e tpu-compile`.

No TPU is needed, but libtpu is, and libtpu calls a cloud metadata server as it starts. So this script runs only in an
empty network namespace, with the settings that tell libtpu not to ask, and imports JAX only once it has checked both.
"""

import os
import socket
import sys
from pathlib import Path

ENVIRONMENT = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0",
    "JAX_PLATFORMS": "cpu",
}
TOPOLOGIES = ("v5e:2x2", "v6e:2x2")
#: Attention that must be rejected: its head dimension, its dtype, and a word of the error.
CONTROLS = {"control-float16": (128, "float16", "f16"), "control-vmem": (16384, "bfloat16", "vmem")}


def isolation_faults(environment, interfaces):
    """Every reason not to load libtpu here."""
    faults = [f"network interface {name} is visible" for name in interfaces if name != "lo"]
    faults += [f"{name} must be {value}" for name, value in ENVIRONMENT.items() if environment.get(name) != value]
    others = sorted(name for name in environment if "TPU" in name.split("_") or name.startswith("LIBTPU"))
    return faults + [f"{name} must not be set" for name in others if name not in ENVIRONMENT]


def compile_all(pattern):
    """Whether the programs whose names contain `pattern` all compile, the controls apart."""
    import jax
    from jax.experimental import topologies

    from goldref.kernels.tpu.catalog import kernels_for
    from goldref.kernels.tpu.self_test import probe
    from goldref.kernels.tpu.target import TPU
    from tests.backends.tpu_examples import EXTREME, RAGGED, pairings, sdpa

    programs = {"self-test": (jax.jit(lambda _: probe(TPU), keep_unused=True), jax.ShapeDtypeStruct((), "int32"))}
    for name, (kernel, dtype, example) in pairings(kernels_for(TPU), RAGGED + EXTREME).items():
        programs[name] = example.jitted(kernel.function), example.specs(dtype)

    # These show that this compiler can refuse, and that float16 is still rightly declared unsupported.
    attention = next(kernel.function for kernel in kernels_for(TPU) if kernel.op == "sdpa")
    for name, (head_dim, dtype, _) in CONTROLS.items():
        example = sdpa(name, (1, 1, 1, 1024, 1024, head_dim, 128))
        programs[name] = example.jitted(attention), example.specs(dtype)

    outcomes = []
    for topology in TOPOLOGIES:
        chip = jax.sharding.SingleDeviceSharding(topologies.get_topology_desc(topology, "tpu").devices[0])
        for name, (function, specs) in programs.items():
            if pattern not in name:
                continue
            placed = jax.tree.map(lambda spec, chip=chip: spec.update(sharding=chip), specs)
            try:
                compiled = function.lower(placed).compile().as_text()
                fault = "" if "tpu_custom_call" in compiled else "it holds no Mosaic kernel"
            except Exception as error:  # The lowering and the compiler raise unrelated types.
                fault = f"{type(error).__name__}: {error}"
            outcomes.append(CONTROLS[name][2] in fault if name in CONTROLS else not fault)
            summary = f"rejected: {fault[:300] if outcomes[-1] else fault}" if fault else "compiled"
            print("ok    " if outcomes[-1] else "FAILED", topology, name, summary, flush=True)
    print(
        f"{sum(outcomes)} of {len(outcomes)} programs were compiled or rejected as expected, with JAX {jax.__version__}"
    )
    return bool(outcomes) and all(outcomes)


def main(pattern=""):
    if faults := isolation_faults(os.environ, [name for _, name in socket.if_nameindex()]):
        sys.exit(f"Refusing to load libtpu: {'; '.join(faults)}. Use `tox -e tpu-compile`, which runs `unshare -n`.")
    sys.path.append(str(Path(__file__).parents[2]))
    sys.exit(0 if compile_all(pattern) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
