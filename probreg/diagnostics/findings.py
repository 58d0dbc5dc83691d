"""What a diagnosis finds: the verdict on the variance, the causes, and the named tests."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.diagnostics.causes.allowance import Allowance
from probreg.diagnostics.causes.case import Case
from probreg.diagnostics.causes.mean import allowed_curvature
from probreg.diagnostics.causes.records import Cause, ErrorGap, Levels, Variance
from probreg.diagnostics.causes.sample import sample_of
from probreg.diagnostics.causes.search import FEWEST_DF, causes
from probreg.diagnostics.causes.spread import spreads
from probreg.diagnostics.causes.trial import Trial, written_columns
from probreg.diagnostics.named.checks import CHECKS, run_checks
from probreg.diagnostics.variance.candidates import Candidate
from probreg.diagnostics.variance.verdict import Verdict, judge, std_error_ratios
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.groups.level_clusters import spans
from probreg.inference.covariances.groups.mixed import outermost
from probreg.numerics.significance import Test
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
    tests: dict[str, Test] = field(default_factory=dict)  # which a summary goes without

    @property
    def is_heteroskedastic(self) -> bool:
        return self.verdict.status == "changes"

    @property
    def dependence(self) -> Cause | None:
        """Any dependence that the fit's errors do not allow for."""
        return next((own for own in self.causes if own.kind == "dependence"), None)

    @property
    def alarms(self) -> list[str]:
        """The named tests of the variance that the verdict overrules."""
        if self.verdict.status not in ("not found", "inconclusive"):
            return []
        return [n for n in ALARMS if n in self.tests and self.tests[n].p_value < self.alpha]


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
                for own in spreads(trial):
                    ratio = max(inflation.ratio for inflation in own.inflations(trial, allowance))
                    excess[own.name] = (ratio - 1) / trial.sample.thinning
        candidates = [
            replace(own, excess=max(own.excess, excess.get(own.name, 0))) for own in self.candidates
        ]
        return judge(self.covariance.estimate, self.rows, candidates, self.robust, alpha)

    def findings(self, verdict: Verdict, alpha: float) -> Findings:
        rows = self.rows
        has_robust_errors = (
            not rows.recipe.random
            or len(rows.recipe.groupings) == 1
            or all(own.is_nested for own in spans(rows, outermost(rows)))
        )
        levels = Levels.sharing(alpha)
        found: list[Cause] = []
        if trial := self._trial:
            case = Case(trial, self.spec, self.covariance, levels, has_robust_errors, {})
            with np.errstate(all="ignore"):
                found = causes(case, verdict)
        elif verdict.status == "changes" and verdict.scores.p_value < levels.variance:
            found = [Variance(variable=verdict.scores.drivers[0])]
        is_dependent = any(own.kind == "dependence" for own in found)
        if is_dependent or self.covariance.allows_dependence:  # the robust errors would not do
            verdict = replace(verdict, error_gap=np.nan)
        for position, own in enumerate(found):
            if own.kind == "dependence":
                break
            if isinstance(own, Variance) and not own.profile:
                found[position] = replace(own, gap=self._gap())
        is_too_wide = not (trial or self._obstacle)
        return Findings(verdict, found, alpha, has_robust_errors, is_too_wide)

    def with_tests(self, findings: Findings, order_by: str | None) -> Findings:
        if reason := self._obstacle:
            return replace(findings, tests={name: Test(name, reason=reason) for name in CHECKS})
        estimate = self.covariance.estimate
        tests = run_checks(estimate, self.rows, self.candidates, findings.verdict, order_by)
        if self.covariance.allows_dependence and (trial := self._trial):
            with np.errstate(all="ignore"):
                tests["curvature"] = allowed_curvature(trial, Allowance.of(trial, self.covariance))
        return replace(findings, tests=tests)

    def _gap(self) -> ErrorGap | None:
        """Set the fit's own errors, or else robust ones, against the classical ones."""
        covariance = self.robust if self.covariance.kind == "classical" else self.covariance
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
