"""Runs or compiles Triton kernels with no GPU. Only this package uses Triton's private API.

Triton's interpreter is switched on for one launch at a time rather than by TRITON_INTERPRET, so the same process can
still compile. It is repaired wherever it is known to differ from a GPU.
"""

from goldref.kernels.cuda.emulator.host import compiling, emulated, emulating

__all__ = ["compiling", "emulated", "emulating"]
