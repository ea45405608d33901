"""Small transformers, each written in one of the styles that are common in PyTorch."""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from tests.formats.graphs.checks import sample_normal

VOCABULARY_SIZE, WIDTH, MAX_LENGTH = 11, 8, 12
IDS = np.array([[3, 1, 4, 1, 5, 9, 2], [6, 5, 3, 5, 0, 0, 0], [8, 9, 7, 9, 3, 2, 0]])
SEQUENCES = sample_normal(3, 7, WIDTH)
IMAGES = sample_normal(3, 3, 4, 4)


class Net(nn.Module):
    """`function(self, *inputs)` with the given modules, parameters and buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if type(member) is torch.Tensor:
                self.register_buffer(name, member)
            else:
                setattr(self, name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def create_projections(key_width=WIDTH):
    widths = {"q": WIDTH, "k": key_width, "v": key_width, "out": WIDTH}
    return {name: nn.Linear(WIDTH, width) for name, width in widths.items()}


def split_heads(x, width=4):
    return x.view(*x.shape[:2], -1, width).transpose(1, 2)


def merge_heads(x):
    return x.transpose(1, 2).contiguous().view(x.shape[0], x.shape[2], -1)


def create_gpt(dropout=0.0):
    def attend(self, x):
        q, k, v = map(split_heads, self.qkv(x).split(WIDTH, dim=2))
        scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        scores = scores.masked_fill(self.tril[:, :, : x.shape[1], : x.shape[1]] == 0, float("-inf"))
        return self.out(merge_heads(self.drop(F.softmax(scores, dim=-1)) @ v))

    def run_block(self, x):
        x = x + self.attn(self.ln_1(x))
        return x + self.mlp(self.ln_2(x))

    def run_gpt(self, ids):
        return self.head(self.ln_f(self.h(self.wte(ids) + self.wpe(torch.arange(ids.shape[1])))))

    attention = Net(
        attend,
        qkv=nn.Linear(WIDTH, 3 * WIDTH),
        out=nn.Linear(WIDTH, WIDTH),
        drop=nn.Dropout(dropout),
        tril=torch.ones(1, 1, MAX_LENGTH, MAX_LENGTH).tril(),
    )
    mlp = nn.Sequential(nn.Linear(WIDTH, 16), nn.GELU(), nn.Linear(16, WIDTH))
    gpt = Net(
        run_gpt,
        wte=nn.Embedding(VOCABULARY_SIZE, WIDTH),
        wpe=nn.Embedding(MAX_LENGTH, WIDTH),
        h=nn.Sequential(
            Net(run_block, ln_1=nn.LayerNorm(WIDTH), attn=attention, ln_2=nn.LayerNorm(WIDTH), mlp=mlp)
        ),
        ln_f=nn.LayerNorm(WIDTH, bias=False),
        head=nn.Linear(WIDTH, VOCABULARY_SIZE, bias=False),
    )
    gpt.head.weight = gpt.wte.weight
    return gpt


def create_separate_heads():
    def run_head(self, x):
        scores = self.q(x) @ self.k(x).transpose(-2, -1) * x.shape[-1] ** -0.5
        scores = scores.masked_fill(self.tril[: x.shape[1], : x.shape[1]] == 0, float("-inf"))
        return F.softmax(scores, dim=-1) @ self.v(x)

    def run_net(self, x):
        x = x + self.positions[:, : x.shape[1]]
        return torch.cat([head(x) for head in self.heads], dim=-1)[:, [-1], :]

    heads = (
        Net(
            run_head,
            tril=torch.ones(MAX_LENGTH, MAX_LENGTH).tril(),
            **{n: nn.Linear(WIDTH, 4) for n in "qkv"},
        )
        for _ in range(2)
    )
    return Net(run_net, heads=nn.ModuleList(heads), positions=nn.Parameter(torch.zeros(1, MAX_LENGTH, WIDTH)))


def create_einsum():
    def run_net(self, ids):
        x = self.embed(ids)
        q, k, v = (each(x).reshape(*ids.shape, 2, 4) for each in (self.q, self.k, self.v))
        energy = torch.einsum("nqhd,nkhd->nhqk", [q, k])
        energy = energy.masked_fill((ids != 0)[:, None, None] == 0, -1e20)
        mixed = torch.einsum("nhql,nlhd->nqhd", torch.softmax(energy / 2, dim=3), v)
        return self.out(mixed.flatten(2))[:, 0]

    return Net(run_net, embed=nn.Embedding(VOCABULARY_SIZE, WIDTH), **create_projections())


def create_angles(width, theta):
    return torch.arange(MAX_LENGTH)[:, None] * torch.exp(
        torch.arange(0, width, 2) * (-math.log(theta) / width)
    )


def create_encoder(**options):
    def run_net(self, ids):
        x = self.embed(ids) * math.sqrt(WIDTH) + self.table[: ids.shape[1]]
        return self.encoder(x, src_key_padding_mask=ids == 0).mean(1)

    angles = create_angles(WIDTH, 1e4)
    layer = nn.TransformerEncoderLayer(WIDTH, 2, 16, 0.0, batch_first=True, **options)
    return Net(
        run_net,
        embed=nn.Embedding(VOCABULARY_SIZE, WIDTH),
        table=torch.stack([angles.sin(), angles.cos()], -1).flatten(1),
        encoder=nn.TransformerEncoder(layer, 1, enable_nested_tensor=not options),
    )


def create_time_major():
    def run_net(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        return self.layer(x.transpose(0, 1), mask)[-1]

    return Net(run_net, layer=nn.TransformerEncoderLayer(WIDTH, 2, 16, 0.0, "gelu", norm_first=True))


def create_rotary(*, is_interleaved=False):
    def rotate(self, x):
        angles = self.angles[: x.shape[2]]
        if is_interleaved:
            even, odd = x[..., 0::2], x[..., 1::2]
            pairs = even * angles.cos() - odd * angles.sin(), even * angles.sin() + odd * angles.cos()
            return torch.stack(pairs, -1).flatten(-2)
        angles, (first, second) = torch.cat([angles, angles], -1), x.chunk(2, -1)
        return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

    def run_net(self, x):
        x = self.norm(x)
        q, k, v = (split_heads(each(x)) for each in (self.q, self.k, self.v))
        q, k = rotate(self, q), rotate(self, k)
        if is_interleaved:
            k, v = k.repeat_interleave(2, dim=1), v[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)
        x = merge_heads(
            F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=not is_interleaved)
        )
        return F.silu(self.gate(x)) * self.out(x)

    members = {
        "norm": nn.RMSNorm(WIDTH, 1e-5),
        "gate": nn.Linear(WIDTH, WIDTH),
        "angles": create_angles(4, 500),
    }
    return Net(run_net, **members, **create_projections(4))


def create_vision_transformer():
    def run_net(self, images):
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.repeat(len(x), 1, 1), x], dim=1) + self.positions
        q, k, v = self.qkv(x).reshape(*x.shape[:2], 3, 2, 4).permute(2, 0, 3, 1, 4).unbind(0)
        weights = ((q * 0.5) @ k.transpose(-2, -1)).softmax(dim=-1)
        return (x + (weights @ v).transpose(1, 2).reshape(x.shape))[:, 0]

    return Net(
        run_net,
        patches=nn.Conv2d(3, WIDTH, 2, 2),
        token=nn.Parameter(torch.randn(1, 1, WIDTH)),
        positions=nn.Parameter(torch.randn(1, 5, WIDTH)),
        qkv=nn.Linear(WIDTH, 3 * WIDTH),
    )


def create_cross_attention():
    def run_net(self, x):
        return self.attention(x, self.k(x[:, 1:]), self.v(x[:, 1:]))[0]

    attention = nn.MultiheadAttention(WIDTH, 4, kdim=3, vdim=5, batch_first=True)
    return Net(run_net, k=nn.Linear(WIDTH, 3), v=nn.Linear(WIDTH, 5), attention=attention)


def randomize_vectors(module):
    """Biases and norm weights start as zeros and ones, which would hide their misuse."""
    with torch.no_grad():
        for parameter in (each for each in module.parameters() if each.ndim == 1):
            parameter += 0.2 * torch.randn_like(parameter)
    return module


def create_spelled_out_layers():
    def run_layer_norm(self, x):
        centered = x - x.mean(-1, keepdim=True)
        return self.gamma * centered / (x.var(-1, unbiased=False, keepdim=True) + 1e-6).sqrt() + self.beta

    def run_rms_norm(self, x):
        return (x.float() * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)).type_as(x) * self.weight

    def run_net(self, x):
        h = self.up(self.layer_norm(x))
        h = 0.5 * h * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (h + 0.044715 * torch.pow(h, 3.0))))
        h = self.down(self.rms_norm(h))
        return h * 0.5 * (1.0 + torch.erf(h / math.sqrt(2.0)))

    return Net(
        run_net,
        layer_norm=Net(
            run_layer_norm, gamma=nn.Parameter(torch.ones(WIDTH)), beta=nn.Parameter(torch.zeros(WIDTH))
        ),
        up=nn.Linear(WIDTH, 6),
        rms_norm=Net(run_rms_norm, weight=nn.Parameter(torch.ones(6))),
        down=nn.Linear(6, 3),
    )
