"""A surrogate as an IDAES unit model with ports."""

from idaes_tnn.unit.initializer import TransformerUnitInitializer
from idaes_tnn.unit.model import TransformerUnit
from idaes_tnn.unit.scaler import TransformerUnitScaler

__all__ = ["TransformerUnit", "TransformerUnitInitializer", "TransformerUnitScaler"]
