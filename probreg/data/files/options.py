"""The choices that settle what a file leaves ambiguous."""

import io
from dataclasses import dataclass

from probreg.errors import ProbregError, check_choice


@dataclass(frozen=True)
class Options:
    """The arguments of `read`, checked."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    dayfirst: bool | None = None
    header: int | None = None
    start: int | None = None
    names: tuple[str, ...] | None = None
    na: tuple[str, ...] | None = None
    skip_footer: int = 0
    keep_totals: bool = False
    pad: bool = False

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        check_choice("thousands", self.thousands, (None, ",", ".", " ", "'"))
        check_choice("dayfirst", self.dayfirst, (None, True, False))
        check_choice("keep_totals", self.keep_totals, (True, False))
        check_choice("pad", self.pad, (True, False))
        sep = self.sep
        if sep is not None and not (
            isinstance(sep, str) and len(sep) == 1 and sep.isascii() and sep not in '"\r\n\0'
        ):
            raise ProbregError(f"sep={sep!r} must be one ASCII character, as in {hint(sep=';')}.")
        if self.decimal and self.decimal == self.thousands:
            raise ProbregError(f"decimal and thousands cannot both be {self.decimal!r}.")
        if not isinstance(self.sheet, str | None):
            raise ProbregError(f"sheet={self.sheet!r} must be a name, as in {hint(sheet='Data')}.")
        for name, line in ("header", self.header), ("start", self.start):
            if line is not None and (type(line) is not int or line < 1):
                raise ProbregError(f"{name}={line!r} must be a line number, counted from 1.")
        if self.names and not any(self.names):
            raise ProbregError("names= must name at least one column.")
        if self.header and self.start and self.start <= self.header:
            raise ProbregError(f"start={self.start} must come after header={self.header}.")
        if type(self.skip_footer) is not int or self.skip_footer < 0:
            raise ProbregError(f"skip_footer={self.skip_footer!r} must be a count of rows.")
        try:
            io.TextIOWrapper(io.BytesIO(), "utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError):
            raise ProbregError(
                f"encoding={self.encoding!r} is not known. Use one such as 'cp1252' or 'utf-16'."
            ) from None

    @property
    def decimals(self) -> list[str]:
        """The decimal marks that the options leave possible."""
        return [self.decimal] if self.decimal else [m for m in ".," if m != self.thousands]


def hint(**option: object) -> str:
    """Spell one option both for Python and for the command line."""
    ((name, value),) = option.items()
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{flag})"
    if isinstance(value, str):
        word = value if value.replace(",", "x").replace(".", "x").isalnum() else f'"{value}"'
        return f'{name}="{value}" (--{flag} {word})'
    return f"{name}={value} (--{flag} {value})"
