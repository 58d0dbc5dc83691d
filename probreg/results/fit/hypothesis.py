"""A hypothesis test, as users hold it."""

from dataclasses import dataclass

from probreg.numerics import significance
from probreg.report.formats.document import html
from probreg.report.words import notes


@dataclass(frozen=True, repr=False)
class Test(significance.Significance):
    """A hypothesis test: F on `df` and `df_denom` degrees of freedom, or χ² on `df` alone.

    A test that cannot be computed holds NaN, and `reason` says why.

    Examples
    --------
    >>> fit.test("income = 0.5").outcome
    'F(1, 233) = 1.064, p = 0.303'
    """

    @classmethod
    def of(cls, test: significance.Significance) -> "Test":
        return cls(**vars(test))

    @property
    def outcome(self) -> str:
        """The result as it is quoted in prose."""
        return notes.outcome(self)

    def _repr_html_(self) -> str:
        return html(repr(self))

    def __repr__(self) -> str:
        return notes.outcome_sentence(self)
