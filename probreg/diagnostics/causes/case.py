"""A fit under examination: the trial as mended so far, and the arguments that would give it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from probreg.diagnostics.causes.allowance import Allowance
from probreg.diagnostics.causes.records import Alphas, Cause, Fix
from probreg.diagnostics.causes.trial import Trial
from probreg.inference.covariances.covariance import Covariance
from probreg.spec import Spec


@dataclass(frozen=True, eq=False)
class Case:
    """`changes` are those to the formula and the rows, which later fixes build on."""

    trial: Trial
    spec: Spec
    covariance: Covariance
    alphas: Alphas
    has_robust_errors: bool
    changes: Fix

    @property
    def formula(self) -> str:
        return self.changes.get("formula", self.spec.formula)

    @cached_property
    def allowance(self) -> Allowance:
        return Allowance.of(self.trial, self.covariance)

    def penalised_llf(self, trial: Trial) -> float:
        """Give a trial's penalised log-likelihood, with AR(1) errors if they raise it."""
        return trial.penalised_llf + max(self.allowance.serial_gain(trial) - trial.penalty, 0)

    def mended(self, trial: Trial, **changes: object) -> Self:
        return replace(self, trial=trial, changes=self.changes | changes)

    def keeping(self, trial: Trial, condition: str) -> Self:
        """Keep only the rows that meet one more condition."""
        earlier = self.changes.get("subset", self.spec.subset)
        return self.mended(trial, subset=f"({earlier}) and {condition}" if earlier else condition)

    def fix(self, **changes: object) -> Fix:
        """Give a fix, without the arguments that it would leave as they are."""
        differing = {name: new for name, new in changes.items() if new != getattr(self.spec, name)}
        return self.changes | differing

    def clustering(self, cluster: str | list[str]) -> Fix:
        kind = self.spec.cov_type if self.spec.cov_type in ("cluster", "robust") else None
        return self.fix(cluster=cluster, cov_type=kind, lags=None)


class Rival(NamedTuple):
    """An explanation that has passed its own test."""

    cause: Cause
    mended: Case
    gain: float  # in log-likelihood, less BIC's penalty for its parameters


def number(value: float) -> str:
    """Write a value so that a condition matches it exactly."""
    return (
        str(int(value)) if float(value).is_integer() and abs(value) < 1e15 else repr(float(value))
    )
