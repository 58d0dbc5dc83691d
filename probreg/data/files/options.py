"""The choices that settle what a file leaves ambiguous."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from probreg.errors import ProbregError, check_choice
from probreg.spelling import as_given, flags, option, per_reader


@dataclass
class ReadOptions:
    """The arguments of `read`, checked."""

    sep: str | None
    decimal: str | None
    thousands: str | None
    encoding: str | None
    sheet: str | None
    dayfirst: bool | None
    header: int | None
    start: int | None
    names: Sequence[str] | None
    na: Sequence[str] | None
    skip_footer: int
    keep_totals: bool
    skip_totals: bool
    pad: bool

    def __post_init__(self) -> None:
        self.sep = "\t" if self.sep == "\\t" else self.sep  # as a shell passes it
        self.names = _strings("names", self.names)
        self.na = _strings("na", self.na)
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("thousands", self.thousands, (None, ",", ".", " ", "'"))
        if self.decimal and self.decimal == self.thousands:
            raise ProbregError(f"decimal and thousands cannot both be {self.decimal!r}.")
        self.decimal = self.decimal or {".": ",", ",": "."}.get(self.thousands or "")
        for name in "dayfirst", "keep_totals", "skip_totals", "pad":
            check_choice(name, getattr(self, name), (None, True, False))
        for name, least in ("header", 1), ("start", (self.header or 0) + 1), ("skip_footer", 0):
            value = getattr(self, name)
            if value is not None and (type(value) is not int or value < least):
                raise ProbregError(
                    f"{as_given(name, value)} must be a whole number of at least {least}."
                )
        if self.sep is not None and not re.fullmatch(r"[\x01-\t -!#-~]", str(self.sep)):
            raise ProbregError(
                f"{as_given('sep', self.sep)} must be one ASCII character, such as ';'."
            )
        if not isinstance(self.sheet, str | None):
            raise ProbregError(
                f"{as_given('sheet', self.sheet)} must be a name, as in {hint(sheet='Data')}."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, TypeError, ValueError):
            raise ProbregError(
                f"{as_given('encoding', self.encoding)} is not known. Try 'cp1252'."
            ) from None


def hint(**options: bool | int | str | list[str]) -> str:
    """Spell options both for Python and for the command line."""
    given = {
        name: value[0] if isinstance(value, list) and len(value) == 1 else value
        for name, value in options.items()
    }
    arguments = ", ".join(option(name, value) for name, value in given.items())
    words = " ".join(flags(name, value) for name, value in given.items())
    return per_reader(f"{arguments} ({words})", words)


def _strings(name: str, value: object) -> list[str] | None:
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if value is not None and not all(isinstance(item, str | int | float) for item in items):
        raise ProbregError(f"{name}={value!r} must be a list of strings.")
    return None if value is None else [str(item).strip() for item in items]
