"""What a diagnosis finds: the verdict on the variance, the causes, and the named tests."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.diagnostics.causes.criterion import Case
from probreg.diagnostics.causes.layout import Layout
from probreg.diagnostics.causes.model import Model, standardised, written_columns
from probreg.diagnostics.causes.records import Cause, ChangingVariance, ErrorGap
from probreg.diagnostics.causes.sample import sample_of
from probreg.diagnostics.causes.search import FEWEST_DF, find_causes
from probreg.diagnostics.causes.spread import drivers, sizes_of
from probreg.diagnostics.named.checks import CHECKS, run_checks
from probreg.diagnostics.named.on_sample import allowed_curvature, declared_allowance, lack_of_fit
from probreg.diagnostics.variance.candidates import Candidate
from probreg.diagnostics.variance.verdict import Verdict, judge, std_error_ratios
from probreg.estimators.variance.sizes import FEWEST_DF as SIZES_DF
from probreg.inference.contrasts import Contrasts
from probreg.inference.covariances.covariance import Covariance
from probreg.inference.covariances.groups.level_clusters import cluster_ranges
from probreg.inference.covariances.groups.mixed import outermost
from probreg.numerics.arrays import Array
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
    def _model(self) -> Model | None:
        estimate = self.covariance.estimate
        width = len(written_columns(estimate))
        if self._obstacle or width > MOST_COLUMNS:
            return None
        return Model.of(sample_of(estimate, self.rows, width), self.variables)

    def allowed_verdict(self, alpha: float) -> Verdict:
        """Judge the variance, allowing for the clusters and the time that were declared."""
        with np.errstate(all="ignore"):
            excess = _excesses(self._model, self.covariance) if self._model else {}
        candidates = [
            replace(candidate, excess=max(candidate.excess, excess.get(candidate.name, 0)))
            for candidate in self.candidates
        ]
        return judge(self.covariance.estimate, self.rows, candidates, self.robust, alpha)

    def findings(self, verdict: Verdict, alpha: float) -> Findings:
        has_robust_errors = _has_robust_errors(self.rows)
        causes: list[Cause] = []
        if model := self._model:
            clusters = _clusters(model, self.covariance)
            given = self.spec, self.covariance, verdict, alpha, has_robust_errors, clusters
            with np.errstate(all="ignore"):
                causes = find_causes(Case(model, Layout(model), *given))
        elif verdict.status == "changes":
            causes = [ChangingVariance(variable=verdict.scores.drivers[0])]
        is_dependent = any(cause.kind == "dependence" for cause in causes)
        if is_dependent or self.covariance.allows_dependence:  # the robust errors would not do
            verdict = replace(verdict, error_gap=np.nan)
        for position, cause in enumerate(causes):
            if cause.kind == "dependence":
                break
            if isinstance(cause, ChangingVariance) and not (cause.profile or self.spec.resistant):
                causes[position] = replace(cause, gap=self._error_gap())
        is_too_wide = not (model or self._obstacle)
        return Findings(verdict, causes, alpha, has_robust_errors, is_too_wide)

    def with_tests(self, findings: Findings, order_by: str | None) -> Findings:
        if reason := self._obstacle:
            return replace(
                findings, tests={name: Significance(name, reason=reason) for name in CHECKS}
            )
        estimate = self.covariance.estimate
        tests = run_checks(estimate, self.rows, self.candidates, findings.verdict, order_by)
        with np.errstate(all="ignore"):
            tests["lack_of_fit"] = lack_of_fit(self._model)
            if self.covariance.allows_dependence and self._model:
                tests["curvature"] = allowed_curvature(self._model, self.covariance)
        tests = {name: tests[name] for name in CHECKS}
        return replace(findings, tests=tests)

    def _error_gap(self) -> ErrorGap | None:
        """Set the fit's own errors, or else robust ones, against the classical ones."""
        covariance = self.robust if self.covariance.is_model_based else self.covariance
        if covariance.kind in ("classical", "survey"):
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


def _excesses(model: Model, covariance: Covariance) -> dict[str, float]:
    """Give the share by which the declared dependence inflates the test of each driver."""
    if min(model.df, model.has_residual.sum()) < SIZES_DF or model.rss <= model.least_rss:
        return {}
    declared = declared_allowance(model.sample, covariance)
    sizes = sizes_of(model)
    excesses = {}
    for driver in drivers(model):
        basis = driver.basis()
        # Clusters that are no finer than a factor have none to be judged by.
        fewest = 0 if driver.is_numeric else 2 * len(basis)
        finer = tuple(codes for codes in declared.partitions if codes.max() > fewest)
        errors = standardised(sizes - basis @ sizes @ basis)
        ratio, _ = max(replace(declared, partitions=finer).inflations(basis, errors))
        excesses[driver.name] = (ratio - 1) / model.sample.thinning
    return excesses


def _clusters(model: Model, covariance: Covariance) -> dict[str, Array]:
    """Give the codes of the clusters that the fit's errors allow for."""
    sample = model.sample
    recipe = sample.recipe
    if recipe.clusters or not covariance.clusterings:
        return {cluster.bare or cluster.name: sample.codes(cluster) for cluster in recipe.clusters}
    name = covariance.clusterings[0].name
    if recipe.random:
        return {name: min(model.within.members, key=lambda members: members.levels).codes}
    assert recipe.timing and recipe.timing.panel
    return {name: sample.codes(recipe.timing.panel)}


def _has_robust_errors(rows: Rows) -> bool:
    """Tell whether one grouping's levels hold all the random effects, as a sandwich needs."""
    if not rows.recipe.random or len(rows.recipe.groupings) == 1:
        return True
    return all(span.is_nested for span in cluster_ranges(rows, outermost(rows)))
