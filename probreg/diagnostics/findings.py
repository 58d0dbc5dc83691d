"""What a diagnosis finds: the verdict on the variance, the causes, and the named tests."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.diagnostics.causes.allowance import Allowance
from probreg.diagnostics.causes.case import Case
from probreg.diagnostics.causes.mean import allowed_curvature
from probreg.diagnostics.causes.records import Alphas, Cause, ChangingVariance, ErrorGap
from probreg.diagnostics.causes.sample import sample_of
from probreg.diagnostics.causes.search import FEWEST_DF, find_causes
from probreg.diagnostics.causes.spread import spreads
from probreg.diagnostics.causes.trial import Trial, written_columns
from probreg.diagnostics.named.checks import CHECKS, run_checks
from probreg.diagnostics.variance.candidates import Candidate
from probreg.diagnostics.variance.verdict import Verdict, judge, std_error_ratios
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.groups.level_clusters import cluster_ranges
from probreg.inference.covariances.groups.mixed import outermost
from probreg.numerics.significance import Significance
from probreg.spec import Spec

MOST_COLUMNS = 400  # without those of wide factors
ALARMS = ("breusch_pagan", "white", "goldfeld_quandt")


@dataclass(frozen=True)
class Findings:
    """The verdict, and each thing that is worth acting on, the root cause first."""

    verdict: Verdict
    causes: list[Cause]
    alpha: float
    has_robust_errors: bool = True  # which crossed random effects lack
    is_too_wide: bool = False  # for any cause but the variance to be sought
    tests: dict[str, Significance] = field(default_factory=dict)  # which a summary goes without

    @property
    def is_heteroskedastic(self) -> bool:
        return self.verdict.status == "changes"

    @property
    def dependence(self) -> Cause | None:
        """Any dependence that the fit's errors do not allow for."""
        return next((cause for cause in self.causes if cause.kind == "dependence"), None)

    @property
    def alarms(self) -> list[str]:
        """The named tests of the variance that the verdict overrules."""
        if self.verdict.status not in ("not found", "inconclusive"):
            return []
        run = [name for name in ALARMS if name in self.tests]
        return [name for name in run if self.tests[name].p_value < self.alpha]


@dataclass(frozen=True, eq=False)
class Examination:
    """A fit with all that its diagnosis needs."""

    spec: Spec
    covariance: Covariance
    robust: Covariance
    rows: Rows
    variables: dict[str, Variable]
    candidates: list[Candidate]

    @property
    def _obstacle(self) -> str:
        """Why nothing can be checked, or "" if something can."""
        estimate = self.covariance.estimate
        if not estimate.ssr:
            return "the fit is perfect"
        return "there are too few rows" if estimate.df_resid < FEWEST_DF else ""

    @cached_property
    def _trial(self) -> Trial | None:
        estimate = self.covariance.estimate
        width = len(written_columns(estimate))
        if self._obstacle or width > MOST_COLUMNS:
            return None
        return Trial.of(sample_of(estimate, self.rows, width), self.variables)

    def allowed_verdict(self, alpha: float) -> Verdict:
        """Judge the variance, allowing for the clusters and the time that were declared."""
        excess = {}
        with np.errstate(all="ignore"):
            if trial := self._trial:
                allowance = Allowance.declared(trial.sample, self.covariance)
                for spread in spreads(trial):
                    inflations = spread.inflations(trial, allowance)
                    ratio = max(inflation.ratio for inflation in inflations)
                    excess[spread.name] = (ratio - 1) / trial.sample.thinning
        candidates = [
            replace(candidate, excess=max(candidate.excess, excess.get(candidate.name, 0)))
            for candidate in self.candidates
        ]
        return judge(self.covariance.estimate, self.rows, candidates, self.robust, alpha)

    def findings(self, verdict: Verdict, alpha: float) -> Findings:
        has_robust_errors = _has_robust_errors(self.rows)
        alphas = Alphas.split(alpha)
        causes: list[Cause] = []
        if trial := self._trial:
            case = Case(trial, self.spec, self.covariance, alphas, has_robust_errors, {})
            with np.errstate(all="ignore"):
                causes = find_causes(case, verdict)
        elif verdict.status == "changes" and verdict.scores.p_value < alphas.variance:
            causes = [ChangingVariance(variable=verdict.scores.drivers[0])]
        is_dependent = any(cause.kind == "dependence" for cause in causes)
        if is_dependent or self.covariance.allows_dependence:  # the robust errors would not do
            verdict = replace(verdict, error_gap=np.nan)
        for position, cause in enumerate(causes):
            if cause.kind == "dependence":
                break
            if isinstance(cause, ChangingVariance) and not cause.profile:
                causes[position] = replace(cause, gap=self._error_gap())
        is_too_wide = not (trial or self._obstacle)
        return Findings(verdict, causes, alpha, has_robust_errors, is_too_wide)

    def with_tests(self, findings: Findings, order_by: str | None) -> Findings:
        if reason := self._obstacle:
            return replace(
                findings, tests={name: Significance(name, reason=reason) for name in CHECKS}
            )
        estimate = self.covariance.estimate
        tests = run_checks(estimate, self.rows, self.candidates, findings.verdict, order_by)
        if self.covariance.allows_dependence and (trial := self._trial):
            with np.errstate(all="ignore"):
                tests["curvature"] = allowed_curvature(trial, Allowance.of(trial, self.covariance))
        return replace(findings, tests=tests)

    def _error_gap(self) -> ErrorGap | None:
        """Set the fit's own errors, or else robust ones, against the classical ones."""
        covariance = self.robust if self.covariance.is_model_based else self.covariance
        if covariance.kind == "classical":
            return None
        estimate = covariance.estimate
        ratios = std_error_ratios(covariance)
        is_left_out = covariance.is_blind_to(Contrasts.of_coefficients(estimate, labelled=False))
        if estimate.df_model and estimate.names[0] == "Intercept":
            is_left_out[0] = True  # it depends on the origin, and is seldom the question
        gaps = np.where(is_left_out, np.nan, np.abs(np.log(np.maximum(ratios, 1e-9))))
        if np.isnan(gaps).all():
            return None
        worst = int(np.nanargmax(gaps))
        return ErrorGap(estimate.names[worst], float(ratios[worst]))


def _has_robust_errors(rows: Rows) -> bool:
    """Tell whether one grouping's levels hold all the random effects, as a sandwich needs."""
    if not rows.recipe.random or len(rows.recipe.groupings) == 1:
        return True
    return all(span.is_nested for span in cluster_ranges(rows, outermost(rows)))
