"""What orders the rows: a time, and the units of a panel within which it runs."""

from dataclasses import dataclass

import numpy as np

from probreg.data.columns import LABELLED
from probreg.data.source import Chunk
from probreg.design.coding.factors import Factor
from probreg.design.mask import shown_name
from probreg.design.time.steps import Step
from probreg.errors import ProbregError, listing
from probreg.formula.expressions import Expression, Scope
from probreg.formula.lags import Lag
from probreg.numerics.arrays import Array


@dataclass(frozen=True)
class Timing:
    """The expressions given as `time=` and `panel=`."""

    time: Expression
    panel: Expression | None = None
    visits: Factor | None = None  # if the times are labels, which have no distances

    @property
    def name(self) -> str:
        return " within ".join(shown_name(expression.name) for expression in self.expressions)

    @property
    def expressions(self) -> tuple[Expression, ...]:
        return (self.time, self.panel) if self.panel else (self.time,)

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for expression in self.expressions for name in expression.columns)

    def times(self, chunk: Chunk, scope: Scope) -> Array:
        """Give each row's time as a number. Integers stay so, as floats would merge long ones."""
        column = self.time.evaluate(chunk, scope)
        if self.visits:
            return self.visits.encode(column)
        if column.kind in (*LABELLED, "bool"):
            examples = column.take(slice(100)).to_pandas().unique()[:3].tolist()
            raise ProbregError(
                f"The time {shown_name(self.time.name)!r} holds values such as "
                f"{listing(examples)}. It must be numbers or dates: convert it, as with "
                "pd.to_datetime."
            )
        return column.values.astype(np.int64) if column.kind == "int" else column.numbers()


@dataclass(frozen=True)
class Lagging:
    """How a model's lags are taken. The timing is the fit's, whatever later orders its rows."""

    timing: Timing
    step: Step
    lags: tuple[Lag, ...]  # inner ones first
