"""What goldref asks of a framework's device around each call."""

from types import SimpleNamespace

import numpy as np
import pytest

from goldref.judge.frameworks import Jax, Torch


def test_torch_waits_for_the_gpu_that_was_named_and_makes_it_current(monkeypatch):
    torch = pytest.importorskip("torch")
    second, waited_for = torch.device("cuda:1"), []
    monkeypatch.setattr(torch, "empty", lambda *_, device: SimpleNamespace(device=torch.device(device)))
    monkeypatch.setattr(torch.cuda, "synchronize", waited_for.append)
    framework = Torch("cuda:1")
    framework.wait(())
    assert waited_for == [second]
    assert framework.current().idx == 1


def test_jax_frees_nan_on_its_own_device(monkeypatch):
    jax = pytest.importorskip("jax")
    placed, device_put = [], jax.device_put

    def recording(x, device):
        placed.append((x.copy(), device, device_put(x, device)))
        return placed[-1][-1]

    monkeypatch.setattr(jax, "device_put", recording)
    Jax("cpu").dirty_allocator([64, 256])
    assert [(x.nbytes, device) for x, device, _ in placed] == [(size, jax.devices("cpu")[0]) for size in (64, 256)]
    assert all(np.isnan(x.view(np.float32)).all() and block.is_deleted() for x, _, block in placed)
