"""The Newton-Schulz iteration of torch.optim.Muon."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch

from goldref.kernels.adapters.declarations import of_hardware
from goldref.kernels.adapters.place import TORCH_DEVICES, Place
from goldref.kernels.adapters.restrictions import Triple, repeated_triple
from goldref.kernels.backend import Kernel

#: It works in bfloat16, whatever it is given.
_PRECISION = ({"activations": "bfloat16", "sites": {"scalar": "bfloat16", "output": "bfloat16"}},)


def muon(x: torch.Tensor, *, coefficients: Sequence[Triple], norm_scale: float, eps: float) -> torch.Tensor:
    if x.ndim > 2:
        return torch.stack([muon(each, coefficients=coefficients, norm_scale=norm_scale, eps=eps) for each in x])
    triple = repeated_triple(coefficients, norm_scale)
    return import_module("torch.optim._muon")._zeropower_via_newtonschulz(x, triple, len(coefficients), eps).to(x.dtype)


def muon_on_a_copy(x: torch.Tensor, *, coefficients: Sequence[Triple], norm_scale: float, eps: float) -> torch.Tensor:
    return muon(x.clone(), coefficients=coefficients, norm_scale=norm_scale, eps=eps)


def kernels(place: Place) -> Iterator[Kernel]:
    if (device := place.device(TORCH_DEVICES)) and hasattr(torch.optim, "Muon"):
        # cuBLAS adds its slices in the type of the product, which here is not that of the input.
        slices = ({"partial_sums": "bfloat16"},) if place.backend == "cuda" else ()
        precision: tuple[Any, ...] = (*_PRECISION, *of_hardware(place.backend), *slices)
        kernel = Kernel("torch-muon", "polar_express", muon, "torch", device, precision=precision)
        yield (kernel := replace(kernel, conventions={"epsilon": "clamp"}))
        # Its writing to a bfloat16 input fails every case, which would hide any other fault.
        yield replace(kernel, name="torch-muon-on-a-copy", function=muon_on_a_copy, dtypes=("bfloat16",))
