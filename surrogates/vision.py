"""A small vision transformer for square grey images, in the layout of Hallsworth (2024), 4.2."""

from __future__ import annotations

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import nn
from torch.nn import functional

from idaes_tnn import TransformerSurrogate

_LAYOUT = {"pooling": "cls", "activation": "relu", "softmax": "softmax"}
_SIZES = ("image_size", "patch_size", "dim", "depth", "heads", "head_size", "mlp_width", "classes")


class _Layer(nn.Module):
    def __init__(self, sizes: dict[str, int], eps: float, scale: float | None) -> None:
        super().__init__()
        width, inner = sizes["dim"], sizes["heads"] * sizes["head_size"]
        self.heads, self.scale = sizes["heads"], scale
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.q, self.k, self.v = (nn.Linear(width, inner, bias=False) for _ in range(3))
        self.out = nn.Linear(inner, width)
        self.fc1, self.fc2 = (
            nn.Linear(width, sizes["mlp_width"]),
            nn.Linear(sizes["mlp_width"], width),
        )

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        normed = self.norm1(tokens)
        query, key, value = (
            part(normed).unflatten(-1, (self.heads, -1)).swapaxes(1, 2)
            for part in (self.q, self.k, self.v)
        )
        heads = functional.scaled_dot_product_attention(query, key, value, scale=self.scale)
        tokens = tokens + self.out(heads.swapaxes(1, 2).flatten(2))
        return tokens + self.fc2(self.fc1(self.norm2(tokens)).relu())


class VisionTransformer(nn.Module):
    """Pre-norm layers over patches and a class token, from ``(batch, size, size)`` to logits."""

    def __init__(
        self, sizes: dict[str, int], eps: float = 1e-5, scale: float | None = None
    ) -> None:
        super().__init__()
        self.size, self.patch, width = sizes["image_size"], sizes["patch_size"], sizes["dim"]
        self.patch_embed = nn.Linear(self.patch**2, width)
        self.cls_token = nn.Parameter(torch.randn(width))
        self.pos_embed = nn.Parameter(torch.randn((self.size // self.patch) ** 2 + 1, width))
        self.blocks = nn.Sequential(*(_Layer(sizes, eps, scale) for _ in range(sizes["depth"])))
        self.final_norm, self.head = nn.LayerNorm(width, eps), nn.Linear(width, sizes["classes"])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        squares = images.unfold(1, self.patch, self.patch).unfold(2, self.patch, self.patch)
        tokens = self.patch_embed(squares.flatten(3).flatten(1, 2))
        tokens = torch.cat([self.cls_token.repeat(len(images), 1, 1), tokens], 1)
        return self.head(self.final_norm(self.blocks(tokens + self.pos_embed)[:, 0]))

    def surrogate(self) -> TransformerSurrogate:
        """With inputs ``x[i]`` in [0, 1], row by row, and the logits as outputs ``y[i]``."""
        bounds = {f"x[{i}]": (0.0, 1.0) for i in range(self.size**2)}
        example = torch.zeros(1, self.size, self.size, dtype=self.cls_token.dtype)
        return TransformerSurrogate.from_torch(self, example, input_bounds=bounds)


def load_weights(path: Path) -> VisionTransformer:
    """Read a ``.safetensors`` file that states the network's sizes in its metadata."""
    try:
        with safe_open(path, "pt") as file:
            about, names = file.metadata() or {}, file.keys()
            weights = {name: file.get_tensor(name).double() for name in names}
        if any(about[key] != value for key, value in _LAYOUT.items()):
            raise ValueError(f"its layout is not {_LAYOUT}")
        sizes = {key: int(about[key]) for key in _SIZES}
        with torch.device("meta"):
            network = VisionTransformer(
                sizes, float(about["layer_norm_eps"]), float(about["attention_scale"])
            )
        network.load_state_dict(weights, assign=True)
    except (KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise ValueError(f"{path} is not a vision transformer of this layout: {error}") from error
    return network.eval()
