"""How far a surrogate can be trusted: against data, against its equations, and over its domains."""

from idaes_tnn.validation.report import ValidationReport, validate

__all__ = ["ValidationReport", "validate"]
