"""Linear regression from a formula."""

from probreg.errors import ProbregError, ProbregWarning

__all__ = ["ProbregError", "ProbregWarning"]
