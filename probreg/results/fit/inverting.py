"""`invert`: from measurements back to the x of a calibration curve."""

from collections.abc import Iterator
from dataclasses import dataclass
from os import PathLike

import numpy as np
import pandas as pd

from probreg.data.source import Chunk
from probreg.design.mask import Mask, shown_name
from probreg.design.new_rows import read_new
from probreg.design.recipe import Recipe
from probreg.design.rows import BLOCK_CELLS
from probreg.errors import ProbregError, check_whole, counted, listing, nearest, warn
from probreg.formula.expressions import Name, Undefined
from probreg.inference.prediction.intervals import MOST_REASONS, add_notes
from probreg.inference.prediction.inversion import PROBES, Calibration, Inverted
from probreg.inference.tables import NO_DF
from probreg.numerics.distributions import check_alpha
from probreg.report.words.resistance import typical_notes
from probreg.results.fit.statistics import FitStatistics
from probreg.results.state.fit import FitState
from probreg.spec import Data
from probreg.spelling import option
from probreg.terminal import progress

MISSING = "a value is missing"
UNREACHED = "the curve does not reach that measurement before it turns, levels off or ends"
UNHELD = "no x at which the weights are defined has that measurement in its prediction interval"
UNBOUNDED = (
    "An infinite limit means that the curve is too flat or too uncertain there to rule out any x."
)


