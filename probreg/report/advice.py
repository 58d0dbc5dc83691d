"""From findings to sentences, each with its size and the next step."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from probreg.diagnostics.candidates import FITTED
from probreg.diagnostics.findings import Findings
from probreg.errors import counted, listing
from probreg.formula.parsing import with_term
from probreg.formula.words import quoted
from probreg.report.code import call, literal
from probreg.report.numbers import p_text
from probreg.report.records import Fitted
from probreg.report.verdict import verdict_sentence
from probreg.spec import Spec
from probreg.spelling import in_python, option, with_cov

ENOUGH_CLUSTERS = 10
TEST_NAMES = {
    "breusch_pagan": "Breusch-Pagan",
    "white": "White",
    "goldfeld_quandt": "Goldfeld-Quandt",
}


@dataclass(frozen=True)
class Advised:
    """A finding in words."""

    kind: str
    variable: str | None
    message: str  # prose, with no code
    fix: dict[str, Any] | None  # the arguments of `probreg.fit` to change
    code: str  # a line to paste, or ""


def advised(findings: Findings, fit: Fitted) -> list[Advised]:
    found = []
    if curve := findings.curve:
        formula = with_term(fit.spec.formula, f"I(center({quoted(curve.where)})**2)")
        fix = None if curve.where == FITTED else {"formula": formula}
        code = f"fit.refit(formula={literal(formula)})" if fix else ""
        found.append(
            Advised("curve", curve.where, f"The mean bends with {curve.where}.", fix, code)
        )
    if findings.is_heteroskedastic:
        driver = findings.verdict.scores.drivers[0]
        code = 'fit.refit(variance="auto")'
        found.append(Advised("variance", driver, _verdict(findings), {"variance": "auto"}, code))
    others = {
        "outlier": _outliers(findings, fit),
        "dependence": _dependence(findings, fit),
        "tails": _normality(findings),
        "leverage": _influence(findings, fit),
        "collinearity": _collinearity(findings),
    }
    return found + [Advised(kind, None, text, None, "") for kind, text in others.items() if text]


class Advice(NamedTuple):
    """A sentence or two on each topic, or nothing."""

    verdict: str
    alarms: str = ""
    standard_errors: str = ""
    steps: tuple[str, ...] = ()

    def sentences(self) -> list[str]:
        return list(filter(None, [self.verdict, self.alarms, self.standard_errors, *self.steps]))


def advise(findings: Findings, fit: Fitted) -> Advice:
    if not findings.were_checks_run:
        return Advice(verdict_sentence(findings.verdict))
    steps = [
        _repair(findings, fit),
        _curve(findings, fit.spec),
        _outliers(findings, fit),
        _influence(findings, fit),
        _normality(findings),
        _dependence(findings, fit),
        _collinearity(findings),
        _known_scale(findings, fit),
    ]
    return Advice(
        _verdict(findings),
        _alarms(findings),
        _standard_errors(findings, fit),
        tuple(filter(None, steps)),
    )


def _verdict(findings: Findings) -> str:
    verdict = findings.verdict
    sentence = verdict_sentence(verdict)
    if findings.is_heteroskedastic and (others := verdict.scores.drivers[1:]):
        return f"{sentence} It also changes with {', '.join(others)}."
    if verdict.status == "not found" and verdict.is_weighted:
        return f"{sentence} The weights account for it, as far as these checks can tell."
    return sentence


def _alarms(findings: Findings) -> str:
    if not (names := [TEST_NAMES[name] for name in findings.alarms]):
        return ""
    cause = "Such tests often do so by chance, or on heavy tails"
    if findings.extremes and (rows := findings.extremes.outliers):
        cause = (
            f"One row can decide such tests, so the outliers at {_rows(rows[:3])} may explain that"
        )
    if findings.verdict.status == "inconclusive":
        cause += "; but with so few rows, the variance stays in doubt"
    verb = "rejects" if len(names) == 1 else "reject"
    return f"{' and '.join(names)} {verb} constant variance. {cause}."


def is_serially_correlated(findings: Findings, spec: Spec) -> bool:
    """Tell whether the errors ignore a correlation in time, and not just in the rows' order."""
    return findings.dependence is not None and spec.time is not None


