"""`probreg.load`."""

from collections.abc import Mapping
from typing import Any

from probreg.bayes.posterior import Posterior
from probreg.data.writing import PathLike
from probreg.errors import ProbregError
from probreg.inference import storage
from probreg.models.descent import DescentFit
from probreg.models.fit import Fit
from probreg.models.multi import MultiFit
from probreg.models.penalised import PenalisedFit

_KINDS: dict[str, Any] = {
    "fit": Fit,
    "multi": MultiFit,
    "posterior": Posterior,
    "penalised": PenalisedFit,
    "descent": DescentFit,
}


def load(path: PathLike, context: Mapping[str, Any] | None = None) -> Any:
    """Open a saved result. No code in the file is run.

    Parameters
    ----------
    path : path
        A file written by a result's `save`.
    context : dict, optional
        Your own functions that the formula calls. Constants are in the file.

    Examples
    --------
    >>> import probreg
    >>> fit.save(folder / "engel.json")
    >>> probreg.load(folder / "engel.json").predict({"income": [1000]}).round(1).tolist()
    [632.7]
    """
    try:
        kind, record = storage.read(path)
        return _KINDS[kind]._from_record(record, context)
    except ProbregError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise storage.damaged(path, f"it does not describe a model ({error})") from None
