"""`goldref.audit`, which can be imported without torch."""

from collections.abc import Iterable
from importlib import import_module
from os import PathLike
from typing import Any

from goldref.reference.precision import PrecisionSpec
from goldref.registry import require_extra
from goldref.tools.audit.report import AuditReport


def load_engine() -> Any:
    require_extra("torch", ["torch"])
    return import_module("goldref.tools.audit.engine")


def audit(
    model: Any,
    inputs: Any,
    reference: Any = None,
    *,
    decode: int = 0,
    modules: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    precision: PrecisionSpec = None,
    cases: str | PathLike[str] | None = None,
    dtype: str | None = None,
    device: str | None = None,
    attention: str | None = None,
    trust_remote_code: bool = False,
) -> AuditReport:
    """Run a torch model once, and judge each module call and each op on the inputs that it really got.

    Args:
        model: A torch module, or the name or folder of a Hugging Face model, whose twin is then built for it.
        inputs: A tuple of arguments, a dict of keywords, or a function that is given the model and runs it. For a
            name, also a prompt or a list of them.
        reference: A trusted twin. Its module of the same name defines each of the model's.
        decode: So many steps of greedy generation follow the prefill.
        modules, skip: Globs on modules' names, or the names of classes. Each takes in the modules within.
        precision: What the backend may round, as for `check`.
        cases: The folder for each finding's tensors; by default a new temporary one.
        dtype, device, attention, trust_remote_code: How to load a model that is given by name.

    Raises:
        UsageError: If the model is missing, raises on the inputs, or does not match the reference.
    """
    engine = load_engine()
    loading = {"dtype": dtype, "device": device, "attention": attention, "trust_remote_code": trust_remote_code}
    return engine.judged(engine.ModelRun(model, inputs, reference, decode, modules, skip, **loading), precision, cases)
