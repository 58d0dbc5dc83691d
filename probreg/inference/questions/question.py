"""A question about a fit, in a form that its covariance or its posterior draws can answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from probreg.errors import check_choice
from probreg.estimators.estimate import Estimate
from probreg.estimators.group_effects import Variance
from probreg.formula.scales import scale_of
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.questions.averaging import CellLabels
from probreg.inference.questions.level_averages import LevelAverages
from probreg.inference.tables import Intervals, reasons_for
from probreg.numerics.arrays import Array
from probreg.numerics.distributions import t_critical
from probreg.numerics.significance import holm
from probreg.numerics.simultaneous import LargestT
from probreg.terminal import watched

ADJUSTMENTS = ("simultaneous", "holm", None)
NEEDS_UNKNOWN = "it needs an empty cell, or a column that is aliased"


@dataclass(frozen=True, eq=False)
class Question:
    """Contrasts, with the index of the table that answers them. The cells vary fastest."""

    contrasts: Contrasts
    index: pd.Index
    cells: int = 1  # the contrasts in one cell are a family, which is adjusted together
    adjust: str | None = None
    unshared: Variance | None = None  # over σ²: what a new row adds to each
    levels: LevelAverages | None = None  # the absorbed ones that each includes
    multiples: Array | float = 1.0  # of those, in each

    def __post_init__(self) -> None:
        check_choice("adjust", self.adjust, ADJUSTMENTS)

    def as_modelled(self) -> "Question":
        """Give the absorbed levels' part the variance that the model gives it."""
        if not (levels := self.levels):
            return self
        variances = np.tile(levels.variances, len(self.index) // self.cells) * self.multiples**2
        unshared = Variance(variances, levels.estimate.df_scale)
        if self.unshared:
            unshared = self.unshared._replace(variance=self.unshared.variance + variances)
        return replace(self, unshared=unshared, levels=None)

    def families(self, is_known: Array) -> list[Array]:
        """Give the positions of each cell's known answers, if they are to be adjusted."""
        cells = np.arange(len(self.index)).reshape(-1, self.cells).T if self.adjust else ()
        return [family[is_known[family]] for family in cells if is_known[family].any()]


def index_of(
    names: Sequence[str], targets: Sequence[tuple[object, ...]], cells: CellLabels
) -> pd.Index:
    """Label each target in each cell."""
    rows = [target + cell for target in targets for cell in cells.labels]
    names = [*names, *cells.names]
    if len(names) == 1:
        return pd.Index([row[0] for row in rows], name=names[0])
    return pd.MultiIndex.from_tuples(rows, names=names)


@watched("Finding the intervals")
def answer(question: Question, covariance: Covariance, alpha: float) -> pd.DataFrame:
    """Give the columns of a coefficient table."""
    frame = _answered(question, covariance, alpha)
    if question.levels and (is_free := np.equal(question.multiples, 0)).any():
        # Where the absorbed levels cancel, an answer is what it would be if it were asked alone.
        frame[is_free] = _answered(replace(question, levels=None), covariance, alpha)[is_free]
    return frame


def _answered(question: Question, covariance: Covariance, alpha: float) -> pd.DataFrame:
    contrasts = question.contrasts
    if question.levels and covariance.kind != "classical" and not question.unshared:
        contrasts, covariance = question.levels.extended(contrasts, covariance, question.multiples)
    else:
        question = question.as_modelled()
    variances = covariance.variances(contrasts)
    df = covariance.degrees.of(contrasts) + np.zeros(len(contrasts))
    least_margins = Variance(variances, df).margin(alpha)  # which an added variance cannot narrow
    if question.unshared:
        added = Variance(
            covariance.estimate.scale * question.unshared.variance, question.unshared.df
        )
        if not covariance.has_one_scale:
            df = np.asarray(Variance(variances, df).with_independent(added).df)
        variances = variances + added.variance
    intervals = Intervals(contrasts.estimates, np.sqrt(variances), df)
    frame = intervals.frame(question.index, alpha)
    p_values = intervals.p_values
    margins = np.maximum(intervals.margins(alpha), least_margins)
    for family in question.families(np.isfinite(p_values)):
        if question.adjust == "holm":  # which has no intervals of its own, so Bonferroni's
            p_values[family] = holm(p_values[family])
            critical = t_critical(alpha / len(family), df[family])
        else:
            largest = LargestT.of(covariance.factors(contrasts.dense()[:, family]))
            p_values[family] = list(map(largest.p_value, intervals.statistics[family], df[family]))
            critical = largest.critical(alpha, df[family])
        margins[family] = critical * intervals.std_errors[family]
    frame["p_value"] = p_values
    frame["lower"] = contrasts.estimates - margins
    frame["upper"] = contrasts.estimates + margins
    frame.attrs["reasons"] = reasons_for(
        contrasts, covariance, intervals.std_errors, question.index
    )
    return frame


def with_percents(frame: pd.DataFrame, estimate: Estimate) -> pd.DataFrame:
    """Give differences in a logged response as percentages too."""
    scale = scale_of(estimate.recipe.responses[0])
    if scale and scale.kind == "log" and not scale.offset:
        with np.errstate(over="ignore"):
            percents = 100 * np.expm1(scale.rate * frame[["estimate", "lower", "upper"]].to_numpy())
        frame[["percent", "percent_lower", "percent_upper"]] = percents
    return frame
