"""All the checks on a fit, as one result."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from probreg.diagnostics.findings import Findings
from probreg.diagnostics.variance.verdict import Status
from probreg.numerics.arrays import Array
from probreg.report.formats.document import Document, Shown, printable
from probreg.report.summaries.diagnosis import (
    by_variable,
    diagnosis_document,
    findings_table,
    named_tests,
)
from probreg.report.words.advice import Advised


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
    _findings: Findings
    _advised: list[Advised]
    _remarks: list[str]
    _which_matter: Callable[[], list[bool]]  # which takes a refit for each finding

    @property
    def findings(self) -> pd.DataFrame:
        """Each thing worth acting on, the root cause first. A sound model has none.

        The columns are `kind`, `variable`, `message` and `fix`, a dict for `Fit.refit` or None.
        What an earlier fix would clear is left out, and a fix includes the changes that earlier
        ones make to the formula and the rows.

        `matters` tells whether the fix moves an answer to the focus by over one standard error,
        makes its interval over 1.5 times as wide, brings zero into it, or leaves it with none; all
        under the errors that a report quotes. Without a fix, "leverage" is judged without its row,
        "dependence" matters, and no other kind does.
        """
        return findings_table(self._advised).assign(matters=self._matters.copy())

    @cached_property
    def _matters(self) -> Array:
        return np.array(self._which_matter(), bool)

    @property
    def heteroskedastic(self) -> bool:
        """Whether the variance changes significantly, and by enough to matter."""
        return self._findings.is_heteroskedastic

    @property
    def status(self) -> Status:
        """One of "changes", "trivial", "not found", "inconclusive" and "untestable"."""
        return self._findings.verdict.status

    @property
    def variance_drivers(self) -> list[str]:
        """The variables that the variance follows, worst first, without mere proxies of those."""
        return list(self._findings.verdict.scores.drivers) if self.heteroskedastic else []

    @property
    def sd_ratio(self) -> float:
        """The greatest residual sd along the first driver over the least; NaN with no driver."""
        return self._findings.verdict.sd_ratio

    @property
    def advice(self) -> list[str]:
        """The findings as sentences with calls to paste, and then any word on the variance."""
        sentences = [f"{finding.message} {finding.code}".rstrip() for finding in self._advised]
        return list(map(printable, sentences + self._remarks))

    @property
    def table(self) -> pd.DataFrame:
        """The named tests. `note` says what each tests, or why it could not run."""
        return named_tests(self._findings)

    @property
    def by_variable(self) -> pd.DataFrame:
        """The tests behind the verdict, worst first, with Holm's adjustment for their number."""
        return by_variable(self._findings)

    def _document(self) -> Document:
        return diagnosis_document(self._formula, self._findings, self._advised, self._remarks)
