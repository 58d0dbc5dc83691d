"""The functions that users call: from arguments to a `Spec`, an estimator and a result.

Here and in `Fit`, what a plain fit does not need is imported on first use, to start faster.
"""

from probreg.api.each import fit_each
from probreg.api.fitting import fit
from probreg.api.predictive import elastic_net, gradient_descent, lasso, ridge
from probreg.api.results import compare, load

__all__ = [
    "compare",
    "elastic_net",
    "fit",
    "fit_each",
    "gradient_descent",
    "lasso",
    "load",
    "ridge",
]
