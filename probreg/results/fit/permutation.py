"""`permutation_test`, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass

from probreg.errors import ProbregError, check_whole, warn
from probreg.estimators.description import Feature
from probreg.inference.permutation.fisher import Permuted, permute
from probreg.numerics.distributions import check_alpha
from probreg.report.formats.document import Document, Shown
from probreg.report.words.permutation import doubts, permutation_document
from probreg.results.fit.statistics import FitStatistics
from probreg.spelling import refit

MOST_DRAWS = 1_000_000


@dataclass(frozen=True, repr=False)
class PermutationTest(Shown, Permuted):
    """A permutation test of a `term`: `estimate`, `statistic`, `p_value`, `lower` and `upper`.

    `assignments` counts those compared, and `is_enumerated` says whether there are no others.
    """

    def _document(self) -> Document:
        return permutation_document(self)


@dataclass(frozen=True, eq=False, repr=False)
class Permuting(FitStatistics):
    """The part of `Fit` that reassigns a variable."""

    def permutation_test(
        self,
        variable: str,
        within: str | Sequence[str] | None = None,
        draws: int = 9999,
        alpha: float = 0.05,
        seed: int = 0,
    ) -> PermutationTest:
        """Test a variable's coefficient against those of refits in which it is reassigned.

        The test is exact if the units could have swapped, however few are treated. The units are
        rows or, under `cluster=`, clusters, which swap their whole paths along `time=` or along
        the formula's periods. The other columns and the weights stay with their rows.

        Parameters
        ----------
        variable : str
            A column that has one coefficient: by itself, or in a term such as `treated:post`.
        within : str or list of str, optional
            The columns of the blocks within which units swap.
        draws : int
            If there are no more assignments than this, all are used. Otherwise so many are drawn.
        alpha : float
            The limits hold every constant effect that the test does not reject at this level.
        seed : int
            Of the draws.

        Returns
        -------
        PermutationTest
            With `estimate`, `statistic`, the two-sided `p_value`, `lower` and `upper`. The
            statistic is t under HC1 or CR1 errors; or, with one treated unit, the estimate.

        Examples
        --------
        >>> pupils = "examples/data/schools.csv"
        >>> schools = probreg.fit("score ~ tutoring + hours", pupils, cluster="school")
        >>> test = schools.permutation_test("tutoring")
        >>> test.p_value, round(test.lower, 1), round(test.upper, 1)
        (0.2568, -2.6, 8.7)
        """
        state = self._state
        state.estimate.kind.require(Feature.PERMUTATION)
        check_alpha(alpha)
        draws = check_whole("draws", draws, 1, MOST_DRAWS)
        seed = check_whole("seed", seed, 0, 2**63)
        if state.variance:
            raise ProbregError(
                "These weights were estimated under the actual assignment, so no other could be "
                f"compared fairly with it. Test the fit without them: {refit({'variance': None})}."
            )
        blocks = (within,) if isinstance(within, str) else () if within is None else within
        if not isinstance(blocks, list | tuple):
            raise ProbregError("within= names the columns of the blocks. Put them in the data.")
        test = permute(state.estimate, state.rows, variable, tuple(blocks), draws, alpha, seed)
        for doubt in doubts(test.swapping):
            warn(doubt)
        return PermutationTest(**vars(test))
