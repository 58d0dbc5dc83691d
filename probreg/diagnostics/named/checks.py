"""All the named checks on a fit."""

import numpy as np

from probreg.design.preparing.extending import with_column
from probreg.design.rows import Rows
from probreg.diagnostics.named.curvature import curvature
from probreg.diagnostics.named.residual_tests import residual_tests
from probreg.diagnostics.named.variance_tests import breusch_pagan_and_white, goldfeld_quandt
from probreg.diagnostics.serial.correlation import SERIAL_CHECKS
from probreg.diagnostics.variance.candidates import Candidate
from probreg.diagnostics.variance.verdict import Verdict
from probreg.errors import ProbregError
from probreg.estimators.estimate import Estimate
from probreg.numerics.significance import Significance

VARIANCE_CHECKS = ("breusch_pagan", "breusch_pagan_normal", "white", "goldfeld_quandt")
OTHER_CHECKS = ("reset", "curvature", "lack_of_fit", "jarque_bera", "outliers", *SERIAL_CHECKS)
CHECKS = VARIANCE_CHECKS + OTHER_CHECKS


def run_checks(
    estimate: Estimate,
    rows: Rows,
    candidates: list[Candidate],
    verdict: Verdict,
    order_by: str | None,
) -> dict[str, Significance]:
    curvature_tests = curvature(estimate, rows, candidates)
    tests = residual_tests(estimate, rows).tests | breusch_pagan_and_white(estimate, rows)
    tests["goldfeld_quandt"] = _goldfeld_quandt(estimate, rows, candidates, verdict, order_by)
    tests["reset"] = curvature_tests.reset
    tests["curvature"] = curvature_tests.robust
    return tests


def _goldfeld_quandt(
    estimate: Estimate, rows: Rows, candidates: list[Candidate], verdict: Verdict, name: str | None
) -> Significance:
    """Order the rows by the user's variable, a numeric driver, or the first numeric variable."""
    if name is None:
        numeric = [
            candidate.name
            for candidate in candidates
            if candidate.moments and candidate.name in rows.recipe.variables
        ]
        drivers = [driver for driver in verdict.scores.drivers if driver in numeric]
        name = next(iter(drivers + numeric), None)
        if name is None:
            return Significance("", reason="no numeric variable orders the rows")
    else:
        rows = with_column(rows, name)
        if rows.recipe.kinds[name] in ("text", "category"):
            raise ProbregError(
                f"order_by={name!r} holds labels, which have no order. Use a numeric column."
            )
    return goldfeld_quandt(
        estimate,
        rows,
        name,
        lambda residuals: np.asarray(residuals.batch.chunk.columns[name].numbers()),
    )
