"""All that a `Posterior` holds, and the sampling of it."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import pandas as pd

from probreg.bayes.answers.agreement import side_by_side, with_intervals
from probreg.bayes.answers.checks import PredictiveChecks, check
from probreg.bayes.answers.functions import DrawnFunctions
from probreg.bayes.answers.prior_checks import PriorChecks, check_priors
from probreg.bayes.answers.prior_lines import PriorLines, prior_lines
from probreg.bayes.correlated.likelihood import correlated_step_cost
from probreg.bayes.groups.likelihood import step_cost
from probreg.bayes.model.choice import choose_settings, has_posterior, row_likelihood, why_too_large
from probreg.bayes.model.sandwich import needs_sandwich, why_no_sandwich
from probreg.bayes.model.settings import Settings
from probreg.bayes.posterior import PosteriorRecord
from probreg.bayes.sampling import draw, has_closed_form
from probreg.design.coding.functions import Function
from probreg.diagnostics.variance.verdict import Verdict
from probreg.errors import ProbregError
from probreg.estimators.description import Feature
from probreg.inference.evaluation.units import Unit
from probreg.numerics.distributions import check_alpha
from probreg.report.summaries import posterior as words
from probreg.results.state.fit import FitState

if TYPE_CHECKING:
    from probreg.bayes.answers.evaluation import LeftOutRows
    from probreg.bayes.loo.by_rows import Loo

REPORT_DRAWS = 1_000  # these two are the defaults of `Fit.bayes`
REPORT_CHAINS = 4
MOST_NUTS_COLUMNS = 100  # past this, a report draws from the closed form if there is one
MOST_REPORT_COST = 5e6  # of a step under random effects; at this, sampling takes about a minute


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
    def prior(self) -> "PosteriorState":
        """As many draws from the priors alone. Improper priors are an error."""
        drawn = self.record.draws
        chains, draws = drawn.parameters.sigma.shape
        settings = self.record.settings.without_likelihood()
        return sampled(self.fit, settings, "exact", draws, chains, drawn.seed)

    def require_likelihood(self, what: str) -> None:
        """Refuse what has no meaning for the priors alone."""
        if self.record.settings.is_prior_only:
            raise ProbregError(
                f"{what} needs a posterior, and these are draws from the priors alone. Call "
                'bayes() without prior_only=, or see what they imply by check() and plot("fit").'
            )

    def _require_rows_likelihood(self, what: str) -> None:
        self.require_likelihood(what)
        if self.fit.estimate.recipe.has_sampling_weights:
            raise ProbregError(
                f"{what} needs each row's likelihood, and a survey's rows were not drawn from the "
                "model. Use the fit's evaluate(), which leaves out whole units under their weights."
            )

    @cached_property
    def unadjusted(self) -> PosteriorRecord:
        """The posterior without any sandwich, since LOO and checks need each row's likelihood."""
        record = self.record
        if not record.settings.follows_covariance:
            return record
        likelihood = row_likelihood(record.estimate)
        if reason := why_too_large(record.estimate, likelihood):
            raise ProbregError(reason)
        settings = replace(record.settings, likelihood=likelihood, sandwich=None, excess=None)
        sampler = "exact" if has_closed_form(settings) else "nuts"
        chains, draws = record.draws.parameters.sigma.shape
        return sampled(self.fit, settings, sampler, draws, chains, record.draws.seed).record

    @property
    def unit(self) -> Unit | None:
        """What LOO leaves out, if not single rows."""
        return self.fit.unit

    @property
    def most_folds(self) -> int:
        from probreg.bayes.loo.by_units import most_folds  # which imports ArviZ

        return most_folds(self.record.settings)

    @cached_property
    def loo(self) -> "Loo":
        return self._loo(self.most_folds)

    def loo_in(self, folds: int) -> "Loo":
        """Give LOO in no more than so many folds of clusters."""
        is_default = folds == self.most_folds or not self.fit.covariance.clusterings
        return self.loo if is_default else self._loo(folds)

    def _loo(self, folds: int) -> "Loo":
        from probreg.bayes.loo.by_rows import leave_one_out
        from probreg.bayes.loo.by_units import leave_units_out  # which imports ArviZ

        self._require_rows_likelihood("LOO")
        rows = self.fit.rows
        if unit := self.unit:
            return leave_units_out(self.unadjusted, rows, unit, folds)
        return leave_one_out(self.unadjusted, rows)

    @cached_property
    def left_out_rows(self) -> "LeftOutRows":
        """Each row's prediction, when it is left out as LOO leaves it."""
        from probreg.bayes.answers.evaluation import (  # which imports ArviZ
            predict_rows,
            predict_units,
        )

        self._require_rows_likelihood("Leaving rows out")
        if unit := self.unit:
            return predict_units(self.unadjusted, self.fit.rows, unit, self.most_folds)
        return predict_rows(self.unadjusted, self.fit.rows)

    def drawn(self, functions: Collection[Function]) -> DrawnFunctions:
        return DrawnFunctions(self.record, self.fit.covariance, self.fit.means_in(functions))

    def comparison(self, alpha: float = 0.05) -> pd.DataFrame:
        self.require_likelihood("The comparison with the fit")
        table = side_by_side(self.record, self.fit.covariance, alpha)
        if self.record.settings.correlation:
            with suppress(ProbregError):  # a saved fit has intervals at only one level
                return with_intervals(table, self.fit.error_intervals(alpha))
        return table

    def checks(self, alpha: float = 0.05) -> PredictiveChecks:
        check_alpha(alpha)
        facts = self.fit.row_facts
        ranked = self.fit.diagnosis.verdict.scores.tests  # the variance's strongest drivers first
        variables = [facts.variables[name] for name in ranked if name in facts.variables]
        return check(self.unadjusted, facts.rows, variables, alpha)

    def prior_checks(self, alpha: float = 0.05) -> PriorChecks:
        check_alpha(alpha)
        return check_priors(self.prior.record, self.fit.rows, alpha)

    def prior_lines(self, of: str | None = None, by: str | None = None) -> PriorLines:
        return prior_lines(self.prior.record, self.fit.rows, self.fit.row_facts.variables, of, by)

    def __getstate__(self) -> dict[str, object]:
        """Leave out LOO, whose labels may remember rows that are not in use."""
        return {"fit": self.fit, "record": self.record}


