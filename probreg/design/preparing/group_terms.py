"""From a formula's group terms to groupings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probreg.data.source import Chunk
from probreg.design.coding.design import Design, term_name
from probreg.design.coding.factors import Factor
from probreg.design.coding.grouping import Grouping, Levels
from probreg.design.preparing.binding import Binder
from probreg.errors import ProbregError, counted, listing
from probreg.formula.expressions import Expression, Scope
from probreg.formula.parsing import Formula, GroupTerm

MOST_RANDOM_TERMS = 20  # of one grouping, whose covariance then has 210 parameters


@dataclass(frozen=True)
class BoundGroups:
    """The group terms of a formula, bound to the data's columns."""

    terms: dict[str, list[GroupTerm]]  # by the name of their grouping
    parts: dict[str, tuple[Expression, ...]]  # the columns of each grouping: two for firm:year
    slopes: dict[str, Expression]  # the factors left of the bars

    @classmethod
    def of(cls, formula: Formula, binder: Binder) -> "BoundGroups":
        names: dict[frozenset[str], str] = {}  # so that a:b and b:a are one grouping
        terms: dict[str, list[GroupTerm]] = {}
        parts: dict[str, tuple[Expression, ...]] = {}
        slopes: dict[str, Expression] = {}
        for term in formula.groups:
            expressions = tuple(binder.factors(term.source, term.by).values())
            columns = tuple(map(_column, expressions))
            binder.labels.update(columns)
            name = names.setdefault(frozenset(columns), term_name(columns))
            terms.setdefault(name, []).append(term)
            parts.setdefault(name, expressions)
            if term.effects:
                slopes |= binder.predictors(term.effects)
        return cls(terms, parts, slopes)

    @property
    def columns(self) -> list[str]:
        return [part.columns[0] for parts in self.parts.values() for part in parts]

    def groupings(
        self, learned: Sequence[Levels], factors: dict[str, Factor], head: Chunk, scope: Scope
    ) -> tuple[Grouping, ...]:
        return tuple(
            _grouping(levels, self.terms[levels.name], factors, head, scope) for levels in learned
        )


def _column(expression: Expression) -> str:
    if not expression.bare:
        raise expression.span.error(
            "A grouping is a column, or several joined by a colon, as in firm:year. Add this to "
            "the data as a column."
        )
    return expression.bare


def _designs(bar: GroupTerm, factors: dict[str, Factor]) -> list[Design]:
    """Give one design for (a + b | g), and one a term for (a + b || g), with the same columns."""
    if bar.effects is None:
        return []
    design = Design.of(bar.effects.terms, factors)
    if bar.is_correlated:
        return [design]
    return [design.only(term) for term in design.terms if design.term_columns.get(term)]


def _widths(design: Design) -> list[int]:
    """Give the sizes of a design's sets of correlated columns."""
    # Under ||, a term's columns stay correlated only beside an intercept, whose effect they share.
    is_split = design.whole is not None and () not in design.whole.terms
    return [1] * design.width if is_split else [design.width]


def _grouping(
    levels: Levels, terms: list[GroupTerm], factors: dict[str, Factor], head: Chunk, scope: Scope
) -> Grouping:
    designs = tuple(design for term in terms for design in _designs(term, factors))
    shifts = [design.first_means(head, scope) for design in designs] or [np.zeros(1)]
    widths = tuple(width for design in designs for width in _widths(design))
    grouping = Grouping(levels, designs, np.concatenate(shifts), widths)
    names = grouping.terms
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ProbregError(
            f"{listing(repeated)} varies by {levels.name!r} twice. Write (1 + x | g), or for terms "
            "that are not correlated, (1 | g) + (0 + x | g)."
        )
    if len(names) > MOST_RANDOM_TERMS:
        raise ProbregError(
            f"{counted(len(names), 'term')} vary by {levels.name!r}, and the limit is "
            f"{MOST_RANDOM_TERMS}. For a factor f, write (1 | g) + (1 | g:f)."
        )
    return grouping
