"""Linear regression from a formula: least squares, its diagnosis and repair, a posterior, a report.

Examples
--------
>>> import probreg
>>> probreg.fit("foodexp ~ income", "examples/data/engel.csv").diagnose().variance_drivers
['income']
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from probreg._version import __version__
from probreg.data.files import read
from probreg.diagnostics.diagnosis import Diagnostics
from probreg.errors import ProbregError, ProbregWarning
from probreg.models.fit import Fit
from probreg.models.fitting import fit
from probreg.models.multi import MultiFit

if TYPE_CHECKING:
    from probreg import priors
    from probreg.bayes.posterior import Posterior
    from probreg.models.comparison import Comparison, compare
    from probreg.models.descent import DescentFit, gradient_descent
    from probreg.models.loading import load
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

_ON_USE = {  # all that a plain fit does not need
    "bayes.posterior": ("Posterior",),
    "models.comparison": ("Comparison", "compare"),
    "models.descent": ("DescentFit", "gradient_descent"),
    "models.loading": ("load",),
    "models.penalised": ("PenalisedFit", "elastic_net", "lasso", "ridge"),
}


def __getattr__(name: str) -> Any:
    if name in ("priors", "sklearn"):
        return import_module(f"probreg.{name}")
    for module, names in _ON_USE.items():
        if name in names:
            return getattr(import_module(f"probreg.{module}"), name)
    raise AttributeError(f"module 'probreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
