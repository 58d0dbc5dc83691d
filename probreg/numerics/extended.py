"""Sums and matrix products in about twice the working precision, from float64 alone.

A result is a pair (high, low) whose sum is the value. `np.longdouble` is no substitute: it is
plain float64 on Windows and on Apple silicon, and has no BLAS anywhere.
"""

import numpy as np

from probreg.numerics.arrays import Array


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Give a + b and the error of rounding it (Knuth)."""
    high = a + b
    from_b = high - a
    return high, (a - (high - from_b)) + (b - from_b)


def product(a: Array, b: Array) -> tuple[Array, Array]:
    """Give a @ b with some 40 extra bits.

    Each matrix is cut into slices so short that BLAS multiplies the leading ones without
    rounding (Ozaki, Ogita, Oishi and Rump 2012). Scaling is by powers of two, which is exact.
    """
    bits = (53 - len(b).bit_length()) // 2
    fractions, inner = np.frexp(np.abs(b).max(axis=1))
    a = np.ldexp(a * (fractions > 0), inner)
    outer = np.frexp(np.abs(a).max(axis=1, keepdims=True))[1]
    a = np.ldexp(a, -outer)
    b = b * np.ldexp(1.0, -inner)[:, None]
    a1, a2, a3 = _slices(a, bits)
    b1, b2, b3 = _slices(b, bits)
    high, low = two_sum(a1 @ b1, a1 @ b2 + a2 @ b1)
    low += (a1 + a2) @ b3 + a2 @ b2 + a3 @ b
    scale = np.ldexp(1.0, outer)
    return two_sum(high * scale, low * scale)


def _slices(values: Array, bits: int) -> tuple[Array, Array, Array]:
    """Cut values of at most 1 into multiples of 2^-bits, multiples of 2^-2·bits, and the rest."""
    coarse = 1.5 * 2.0 ** (52 - bits)
    fine = 1.5 * 2.0 ** (52 - 2 * bits)
    first = (values + coarse) - coarse
    rest = values - first
    second = (rest + fine) - fine
    return first, second, rest - second
