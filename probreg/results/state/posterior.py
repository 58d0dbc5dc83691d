"""All that a `Posterior` holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from probreg.bayes.answers.checks import PredictiveChecks, check
from probreg.bayes.loo.units import Unit, unit_of
from probreg.bayes.posterior import PosteriorRecord
from probreg.bayes.sampling import draw, has_closed_form
from probreg.diagnostics.variance.verdict import Verdict
from probreg.numerics.distributions import check_alpha
from probreg.results.state.fit import FitState

if TYPE_CHECKING:
    from probreg.bayes.loo.by_rows import Loo


@dataclass(frozen=True, eq=False)
class PosteriorState:
    """A posterior with its fit, through which it reaches the rows."""

    fit: FitState
    record: PosteriorRecord

    @property
    def changing_variance(self) -> Verdict | str | None:
        """The verdict on the variance, if it is that the variance changes."""
        return self.fit.verdict if self.fit.is_heteroskedastic else None

    @cached_property
    def of_rows(self) -> PosteriorRecord:
        """The posterior under the model of the rows, of which a sandwich says nothing."""
        record = self.record
        if not record.settings.follows_covariance:
            return record
        settings = replace(record.settings, sandwich=None, excess=None)
        sampler = "exact" if has_closed_form(settings) else "nuts"
        chains, draws = record.draws.parameters.sigma.shape
        found = draw(
            record.estimate,
            settings,
            lambda: self.fit.rows,
            sampler,
            draws,
            chains,
            record.draws.seed,
        )
        return PosteriorRecord(record.estimate, settings, found)

    @property
    def unit(self) -> Unit | None:
        """What LOO leaves out, if not single rows."""
        return unit_of(self.fit.covariance, self.fit.spec.cluster is not None)

    @property
    def most_folds(self) -> int:
        from probreg.bayes.loo.by_units import most_folds  # which imports ArviZ

        return most_folds(self.record.settings)

    @cached_property
    def loo(self) -> "Loo":
        return self._loo(self.most_folds)

    def loo_in(self, folds: int) -> "Loo":
        """Give LOO in no more than so many folds of clusters."""
        is_own = folds == self.most_folds or not self.fit.covariance.clusterings
        return self.loo if is_own else self._loo(folds)

    def _loo(self, folds: int) -> "Loo":
        from probreg.bayes.loo.by_rows import leave_one_out
        from probreg.bayes.loo.by_units import leave_units_out  # which imports ArviZ

        rows = self.fit.rows
        if unit := self.unit:
            return leave_units_out(self.of_rows, rows, unit, folds)
        return leave_one_out(self.of_rows, rows)

    def checks(self, alpha: float = 0.05) -> PredictiveChecks:
        check_alpha(alpha)
        facts = self.fit.row_facts
        ranked = self.fit.variance_verdict.scores.tests  # by how far the variance follows them
        variables = [facts.variables[name] for name in ranked if name in facts.variables]
        return check(self.of_rows, facts.rows, variables, alpha)

    def __getstate__(self) -> dict[str, object]:
        """Leave out LOO, whose labels may remember rows that are not in use."""
        return {"fit": self.fit, "record": self.record}
