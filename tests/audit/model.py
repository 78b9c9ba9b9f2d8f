"""A small decoder with a cache that is written in place, tied weights, and experts chosen by a Python loop."""

import torch
from torch import nn

WIDTH, HEADS, VOCABULARY, EXPERTS, MOST_TOKENS = 48, 3, 61, 4, 16
HEAD = WIDTH // HEADS


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(WIDTH) / 4)

    def forward(self, x):
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class Rope(nn.Module):
    def angles(self, positions):
        return positions[:, None] * 1e4 ** -(torch.arange(HEAD // 2) / (HEAD // 2))

    def forward(self, x, start):
        angles = self.angles(torch.arange(start, start + x.shape[-2]))
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        low, high = x.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


class Cache:
    def __init__(self, depth, batch, dtype):
        self.keys, self.values = (
            [torch.zeros(batch, HEADS, MOST_TOKENS, HEAD, dtype=dtype) for _ in range(depth)] for _ in range(2)
        )
        self.length = 0


class Attention(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.rope = layer, Rope()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH, bias=False)

    def store(self, cache, k, v):
        end = cache.length + k.shape[-2]
        cache.keys[self.layer][:, :, cache.length : end] = k
        cache.values[self.layer][:, :, cache.length : end] = v
        return cache.keys[self.layer][:, :, :end], cache.values[self.layer][:, :, :end]

    def attend(self, q, k, v, mask):
        scores = q @ k.mT * HEAD**-0.5 + mask
        return scores.float().softmax(-1).to(v.dtype) @ v

    def forward(self, x, mask, cache):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, HEAD)).permute(2, 0, 3, 1, 4)
        q, k = self.rope(q, cache.length), self.rope(k, cache.length)
        return self.out(self.attend(q, *self.store(cache, k, v), mask).transpose(1, 2).flatten(2))


class Expert(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 80, bias=False), nn.Linear(40, WIDTH, bias=False)
        self.act = nn.SiLU(inplace=True)

    def forward(self, x):
        gate, up = self.up(x).chunk(2, -1)
        return self.down(self.act(gate) * up)


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS, bias=False)
        self.experts = nn.ModuleList(Expert() for _ in range(EXPERTS))

    def route(self, logits):
        weights, chosen = logits.float().softmax(-1).topk(2)
        return (weights / weights.sum(-1, keepdim=True)).to(logits.dtype), chosen

    def forward(self, x):
        rows = x.flatten(0, 1)
        (weights, chosen), out = self.route(self.router(rows)), torch.zeros_like(rows)
        for number, expert in enumerate(self.experts):
            tokens, ranks = torch.where(chosen == number)
            if len(tokens):
                out.index_add_(0, tokens, expert(rows[tokens]) * weights[tokens, ranks, None])
        return out.view_as(x)


class Block(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.norm1, self.attention, self.norm2 = Norm(), Attention(layer), Norm()
        self.mlp = Mixture() if layer % 2 else Expert()

    def forward(self, x, mask, cache):
        x = x + self.attention(self.norm1(x), mask, cache)
        x += self.mlp(self.norm2(x))
        return x


class Decoder(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.embed, self.layers = nn.Embedding(VOCABULARY, WIDTH), nn.ModuleList(map(Block, range(depth)))
        self.norm, self.head = Norm(), nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens, cache=None):
        x = self.embed(tokens)
        cache = cache or Cache(len(self.layers), len(tokens), x.dtype)
        count = tokens.shape[1]
        mask = torch.full((count, cache.length + count), -torch.inf, dtype=x.dtype).triu(cache.length + 1)
        for layer in self.layers:
            x = layer(x, mask, cache)
        cache.length += count
        return self.head(self.norm(x)), cache

    def generate(self, tokens, max_new_tokens, **_):
        cache = None
        for _ in range(max_new_tokens):
            logits, cache = self(tokens, cache)
            tokens = logits[:, -1:].argmax(-1)
        return tokens


def decoder(dtype="float32", depth=2):
    """Equal each time. One token has an activation of 26,000, and another only tiny ones."""
    torch.manual_seed(0)
    model = Decoder(depth).eval()
    with torch.no_grad():
        model.embed.weight[TOKENS[0, 0], 5] = 26_000
        model.embed.weight[TOKENS[1, 2]] *= 1e-3
        model.norm.weight /= 16  # So that the tied head stays within float16.
    return model.to(getattr(torch, dtype))


TOKENS = torch.arange(2 * 9).view(2, 9) * 3 + 1
