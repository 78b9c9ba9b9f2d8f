"""What an op says of itself so that kernels may take it in the signatures that serving stacks use."""

from collections.abc import Callable
from typing import NamedTuple

from goldref.ops.call import Call

#: The name of the buffer that a kernel may be handed for its first output.
OUT = "out"


class State(NamedTuple):
    """An option that comes back, updated, as an output.

    Attributes:
        dtype_convention: The convention by which a kernel declares that both are narrower than float32, if it may.
    """

    option: str
    output: str
    dtype_convention: str = ""


class Scale(NamedTuple):
    """A required number that a kernel may have built in. The convention that says so has the option's name.

    Attributes:
        usual: The value that such kernels have unless they say otherwise.
        multiplies: The array that takes up the difference, so that a case with another value keeps its aim.
    """

    option: str
    usual: Callable[[Call], float]
    multiplies: str
