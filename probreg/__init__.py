"""Linear regression from a formula: least squares, its diagnosis and repair, a posterior, a report.

Examples
--------
>>> import probreg
>>> probreg.fit("foodexp ~ income", "examples/data/engel.csv").diagnose().variance_drivers
['income']
"""

from importlib import import_module
from types import ModuleType

from probreg import priors
from probreg._version import __version__
from probreg.api import compare, elastic_net, fit, gradient_descent, lasso, load, ridge
from probreg.data.files import read
from probreg.errors import ProbregError, ProbregWarning
from probreg.results.comparison import Comparison
from probreg.results.descent import DescentFit
from probreg.results.diagnostics import Diagnostics
from probreg.results.fit import Fit
from probreg.results.multi import MultiFit
from probreg.results.penalised import PenalisedFit
from probreg.results.posterior import Posterior

__all__ = [
    "Comparison",
    "DescentFit",
    "Diagnostics",
    "Fit",
    "MultiFit",
    "PenalisedFit",
    "Posterior",
    "ProbregError",
    "ProbregWarning",
    "__version__",
    "compare",
    "elastic_net",
    "fit",
    "gradient_descent",
    "lasso",
    "load",
    "priors",
    "read",
    "ridge",
]


def __getattr__(name: str) -> ModuleType:
    if name == "sklearn":  # on first use, as scikit-learn is slow to import
        return import_module("probreg.sklearn")
    raise AttributeError(f"module 'probreg' has no attribute {name!r}")