def sampled(
    fit: FitState, settings: Settings, sampler: str, draws: int, chains: int, seed: int | None
) -> PosteriorState:
    drawn = draw(fit.estimate, settings, lambda: fit.rows, sampler, draws, chains, seed)
    return PosteriorState(fit, PosteriorRecord(fit.estimate, settings, drawn))


def report_posterior(fit: FitState, seed: int | None) -> PosteriorState | str:
    """Sample a report's posterior, or say why it has none. The report judges convergence."""
    if not fit.estimate.kind.supports(Feature.POSTERIOR):
        return f"A fit by {fit.estimate.kind.title} has no posterior."
    if not has_posterior(fit.estimate):
        return words.NO_POSTERIOR
    if needs_sandwich(fit.covariance) and (reason := why_no_sandwich(fit.covariance)):
        return reason
    if reason := why_too_large(fit.estimate, row_likelihood(fit.estimate)):
        return reason
    settings = choose_settings(fit.covariance, lambda: fit.rows)
    if settings.groups and step_cost(fit.estimate) > MOST_REPORT_COST:
        return words.TOO_MANY_EFFECTS
    if settings.correlation and (
        correlated_step_cost(fit.estimate, settings, fit.rows) > MOST_REPORT_COST
    ):
        return words.TOO_MANY_ROWS
    is_exact = len(fit.estimate.names) > MOST_NUTS_COLUMNS and has_closed_form(settings)
    sampler = "exact" if is_exact else "nuts"
    return sampled(fit, settings, sampler, REPORT_DRAWS, REPORT_CHAINS, seed)
