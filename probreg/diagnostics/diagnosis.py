"""All the checks on a fit, as one result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.core.arrays import Array
from probreg.core.distributions import check_alpha
from probreg.design.extending import with_column
from probreg.design.rows import Rows
from probreg.diagnostics.advice import Findings, advise
from probreg.diagnostics.curvature import curvature
from probreg.diagnostics.errors import examine
from probreg.diagnostics.evidence import Evidence
from probreg.diagnostics.influence import extremes, vif
from probreg.diagnostics.named_tests import breusch_pagan_and_white, goldfeld_quandt
from probreg.diagnostics.verdict import Verdict, judge
from probreg.errors import ProbregError
from probreg.inference.call import Call
from probreg.inference.covariance import Covariance
from probreg.inference.estimate import Residuals
from probreg.inference.records import Test
from probreg.present.document import Document, Shown, Table, printable

CHECKS = (
    *("breusch_pagan", "breusch_pagan_normal", "white", "goldfeld_quandt"),
    *("reset", "curvature", "jarque_bera", "outliers", "durbin_watson", "ljung_box"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Shown):
    """The checks on a fit, and what to do about them.

    Examples
    --------
    >>> import probreg
    >>> checks = probreg.fit("foodexp ~ income", "examples/data/engel.csv").diagnose()
    >>> checks.heteroskedastic, checks.variance_drivers
    (True, ['income'])
    >>> round(float(checks.table.loc["breusch_pagan", "statistic"]), 3)
    109.263
    """

    _formula: str
    _verdict: Verdict
    _tests: dict[str, Test]
    _advice: dict[str, str]  # by topic
    _alpha: float

    @property
    def heteroskedastic(self) -> bool:
        """Whether the variance changes significantly, and by enough to matter."""
        return self._verdict.status == "changes"

    @property
    def status(self) -> str:
        """One of "changes", "trivial", "not found", "inconclusive" and "untestable"."""
        return self._verdict.status

    @property
    def variance_drivers(self) -> list[str]:
        """The variables that the variance follows, worst first, without mere proxies of those."""
        return list(self._verdict.scores.drivers) if self.heteroskedastic else []

    @property
    def sd_ratio(self) -> float:
        """The greatest residual sd along the first driver over the least; NaN with no driver."""
        return self._verdict.sd_ratio

    @property
    def advice(self) -> list[str]:
        """The findings as sentences, the verdict on the variance first."""
        return list(map(printable, self._advice.values()))

    @property
    def table(self) -> pd.DataFrame:
        """The named tests. `note` says what each tests, or why it could not run."""
        rows = {
            name: (
                t.statistic,
                float(t.df),
                t.p_value,
                bool(t.p_value < self._alpha),
                t.df_denom,
                f"not run: {t.reason}" if t.reason else t.hypothesis,
            )
            for name, t in self._tests.items()
        }
        columns = ["statistic", "df", "p_value", "flagged", "df_denom", "note"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("test")

    @property
    def by_variable(self) -> pd.DataFrame:
        """The tests behind the verdict, worst first, with Holm's adjustment for their number."""
        scores = self._verdict.scores
        rows = {
            name: (
                t.statistic,
                t.df,
                t.p_value,
                scores.adjusted[name],
                scores.adjusted[name] < self._alpha,
            )
            for name, t in scores.tests.items()
        }
        columns = ["statistic", "df", "p_value", "adjusted_p_value", "flagged"]
        return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("variable")

    def _document(self) -> Document:
        skipped = [
            f"{name} was not run, as {t.reason}." for name, t in self._tests.items() if t.reason
        ]
        table = self.table.dropna(subset="statistic")[["statistic", "df", "p_value", "flagged"]]
        tables = [
            Table(frame, digits={"statistic": 6})
            for frame in (self.by_variable.head(10), table)
            if len(frame)
        ]
        return Document(
            f"Diagnostics: {self._formula}",
            [*self.advice, *tables, *skipped[: len(CHECKS) * bool(len(table))]],
        )


def diagnose(
    evidence: Evidence, covariance: Covariance, call: Call, order_by: str | None, alpha: float
) -> Diagnostics:
    check_alpha(alpha)
    estimate, rows = evidence.estimate, evidence.rows
    verdict = (
        evidence.verdict
        if alpha == 0.05
        else judge(estimate, rows, evidence.suspects, evidence.robust, alpha)
    )
    if not estimate.ssr or estimate.df_resid < 3:
        reason = "there are too few rows" if estimate.ssr else "the fit is perfect"
        tests = {name: Test(name, reason=reason) for name in CHECKS}
        return Diagnostics(call.formula, verdict, tests, {"verdict": verdict.sentence}, alpha)
    bends, errors, outlying = (
        curvature(estimate, rows, evidence.suspects),
        examine(estimate, rows),
        extremes(estimate, rows, alpha),
    )
    ordering = _ordering(evidence, verdict, order_by)
    halves = (
        goldfeld_quandt(estimate, *ordering)
        if ordering
        else Test("", reason="no numeric variable orders the rows")
    )
    tests = breusch_pagan_and_white(estimate, rows) | errors.tests
    tests |= {
        "goldfeld_quandt": halves,
        "reset": bends.reset,
        "curvature": bends.robust,
        "outliers": outlying.test,
    }
    tests = {name: tests[name] for name in CHECKS}
    found = Findings(
        evidence, covariance, call, verdict, tests, bends, errors, outlying, vif(estimate), alpha
    )
    return Diagnostics(call.formula, verdict, tests, advise(found), alpha)


def _ordering(
    evidence: Evidence, verdict: Verdict, name: str | None
) -> tuple[Rows, str, Callable[[Residuals], Array]] | None:
    """Choose the variable for Goldfeld-Quandt: the user's, a numeric driver, or the first."""
    rows = evidence.rows
    if name is None:
        numeric = [s.name for s in evidence.suspects if s.moments and s.name in evidence.variables]
        name = next((n for n in (*verdict.scores.drivers, *numeric) if n in numeric), None)
        if name is None:
            return None
    else:
        rows = with_column(rows, name)
        if rows.recipe.kinds[name] in ("text", "category"):
            raise ProbregError(
                f"order_by={name!r} holds labels, which have no order. Use a numeric column."
            )
    return rows, name, lambda at: np.asarray(at.batch.chunk.columns[name].numbers())
