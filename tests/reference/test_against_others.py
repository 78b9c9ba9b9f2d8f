"""Shared code shares its mistakes, so each reference meets an implementation that we did not write."""

from itertools import pairwise

import numpy as np
import pytest

from goldref.reference import delta_rule, matmul, moe, polar_express, sdpa
from goldref.reference.arithmetic import Arithmetic
from goldref.reference.schedules import paper_schedule

torch = pytest.importorskip("torch")


@pytest.fixture
def normal():
    return lambda *shape, random=np.random.default_rng(0): random.normal(size=shape)  # noqa: B008


@pytest.fixture
def in_float64(monkeypatch):
    """transformers computes in float32 whatever the dtype; under these names it keeps float64."""
    pytest.importorskip("transformers")

    def apply():
        for name in ("float", "float32"):
            monkeypatch.setattr(torch, name, torch.float64)

    return apply


def assert_same(ours, theirs):
    assert ours.shape == tuple(theirs.shape)
    assert np.linalg.norm(ours - np.asarray(theirs)) < 1e-12 * np.linalg.norm(ours)


def test_matmul_is_torchs(normal):
    a, b = normal(2, 1, 5, 7), normal(3, 7, 4)
    assert_same(matmul.matmul(Arithmetic(), a, b), torch.from_numpy(a) @ torch.from_numpy(b))


@pytest.mark.parametrize("form", sdpa.FORMS)
class TestAttention:
    @pytest.fixture
    def qkv(self, normal):
        return normal(2, 6, 5, 8), normal(2, 2, 9, 8), normal(2, 2, 9, 3)

    def theirs(self, qkv, mask=None, **options):
        mask = torch.from_numpy(mask) if isinstance(mask, np.ndarray) else mask
        attention = torch.nn.functional.scaled_dot_product_attention
        return attention(*map(torch.from_numpy, qkv), mask, scale=0.3, enable_gqa=True, **options)

    def test_masks_and_empty_rows_are_torchs(self, qkv, normal, form):
        boolean = normal(2, 1, 5, 9) > 0
        boolean[0, 0, 2] = False
        for mask in (None, boolean, np.where(boolean, normal(6, 5, 9), -np.inf)):
            assert_same(sdpa.sdpa(Arithmetic(), *qkv, scale=0.3, mask=mask, form=form), self.theirs(qkv, mask))

    def test_both_causal_alignments_are_torchs(self, qkv, form):
        from torch.nn.attention.bias import causal_lower_right

        options = {"scale": 0.3, "causal": True, "form": form}
        assert_same(sdpa.sdpa(Arithmetic(), *qkv, **options), self.theirs(qkv, causal_lower_right(5, 9)))
        assert_same(sdpa.sdpa(Arithmetic(), *qkv, **options, alignment="top-left"), self.theirs(qkv, is_causal=True))

    def test_the_lse_is_that_of_torchs_flash_attention(self, normal, form):
        q, k, v, bias = normal(2, 3, 5, 8), normal(2, 3, 9, 8), normal(2, 3, 9, 8), normal(2, 1, 5, 9)
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        _, theirs = flash(*map(torch.from_numpy, (q, k, v)), attn_mask=torch.from_numpy(bias), scale=0.3)
        assert_same(sdpa.sdpa(Arithmetic(), q, k, v, scale=0.3, mask=bias, return_lse=True, form=form)[1], theirs)

    def test_a_window_is_a_band_around_the_last_keys(self, qkv, form):
        band = torch.ones(5, 9, dtype=torch.bool).triu(4 - 2).tril(4 + 1)
        assert_same(sdpa.sdpa(Arithmetic(), *qkv, scale=0.3, window=(2, 1), form=form), self.theirs(qkv, band))

    def test_softcap_is_gemma_2s_and_sinks_are_gpt_osss(self, qkv, normal, in_float64, form):
        from transformers.models.gemma2.modeling_gemma2 import eager_attention_forward as gemma
        from transformers.models.gpt_oss.modeling_gpt_oss import eager_attention_forward as gpt_oss

        in_float64()
        sinks, bias, module = normal(6), normal(2, 1, 5, 9), torch.nn.Module().eval()
        module.num_key_value_groups, module.sinks = 3, torch.from_numpy(sinks)
        arguments = (module, *map(torch.from_numpy, (*qkv, bias)))
        options = {"scale": 0.3, "mask": bias, "form": form}
        capped = gemma(*arguments, scaling=0.3, softcap=1.5)[0].transpose(1, 2)
        assert_same(sdpa.sdpa(Arithmetic(), *qkv, softcap=1.5, **options), capped)
        with_sinks = gpt_oss(*arguments, scaling=0.3)[0].transpose(1, 2)
        assert_same(sdpa.sdpa(Arithmetic(), *qkv, sinks=sinks, **options), with_sinks)


