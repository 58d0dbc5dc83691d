"""Transforms that learn something from the rows, and keep it as plain data for new rows.

Each has a learner and a function that applies what it learned. A learner is a generator: it
yields a summary to be summed over all rows, and is sent the sum. So all the transforms of a
formula share their passes over the data.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np
import patsy

from probreg.errors import ProbregError, check_whole
from probreg.formula.limits import MOST_BASIS, MOST_DEGREE
from probreg.numerics.arrays import Array, quantiles, weighted_sum
from probreg.numerics.sums import Moments

Written = Any  # a constant as the user wrote it in the formula
State = dict[str, Any]
Request = Callable[..., object] | str  # a summary of (counts, *data), or VALUES
Learner = Generator[Request, Any, State]
VALUES = "values"  # a learner yields this to be sent (values, counts), extremes included


class Transform(NamedTuple):
    """`learn` takes the constant arguments; `apply` takes the state, then the data."""

    learn: Callable[..., Learner]
    apply: Callable[..., Array]
    takes_bases: bool = False


def _center() -> Learner:
    return (yield from _standardize(rescale=False))


def _standardize(center: bool = True, rescale: bool = True, ddof: float = 0) -> Learner:
    moments = yield lambda counts, x: Moments.of(x, counts)
    if rescale and (np.any(moments.low == moments.high) or moments.count <= ddof):
        raise ProbregError("This does not vary, so it cannot be standardised. Remove the term.")
    sd = np.sqrt(moments.squares / (moments.count - ddof)) if rescale else 1.0
    mean = moments.mean if center else np.zeros_like(moments.mean)
    return {"mean": np.asarray(mean).tolist(), "sd": np.asarray(sd).tolist()}


def _shift_and_scale(state: State, x: Array) -> Array:
    return ((x.T - state["mean"]) / state["sd"]).T


def _poly(degree: int = 1, raw: bool = False) -> Learner:
    """Learn the three-term recurrence of the orthonormal polynomials (Stieltjes)."""
    degree = check_whole("degree", degree, 1, MOST_DEGREE)
    if raw:
        return {"powers": degree}
    moments = yield lambda counts, x: Moments.of(x, counts)
    state = {"mean": float(moments.mean), "first": moments.count**-0.5, "steps": []}
    sd = float(moments.sd)
    centre = 0.0
    for _ in range(degree):

        def summarise(counts: Array | None, x: Array, centre: float = centre) -> Array:
            squares = _recurrence(state, x, [*state["steps"], [centre, 1.0]])[-1] ** 2
            return weighted_sum(np.array([squares, squares * (x - state["mean"])]), counts)

        squared_length, moment = yield summarise
        if squared_length <= (1e-7 * sd) ** 2 or moments.low == moments.high:
            raise ProbregError(
                f"A polynomial of degree {degree} needs more than {degree} distinct values. "
                "Lower the degree."
            )
        state["steps"].append([centre, float(np.sqrt(squared_length))])
        centre = float(moment / squared_length)
    return state


def _recurrence(state: State, x: Array, steps: list[list[float]]) -> Array:
    """Give p₁, p₂, ..., from bⱼ₊₁·pⱼ₊₁ = (x - aⱼ)·pⱼ - bⱼ·pⱼ₋₁. Each step is [aⱼ, bⱼ₊₁]."""
    x = x - state["mean"]
    columns = np.zeros((len(steps) + 2, len(x)))
    columns[1] = state["first"]
    previous_length = 0.0
    for position, (centre, length) in enumerate(steps, start=1):
        raised = (x - centre) * columns[position] - previous_length * columns[position - 1]
        columns[position + 1] = raised / length
        previous_length = length
    return columns[2:]


def _polynomials(state: State, x: Array) -> Array:
    if "powers" in state:
        return x ** np.arange(1, state["powers"] + 1)[:, None]
    return _recurrence(state, x, state["steps"])


def _bs(
    df: int | None = None,
    knots: Written = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Learner:
    degree = check_whole("degree", degree, 0, MOST_DEGREE)
    count = _knot_count(df, knots, degree + bool(include_intercept))
    x, counts = yield VALUES
    if knots is None:
        knots = quantiles(x, counts, np.linspace(0, 1, count + 2)[1:-1])
    low, *inner, high = _bounded(x, knots, lower_bound, upper_bound)
    ends = degree + 1
    return {
        "knots": [low] * ends + inner + [high] * ends,
        "degree": degree,
        "skip": int(not include_intercept),
    }


def _b_splines(state: State, x: Array) -> Array:
    """Evaluate with SciPy, which continues the end pieces where patsy raises."""
    from scipy.interpolate import BSpline

    knots = np.array(state["knots"])
    degree = state["degree"]
    # Inner knots on a bound leave empty pieces there, whose basis functions are zero.
    first = np.count_nonzero(knots == knots[0]) - degree - 1
    last = len(knots) - np.count_nonzero(knots == knots[-1])
    basis = np.zeros((len(knots) - degree - 1, len(x)))
    kept = knots[first : last + degree + 1]
    x = np.require(x, float, ["C", "ALIGNED"])
    basis[first:last] = BSpline.design_matrix(x, kept, degree, extrapolate=True).toarray().T
    return basis[state["skip"] :]


def _cubic(cyclic: bool) -> Transform:
    def learn(
        df: int | None = None,
        knots: Written = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: Written = None,
    ) -> Learner:
        rows = 0 if constraints is None else len(np.atleast_2d(constraints))
        count = _knot_count(df, knots, 2 - cyclic - rows)
        x, _ = yield VALUES
        if knots is None:
            low, high = _bounded(x, [], lower_bound, upper_bound)
            inside = np.unique(x[(low <= x) & (x <= high)])
            knots = np.percentile(inside, np.linspace(0, 100, count + 2)[1:-1])
        state = {"knots": _bounded(x, np.unique(knots), lower_bound, upper_bound)}
        if len(set(state["knots"])) < count + 2:
            raise ProbregError("There are too few distinct values for these knots. Lower df.")
        return (yield from _constrained(state, constraints, apply))

    def apply(state: State, x: Array) -> Array:
        low, *inner, high = state["knots"]
        spline = patsy.cc if cyclic else patsy.cr
        return spline(x, None, inner, low, high, state.get("constraints")).T

    return Transform(learn, apply)


def _te(constraints: Written = None) -> Learner:
    return (yield from _constrained({}, constraints, _tensor))


def _tensor(state: State, *bases: Array) -> Array:
    if np.prod([float(len(np.atleast_2d(basis))) for basis in bases]) > MOST_BASIS:
        raise ProbregError(f"This has more than {MOST_BASIS:,} columns. Lower the df of its parts.")
    return patsy.te(*(basis.T for basis in bases), constraints=state.get("constraints")).T


def _constrained(state: State, constraints: Written, apply: Callable[..., Array]) -> Learner:
    if constraints == "center":
        moments = yield lambda counts, *data: Moments.of(apply(state, *data), counts)
        constraints = moments.mean
    if constraints is None:
        return state
    return state | {"constraints": np.atleast_2d(constraints).astype(float).tolist()}


def _knot_count(df: Written, knots: Written, without_knots: int) -> int:
    """Give the number of inner knots of a spline, which has `without_knots` columns with none."""
    if knots is not None and (np.ndim(knots) != 1 or len(knots) > MOST_BASIS):
        raise ProbregError(f"knots must be a list of at most {MOST_BASIS:,} numbers.")
    if df is None and knots is None:
        raise ProbregError("A spline needs df or knots, as in bs(x, df=5).")
    if df is None:
        return len(knots)
    count = check_whole("df", df, max(without_knots, 1), MOST_BASIS) - without_knots
    if knots is not None and len(knots) != count:
        raise ProbregError(
            f"df={df} needs {count} knots, not {len(knots)}. Give df or knots alone."
        )
    return count


def _bounded(x: Array, knots: Written, low: float | None, high: float | None) -> list[float]:
    low = float(x.min() if low is None else low)
    high = float(x.max() if high is None else high)
    inner = sorted(map(float, knots))
    if not (-np.inf < low < high < np.inf and all(low <= knot <= high for knot in inner)):
        raise ProbregError(
            f"A spline needs a range, here {low:g} to {high:g}, with its knots inside. "
            "Move the knots, or set lower_bound and upper_bound."
        )
    return [low, *inner, high]


TRANSFORMS = {
    "center": Transform(_center, _shift_and_scale, takes_bases=True),
    "standardize": Transform(_standardize, _shift_and_scale, takes_bases=True),
    "scale": Transform(_standardize, _shift_and_scale, takes_bases=True),
    "poly": Transform(_poly, _polynomials),
    "bs": Transform(_bs, _b_splines),
    "cr": _cubic(cyclic=False),
    "cc": _cubic(cyclic=True),
    "te": Transform(_te, _tensor, takes_bases=True),
}
