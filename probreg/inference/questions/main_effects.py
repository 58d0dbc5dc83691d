"""Variables whose main effect is not in the formula, because groups or factors stand in for it.

In `y ~ treated:after | id + year`, the units' effects hold whatever else `treated` does. So it has
no effect that the data can estimate, just as if the formula had its main effect, and that were
aliased.
"""

import numpy as np

from probreg.design.coding.design import Design
from probreg.design.coding.factors import Factor
from probreg.design.rows import Rows
from probreg.design.variables import Variable
from probreg.errors import ProbregError
from probreg.estimators.choice import estimate_of
from probreg.formula.expressions import Expression
from probreg.formula.parsing import Term
from probreg.inference.aliasing import estimable_part

ABSORBED_MAIN_EFFECT = "the model's groups or factors absorb the main effect of its variable"


def absorbed_variables(rows: Rows, variables: dict[str, Variable]) -> set[str]:
    recipe = rows.recipe
    key = ("absorbed variables", recipe.design, recipe.groupings)
    return rows.masked.remembered(key, lambda: _absorbed_variables(rows, variables))


def _absorbed_variables(rows: Rows, variables: dict[str, Variable]) -> set[str]:
    """Fit the missing main effects beside the groups and factors, and see which add too little."""
    recipe = rows.recipe
    design = recipe.design
    missing = {
        name: variables[name].factor or Factor(Expression.of_column(name), None)
        for name in design.uses
        if _lacks_main_effect(design, variables[name])
    }
    labelled = {name for name in missing if variables[name].factor}
    factor_terms = [
        term
        for term in design.terms
        if term
        and all(design.factors[name].levels for name in term)
        and labelled.isdisjoint(_columns(design, term))
    ]
    if not (missing and (factor_terms or recipe.absorbed)):
        return set()

    terms = {name: (factor.expression.name,) for name, factor in missing.items()}
    factors = design.factors | {factor.expression.name: factor for factor in missing.values()}
    auxiliary = Design.of(((), *factor_terms, *terms.values()), factors)
    shift = auxiliary.first_means(rows.masked.head(), recipe.scope)
    try:
        if recipe.absorbed:
            auxiliary, shift = auxiliary.without_intercept(), shift[1:]
        estimate = estimate_of(
            rows.under(
                design=auxiliary,
                shift=np.append(shift, recipe.shift[-1]),
                log_variance=None,
                groupings=recipe.absorbed,
            )
        )
    except ProbregError:  # the groups leave nothing of any column, or the rows are too few for all
        return set(missing)
    columns = {name: auxiliary.term_columns.get(term, []) for name, term in terms.items()}
    return {
        name
        for name in missing
        if estimable_part(estimate, columns[name]).shape[0] < len(columns[name])
    }


def _lacks_main_effect(design: Design, variable: Variable) -> bool:
    """Tell whether it enters only together with other variables. A number's steps do not count."""
    uses = {
        factor.expression.name
        for factor in design.uses[variable.name]
        if variable.factor or factor.levels is None
    }
    terms = [term for term in design.terms if uses.intersection(term)]
    return bool(terms) and all(len(_columns(design, term)) > 1 for term in terms)


def _columns(design: Design, term: Term) -> set[str]:
    return {column for name in term for column in design.factors[name].expression.columns}
