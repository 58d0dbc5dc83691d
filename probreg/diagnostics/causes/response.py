"""Values that are not what least squares takes them for: codes, two outcomes, counts and limits.

These are read from the values themselves. No normal likelihood describes a pile of equal ones.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from probreg.diagnostics.causes.criterion import Case, own_variance_gain
from probreg.diagnostics.causes.model import standardised
from probreg.diagnostics.causes.records import Bounded, MissingCode
from probreg.formula.words import quoted
from probreg.numerics.arrays import Array

FAR = 3.0  # sds of the other values; or times their usual count, for a pile
MEASURED = 10  # distinct values, from which a column is a measurement and no set of categories
PILE = 0.1  # of the rows, at a limit
ZEROS = 0.03  # of the rows, from which a count's floor is in reach


def number(value: float) -> str:
    """Write a value so that a condition matches it exactly."""
    is_whole = float(value).is_integer() and abs(value) < 1e15
    return str(int(value)) if is_whole else repr(float(value))


def code(case: Case) -> tuple[MissingCode, Case] | None:
    """Find a pile of rows at one end of a column, far from the values that it otherwise takes."""
    model = case.model
    outcomes = model.sample.recipe.responses[0].columns
    for name in (*outcomes, *(predictor.name for predictor in model.numeric)):
        column = model.sample.chunk.columns[name]
        if name in model.sample.lag_names or column.kind not in ("float", "int"):
            continue
        for codes in _piles(column.numbers()):
            is_code = np.isin(column.numbers(), codes)
            is_telling = name in outcomes or (codes < 0).all() or all(map(_is_nines, codes))
            # A dose of 0 or a top dose is a value like any other, if it lies on the line.
            gain = own_variance_gain(model, *model.explained(is_code[None] * 1.0))
            if is_telling or case.score(gain) > case.bar:
                condition = " and ".join(f"{quoted(name)} != {number(value)}" for value in codes)
                mended = case.without(np.flatnonzero(is_code), condition)
                values, share = tuple(codes.tolist()), float(is_code.mean())
                return MissingCode(
                    variable=name, values=values, share=share, fix=mended.changes
                ), mended
    return None


def _is_nines(value: float) -> bool:
    """Tell the customary codes, such as 99, -999, 9998 and 999.9."""
    digits = f"{abs(value):.7g}".replace(".", "")
    return abs(value) > 90 and set(digits[:-1]) == {"9"} and digits[-1] in "789"


def _piles(values: Array) -> Iterator[Array]:
    """Yield up to three codes at each end, such as -99, -98 and -97."""
    distinct, counts = np.unique(values, return_counts=True)
    for order in (slice(None), slice(None, None, -1)):
        for size in range(1, min(3, len(distinct) - 3) + 1):
            if _are_codes(distinct[order], counts[order], size):
                yield distinct[order][:size]
                break


def _are_codes(distinct: Array, counts: Array, size: int) -> bool:
    """Judge the first few of some values, which run in order from one end."""
    codes, rest = distinct[:size], distinct[size:]
    least, gap = counts[:size].min(), abs(rest[0] - codes[-1])
    are_lone_negatives = codes.max() < 0 <= rest.min() and least > 1
    if all(map(_is_nines, codes)):
        is_piled = counts[:size].sum() > 1 or np.abs(codes).max() > 990
    else:
        is_piled = least > 1 and (are_lone_negatives or least >= FAR * np.median(counts[size:]))
        is_piled &= len(rest) >= MEASURED and not (codes % 1).any()
    if not is_piled or np.ptp(codes) >= gap:
        return False
    steps = np.abs(np.diff(rest))
    if are_lone_negatives and (
        gap > FAR * steps[:MEASURED].max() or least >= FAR * counts[size:].max()
    ):
        return True
    return bool(gap > max(FAR * np.sqrt(np.cov(rest, fweights=counts[size:], ddof=0)), steps.max()))


def bounded(case: Case) -> Bounded | None:
    model = case.model
    name = model.sample.recipe.response
    distinct, counts = np.unique(model.y, return_counts=True)
    shares = counts / model.n
    below, above = np.mean(model.fitted < distinct[0]), np.mean(model.fitted > distinct[-1])
    if len(distinct) == 2:
        return Bounded(variable=name, form="binary", share=shares[1], impossible=below + above)
    if distinct[0] >= 0 and not (distinct % 1).any() and _is_count(case):
        zeros, negative = np.mean(model.y == 0), np.mean(model.fitted < 0)
        return Bounded(variable=name, form="count", share=zeros, impossible=negative)
    for end, impossible in ((0, below), (-1, above)):
        others = np.delete(counts, end)
        is_piled = counts[end] >= max(FAR * others.max(initial=0), MEASURED / 2, PILE * model.n)
        if is_piled and len(others) >= MEASURED:
            return Bounded(variable=name, form="limit", share=shares[end], impossible=impossible)
    return None


def _is_count(case: Case) -> bool:
    """Tell counts from rounded measurements: they meet their floor, or near it are Poisson's."""
    model = case.model
    y = model.y
    if np.mean(y == 0) >= max(ZEROS, 2 / model.n) and np.mean(standardised(y) ** 3) > 0:
        return True
    means = np.maximum(model.fitted, 0.5)
    poisson = np.sum(y * np.log(means) - means - scipy.special.gammaln(y + 1))
    normal = -model.n / 2 * np.log(2 * np.pi * np.e * np.var(y - model.fitted))
    return bool(np.quantile(y, PILE) < MEASURED and poisson - normal > case.bar)
