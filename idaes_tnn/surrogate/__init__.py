"""The IDAES surrogate, and its file."""

from idaes_tnn.surrogate.transformer import TransformerSurrogate

__all__ = ["TransformerSurrogate"]
