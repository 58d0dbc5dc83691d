"""All that a `Posterior` holds."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from probreg.bayes.checks import Checks, check
from probreg.bayes.posterior import PosteriorRecord
from probreg.numerics.distributions import check_alpha
from probreg.results.state import FitState

if TYPE_CHECKING:
    from probreg.bayes.loo import Loo


@dataclass(frozen=True, eq=False)
class PosteriorState:
    """A posterior with its fit, through which it reaches the rows."""

    fit: FitState
    record: PosteriorRecord

    @cached_property
    def loo(self) -> "Loo":
        from probreg.bayes.loo import leave_one_out  # which imports ArviZ

        return leave_one_out(self.record, self.fit.rows)

    def checks(self, alpha: float = 0.05) -> Checks:
        check_alpha(alpha)
        facts = self.fit.row_facts
        ranked = facts.verdict.scores.tests  # those that the variance follows most come first
        variables = [facts.variables[name] for name in ranked if name in facts.variables]
        return check(self.record, facts.rows, variables, alpha)

    def __getstate__(self) -> dict[str, object]:
        """Leave out LOO, whose labels may remember rows that are not in use."""
        return {"fit": self.fit, "record": self.record}
