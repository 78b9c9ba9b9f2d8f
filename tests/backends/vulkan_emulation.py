"""The vulkan backend on lavapipe, for its tests."""

import pytest

from goldref.kernels.backend import BackendUnavailableError
from goldref.kernels.vulkan.backend import VulkanBackend
from goldref.kernels.vulkan.source import SHADERS


def emulated(shaders=SHADERS):
    pytest.importorskip("wgpu")
    opened = VulkanBackend(shaders)
    try:
        opened.open(emulate=True)
    except BackendUnavailableError as error:
        pytest.skip(str(error))
    return opened
