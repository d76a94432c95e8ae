"""Very small PyTorch transformers, written in the many ways in which users write them."""

import math

import einops
import torch
import transformers
from einops.layers.torch import Rearrange
from torch import nn
from torch.nn import functional as F

WIDTH, TOKENS = 4, 3
LAYER = {"d_model": WIDTH, "nhead": 2, "dim_feedforward": 5}


class Net(nn.Module):
    """A module from ``forward(self, x)`` and its parts. Plain tensors become buffers."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.body = forward
        for name, part in parts.items():
            (Net.register_buffer if type(part) is torch.Tensor else setattr)(self, name, part)

    def forward(self, x):
        return self.body(self, x)


def shaken(module):
    """The module, with weights and running statistics that all matter."""
    with torch.no_grad():
        for name, value in module.state_dict().items():
            if value.is_floating_point() and "mask" not in name:
                value += 0.2 * (torch.rand_like if "_var" in name else torch.randn_like)(value)
    return module


def learned(*shape):
    return nn.Parameter(torch.randn(shape))


def series(forward, **parts):
    """``forward`` between an embedding, with learned positions, of one channel and a head."""

    def whole(m, x):
        return m.head(forward(m, m.embed(x) + m.positions))

    ends = {"embed": nn.Linear(1, WIDTH), "head": nn.Linear(WIDTH, 2)}
    return Net(whole, **ends, positions=learned(TOKENS, WIDTH), **parts), (TOKENS, 1)


def post_norm_encoder():
    layer = nn.TransformerEncoderLayer(**LAYER, batch_first=True)
    return series(
        lambda m, x: m.encoder(x, src_key_padding_mask=m.padding).mean(1),
        encoder=nn.TransformerEncoder(layer, 1),
        padding=torch.tensor([[False, False, True]]),
    )


def pre_norm_causal_encoder():
    layer = nn.TransformerEncoderLayer(**LAYER, norm_first=True, activation="gelu")
    return series(
        lambda m, x: m.encoder(x.transpose(0, 1), mask=m.mask)[-1],
        encoder=nn.TransformerEncoder(layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False),
        mask=nn.Transformer.generate_square_subsequent_mask(TOKENS),
    )


def encoder_decoder():
    def forward(m, x):
        mask = m.both.generate_square_subsequent_mask(2, dtype=x.dtype)
        return m.both(x, x[:, 1:], tgt_mask=mask)

    depths = {"num_encoder_layers": 1, "num_decoder_layers": 1}
    return series(forward, both=nn.Transformer(**LAYER, **depths, batch_first=True))


def pre_norm_decoder():
    def forward(m, x):
        padding = torch.tensor([[True, False, False]])
        return m.decoder(m.queries, x.permute(1, 0, 2), memory_key_padding_mask=padding)[:, 0]

    decoder = nn.TransformerDecoderLayer(**LAYER, norm_first=True)
    return series(forward, decoder=decoder, queries=learned(2, 1, WIDTH))


def multihead_max_pool():
    def forward(m, x):
        mask = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)
        return torch.tanh(m.attention(x, x, x, attn_mask=mask)[0]).max(dim=1).values

    return series(forward, attention=nn.MultiheadAttention(WIDTH, 2, 0.3, batch_first=True))


def rotary_gated():
    """Grouped queries, rotary positions, RMS norms (one by hand) and a SwiGLU."""

    def rotate(x):
        angles = torch.arange(TOKENS).float()[:, None]
        first, second = x.chunk(2, dim=-1)
        return x * angles.cos() + torch.cat([-second, first], -1) * angles.sin()

    def forward(m, x):
        q, k, v = m.qkv(m.norm(x)).unflatten(-1, (4, 2)).transpose(1, 2).split([2, 1, 1], 1)
        mixed = F.scaled_dot_product_attention(
            rotate(q), rotate(k), v, is_causal=True, enable_gqa=True
        )
        x = x + mixed.transpose(1, 2).flatten(2)
        gate, value = m.up(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)).chunk(2, -1)
        return (x + m.down(F.silu(gate) * value))[:, -1]

    linear = {"qkv": nn.Linear(WIDTH, 8), "up": nn.Linear(WIDTH, 6), "down": nn.Linear(3, WIDTH)}
    return series(forward, norm=nn.RMSNorm(WIDTH, 1e-5), **linear)


def einsum_sinusoidal():
    def forward(m, x):
        angles = torch.arange(TOKENS)[:, None] * torch.exp(torch.arange(2) * -math.log(10.0))
        table = torch.zeros(TOKENS, WIDTH)
        table[:, 0::2], table[:, 1::2] = angles.sin(), angles.cos()
        x += table
        q, k, v = m.qkv(x).view(1, TOKENS, 3, 2, 2).unbind(2)
        scores = torch.einsum("bqhd,bkhd->bhqk", q, k)
        scores = scores.masked_fill(torch.ones(TOKENS, TOKENS).tril() == 0, -1e9) / math.sqrt(2)
        x = x + torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v).flatten(2)
        variance = x.var(-1, keepdim=True, unbiased=False)
        return torch.sigmoid((x - x.mean(-1, keepdim=True)) / torch.sqrt(variance + 1e-5)).sum(1)

    return series(forward, qkv=nn.Linear(WIDTH, 3 * WIDTH))


def einops_class_token():
    def forward(m, image):
        x = torch.cat([einops.repeat(m.token, "d -> b 1 d", b=len(image)), m.patches(image)], 1)
        q, k, v = einops.rearrange(m.qkv(m.norm(x)), "b n (s h d) -> s b h n d", s=3, h=2)
        weights = einops.einsum(q, k, "b h i d, b h j d -> b h i j").mul(0.7).softmax(-1)
        x = x + einops.rearrange(weights @ v, "b h n d -> b n (h d)")
        return m.mlp(x[:, 0])

    cut = Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=2, q=1)
    parts = {"patches": nn.Sequential(cut, nn.Linear(2, WIDTH)), "norm": nn.LayerNorm(WIDTH)}
    parts |= {"mlp": nn.Sequential(nn.Linear(WIDTH, 5), nn.GELU("tanh"), nn.Linear(5, 2))}
    return Net(forward, token=learned(WIDTH), qkv=nn.Linear(WIDTH, 3 * WIDTH), **parts), (1, 2, 2)


def convolution_batch_norm():
    def forward(m, x):
        x = m.norm(m.patches(x)).transpose(1, 2)
        x = x + m.attention(x, x, x, need_weights=False)[0]
        return m.head(F.adaptive_avg_pool1d(x.transpose(1, 2), 1).squeeze(-1))

    parts = {"patches": nn.Conv1d(1, WIDTH, 2, stride=2, padding=1), "norm": nn.BatchNorm1d(WIDTH)}
    parts |= {"head": nn.Sequential(nn.Linear(WIDTH, 4), nn.GLU())}
    return Net(forward, attention=nn.MultiheadAttention(WIDTH, 1, batch_first=True), **parts), (
        1,
        4,
    )


def huggingface_vit(**settings):
    small = {"hidden_size": WIDTH, "num_attention_heads": 2, "intermediate_size": 5}
    small |= {"image_size": (1, 4), "patch_size": (1, 2), "num_channels": 1, "num_hidden_layers": 1}
    config = transformers.ViTConfig(**small | settings)
    return transformers.ViTForImageClassification(config), (1, *config.image_size)


MODELS = {
    make.__name__: make
    for make in (
        *(post_norm_encoder, pre_norm_causal_encoder, encoder_decoder, pre_norm_decoder),
        *(multihead_max_pool, rotary_gated, einsum_sinusoidal, einops_class_token),
        *(convolution_batch_norm, huggingface_vit),
    )
}


def seeded(name, **settings):
    """A float32 model in training mode, as training leaves it, and the shape of one sample."""
    torch.manual_seed(0)
    module, shape = MODELS[name](**settings)
    return shaken(module), shape
