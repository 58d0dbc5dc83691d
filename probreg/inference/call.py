"""The call that made a result, kept so that advice and reports can quote it."""

import json
import os
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Call:
    """A function of this package with its arguments, as source text."""

    function: str
    formula: str
    data: str = "df"
    options: dict[str, str] = field(default_factory=dict)
    path: str = ""  # within `data`, if it names a file
    failed_variance: str | None = None  # the form that "auto" chose, if it failed on all the rows

    @classmethod
    def of(cls, function: str, formula: str, data: Any, **options: Any) -> Self:
        call = cls(function, formula).changed(**options)
        if isinstance(data, str | os.PathLike):
            return replace(call, data=literal(os.fspath(data)), path=os.fspath(data))
        return call

    def changed(self, **options: Any) -> Self:
        """Set options, and drop those set to None. Arrays and functions go by the option's name."""
        texts = self.options | {
            name: None if v is None else literal(v, name) for name, v in options.items()
        }
        return replace(self, options={name: text for name, text in texts.items() if text})

    def of_formula(self, formula: str) -> Self:
        return replace(self, formula=formula)

    def shareable(self) -> Self:
        """Leave out the folder that the data was in."""
        return replace(self, data=literal(PurePath(self.path).name), path="") if self.path else self

    def __str__(self) -> str:
        options = "".join(f", {name}={text}" for name, text in self.options.items())
        return f"probreg.{self.function}({literal(self.formula)}, {self.data}{options})"


def literal(value: Any, otherwise: str = "") -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if (
        isinstance(value, list | tuple)
        and len(value) <= 2
        and all(isinstance(v, str) for v in value)
    ):
        return f"[{', '.join(map(literal, value))}]"
    return str(value) if isinstance(value, int | float) else otherwise
