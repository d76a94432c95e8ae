"""How a transformer's layers are connected, for torch tensors and graph values alike.

The trainer runs this wiring to fit the weights, and the importer runs it to make their graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Generic, Protocol, TypeAlias, TypeVar, cast

from torch import Tensor, nn

from idaes_tnn.graph import Array, Operand

if TYPE_CHECKING:
    from transformers.models.patchtst import modeling_patchtst as patchtst
    from transformers.models.time_series_transformer import modeling_time_series_transformer as tst

    Attention: TypeAlias = tst.TimeSeriesTransformerAttention | patchtst.PatchTSTAttention

T = TypeVar("T", bound="Tensor | Operand")
KeyValue = tuple[T, T]  # Each (..., heads, tokens, head width).


class Backend(Protocol[T]):
    """The operations of a transformer. A layer is the one that ``parent`` holds as ``name``."""

    def scope(self, name: str) -> AbstractContextManager[None]: ...
    def linear(self, parent: nn.Module, name: str, x: T) -> T: ...
    def normalise(self, parent: nn.Module, name: str, x: T) -> T: ...
    def activate(self, parent: nn.Module, name: str, x: T) -> T: ...
    def add(self, a: T, b: T, /) -> T: ...
    def scale(self, x: T, factor: float, /) -> T: ...
    def concatenate(self, parts: Sequence[T], axis: int, /) -> T: ...
    def rearrange(self, x: T, how: Callable[[Array], Array], /) -> T: ...
    def attend(self, query: T, key: T, value: T, causal: bool) -> T: ...


class Wiring(Generic[T]):
    """One forecast's passes through the stacks of a HuggingFace model.

    With ``ot_steps`` they are an OT-Transformer's: Euler steps whose velocity is the layers, in
    pre-norm form, and then ``layernorm_embedding``.
    """

    def __init__(self, backend: Backend[T], pre_norm: bool = False, ot_steps: int = 0) -> None:
        self.ops, self.pre_norm, self.ot_steps = backend, pre_norm or bool(ot_steps), ot_steps
        self._cache: dict[tuple[nn.Module, int], KeyValue[T]] = {}  # By layer and Euler step.

    def stack(
        self, stack: nn.Module, x: T, memories: Sequence[KeyValue[T]] = ()
    ) -> tuple[T, list[T]]:
        """The tokens after an encoder, or a decoder with ``memories``, and the velocities.

        A decoder takes its tokens all at once or one at a time, and caches their keys and values.
        """
        ops, velocities = self.ops, []

        def layers(x: T, step: int) -> T:
            for number, layer in enumerate(stack.get_submodule("layers").children()):
                with ops.scope(f"layers.{number}"):
                    x = self._layer(layer, x, step, memories[number] if memories else None)
            return x

        if not self.ot_steps:
            x = layers(ops.normalise(stack, "layernorm_embedding", x), 0)
        for step in range(self.ot_steps):
            with ops.scope(f"euler[{step + 1}]"):
                velocities.append(ops.normalise(stack, "layernorm_embedding", layers(x, step)))
                x = ops.add(x, ops.scale(velocities[-1], 1 / self.ot_steps))
        return x, velocities

    def memories(self, decoder: nn.Module, encoded: T) -> list[KeyValue[T]]:
        """What each of the decoder's layers reads of the encoder's result."""
        found = []
        for number, layer in enumerate(decoder.get_submodule("layers").children()):
            with self.ops.scope(f"decoder.layers.{number}.encoder_attn"):
                found.append(self._key_value(cast("Attention", layer.encoder_attn), encoded))
        return found

    def residual(
        self, layer: nn.Module, norm: str, branch: Callable[[T], T], x: T, scope: str = ""
    ) -> T:
        """``x + branch(x)``, with the layer's ``norm`` before the branch or after the sum."""
        read = self.ops.normalise(layer, norm, x) if self.pre_norm else x
        with self.ops.scope(scope):
            x = self.ops.add(x, branch(read))
        return x if self.pre_norm else self.ops.normalise(layer, norm, x)

    def feed_forward(self, layer: nn.Module, names: Sequence[str], x: T) -> T:
        """Through the layers that ``names`` gives: linear, activation, linear."""
        hidden = self.ops.activate(layer, names[1], self.ops.linear(layer, names[0], x))
        return self.ops.linear(layer, names[2], hidden)

    def split_heads(self, attention: Attention, x: T) -> T:
        """``(..., tokens, width)`` becomes ``(..., heads, tokens, width / heads)``."""
        heads = attention.num_heads
        return self.ops.rearrange(x, lambda e: e.reshape(*e.shape[:-1], heads, -1).swapaxes(-3, -2))

    def join_heads(self, attention: Attention, x: T) -> T:
        """The inverse of ``split_heads``, and then the attention's output layer."""
        x = self.ops.rearrange(
            x, lambda e: e.swapaxes(-3, -2).reshape(*e.shape[:-3], e.shape[-2], -1)
        )
        return self.ops.linear(attention, "out_proj", x)

    def attend_to_self(self, layer: nn.Module, x: T, step: int, causal: bool) -> T:
        """Self-attention over these tokens, and the layer's earlier ones at this Euler ``step``."""
        attention = cast("Attention", layer.self_attn)
        key, value = self._key_value(attention, x)
        if earlier := self._cache.get((layer, step)):
            key, value = (self.ops.concatenate(p, -2) for p in zip(earlier, (key, value)))
        self._cache[layer, step] = key, value
        return self._attention(attention, key, value, x, causal and not earlier)

    def _layer(self, layer: nn.Module, x: T, step: int, memory: KeyValue[T] | None) -> T:
        self_attention = partial(self.attend_to_self, layer, step=step, causal=memory is not None)
        x = self.residual(layer, "self_attn_layer_norm", self_attention, x, "self_attn")
        if memory is not None:
            cross = partial(self._attention, cast("Attention", layer.encoder_attn), *memory)
            x = self.residual(layer, "encoder_attn_layer_norm", cross, x, "encoder_attn")
        dense = partial(self.feed_forward, layer, ("fc1", "activation_fn", "fc2"))
        return self.residual(layer, "final_layer_norm", dense, x)

    def _key_value(self, attention: Attention, x: T) -> KeyValue[T]:
        key, value = (self.ops.linear(attention, name, x) for name in ("k_proj", "v_proj"))
        return self.split_heads(attention, key), self.split_heads(attention, value)

    def _attention(self, attention: Attention, key: T, value: T, x: T, causal: bool = False) -> T:
        if key.shape[-2] > 1:  # A lone key takes all the weight.
            query = self.ops.linear(attention, "q_proj", x)
            query = self.split_heads(attention, self.ops.scale(query, attention.scaling))
            value = self.ops.attend(query, key, value, causal)
        return self.join_heads(attention, value)
