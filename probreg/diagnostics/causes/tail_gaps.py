"""Whether the largest of some sizes stand apart from the rest, or are just the end of their tail.

In an exponential tail, the gap under the i-th largest value, times i, has one exponential
distribution for every i (Rényi 1953). So one such gap over the mean of later ones is F. On the
logs of the sizes, the same holds for a power-law tail. Lighter tails make either test cautious.
"""

import numpy as np

from probreg.numerics.arrays import Array
from probreg.numerics.distributions import f_p_value

FEWEST_GAPS = 10
MOST_GAPS = 40


def gap_p_value(sizes: Array, count: int, is_heavy: bool = False) -> float:
    """Give the chance of so wide a gap under the `count` largest."""
    later = int(np.clip(1.5 * np.sqrt(len(sizes)), FEWEST_GAPS, MOST_GAPS))
    top = np.sort(sizes[sizes > 0])[::-1][: count + later + 1]
    if len(top) < count + 2:
        return float(len(top) != count)
    gaps = -np.diff(np.log(top) if is_heavy else top) * np.arange(1, len(top))
    usual = max(gaps[count:].mean(), 1e-300)
    return f_p_value(gaps[count - 1] / usual, 2, 2 * (len(gaps) - count))
