"""Linear regression from a formula: least squares, its diagnosis and repair, a posterior, a report.

Examples
--------
>>> import probreg
>>> probreg.fit("foodexp ~ income", "examples/data/engel.csv").diagnose().variance_drivers
['income']
"""

from importlib import import_module
from typing import Any

from probreg import priors
from probreg._version import __version__
from probreg.bayes.posterior import Posterior
from probreg.data.files import read
from probreg.diagnostics.diagnosis import Diagnostics
from probreg.errors import ProbregError, ProbregWarning
from probreg.models.comparison import Comparison, compare
from probreg.models.descent import DescentFit, gradient_descent
from probreg.models.fit import Fit
from probreg.models.fitting import fit
from probreg.models.loading import load
from probreg.models.multi import MultiFit
from probreg.models.penalised import PenalisedFit, elastic_net, lasso, ridge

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


def __getattr__(name: str) -> Any:
    if name == "sklearn":  # on use, since it imports scikit-learn
        return import_module("probreg.sklearn")
    raise AttributeError(f"module 'probreg' has no attribute {name!r}")
