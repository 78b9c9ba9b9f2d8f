"""The tpu backend. Nothing here imports JAX before `open` has decided which platforms it may start."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from platformdirs import user_cache_path

from goldref.kernels.backend import Backend, BackendUnavailableError, Device, Kernel

if TYPE_CHECKING:
    from goldref.kernels.tpu.target import Target

PCI_DEVICES = Path("/sys/bus/pci/devices")
GOOGLE = "0x1ae0"
#: v5p, v5e, v6e and 7x. Google's disks and network cards share the vendor id; earlier chips have too little VMEM.
TPU_CHIPS = {"0x0062", "0x0063", "0x006f", "0x0076"}
INSTALL = 'install the runtime with `pip install ".[libtpu]"` in a clone of goldref'
MAX_WORK = {"matmul": 3e8, "sdpa": 3e8, "delta_rule": 1e8, "moe": 3e8, "polar_express": 5e8, "gdn_layer": 1e8}
#: These compile the most programs, and every worker compiles its own.
ROTATED = ("delta_rule", "moe")


def has_tpu() -> bool:
    """Asks the PCI bus. Asking JAX would load libtpu, which calls a cloud metadata server as it starts."""
    return any(
        vendor.read_text().strip() == GOOGLE and vendor.with_name("device").read_text().strip() in TPU_CHIPS
        for vendor in PCI_DEVICES.glob("*/vendor")
    )


def keep_compiled_programs() -> None:
    """The quick tier compiles thousands, and a run in several parts would start afresh in each."""
    import jax

    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("goldref") / "tpu"))
    # By default JAX keeps only those that took a second, and most of these take less.
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


class TpuBackend(Backend):
    name = "tpu"
    requires = ("jax",)
    framework = "jax"
    target: "Target"

    def max_workers(self, *, emulate: bool) -> int | None:
        return None if emulate else 1  # One process owns a TPU.

    def open(self, *, emulate: bool, worker: int = 0) -> Device:
        if not emulate and not has_tpu():
            raise BackendUnavailableError(
                f"No TPU (v5 or later) is attached to this machine. On a TPU VM, {INSTALL}; "
                "anywhere else, pass --emulate to run the same kernels in Pallas's interpreter."
            )
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        import jax

        from goldref.kernels.tpu.target import EMULATOR, TPU

        # Left to itself, JAX starts every platform that is installed, libtpu included.
        jax.config.update("jax_platforms", "cpu" if emulate else "tpu,cpu")
        self.target = EMULATOR if emulate else TPU
        libraries = {name: version(name) for name in ("jax", "jaxlib")}
        settings = {name: os.environ[name] for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS") if name in os.environ}
        if emulate:
            return Device("Pallas interpreter", "XLA on the CPU", True, libraries, settings, MAX_WORK, ROTATED)
        keep_compiled_programs()
        try:
            chip = jax.devices("tpu")[0]
        except RuntimeError as error:
            raise BackendUnavailableError(
                f"JAX cannot start the TPU: {error}\n"
                f"Stop any process that holds the chip and {INSTALL}, or pass --emulate."
            ) from error
        return Device(chip.device_kind, " ".join(chip.client.platform_version.split()), False, libraries, settings)

    def self_test(self) -> None:
        from goldref.kernels.tpu.self_test import check_primitives

        check_primitives(self.target)

    def host(self, kernel: Kernel) -> Kernel:
        if not self.target.interpret:
            return kernel
        from goldref.kernels.tpu.hosting import interpreted

        return replace(kernel, function=interpreted(kernel.function), device=None)

    def kernels(self) -> Sequence[Kernel]:
        from goldref.kernels.tpu.catalog import kernels_for

        return kernels_for(self.target)

    def baselines(self) -> Mapping[str, Callable[..., Any]]:
        from goldref.kernels.tpu.baselines import BASELINES

        return BASELINES


BACKEND = TpuBackend()
