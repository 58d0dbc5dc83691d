"""What several members of a fit need from its rows, each found once."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from probreg.design.rows import Rows
from probreg.diagnostics.suspects import Suspect, suspects_of
from probreg.diagnostics.verdict import Verdict, judge
from probreg.errors import ProbregError
from probreg.inference.covariance import Covariance, classical, covariance_of
from probreg.inference.estimate import Estimate, unweighted_fit
from probreg.inference.prediction import Ranges
from probreg.inference.storage import Context, Record, estimate_from, estimate_record, plain
from probreg.inference.variables import Variable, describe, ranges


def needed(rows: Rows | None) -> Rows:
    if rows is None:
        raise ProbregError(
            "This needs the rows of the data, and a saved model holds none. Tables, tests and "
            "predictions work without them; for the rest, fit the model again."
        )
    return rows


@dataclass(frozen=True, eq=False)
class Evidence:
    """An estimate with its rows, or with what was `saved` of their findings."""

    estimate: Estimate
    held: Rows | None
    saved: dict[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> Rows:
        return needed(self.held)

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The files that the rows came from."""
        return self.held.table.source.paths if self.held else ()

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return describe(self.rows)

    def on(self, rows: Rows | None) -> "Evidence":
        """Keep what has been found, for the same rows under other clusters."""
        evidence = Evidence(self.estimate, rows)
        vars(evidence).update(vars(self), held=rows)
        return evidence

    def ranges(self) -> Ranges:
        return self.saved["ranges"] if self.saved else ranges(self.variables)

    @cached_property
    def robust(self) -> Covariance:
        """HC2 with Bell-McCaffrey df, whatever the fit's own covariance."""
        if self.saved:
            return self.saved["robust"]
        rows = self.rows.under(clusters=()) if self.rows.recipe.clusters else self.rows
        return covariance_of(self.estimate, rows, "robust")

    def covariance(self, rows: Rows | None, kind: str, lags: int | None) -> Covariance:
        """Give a covariance of the estimate, under the clusters of `rows`."""
        if kind == "classical":
            return classical(self.estimate)
        if kind == "robust" and not (rows and rows.recipe.clusters):
            return self.robust
        return covariance_of(self.estimate, needed(rows), kind, lags)

    @cached_property
    def unweighted(self) -> tuple[float, float]:
        """R² and RMSE with every row counted alike."""
        return (
            tuple(self.saved["unweighted"])
            if self.saved
            else unweighted_fit(self.estimate, self.rows)
        )

    @cached_property
    def suspects(self) -> list[Suspect]:
        return suspects_of(self.estimate, self.rows, self.variables)

    @cached_property
    def verdict(self) -> Verdict:
        return judge(self.estimate, self.rows, self.suspects, self.robust, 0.05)

    @property
    def sentence(self) -> str:
        return self.saved["sentence"] if self.saved else self.verdict.sentence

    def record(self) -> Record:
        """Give what a saved model keeps in place of its rows."""
        findings = {
            "ranges": self.ranges(),
            "sentence": self.sentence,
            "unweighted": self.unweighted,
        }
        return estimate_record(self.estimate) | {
            "findings": findings | {"robust": plain(self.robust)}
        }

    @classmethod
    def from_record(cls, record: Record, context: Context) -> "Evidence":
        robust = Covariance(**record["findings"]["robust"])
        return cls(estimate_from(record, context), None, record["findings"] | {"robust": robust})

    def __getstate__(self) -> dict[str, Any]:
        return {"estimate": self.estimate, "held": self.held, "saved": self.saved}
