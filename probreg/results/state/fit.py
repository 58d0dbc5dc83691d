"""All that a `Fit` holds, and the steps from a constant-variance estimate to it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from probreg.data.threads import workers
from probreg.design.coding.functions import Function, means_in
from probreg.design.preparing.extending import with_clusters, with_time
from probreg.design.preparing.prepare import prepare
from probreg.design.rows import Rows
from probreg.diagnostics.variance.verdict import Verdict
from probreg.errors import ProbregError, warn
from probreg.estimators.choice import (
    choose_variance,
    estimate_of,
    resistant_estimate,
    with_variance,
)
from probreg.estimators.description import Feature
from probreg.estimators.estimate import Estimate, Interval
from probreg.formula.scales import scale_of
from probreg.inference.covariances.choice import sandwich
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.inference.covariances.kenward_roger import kenward_roger
from probreg.inference.evaluation.units import Unit, unit_of
from probreg.inference.prediction.empirical import Limits
from probreg.inference.prediction.original import Original, original_of
from probreg.inference.prediction.smearing import Smearing, smear
from probreg.inference.questions.effects import average_effects
from probreg.inference.questions.named_means import NamedMeans
from probreg.inference.questions.question import answer
from probreg.inference.tables import Tabulated
from probreg.inference.testing import wald
from probreg.inference.topics.topic import Respondent
from probreg.inference.weighting import (
    Shift,
    UnweightedSlope,
    shift_by_weighting,
    unweighted_slopes,
)
from probreg.numerics.distributions import check_alpha
from probreg.numerics.significance import Significance
from probreg.report.records import FitRecord, Fitted
from probreg.report.words.advice import Advised, advised, closing
from probreg.report.words.causes import Words
from probreg.report.words.notes import covariance_notes, estimate_notes
from probreg.results.state.diagnosis import ALPHA, Diagnosis, diagnosis_of
from probreg.results.state.origin import Origin, with_origin
from probreg.results.state.row_facts import RowFacts, SavedFacts, with_rows
from probreg.results.state.shape import empirical_limits
from probreg.spec import RowValues, Spec, is_empty_list
from probreg.terminal import watched


@dataclass(frozen=True, eq=False)
class FitState(Fitted):
    """A fitted model, with its rows or what was saved of them."""

    facts: RowFacts | SavedFacts
    origin: Origin | None = None  # which saving and pickling lose
    constant: Estimate | None = None  # the estimate before the variance model, if there is one

    @classmethod
    def fitted(cls, origin: Origin, rows: Rows) -> "FitState":
        """Fit rows that were prepared from an origin, and have one response."""
        spec = origin.spec
        if spec.resistant:
            estimate, rows = resistant_estimate(rows, spec.solver, spec.variance)
            return cls.of(spec.without_data(), estimate, rows, origin)
        plain = rows.under(log_variance=None) if spec.variance else rows
        return cls.of(spec.without_data(), estimate_of(plain, spec.reml, spec.solver), rows, origin)

    @classmethod
    def of(
        cls, spec: Spec, constant: Estimate, rows: Rows, origin: Origin | None = None
    ) -> "FitState":
        """Go on from the constant-variance estimate to the variance model and the covariance."""
        estimate = constant
        if correlation := constant.recipe.correlation:
            rows = rows.under(correlation=correlation)
        variance = failed = None
        form = choose_variance(constant, rows) if spec.variance == "auto" else spec.variance
        if form:
            try:
                estimate, rows, variance = with_variance(
                    constant, rows, form, spec.reml, spec.solver
                )
            except ProbregError:
                if spec.variance != "auto":
                    raise
                failed = form  # it was chosen on a sample; robust errors now have to do
        facts = RowFacts(estimate, rows)
        covariance = _covariance(spec, estimate, facts)
        before = constant if variance else None
        return cls(spec, estimate, covariance, variance, failed, facts, origin, before)

    @watched("Fitting")
    def refit(self, **changes: Any) -> "FitState":
        """Fit the same data with some of `probreg.fit`'s arguments changed. It does not warn."""
        self.estimate.kind.require(Feature.REFIT)
        origin = with_origin(self.origin).changed(changes)
        spec = origin.spec
        keeps_rows = changes.keys() <= {"variance", "cov_type"} and not spec.variance_formula
        if keeps_rows and not self.spec.variance:  # so this is the constant-variance estimate
            return self.of(spec.without_data(), self.estimate, self.rows, origin)
        rows = prepare(origin.spec, origin.source)
        if len(rows.recipe.responses) > 1:
            raise ProbregError("refit gives the fit of one response. For several, use probreg.fit.")
        return self.fitted(origin.detached(), rows)

    def as_reported(self) -> "FitState":
        """Take robust errors unless others were declared. Choosing by a test costs coverage."""
        if self.spec.cov_type or self.spec.covariance != "classical":
            return self
        return replace(self, covariance=self.facts.robust)

    def advised(self, words: Words = str) -> list[Advised]:
        """Give each thing that is worth acting on, the root cause first."""
        return advised(self.diagnosis.findings, self, words)

    @property
    def row_facts(self) -> RowFacts:
        return with_rows(self.facts)

    @property
    def rows(self) -> Rows:
        return self.row_facts.rows

    @property
    def unit(self) -> Unit | None:
        """What validation leaves out, if not single rows. `with_cov` may have changed the time."""
        recipe = self.rows.recipe if isinstance(self.facts, RowFacts) else self.estimate.recipe
        return unit_of(recipe, self.covariance, self.spec.cluster is not None)

    @cached_property
    def overall_test(self) -> Significance:
        return wald.overall(self.covariance)

    @cached_property
    def shift(self) -> Shift | None:
        """The coefficient that estimated weights move by more than chance allows, if any."""
        if isinstance(self.facts, SavedFacts):
            return self.facts.shift
        if not (self.constant and self.estimate.has_independent_rows):
            return None
        covariance = self.covariance if self.covariance.allows_dependence else self.facts.robust
        return shift_by_weighting(self.constant, covariance, self.rows)

    @cached_property
    def unweighted_slopes(self) -> list[UnweightedSlope]:
        """Those to set beside a variance model's, since under an inexact mean the two differ."""
        if isinstance(self.facts, SavedFacts):
            return list(self.facts.unweighted_slopes)
        if not (self.constant and self.estimate.has_independent_rows):
            return []
        kind = self.covariance.kind if self.covariance.allows_dependence else "robust"
        rows = self.rows.under(log_variance=None)
        return unweighted_slopes(sandwich(self.constant, rows, kind, self.spec.lags))

    @cached_property
    def smearing(self) -> Smearing | None:
        """That of a response in logs or square roots."""
        if isinstance(self.facts, SavedFacts):
            return self.facts.smearing
        scale = scale_of(self.estimate.recipe.responses[0])
        return smear(self.covariance, self.rows, scale) if scale else None

    @property
    def respondent(self) -> Respondent:
        return Respondent(self.estimate, self.rows, self.row_facts.variables)

    def means_in(self, functions: Collection[Function]) -> NamedMeans | None:
        """Average those that the functions name. Without any, this needs no rows."""
        return self.respondent.means_in(functions) if means_in(functions) else None

    def original(self) -> Original | None:
        """Give the way back to the response's own units, unless it is in them."""
        return original_of(self.estimate.recipe, self.smearing)

    def limits(self, shape: str | None = None, alpha: float = 0.05) -> Limits | None:
        """Give those of a new row's interval, unless it is normal."""
        return empirical_limits(self, lambda: self.facts.quantiles, shape, alpha)

    @watched("Finding the errors")
    def with_cov(
        self, cov_type: str | None, cluster: RowValues, lags: int | None, time: str | None
    ) -> "FitState":
        if self.spec.is_survey:
            raise ProbregError(
                "A survey's errors are those of its design. For another design, use "
                "refit(cluster=..., strata=...)."
            )
        keeps_clusters = cluster is None and cov_type in ("cluster", "robust")
        has_new_clusters = not (cluster is None or is_empty_list(cluster))
        if cov_type is None and not (has_new_clusters or self.spec.correlation):
            cov_type = "classical"
        spec = replace(
            self.spec,
            cov_type=cov_type,
            cluster=self.spec.cluster if keeps_clusters else cluster,
            lags=lags,
            time=time or self.spec.time,
        )
        facts = self.facts
        if time is not None:
            facts = self.row_facts.on(with_time(self.rows, time))
        if has_new_clusters:
            facts = self.row_facts.on(with_clusters(with_rows(facts).rows, cluster))
        elif isinstance(facts, RowFacts) and not keeps_clusters:
            facts = facts.on(facts.rows.under(clusters=()))
        is_unchanged = (
            keeps_clusters and self.covariance.clusters and cov_type == self.covariance.kind
        )
        covariance = self.covariance if is_unchanged else _covariance(spec, self.estimate, facts)
        changes = {"cov_type": cov_type, "lags": lags}
        changes |= {} if keeps_clusters else {"cluster": cluster}
        changes |= {} if time is None else {"time": time}
        origin = self.origin and self.origin.changed(changes).detached()
        return replace(
            self, spec=spec.without_data(), covariance=covariance, facts=facts, origin=origin
        )

    @watched("Profiling")
    def error_intervals(self, alpha: float = ALPHA) -> dict[str, Interval]:
        check_alpha(alpha)
        if isinstance(self.facts, SavedFacts) and self.facts.error_intervals and alpha == ALPHA:
            return self.facts.error_intervals
        with workers():
            return self.estimate.error_intervals(alpha, lambda: self.rows)

    def effects(self) -> Tabulated:
        """Tabulate every variable's effect."""
        question = average_effects(self.estimate, self.rows, self.row_facts.variables)
        return Tabulated(answer(question, self.covariance, 0.05), question.contrasts.labels)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        return diagnosis_of(self.spec, self.covariance, self.row_facts)

    @property
    def closing(self) -> list[str]:
        """A summary's last lines."""
        if isinstance(self.facts, SavedFacts):
            return self.facts.closing or [self.facts.verdict]
        return closing(self.diagnosis.findings, self)

    @property
    def verdict(self) -> Verdict | str:
        """That on the variance, as a summary gives it. A saved model keeps only its sentence."""
        if isinstance(self.facts, SavedFacts):
            return self.facts.verdict
        return self.diagnosis.findings.verdict

    @property
    def is_heteroskedastic(self) -> bool:
        if isinstance(self.facts, SavedFacts):
            return self.facts.is_heteroskedastic
        return self.diagnosis.verdict.status == "changes"

    @watched("Summarising")
    def record(self) -> FitRecord:
        shows_robust = self.covariance.kind == "classical" and self.facts.robust.kind == "robust"
        return FitRecord(
            spec=self.spec,
            estimate=self.estimate,
            covariance=self.covariance,
            variance=self.variance,
            failed_variance=self.failed_variance,
            robust=self.facts.robust if shows_robust else None,
            unweighted=self.facts.unweighted,
            overall_test=self.overall_test,
            verdict=self.verdict,
            closing=self.closing,
            shift=self.shift,
            unweighted_slopes=self.unweighted_slopes,
            heterogeneity=self.facts.heterogeneity,
            lost_units=self.facts.lost_units,
        )


def _covariance(spec: Spec, estimate: Estimate, facts: RowFacts | SavedFacts) -> Covariance:
    if spec.covariance == "classical":
        return classical(estimate)
    if spec.covariance == "kenward-roger":
        return kenward_roger(estimate, lambda: with_rows(facts).rows)
    is_by_row = spec.cluster is None and estimate.has_independent_rows
    if spec.is_survey or (spec.covariance == "robust" and is_by_row):
        return facts.robust
    return sandwich(estimate, with_rows(facts).rows, spec.covariance, spec.lags)


def warn_of_fits(states: Sequence[FitState]) -> None:
    for note in dict.fromkeys(note for state in states for note in estimate_notes(state.estimate)):
        warn(note)
    warn_of_covariances(states)


def warn_of_covariances(states: Sequence[FitState]) -> None:
    notes = (note for state in states for note in covariance_notes(state.covariance))
    for note in dict.fromkeys(notes):
        warn(note)
