"""The choices that settle what a file leaves ambiguous."""

import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from probreg.errors import ProbregError, check_choice
from probreg.spelling import as_given, hint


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
        self.names, self.na = _strings("names", self.names), _strings("na", self.na)
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("thousands", self.thousands, (None, ",", ".", " ", "'"))
        if self.decimal and self.decimal == self.thousands:
            raise ProbregError(f"decimal and thousands cannot both be {self.decimal!r}.")
        self.decimal = self.decimal or {".": ",", ",": "."}.get(self.thousands or "")
        for name in "dayfirst", "keep_totals", "skip_totals", "pad":
            check_choice(name, getattr(self, name), (None, True, False))
        for name, least in ("header", 1), ("start", (self.header or 0) + 1), ("skip_footer", 0):
            value = getattr(self, name)
            is_line = value is None or (type(value) is int and value >= least)
            self._require(name, is_line, f"must be a whole number of at least {least}")
        is_mark = self.sep is None or re.fullmatch(r"[\x01-\t -!#-~]", str(self.sep))
        self._require("sep", is_mark, "must be one ASCII character, such as ';'")
        is_name = isinstance(self.sheet, str | None)
        self._require("sheet", is_name, f"must be a name, as in {hint(sheet='Data')}")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except (LookupError, TypeError, ValueError):
            self._require("encoding", False, "is not known. Try 'cp1252'")

    def _require(self, name: str, is_met: object, rule: str) -> None:
        if not is_met:
            raise ProbregError(f"{as_given(name, getattr(self, name))} {rule}.") from None


def _strings(name: str, value: object) -> list[str] | None:
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if value is not None and not all(isinstance(item, str | int | float) for item in items):
        raise ProbregError(f"{name}={value!r} must be a list of strings.")
    return None if value is None else [str(item).strip() for item in items]
