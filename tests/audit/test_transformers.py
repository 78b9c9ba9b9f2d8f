"""Small random models of the transformers library; and nightly, pretrained ones, which are downloaded."""

import json
from pathlib import Path

import pytest
import torch

import goldref
from goldref.cli import main
from goldref.tools.audit.hugging_face import eager_twin

transformers = pytest.importorskip("transformers")

_SMALL = {"vocab_size": 97, "hidden_size": 64, "intermediate_size": 80, "num_hidden_layers": 2, "head_dim": 16}
_SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.1}
_SMALL |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_LINEAR = {"layer_types": ["linear_attention", "full_attention"], "shared_expert_intermediate_size": 32}
_LINEAR |= {f"linear_{x}_head_dim": 16 for x in ("key", "value")}
ARCHITECTURES = {
    "qwen3_moe": _EXPERTS,
    "qwen3_next": _EXPERTS | _LINEAR | {"linear_num_key_heads": 2, "linear_num_value_heads": 4},
    "gemma2": {"sliding_window": 8},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 8},
    "llama": {},
    "gpt_neox": {},
    "mamba": {},
    "bloom": {},
}
DTYPES = ("float32", "float16", "bfloat16")
#: Every change runs the first four, in one dtype each.
_EVERY = [
    pytest.param(kind, dtype, marks=[pytest.mark.nightly] * (n > 3 or n % 3 != m))
    for n, kind in enumerate(ARCHITECTURES)
    for m, dtype in enumerate(DTYPES)
]


def small(kind, dtype="float32", **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **_SMALL | ARCHITECTURES[kind])
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, **options).eval()


def padded(padding=3):
    tokens = torch.randint(3, 97, (2, 13), generator=torch.manual_seed(0))
    return {"input_ids": tokens, "attention_mask": (torch.arange(13) >= torch.tensor([[padding], [0]])).long()}


@pytest.mark.parametrize(("kind", "dtype"), _EVERY)
def test_a_padded_batch_and_its_decode_steps_raise_no_alarm(kind, dtype):
    model = small(kind, dtype)
    report = goldref.audit(model, padded(), eager_twin(model), decode=2)
    assert report.passed, report
    assert report.coverage == 1, report
    assert torch.equal(report.output, model.generate(**padded(), max_new_tokens=3, min_new_tokens=3, do_sample=False))


def test_a_fused_attention_that_forgets_to_be_causal_is_named():
    model = small("llama", "bfloat16")
    reference = small("llama", attn_implementation="eager")
    model.model.layers[1].self_attn.is_causal = False
    report = goldref.audit(model, padded(0), reference, decode=1)
    assert [x.module for x in report.failures] == ["model.layers.1.self_attn"], report


def test_a_window_that_is_one_too_wide_is_named_where_its_mask_is_made():
    model = small("gemma2")
    reference = eager_twin(model)
    model.config.sliding_window += 1
    assert [x.module for x in goldref.audit(model, padded(), reference, skip="*.layers").failures] == ["model"]


def test_a_twin_of_another_architecture_is_refused():
    with pytest.raises(goldref.UsageError, match="it lacks model, and the model lacks transformer"):
        goldref.audit(small("llama"), padded(), small("bloom"))


def test_wrong_keys_in_the_cache_are_named_before_they_are_read():
    model = small("llama")
    reference = eager_twin(model)

    def spoil(module, args, kwargs, result):
        layer = next(x for x in kwargs.values() if isinstance(x, transformers.Cache)).layers[0]
        layer.keys = layer.keys.flip(-1)

    model.model.layers[0].self_attn.register_forward_hook(spoil, with_kwargs=True)
    (finding,) = goldref.audit(model, padded(), reference, decode=1).failures
    assert (finding.module, "layers[0].keys" in finding.message) == ("model.layers.0.self_attn", True), finding


def test_a_folder_is_loaded_and_its_own_code_is_not_run(capsys):
    small("llama").save_pretrained("llama")
    assert goldref.audit("llama", padded(), dtype="float16", modules="*.0.self_attn").passed
    assert main(["audit", "llama"]) == 2
    assert "cannot load the tokenizer of 'llama'" in capsys.readouterr().err

    config = json.loads(Path("llama/config.json").read_text())
    config |= {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    Path("llama/config.json").write_text(json.dumps(config))
    Path("llama/mine.py").write_text("open('ran', 'w')")
    with pytest.raises(goldref.UsageError, match="trust_remote_code"):
        goldref.audit("llama", padded())
    assert not Path("ran").exists()
    with pytest.raises(goldref.UsageError, match=r"cannot load the model '\./no/such/folder'"):
        goldref.audit("./no/such/folder", "Hello")


@pytest.mark.nightly
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_a_pretrained_model_raises_no_alarm(name, dtype):
    prompts = ["Kernels that keep eleven bits pass most tests, until a long document comes along.", "Hello there"]
    report = goldref.audit(name, prompts, dtype=dtype, decode=2)
    assert report.passed, report
    assert report.coverage == 1, report
