"""Values that are not what least squares takes them for: codes, two outcomes, counts and limits."""

from collections.abc import Iterator

import numpy as np

from probreg.diagnostics.causes.case import Case, Rival, number
from probreg.diagnostics.causes.records import Bounded, MissingCode
from probreg.diagnostics.causes.spread import growth, spreads
from probreg.diagnostics.causes.trial import Trial, standardised
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array

MOST_CODES = 3  # such as -99, -98 and -97
FAR = 3.0  # sds of the other values, between them and a code
PILED = 3.0  # times the usual number of rows with one value
MEASURED = 10  # distinct values, from which a column is a measurement and no set of categories
PILE = 0.1  # of the rows, at a limit
ZEROS = 0.03  # of the rows, from which a count's floor is in reach
DISPERSIONS = 0.7, 1.5  # a count's variance over its mean, where chance alone sets it
POISSON_ROWS = 50  # from which that ratio tells
NEAR_ZERO = 9  # the count that is three of its Poisson sds above 0


def code(case: Case) -> Rival | None:
    """Find a pile of rows at one end of a column, far from the values that it otherwise takes."""
    trial = case.trial
    recipe = trial.sample.recipe
    outcomes = recipe.responses[0].columns
    numeric = [predictor.name for predictor in trial.numeric_predictors]
    for name in (*outcomes, *numeric):
        column = trial.sample.chunk.columns[name]
        if name in trial.sample.lag_names or column.kind not in ("float", "int"):
            continue
        values = column.numbers()
        for codes in _piles(values):
            is_code = np.isin(values, codes)
            is_telling = name in outcomes or (codes < 0).all() or all(map(_is_nines, codes))
            # A dose of 0 or a top dose is a value like any other, if it lies on the line.
            if is_telling or trial.addition(is_code[None] * 1.0).p_value() < case.alphas.outlier:
                condition = " and ".join(f"{quoted(name)} != {number(value)}" for value in codes)
                mended = case.keeping(trial.without(np.flatnonzero(is_code)), condition)
                cause = MissingCode(
                    variable=name,
                    values=tuple(codes.tolist()),
                    share=float(is_code.mean()),
                    fix=mended.changes,
                )
                return Rival(cause, mended, np.inf)
    return None


def _is_nines(value: float) -> bool:
    """Tell the customary codes, such as 99, -999, 9998 and 999.9."""
    digits = f"{abs(value):.7g}".replace(".", "")
    return abs(value) > 90 and set(digits[:-1]) == {"9"} and digits[-1] in "789"


def _piles(values: Array) -> Iterator[Array]:
    distinct, counts = np.unique(values, return_counts=True)
    for order in (slice(None), slice(None, None, -1)):
        for size in range(1, min(MOST_CODES, len(distinct) - 3) + 1):
            if _are_codes(distinct[order], counts[order], size):
                yield distinct[order][:size]
                break


def _are_codes(distinct: Array, counts: Array, size: int) -> bool:
    """Judge the first few of some values, which run in order from one end."""
    codes, rest = distinct[:size], distinct[size:]
    are_nines = all(map(_is_nines, codes))
    if not are_nines:
        is_piled = counts[:size].min() >= max(2, PILED * np.median(counts[size:]))
        is_piled |= counts[:size].min() >= 2 and codes.max() < 0 <= rest.min()
        if (codes % 1).any() or len(rest) < MEASURED or not is_piled:
            return False
    elif counts[:size].sum() < 2 and np.abs(codes).max() < 990:
        return False
    gap = abs(rest[0] - codes[-1])
    if np.ptp(codes) >= gap:
        return False
    mean = np.average(rest, weights=counts[size:])
    sd = np.sqrt(np.average(np.square(rest - mean), weights=counts[size:]))
    steps = np.abs(np.diff(rest))
    if gap > FAR * sd and gap > steps.max():
        return True
    # Below zero, where all the others are above, a smaller gap will do.
    is_lone_negative = codes.max() < 0 <= rest.min() and counts[:size].sum() > 1
    return bool(
        is_lone_negative and (gap > FAR * steps[:MEASURED].max() or _is_far_pile(counts, size))
    )


def _is_far_pile(counts: Array, size: int) -> bool:
    """Tell a pile beside values that are all but distinct."""
    return bool(counts[:size].min() >= PILED * counts[size:].max())


def bounded(case: Case) -> Bounded | None:
    trial = case.trial
    response = trial.sample.recipe.responses[0]
    distinct, counts = np.unique(trial.y, return_counts=True)
    shares = counts / trial.n
    below = float(np.mean(trial.fitted < distinct[0]))
    above = float(np.mean(trial.fitted > distinct[-1]))
    name = response.name
    if len(distinct) == 2:
        return Bounded(variable=name, form="binary", share=shares[1], impossible=below + above)
    are_whole_numbers = distinct[0] >= 0 and not (distinct % 1).any()
    if are_whole_numbers and _is_count(case, zeros=shares[0] if distinct[0] == 0 else 0.0):
        zeros = float(np.mean(trial.y == 0))
        impossible = float(np.mean(trial.fitted < 0))
        return Bounded(variable=name, form="count", share=zeros, impossible=impossible)
    for end, impossible in ((0, below), (-1, above)):
        others = np.delete(counts, end)
        least_pile = max(PILED * others.max(initial=0), MEASURED / 2)
        is_piled = len(others) >= MEASURED and counts[end] >= least_pile
        if is_piled and shares[end] >= PILE:
            return Bounded(variable=name, form="limit", share=shares[end], impossible=impossible)
    return None


def _is_count(case: Case, zeros: float) -> bool:
    """Tell counts from rounded measurements: they meet their floor, or near it spread as counts do.

    Far from 0, a variance near the mean is an accident of the units.
    """
    trial = case.trial
    if np.quantile(trial.y, PILE) > NEAR_ZERO and zeros < ZEROS:
        return False
    if zeros >= max(ZEROS, 2 / trial.n) and np.mean(standardised(trial.y) ** 3) > 0:
        return True
    low, high = DISPERSIONS
    is_poisson = trial.n >= POISSON_ROWS and low < _dispersion(trial) < high
    could_be_count = is_poisson or zeros
    if not could_be_count or not growth(trial).exceeds(0):
        return False
    return is_poisson or any(worst.p_value() < case.alphas.variance for worst in spreads(trial)[:1])


def _dispersion(trial: Trial) -> float:
    return float(np.sum(np.square(trial.y - trial.fitted)) / trial.df / trial.y.mean())
