"""The allowances that make float64 results rigorous."""

EPS = 2.0**-52
# The relative error allowed to ``exp``, ``log`` and their like. They are taken to be good to half
# of it, 8 units in the last place, which the tests measure; the rest covers applying it.
LIBRARY = 16 * EPS
# The relative error allowed to a short formula in those. The worst is x**p with a rounded exponent,
# which errs by at most |log(x**p)| * EPS.
FORMULA_ERROR = 1e-12
# Sums and products of non-negative error terms are multiplied by this.
UP = 1 + 1e-9
# Covers underflow, even of squares, and keeps every divisor positive.
TINY = 1e-100
# Covers the underflow of one operation or function.
UNDERFLOW = 1e-300


def gamma(terms: int) -> float:
    """A sum of ``terms`` products is off by at most this share of the sum of their magnitudes.

    It holds in any order of summation (Higham, Accuracy and Stability of Numerical Algorithms,
    section 3.1), with a factor of two and a few further operations to spare.
    """
    return (terms + 4) * EPS