@pytest.mark.parametrize("form", delta_rule.FORMS)
@pytest.mark.parametrize("l2norm", [False, True])
def test_the_delta_rule_is_qwen3_nexts(normal, in_float64, form, l2norm):
    from transformers.models.qwen3_next.modeling_qwen3_next import torch_recurrent_gated_delta_rule

    in_float64()
    offsets, states = np.array([0, 70, 71, 150]), normal(3, 4, 6, 5)
    q, k, v = normal(1, 150, 2, 6), normal(1, 150, 2, 6) / 4, normal(1, 150, 4, 5)
    g, beta = -np.abs(normal(1, 150, 4)) / 8, np.abs(np.tanh(normal(1, 150, 4)))
    options = {"initial_state": states, "cu_seqlens": offsets, "l2norm": l2norm, "form": form}
    out, final = delta_rule.delta_rule(Arithmetic(), q, k, v, g, beta, scale=6**-0.5, **options)
    for n, (start, stop) in enumerate(pairwise(offsets)):
        piece = (torch.from_numpy(x[:, start:stop]) for x in (q.repeat(2, 2), k.repeat(2, 2), v, g, beta))
        state = torch.from_numpy(states[n : n + 1].copy())
        theirs = torch_recurrent_gated_delta_rule(
            *piece, initial_state=state, output_final_state=True, use_qk_l2norm_in_kernel=l2norm
        )
        assert_same(out[:, start:stop], theirs[0])
        assert_same(final[n : n + 1], theirs[1])


@pytest.mark.parametrize("form", moe.FORMS)
@pytest.mark.parametrize("renormalize", [False, True])
def test_moe_is_qwen3s(normal, in_float64, form, renormalize):
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeConfig, Qwen3MoeSparseMoeBlock

    sizes = {"hidden_size": 8, "moe_intermediate_size": 5, "num_experts": 6, "num_experts_per_tok": 2}
    block = Qwen3MoeSparseMoeBlock(Qwen3MoeConfig(**sizes, norm_topk_prob=renormalize)).double()
    in_float64()
    weights, x = {name: normal(*w.shape) for name, w in block.state_dict().items()}, normal(11, 8)
    block.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})
    experts = (*np.split(weights["experts.gate_up_proj"], 2, axis=1), weights["experts.down_proj"])
    ours = moe.moe(Arithmetic(), x, x @ weights["gate.weight"].T, *experts, top_k=2, renormalize=renormalize, form=form)
    assert_same(ours, block(torch.from_numpy(x)[None]).detach()[0])


@pytest.mark.parametrize("form", polar_express.FORMS)
@pytest.mark.parametrize("shape", [(2, 6, 11), (11, 6)])
def test_polar_express_acts_on_singular_values_and_ends_at_the_polar_factor(normal, form, shape):
    x = normal(*shape)
    u, sigma, vt = np.linalg.svd(x, full_matrices=False)
    sigma = sigma / (1.01 * np.linalg.norm(sigma, axis=-1, keepdims=True) + 0.5)
    for a, b, c in paper_schedule(3):
        sigma = np.polyval([c, 0, b, 0, a, 0], sigma)
    options = {"norm_scale": 1.01, "eps": 0.5, "form": form}
    three, twelve = (
        polar_express.polar_express(Arithmetic(), x, coefficients=paper_schedule(n), **options) for n in (3, 12)
    )
    assert_same(three, u * sigma[..., None, :] @ vt)
    assert_same(twelve, u @ vt)
