"""A graph as a tape of a few primitives, and the C library that evaluates and differentiates it."""

from idaes_tnn.tape.evaluator import CompiledLinearisation, linearise
from idaes_tnn.tape.library import encode_path, library_path
from idaes_tnn.tape.lowering import lower

__all__ = ["CompiledLinearisation", "encode_path", "library_path", "linearise", "lower"]
