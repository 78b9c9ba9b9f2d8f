"""The GPU that a kernel's host code sees, through Triton and torch, while there is none."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
import triton
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from triton.backends.compiler import GPUTarget
from triton.runtime import Autotuner

from goldref.kernels.cuda.emulator.launch import Patch, launch, patched
from goldref.kernels.cuda.gpus import Gpu, emulated_gpu, nearest_gpu

_CPU = torch.device("cpu")


def _on_cpu(device: Any) -> Any:
    is_cuda = isinstance(device, torch.device | str) and str(device).partition(":")[0] == "cuda"
    return _CPU if is_cuda else device


class _CudaOnCpu(TorchFunctionMode):  # type: ignore[misc]
    """Tensors that are meant for the GPU stay on the CPU, and say that they are on the GPU."""

    def __init__(self) -> None:
        super().__init__()
        #: Those whose address was asked for, since a kernel may find it in a table.
        self.addressed: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function == torch.Tensor.is_cuda.__get__:
            return True
        if function is torch.Tensor.cuda:
            return args[0]
        if function is torch.Tensor.data_ptr:
            self.addressed[id(args[0])] = args[0]
        elif function is torch.Tensor.to:
            args = tuple(map(_on_cpu, args))
        if "device" in kwargs:
            kwargs = kwargs | {"device": _on_cpu(kwargs["device"])}
        return function(*args, **kwargs)


class _AnyDevice(nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()


def _torch_cuda(gpu: Gpu) -> list[Patch]:
    """`is_available` stays as it is: libraries that heard yes would go on to start CUDA."""
    major, minor = divmod(gpu.arch, 10)
    properties = SimpleNamespace(
        name=f"NVIDIA {gpu.name}",
        major=major,
        minor=minor,
        multi_processor_count=gpu.processors,
        shared_memory_per_block_optin=gpu.shared_memory,
        warp_size=32,
    )
    answers = {
        "current_device": 0,
        "get_device_capability": (major, minor),
        "get_device_name": properties.name,
        "get_device_properties": properties,
        "set_device": None,
        "synchronize": None,
    }
    functions = {name: lambda device=None, answer=answer: answer for name, answer in answers.items()}
    return [(torch.cuda, name, value) for name, value in {**functions, "device": _AnyDevice}.items()]


def _driver(gpu: Gpu, arch: int) -> Patch:
    properties = {
        "multiprocessor_count": gpu.processors,
        "max_shared_mem": gpu.shared_memory,
        "max_num_regs": 65536,
        "warpSize": 32,
    }
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
        get_current_device=lambda: f"stand-in sm_{arch}",  # Compiled kernels are cached by device.
        get_current_stream=lambda device: None,
        get_active_torch_device=lambda: _CPU,
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
    )
    return triton.runtime.driver, "_active", driver


class _Uncompiled:
    """What a launch or a warm-up returns. Host code sizes grids by these figures, so they are merely plausible."""

    n_regs, n_spills = 64, 0
    metadata = SimpleNamespace(shared=1024)

    def __init__(self, kernel: triton.JITFunction) -> None:
        self._kernel = kernel

    def _init_handles(self) -> None:
        """There is no module to load."""

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return self._kernel[grid]


def _run_first_config(tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
    """Timing an interpreter would choose at random, and leave its choice in a cache that a GPU may read."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    config = tuner.best_config = (tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs)[0]
    if config.pre_hook:
        config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
    tuner.nargs = None
    return tuner.fn.run(*args, **kwargs, **config.all_kwargs())


@contextmanager
def emulating(gpu: Gpu) -> Iterator[None]:
    """Host code sees `gpu`, and every `kernel[grid](...)` runs in the repaired interpreter, on CPU tensors."""
    tensors = _CudaOnCpu()

    def run(kernel: triton.JITFunction, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> _Uncompiled:
        if not warmup:
            for hook in kernel.pre_run_hooks:
                hook(*args, **kwargs)
            with torch._C.DisableTorchFunction():  # The launch asks for addresses too.
                launch(gpu, kernel, grid, args, kwargs, tensors.addressed.values())
        return _Uncompiled(kernel)

    launches = [(triton.JITFunction, "run", run), (Autotuner, "run", _run_first_config)]
    with patched([_driver(gpu, gpu.arch), *launches, *_torch_cuda(gpu)]), tensors:
        yield


def _gradient_nodes(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value.grad_fn
    elif isinstance(value, tuple | list | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _gradient_nodes(item)


def _emulate_backward(outputs: Any, gpu: Gpu) -> None:
    """A torch.autograd.Function launches its backward kernels later, when the forward call has long returned."""
    pending, seen = list(_gradient_nodes(outputs)), set()
    while pending:
        if (node := pending.pop()) is None or node in seen:
            continue
        seen.add(node)
        pending += [parent for parent, _ in node.next_functions]
        if isinstance(node, BackwardCFunction):
            for entry in {"apply", "apply_boxed"}.intersection(dir(node)):
                # Weakly, or the node and its saved tensors would wait for the cycle collector.
                method = weakref.WeakMethod(getattr(type(node), entry).__get__(node))
                setattr(node, entry, emulated(lambda *grads, method=method: method()(*grads), gpu))


def emulated(function: Callable[..., Any], gpu: Gpu | None = None) -> Callable[..., Any]:
    """`function` and its backward pass, run while `emulating` that GPU, or else the one that the environment names."""

    @functools.wraps(function, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        chosen = gpu or emulated_gpu()
        with emulating(chosen):
            outputs = function(*args, **kwargs)
        _emulate_backward(outputs, chosen)
        return outputs

    return run


@contextmanager
def compiling(arch: int) -> Iterator[list[Any]]:
    """Compile each launch for compute capability `arch` instead of running it, and collect the compiled kernels.

    Tensors may be on the "meta" device. Arguments are specialised exactly as they would be on that GPU.
    """
    compiled: list[Any] = []
    run = triton.JITFunction.run

    def compile_only(kernel: triton.JITFunction, *args: Any, **kwargs: Any) -> None:
        compiled.append(run(kernel, *args, **kwargs | {"warmup": True}))

    with patched([_driver(nearest_gpu(arch), arch), (triton.JITFunction, "run", compile_only)]):
        yield compiled
