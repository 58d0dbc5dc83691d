"""From an origin to a fit, or to one for each response."""

from dataclasses import replace

from probreg.design.preparing.prepare import prepare
from probreg.design.rows import Rows
from probreg.errors import ProbregError
from probreg.estimators.choice import estimates_of
from probreg.results.fit.fit import Fit
from probreg.results.multi import MultiFit
from probreg.results.state.fit import FitState, warn_of_fits
from probreg.results.state.origin import Origin
from probreg.spelling import option
from probreg.terminal import watched


@watched("Fitting")
def fit_of(origin: Origin) -> Fit | MultiFit:
    rows = prepare(origin.spec, origin.source)
    origin = origin.detached()
    if len(rows.recipe.responses) > 1:
        return _fit_several(origin, rows)
    state = FitState.fitted(origin, rows)
    warn_of_fits([state])
    return Fit(state)


def _fit_several(origin: Origin, rows: Rows) -> MultiFit:
    spec = origin.spec.without_data()
    if spec.variance:
        raise ProbregError(
            f"{option('variance')} models one response. Fit each response by itself."
        )
    estimates, products = estimates_of(rows, spec.solver)
    states = [
        FitState.of(
            replace(spec, formula=own.recipe.formula),
            own,
            Rows(rows.masked, own.recipe),
            origin.changed({"formula": own.recipe.formula}),
        )
        for own in estimates
    ]
    warn_of_fits(states)
    return MultiFit(spec.formula, states, products)
