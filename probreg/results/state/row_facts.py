"""What several members of a fit need from its rows, each found once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from probreg.data.source import Chunk
from probreg.design.forecasting.past import past_of
from probreg.design.lost_units import LostUnits, lost_units
from probreg.design.rows import Rows
from probreg.design.variables import Ranges, Variable, describe, ranges, with_groupings
from probreg.diagnostics.plot_rows import PlotRows, plot_rows
from probreg.diagnostics.variance.candidates import Candidate, candidates_of
from probreg.diagnostics.variance.verdict import Verdict, judge
from probreg.errors import ProbregError
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate, Interval
from probreg.inference.covariances.choice import sandwich
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.inference.goodness_of_fit import (
    Heterogeneity,
    UnweightedFit,
    heterogeneity,
    unweighted_fit,
)
from probreg.inference.prediction.empirical import ResidualQuantiles, residual_quantiles
from probreg.inference.prediction.smearing import Smearing
from probreg.inference.weighting import Shift, UnweightedSlope


@dataclass(frozen=True, eq=False)
class RowFacts:
    """An estimate with its rows."""

    estimate: Estimate
    rows: Rows

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that the rows came from."""
        return self.rows.source.paths

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return describe(self.rows)

    @cached_property
    def checked_variables(self) -> dict[str, Variable]:
        return with_groupings(self.rows, self.variables)

    @property
    def ranges(self) -> Ranges:
        return ranges(self.variables)

    @cached_property
    def robust(self) -> Covariance:
        """The robust covariance of independent rows, if the model takes them to be so."""
        if self.rows.recipe.survey:  # which has no other errors than its design's
            return sandwich(self.estimate, self.rows, "survey")
        if not self.estimate.has_independent_rows:
            return classical(self.estimate)
        rows = self.rows.under(clusters=()) if self.rows.recipe.clusters else self.rows
        return sandwich(self.estimate, rows, "robust")

    @cached_property
    def lost_units(self) -> list[LostUnits]:
        return lost_units(self.rows)

    @cached_property
    def past(self) -> Chunk | None:
        recipe = self.estimate.recipe
        return past_of(self.rows, recipe) if recipe.timing else None

    @cached_property
    def unweighted(self) -> UnweightedFit:
        return unweighted_fit(self.estimate, self.rows)

    @cached_property
    def heterogeneity(self) -> Heterogeneity | None:
        return heterogeneity(self.estimate, self.rows)

    @cached_property
    def quantiles(self) -> ResidualQuantiles | None:
        if not self.estimate.kind.supports(Feature.EMPIRICAL_INTERVALS):
            return None
        return residual_quantiles(self.estimate, self.rows)

    @cached_property
    def candidates(self) -> list[Candidate]:
        return candidates_of(self.estimate, self.rows, self.checked_variables)

    @cached_property
    def verdict(self) -> Verdict:
        """That on the variance, if the rows are independent."""
        return self.verdict_at(0.05)

    def verdict_at(self, alpha: float) -> Verdict:
        return judge(self.estimate, self.rows, self.candidates, self.robust, alpha)

    def plot_rows(self, verdict: Verdict, first: Variable | None = None) -> PlotRows:
        return plot_rows(self.estimate, self.rows, self.checked_variables, verdict, first)

    def on(self, rows: Rows) -> "RowFacts":
        """Keep what has been found, for the same rows under other clusters."""
        facts = RowFacts(self.estimate, rows)
        vars(facts).update(vars(self), rows=rows)
        return facts

    def __getstate__(self) -> dict[str, object]:
        """Count the lost units now, since a pickle holds only the rows in use."""
        return {"estimate": self.estimate, "rows": self.rows, "lost_units": self.lost_units}


@dataclass(frozen=True, eq=False)
class SavedFacts:
    """What a saved model keeps in place of its rows."""

    ranges: Ranges
    robust: Covariance
    unweighted: UnweightedFit
    verdict: str
    is_heteroskedastic: bool
    shift: Shift | None
    lost_units: list[LostUnits]
    heterogeneity: Heterogeneity | None = None
    smearing: Smearing | None = None
    closing: list[str] | None = None  # the last lines of its summary
    quantiles: ResidualQuantiles | None = None
    inputs: tuple[Path, ...] = ()
    error_intervals: dict[str, Interval] | None = None  # at 95%, if finding them takes the rows
    past: Chunk | None = None  # each unit's last rows
    unweighted_slopes: Sequence[UnweightedSlope] = ()


def with_rows(facts: RowFacts | SavedFacts) -> RowFacts:
    if isinstance(facts, SavedFacts):
        raise ProbregError(
            "This needs the rows of the data, and a saved model holds none. Tables, tests and "
            "predictions work without them; for the rest, fit the model again."
        )
    return facts
