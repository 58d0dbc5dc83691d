"""The diagnosis of one fit under one covariance, each part found when it is first asked for."""

from dataclasses import dataclass, replace
from functools import cached_property

from probreg.data.threads import workers
from probreg.diagnostics.counted_rows import counted_rows
from probreg.diagnostics.findings import Examination, Findings
from probreg.diagnostics.plot_rows import PlotRows
from probreg.diagnostics.variance.verdict import Verdict
from probreg.estimators.choice import estimate_of
from probreg.estimators.description import Feature
from probreg.inference.covariances.choice import sandwich
from probreg.inference.covariances.covariance import Covariance, classical
from probreg.numerics.distributions import check_alpha
from probreg.results.state.row_facts import RowFacts
from probreg.spec import Spec
from probreg.terminal import watched

ALPHA = 0.05  # that of summaries and reports


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """A kind of fit that has no diagnosis gets no findings, and a verdict that says so."""

    spec: Spec
    covariance: Covariance
    facts: RowFacts

    @property
    def is_supported(self) -> bool:
        return self.facts.estimate.kind.supports(Feature.DIAGNOSIS)

    @cached_property
    def verdict(self) -> Verdict:
        """That on the variance, allowing for what the fit's errors do."""
        return self._verdict_at(ALPHA)

    @cached_property
    def findings(self) -> Findings:
        return self._findings_at(ALPHA, self.verdict)

    @watched("Diagnosing")
    def with_tests(self, order_by: str | None = None, alpha: float = ALPHA) -> Findings:
        """Give the findings, with the named tests."""
        check_alpha(alpha)
        if not self.is_supported:
            return self.findings
        findings = (
            self.findings if alpha == ALPHA else self._findings_at(alpha, self._verdict_at(alpha))
        )
        return self._examination.with_tests(findings, order_by)

    def plot_rows(self) -> PlotRows:
        self.facts.estimate.kind.require(Feature.DIAGNOSIS)
        return self.facts.plot_rows(self.verdict)

    @workers()
    def _findings_at(self, alpha: float, verdict: Verdict) -> Findings:
        if not self.is_supported:
            return Findings(verdict, [], alpha)
        return self._examination.findings(verdict, alpha)

    @workers()
    def _verdict_at(self, alpha: float) -> Verdict:
        estimate = self.facts.estimate
        if not self.is_supported:
            reason = f"a fit by {estimate.kind.title} has no diagnosis"
            return Verdict(
                "untestable", estimate.recipe.has_precisions, estimate.nobs, reason=reason
            )
        if self.covariance.allows_dependence or self.facts.rows.recipe.timing:
            return self._examination.allowed_verdict(alpha)
        return self.facts.verdict if alpha == ALPHA else self.facts.verdict_at(alpha)

    @cached_property
    def _examination(self) -> Examination:
        facts = self.facts
        return Examination(
            self.spec, self.covariance, facts.robust, facts.rows, facts.variables, facts.candidates
        )

    def __getstate__(self) -> dict[str, object]:
        """Leave out the examination, whose sample may hold columns that are not in use."""
        return {name: value for name, value in vars(self).items() if name != "_examination"}


@dataclass(frozen=True, eq=False)
class _OfPlainFit(Diagnosis):
    """That of least squares on a survey's sample, or on the rows that count in a resistant fit.

    The plots are of the fit itself.
    """

    original: RowFacts

    def plot_rows(self) -> PlotRows:
        return self.original.plot_rows(self.verdict)


def diagnosis_of(spec: Spec, covariance: Covariance, facts: RowFacts) -> Diagnosis:
    if facts.estimate.recipe.has_sampling_weights:  # the checks would take those for observations
        rows = facts.rows.unweighted()
    elif facts.estimate.description.resistance:
        rows = counted_rows(facts.estimate, facts.rows)
    else:
        return Diagnosis(spec, covariance, facts)
    plain = estimate_of(rows)
    if covariance.kind == "classical":
        covariance = classical(plain)
    else:
        covariance = sandwich(plain, rows, covariance.kind, spec.lags)
    if spec.resistant:  # whose default errors are not those of least squares
        spec = replace(spec, cov_type=covariance.kind)
    return _OfPlainFit(spec, covariance, RowFacts(plain, rows), facts)
