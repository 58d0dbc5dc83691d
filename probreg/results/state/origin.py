"""What a fit was made from, kept so that it can be made again with changes."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from probreg.data.source import Source
from probreg.errors import ProbregError, nearest
from probreg.spec import Spec

ARGUMENTS = tuple(field.name for field in fields(Spec) if field.name not in ("path", "group"))
HOLDING_VALUES = ("weights", "cluster", "strata", "time", "panel", "context")


@dataclass(frozen=True, eq=False)
class Origin:
    """The whole table, and the arguments with their arrays and functions."""

    source: Source
    spec: Spec

    def changed(self, changes: Mapping[str, Any]) -> Self:
        for name in changes:
            if name == "data":
                raise ProbregError("refit keeps the data. For other data, call probreg.fit.")
            if name not in ARGUMENTS:
                raise ProbregError(
                    f"{name}= is not an argument of probreg.fit. {nearest(name, ARGUMENTS)}"
                )
        return replace(self, spec=replace(self.spec, **changes))

    def detached(self) -> Self:
        """Copy the arguments' values, so that the user's later changes do not reach a refit."""
        given = {name: getattr(self.spec, name) for name in HOLDING_VALUES}
        copies = {
            name: copy(given[name]) for name in given if not isinstance(given[name], str | None)
        }
        return self.changed(copies) if copies else self

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """Leave a pickle with neither the unused columns nor the user's arrays."""
        return type(None), ()


def with_origin(origin: Origin | None) -> Origin:
    if origin is None:
        raise ProbregError(
            "refit needs the data, which a saved or pickled fit does not keep. Call probreg.fit "
            "with the data and the changed arguments."
        )
    return origin
