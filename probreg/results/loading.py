"""From a saved file to the result that it holds."""

from probreg.data.writing import PathLike
from probreg.errors import ProbregError
from probreg.results.descent import DescentFit
from probreg.results.fit.fit import Fit
from probreg.results.multi import MultiFit
from probreg.results.penalised import PenalisedFit
from probreg.results.posterior import Posterior
from probreg.results.saved import container, schema
from probreg.results.saved.posterior import read_posterior
from probreg.spec import Context

Result = Fit | MultiFit | Posterior | PenalisedFit | DescentFit


def load_result(path: PathLike, context: Context | None) -> Result:
    try:
        kind, saved = container.read(path)
        match kind:
            case "fit":
                return Fit(schema.read_fit(saved, context))
            case "multi":
                return MultiFit(*schema.read_multi(saved, context))
            case "posterior":
                return Posterior(read_posterior(saved, context))
            case "penalised":
                estimate, spec, penalty = schema.read_penalised(saved, context)
                return PenalisedFit(estimate, (), schema.read_smearing(saved), spec, penalty)
            case "descent":
                return DescentFit(
                    schema.read_descent(saved, context), (), schema.read_smearing(saved)
                )
        raise LookupError(kind)
    except ProbregError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise container.damaged(path, f"it does not describe a model ({error})") from None
