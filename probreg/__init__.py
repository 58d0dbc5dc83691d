"""Linear regression from a formula: least squares, its diagnosis and repair, a posterior, a report.

Examples
--------
>>> import probreg
>>> probreg.fit("foodexp ~ income", "examples/data/engel.csv").diagnose().variance_drivers
['income']
"""

from importlib import import_module
from typing import TYPE_CHECKING

from probreg._version import __version__
from probreg.api import compare, elastic_net, fit, fit_each, gradient_descent, lasso, load, ridge
from probreg.errors import ProbregError, ProbregWarning
from probreg.results.fit.diagnostics import Diagnostics
from probreg.results.fit.fit import Fit
from probreg.results.multi import MultiFit

if TYPE_CHECKING:
    from probreg import priors
    from probreg.data.files import read
    from probreg.results.comparison import Comparison
    from probreg.results.descent import DescentFit
    from probreg.results.fits import Fits
    from probreg.results.penalised import PenalisedFit
    from probreg.results.posterior import Posterior

__all__ = [
    "Comparison",
    "DescentFit",
    "Diagnostics",
    "Fit",
    "Fits",
    "MultiFit",
    "PenalisedFit",
    "Posterior",
    "ProbregError",
    "ProbregWarning",
    "__version__",
    "compare",
    "elastic_net",
    "fit",
    "fit_each",
    "gradient_descent",
    "lasso",
    "load",
    "priors",
    "read",
    "ridge",
]

_IMPORTED_ON_USE = {
    "Comparison": "results.comparison",
    "DescentFit": "results.descent",
    "Fits": "results.fits",
    "PenalisedFit": "results.penalised",
    "Posterior": "results.posterior",
    "read": "data.files",
}


def __getattr__(name: str) -> object:
    if name in ("priors", "sklearn"):
        return import_module(f"probreg.{name}")
    if name in _IMPORTED_ON_USE:
        return getattr(import_module(f"probreg.{_IMPORTED_ON_USE[name]}"), name)
    raise AttributeError(f"module 'probreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