def _standard_errors(findings: Findings, fit: Fitted) -> str:
    if is_serially_correlated(findings, fit.spec):
        return ""  # robust errors would not do either, and `_dependence` says what would
    if not findings.has_robust_errors:
        return ""
    is_classical = fit.covariance.kind == "classical"
    is_cheap = not fit.estimate.recipe.is_mixed  # whose robust errors have df only by the groups
    if findings.verdict.status == "inconclusive" and is_classical and is_cheap:
        return f"Robust errors cost little, and hold either way: {with_cov('robust')}."
    if not (gap := findings.std_error_gap):
        return ""
    size = f"standard error of {gap.column} is {gap.ratio:.2f} times the classical one"
    if is_classical:
        return f"The robust {size}. Quote the robust ones: {with_cov('robust')}."
    return f"This fit's errors allow for a changing variance: its {size}."


def _repair(findings: Findings, fit: Fitted) -> str:
    if not findings.is_heteroskedastic:
        return ""
    if findings.rival:
        return _rival(findings)
    care = "Treat observation intervals with care."
    lacks_robust = fit.covariance.kind == "classical" and findings.has_robust_errors
    if lacks_robust and not is_serially_correlated(findings, fit.spec):
        care = "Use the robust errors, and treat observation intervals with care."
    was_searched = fit.spec.variance == "auto"
    if fit.failed_variance:
        return f"The form {fit.failed_variance!r} could not be fitted to all the rows. {care}"
    if was_searched and not fit.variance:
        return (
            f"No model of the variance did better by BIC, though {option('variance')} can force "
            f"one. {care}"
        )
    if was_searched or fit.estimate.is_scale_known:
        return f"The weights leave this much unexplained. {care}"
    groups = fit.estimate.groups
    if groups and groups.absorption and not groups.absorption.is_inverse_exact:
        return f"The absorbed levels are too many to model the variance beside them. {care}"
    spec = fit.spec.with_estimated_variance()
    repair = call(spec if findings.has_robust_errors else replace(spec, cov_type="classical"))
    return f"To model the variance, for narrower errors and honest prediction intervals: {repair}"


def _rival(findings: Findings) -> str:
    if findings.rival == "curve":
        return (
            "A missing curve explains this pattern better than a changing variance does, so mend "
            "the mean first."
        )
    if findings.rival == "outliers" and findings.extremes:
        rows = counted(findings.extremes.outlier_count, "row")
        return f"A few outliers explain this pattern better: without {rows}, it goes away."
    return "A missing curve makes part of this pattern, so mend the mean, then diagnose again."


def _curve(findings: Findings, spec: Spec) -> str:
    if not (curve := findings.curve):
        return ""
    size = (
        f"a curve would explain {curve.share:.1%} of the residual variance "
        f"({p_text(curve.robust.p_value)})"
    )
    if curve.where == FITTED:
        return (
            f"The mean is not straight: {size}. Try an interaction, a spline, or the log of the "
            "response."
        )
    bent = replace(spec, formula=with_term(spec.formula, f"I(center({quoted(curve.where)})**2)"))
    return f"The mean bends with {curve.where}: {size}. Try {call(bent)}"


def _outliers(findings: Findings, fit: Fitted) -> str:
    if not (extremes := findings.extremes) or not extremes.outliers:
        return ""
    size = f"{min(extremes.test.statistic, 1e6):.1f} sd from the fit"
    rows = _rows(extremes.outliers[:3])
    them = "it" if extremes.outlier_count == 1 else "them"
    if extremes.outlier_count == 1:
        seen = f"There is an outlier at {rows}, {size}."
    else:
        seen = f"There are {extremes.outlier_count:,} outliers, up to {size}; the worst are {rows}."
    if findings.is_heteroskedastic:
        seen += " A changing variance makes outliers by itself."
    if (
        fit.covariance.allows_dependence or fit.estimate.groups
    ):  # which a Student-t likelihood would ignore
        return f"{seen} Check {them}."
    student = f'fit.bayes(likelihood="student"){in_python()}'
    return f"{seen} Check {them}, or discount {them} with {student}."


