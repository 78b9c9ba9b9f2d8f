"""Models of the transformers library: loading one, its eager twin, and generating with it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from goldref.errors import UsageError
from goldref.judge.frameworks import load_framework

#: Each kind of attention wants this argument in a format of its own.
MASK = "attention_mask"
_MASKED = -1e4


def _transformers() -> Any:
    try:
        return import_module("transformers")
    except ImportError as error:
        raise UsageError("a model's name or folder needs transformers: pip install 'goldref[audit]'") from error


@contextmanager
def _loading(what: str, name: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError, ValueError) as error:
        advice = "" if Path(name).is_dir() else " It is no folder here, so it was looked up on the Hugging Face Hub."
        raise UsageError(f"cannot load the {what} {name!r}.{advice}\n  {error}") from error


def load_model(name: str, dtype: str | None, device: str, attention: str | None, *, trust_remote_code: bool) -> Any:
    load_framework("torch", device)
    transformers, trust = _transformers(), {"trust_remote_code": trust_remote_code}
    with _loading("model", name):
        config = transformers.AutoConfig.from_pretrained(name, **trust)
        named = [*(config.architectures or ()), ""][0]
        auto = transformers.AutoModelForCausalLM if named.endswith("ForCausalLM") else transformers.AutoModel
        maker = getattr(transformers, named, auto)
        if not (isinstance(maker, type) and issubclass(maker, transformers.PreTrainedModel)) or trust_remote_code:
            maker = auto
        # Weights in any other format would be unpickled.
        chosen = {"dtype": dtype or "auto", "attn_implementation": attention, "use_safetensors": True}
        return maker.from_pretrained(name, **chosen, **trust).to(device).eval()


def tokenised(name: str, prompts: list[str], model: Any, *, trust_remote_code: bool) -> dict[str, Any]:
    """Several prompts are padded on the left, as generation needs."""
    with _loading("tokenizer of", name):
        tokenizer = _transformers().AutoTokenizer.from_pretrained(
            name, padding_side="left", trust_remote_code=trust_remote_code
        )
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        inputs = tokenizer(prompts, return_tensors="pt", padding=len(prompts) > 1).to(model.device)
    count, most = inputs["input_ids"].shape[-1], getattr(model.config, "max_position_embeddings", None)
    if not count:
        raise UsageError(f"the prompt has no tokens, by the tokenizer of {name!r}")
    if most and count > most:
        raise UsageError(f"the prompt has {count} tokens, and the model takes at most {most}")
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"][:, :1] * 0 + model.config.decoder_start_token_id
    return dict(inputs)


def eager_twin(model: Any) -> Any:
    """It shares the model's parameters."""
    twin = deepcopy(model, {id(x): x for x in model.parameters()})
    twin.set_attn_implementation("eager")
    return twin


def generate(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], steps: int) -> Any:
    """The prefill gives one token, and each greedy step one more."""
    length = {"max_new_tokens": steps + 1, "min_new_tokens": steps + 1}
    return model.generate(*args, **{"do_sample": False, **length, **kwargs})


def _attention_of(module: Any) -> str | None:
    return getattr(getattr(module, "config", None), "_attn_implementation", None)


def has_other_attention(model: Any, twin: Any) -> bool:
    ours, theirs = ({*map(_attention_of, x.modules())} - {None} for x in (model, twin))
    return bool(ours and theirs) and ours != theirs


def visible_keys(ours: Any, theirs: Any) -> tuple[Any, Any] | None:
    """Two masks of different formats as booleans, on the rows where both see some key. None if they cannot be."""
    shapes = [x.shape for x in (ours, theirs) if torch.is_tensor(x) and x.ndim == 4]
    if len(shapes) != (ours is not None) + (theirs is not None) or len({x[-2:] for x in shapes}) != 1:
        return None
    given = [x if x is None or x.dtype == torch.bool else x > _MASKED for x in (ours, theirs)]
    some = next(x for x in given if x is not None)
    # No mask at all stands for one that is causal, or else for one that hides nothing.
    implied = some if some.all() else torch.ones_like(some).tril()
    ours, theirs = torch.broadcast_tensors(*(implied if x is None else x for x in given))
    are_live = ours.any(-1, keepdim=True) & theirs.any(-1, keepdim=True)
    return ours & are_live, theirs & are_live


@contextmanager
def taking_any_mask(module: Any, is_needed: bool) -> Iterator[None]:
    """Eager attention adds its mask. The other kinds get booleans, or nothing where the mask is only causal."""
    code: Any = sys.modules.get(type(module).__module__)
    eager = getattr(code, "eager_attention_forward", None)
    if not (is_needed and eager):
        yield
        return

    def attention(module: Any, q: Any, k: Any, v: Any, attention_mask: Any, *args: Any, **options: Any) -> Any:
        mask, queries, keys = attention_mask, q.shape[-2], k.shape[-2]
        is_causal = options.get("is_causal")
        is_causal = (getattr(module, "is_causal", True) if is_causal is None else is_causal) and queries > 1
        if mask is None and is_causal:
            mask = torch.ones(1, 1, queries, keys, dtype=torch.bool, device=q.device).tril()
        elif mask is not None and mask.ndim == 2:  # FlashAttention's holds only the padding.
            every = torch.ones(queries, keys, dtype=torch.bool, device=q.device)
            mask = mask.bool()[:, None, None] & (every.tril(keys - queries) if is_causal else every)
        if mask is None or mask.dtype != torch.bool:
            return eager(module, q, k, v, mask, *args, **options)
        # Fused kernels give zeros for a query that sees no key.
        sees_some = mask.any(-1, keepdim=True)
        added = torch.zeros_like(mask, dtype=q.dtype).masked_fill(sees_some & ~mask, -torch.inf)
        out, weights = eager(module, q, k, v, added, *args, **options)
        return out.masked_fill(~sees_some.transpose(1, 2), 0), weights

    code.eager_attention_forward = attention
    try:
        yield
    finally:
        code.eager_attention_forward = eager