@dataclass(frozen=True, eq=False, repr=False)
class Inverting(FitStatistics):
    """The part of `Fit` that reads a calibration curve backwards."""

    def invert(
        self, y: Data, of: str | None = None, replicates: int = 1, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Find the x of measured unknowns, from a curve that is monotone among the standards.

        The limits hold each x whose prediction interval holds the measurement. Weights and any
        variance model are evaluated at that x.

        Parameters
        ----------
        y : number, numbers or table
            The measurements, in the units of the response's column: 250, and not its log, under
            `log(signal)`. A table has that column, and any other that the model needs.
        of : str, optional
            The number to find. By default, the model's only one.
        replicates : int
            How many independent measurements each y is the mean of. Under a transformed response
            the mean is taken on that scale, so under a log it is the geometric mean.
        alpha : float
            The limits have the level 1 - alpha.

        Returns
        -------
        DataFrame
            `estimate, lower, upper`, by measurement, or by the labels of a Series or table. A limit
            that the curve cannot set is infinite. ``.attrs["reasons"]`` says why any is NaN.

        Examples
        --------
        >>> fit.invert(500).round(1).iloc[0].to_dict()
        {'estimate': 726.6, 'lower': 260.3, 'upper': 1191.1}
        """
        check_alpha(alpha)
        return _invert(self._state, y, of, check_whole("replicates", replicates, 1, 10**9), alpha)


def _invert(
    state: FitState, y: Data, of: str | None, replicates: int, alpha: float
) -> pd.DataFrame:
    recipe = state.estimate.recipe
    of = _variable(state, of)
    low, high = state.facts.ranges[of]
    given = _unknowns(recipe, y, of)
    unknowns, complete = Mask(_needed(recipe, of), recipe.scope).usable(given)
    try:
        with np.errstate(all="ignore"):
            recipe.response_of(unknowns)
    except Undefined:
        raise ProbregError(
            f"{recipe.response} is undefined for some of these measurements. Give them in the "
            "units of the data's own column, and remove any that the transform cannot take."
        ) from None
    covariance = state.covariance.for_new_rows()
    root = state.variance.gamma_error_root if state.variance else None
    limits = state.limits(None, alpha) if replicates == 1 else None  # a mean is nearer to normal
    parts = list(unknowns.split(max(BLOCK_CELLS // PROBES // (recipe.design.width + 8), 1)))
    found = [np.empty((3, 0))]
    for part in progress(parts, "Inverting", "blocks", len(parts)):
        curve = Calibration(covariance, of, low, high, part, replicates, alpha, root, limits)
        with np.errstate(all="ignore"):
            found.append(np.array(curve.invert()))
    values = np.full((3, given.size), np.nan)
    values[:, complete] = np.hstack(found)
    table = pd.DataFrame(values.T, given.index, Inverted._fields)
    reasons = np.full(given.size, MISSING, object)
    no_limits = UNHELD if state.estimate.df_scale else NO_DF
    reasons[complete] = np.where(np.isnan(values[0, complete]), UNREACHED, no_limits)
    gaps = np.flatnonzero(np.isnan(values).any(axis=0))[:MOST_REASONS]
    table.attrs["reasons"] = dict(zip(table.index[gaps], reasons[gaps], strict=True))
    for doubt in _doubts(table, of, low, high):
        warn(doubt)
    add_notes(table, _notes(state, table, replicates))
    return table


def _variable(state: FitState, of: str | None) -> str:
    recipe = state.estimate.recipe
    numbers = [
        name
        for name in recipe.design.uses
        if name in state.facts.ranges and recipe.kinds[name] != "date"
    ]
    if recipe.lags:
        raise ProbregError("An unknown has no past for the lags to read. Fit a curve without them.")
    if of is None and len(numbers) != 1:
        raise ProbregError(
            f"A calibration curve is in one number, and this model has {len(numbers)}. Name it "
            f"with {option('of')}. {nearest('', numbers)}"
        )
    if of is not None and not (isinstance(of, str) and of in numbers):
        raise ProbregError(f"{of!r} is not a number in the model's terms. {nearest(of, numbers)}")
    return of or numbers[0]


def _needed(recipe: Recipe, of: str) -> tuple[str, ...]:
    """Name the columns that an unknown must have. Without its level, a random effect is new."""
    weights = recipe.weights.columns if recipe.weights and recipe.has_given_precisions else ()
    absorbed = (name for grouping in recipe.absorbed for name in grouping.variables)
    varying = (name for g in recipe.random for design in g.designs for name in design.uses)
    names = (*recipe.responses[0].columns, *recipe.variance_columns, *absorbed, *varying, *weights)
    return tuple(name for name in dict.fromkeys(names) if name != of)


def _unknowns(recipe: Recipe, y: Data, of: str) -> Chunk:
    """Read a table, or make one of bare measurements."""
    needed = _needed(recipe, of)
    example = option("weights", f"1 / {of}**2")
    if of in recipe.responses[0].columns:
        raise ProbregError(f"The response is made from {of!r} too. Fit one that is measured alone.")
    if any(name != shown_name(name) for name in needed):
        raise ProbregError(
            "These weights were given as values, so an unknown's is not known. Fit with an "
            f"expression, such as {example}, or with {option('variance')}."
        )
    is_table = isinstance(y, dict | str | PathLike) or hasattr(y, "columns") or hasattr(y, "paths")
    if not is_table:
        measured, *others = needed
        if others:
            raise ProbregError(
                f"An unknown needs {listing(others)} too. Give a table with the columns "
                f"{listing(needed, 20)}; or if those are weights that follow {of!r}, fit with an "
                f"expression of it, such as {example}."
            )
        try:
            values = pd.Series(y if np.ndim(y) else [y]).astype(float)
        except (TypeError, ValueError):
            raise ProbregError(
                "The measurements must be a number, a list of numbers or a table. Convert them."
            ) from None
        if not isinstance(y, pd.Series):
            values.index = pd.Index(values, name=measured)
        y = values.to_frame(measured)
    levels = [name for grouping in recipe.random for name in grouping.levels.columns]
    return read_new(recipe, y, list(needed), [name for name in levels if name != of])


def _doubts(table: pd.DataFrame, of: str, low: float, high: float) -> Iterator[str]:
    margin = 1e-9 * (high - low)
    if beyond := ((table["estimate"] < low - margin) | (table["estimate"] > high + margin)).sum():
        yield (
            f"The curve is extrapolated for {beyond:,} of {counted(len(table), 'unknown')}: the "
            f"standards have {of} from {low:g} to {high:g}, and the limits trust its form beyond."
        )


def _notes(state: FitState, table: pd.DataFrame, replicates: int) -> Iterator[str]:
    recipe = state.estimate.recipe
    if np.isinf(table).any(axis=None):
        yield UNBOUNDED
    if replicates > 1 and not isinstance(recipe.responses[0].root, Name):
        yield f"Each measurement is taken to give the mean of its replicates' {recipe.response}."
    if replicates > 1 and (state.covariance.allows_dependence or recipe.correlation):
        yield "The replicates are taken to be independent, as if each had a cluster of its own."
    yield from typical_notes(state.estimate)