def _influence(findings: Findings, fit: Fitted) -> str:
    if not (extremes := findings.extremes) or not extremes.influential:
        return ""
    if fit.estimate.recipe.absorbs:  # where influence() counts the effects too
        return (
            f"The slopes lean on {_rows(extremes.influential)} (Cook's distance for the slopes up "
            f'to {extremes.largest_cooks:.3g}). See fit.plot("leverage"){in_python()}.'
        )
    return (
        f"The fit leans on {_rows(extremes.influential)} (Cook's distance up to "
        f"{extremes.largest_cooks:.3g}). See fit.influence(){in_python()}."
    )


def _normality(findings: Findings) -> str:
    if not (shape := findings.non_normal):
        return ""
    return (
        f"The residuals are not normal (skewness {shape.skewness:.1f}, kurtosis "
        f"{shape.kurtosis:.1f}). That matters for observation intervals, and little for the "
        "coefficients."
    )


def _dependence(findings: Findings, fit: Fitted) -> str:
    if not (dependence := findings.dependence):
        return ""
    size = f"({dependence.correlation:.2f}, {p_text(dependence.p_value)})"
    spec = fit.spec
    if fit.estimate.recipe.is_mixed:
        return _beyond_random_effects(size, findings.has_robust_errors)
    if spec.time is None and (groupings := fit.estimate.recipe.groupings):
        largest = max(groupings, key=lambda grouping: len(grouping.levels))
        if len(largest.levels) >= ENOUGH_CLUSTERS:
            return (
                f"Neighbouring residuals are correlated {size}, beyond what the absorbed effects "
                f"take out. If that is within each {largest.name}, use "
                f"{with_cov(cluster=':'.join(map(quoted, largest.levels.columns)))}."
            )
    if spec.time is None:
        return (
            f"Neighbouring residuals are correlated {size}. If the rows are in time order, use "
            f"{with_cov('HAC')}; if they come in groups, cluster by those."
        )
    harm = "which neither classical nor robust errors allow for"
    if spec.panel is None:
        return f"The residuals are correlated over time {size}, {harm}. Use {with_cov('HAC')}."
    clustering = (
        with_cov(cluster=spec.panel)
        if isinstance(spec.panel, str)
        else "fit.with_cov(cluster=panel)"
    )
    return (
        f"Each unit's residuals are correlated over time {size}, {harm}. Use "
        f"{clustering}, or if the units share shocks and the times are many, "
        f"{with_cov('HAC')}."
    )


def _beyond_random_effects(size: str, has_robust_errors: bool) -> str:
    seen = f"Neighbouring residuals are correlated {size}, beyond what the random effects allow."
    if has_robust_errors:
        return f"{seen} If that is within the groups, use {with_cov('robust')}."
    return f"{seen} Try a random slope on time, or absorb the groups and cluster by one of them."


def _collinearity(findings: Findings) -> str:
    if not (collinearity := findings.collinearity):
        return ""
    return (
        f"Collinearity widens the errors of {listing(collinearity.terms)}, by up to "
        f"{collinearity.widening:.3g} times. Test such terms jointly with fit.test(), and see "
        f"fit.vif(){in_python()}."
    )


def _known_scale(findings: Findings, fit: Fitted) -> str:
    if findings.known_scale is None:
        return ""
    seen = f"The residuals are {findings.known_scale:.3g} times as large as the known weights say."
    if fit.estimate.recipe.is_mixed:  # a free scale may be the same thing as the studies' variance
        return f"{seen} Check their units."
    return f"{seen} Check their units, or use {option('weight_type', 'relative')}."


def _rows(labels: list[object]) -> str:
    return f"{'rows' if len(labels) > 1 else 'row'} {listing(labels)}"
