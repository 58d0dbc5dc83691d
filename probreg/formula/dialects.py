"""What R and fixest write in other ways. It is refused, with the whole formula in our spelling."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from probreg.formula.bars import split
from probreg.formula.editing import with_response, with_term
from probreg.formula.words import Span, mask

MOST_LAGS = 100  # that are written out
MOST_RESPELT = 30  # calls
_SIGNS = re.compile(r"\b(?:[lLfdi]|lead|offset|relevel|factor)\s*\(|\b(?:lag|diff)\s*\(|\[")
_CALL = re.compile(r"(?<!x)(x+)\s*([(\[])")
_RANGE = re.compile(r"\(?\s*(-?\d{1,6})\s*\)?\s*:\s*\(?\s*(-?\d{1,6})\s*\)?")
_LIST = re.compile(r"c\((.+)\)|\[(.+)\]")
_LAGS = {
    "lag": "lag",
    "l": "lag",
    "L": "lag",
    "f": "lag",
    "lead": "lag",
    "diff": "diff",
    "d": "diff",
}


class _WrittenCall(NamedTuple):
    """A name with brackets after it."""

    span: Span
    name: str
    is_square: bool
    args: list[str]
    options: dict[str, str]
    factor: Span  # the outermost call that holds it

    def replaced(self, new: str) -> str:
        return _replaced(self.span, new)


class _Respelt(NamedTuple):
    span: Span
    reason: str
    formula: str


def check_dialect(span: Span, functions: Collection[str]) -> None:
    """Refuse an expression that is in another dialect. The user's `functions` are in none."""
    if not _SIGNS.search(span.text):
        return
    if (first := next(_respellings(span, functions), None)) is None:
        return
    text = first.formula
    for _ in range(MOST_RESPELT):
        if (further := next(_respellings(Span.whole(text), functions), None)) is None:
            break
        text = further.formula
    raise first.span.error(f"{first.reason} Write {text!r}.")


def _respellings(span: Span, functions: Collection[str]) -> Iterator[_Respelt]:
    for call in _calls(span):
        rule = _slopes if call.is_square else _RULES.get(call.name)
        if rule and call.args and call.name not in functions and (respelt := rule(call)):
            yield respelt


def _calls(whole: Span) -> Iterator[_WrittenCall]:
    masked = mask(whole)
    factor = whole.within(0, 0)
    for opening in _CALL.finditer(masked):
        depth = 0
        cuts = [opening.end() - 1]
        for place in range(cuts[0], len(masked)):
            depth += (masked[place] in "([") - (masked[place] in ")]")
            if depth == 0 or (depth == 1 and masked[place] == ","):
                cuts.append(place)
            if depth == 0:
                break
        span = whole.within(opening.start(), cuts[-1] + 1)
        factor = factor if span.start < factor.stop else span
        args = []
        options = {}
        for start, stop in pairwise(cuts):
            argument = whole.within(start + 1, stop).text.strip()
            if named := re.fullmatch(r"(\w+)\s*=(?!=)\s*(.+)", argument):
                options[named[1]] = named[2]
            elif argument:
                args.append(argument)
        name = whole.within(*opening.span(1)).text
        yield _WrittenCall(span, name, opening[2] == "[", args, options, factor)


def _replaced(span: Span, new: str) -> str:
    return span.formula[: span.start] + new + span.formula[span.stop :]


def _summed(span: Span, terms: list[str]) -> str:
    """Put terms in the place of one, in brackets if an operator binds to it."""
    before = span.formula[: span.start].rstrip()[-1:]
    after = span.formula[span.stop :].lstrip()[:1]
    stands_alone = len(terms) == 1 or (before in "~+(" and after in "~+-|)")
    return _replaced(span, " + ".join(terms) if stands_alone else f"({' + '.join(terms)})")


def _items(text: str) -> list[str]:
    """List the values of 1:3, c(1, 2, 3) or [1, 2, 3]."""
    if ends := _RANGE.fullmatch(text):
        low, high = sorted(map(int, ends.groups()))
        return list(map(str, range(low, high + 1))) if high - low < MOST_LAGS else [text]
    if listed := _LIST.fullmatch(text):
        return [
            item for part in (listed[1] or listed[2]).split(",") for item in _items(part.strip())
        ]
    return [text]


def _lags(call: _WrittenCall) -> _Respelt | None:
    operand, *given = call.args
    given += call.options.values()
    function = _LAGS[call.name]
    counts = _items(given[0]) if given else ["1"]
    is_our_spelling = call.name == function and counts == (given[:1] or counts)
    if is_our_spelling or not all(re.fullmatch(r"-?\d+", k) for k in counts):
        return None
    sign = -1 if call.name in ("f", "lead") else 1
    before = call.span.formula[call.factor.start : call.span.start]
    after = call.span.formula[call.span.stop : call.factor.stop]
    terms = [f"{before}{function}({operand}, {sign * int(k)}){after}" for k in counts]
    reason = f"{function}() takes one number of steps."
    if call.name != function:
        reason = (
            f"{call.name}() is not among the row-wise functions, unless you pass it in context=. "
            "Lags and leads are by lag(), and changes by diff()."
        )
    return _Respelt(call.span, reason, _summed(call.factor, terms))


def _indicators(call: _WrittenCall) -> _Respelt:
    column, *others = call.args
    by = call.options.get("var")
    references = call.options.get("ref")
    for other in others:  # a constant in the second place is the reference
        if by or re.match(r"""[-\d'"]|c\(""", other):
            references = other
        else:
            by = other
    factor = _categorical(column, references)
    terms = [factor]
    if by:
        by = f"C({by[2:]})" if by.startswith("i.") else by
        # Only beside the variable's own term does an interaction leave its reference out.
        terms = [by, f"{factor}:{by}"] if references else [f"{factor}:{by}"]
    reason = "Factors are marked by C(), and crossed by a colon; there is no i()."
    if unknown := sorted(call.options.keys() - {"var", "ref"}):
        reason += f" For {', '.join(unknown)}, recode the column."
    return _Respelt(call.span, reason, _summed(call.span, terms))


def _categorical(column: str, references: str | None) -> str:
    if references is None:
        return f"C({column})"
    first, *others = items = _items(references)
    if others:
        column = f"where({column} in [{', '.join(items)}], {first}, {column})"
    return f"C({column}, Treatment({first}))"


def _factor(call: _WrittenCall) -> _Respelt | None:
    if call.name != "relevel" and (call.args[1:] or call.options):
        return None
    column = re.sub(r"^(?:as\.)?factor\((.+)\)$", r"\1", call.args[0])
    reference = next(iter([*call.args[1:], *call.options.values()]), None)
    reason = f"There is no {call.name}(): factors are marked by C()."
    return _Respelt(call.span, reason, call.replaced(_categorical(column, reference)))


def _offset(call: _WrittenCall) -> _Respelt | None:
    text = call.span.formula
    tilde = mask(Span.whole(text)).find("~")
    before = text[: call.span.start].rstrip()
    after = text[call.span.stop :]
    if not (text[: max(tilde, 0)].strip() and before.endswith(("~", "+"))):
        return None
    if after.lstrip()[:1] not in "+-|":
        return None
    if before.endswith("+"):
        rest = before[:-1].rstrip() + after
    else:
        rest = before + (after.lstrip()[1:] if after.lstrip().startswith("+") else " 1" + after)
    offset = call.args[0]
    offset = offset if re.fullmatch(r"x+(\([^()]*\))?", mask(Span.whole(offset))) else f"({offset})"
    reason = "There is no offset(): take it from the response, and add it back to predictions."
    return _Respelt(call.span, reason, with_response(rest, f"I({text[:tilde].strip()} - {offset})"))


def _slopes(call: _WrittenCall) -> _Respelt | None:
    """Respell id[x], which has each level's intercept and slope, and id[[x]], the slope alone."""
    text = call.span.formula
    masked = mask(Span.whole(text))
    if "~" not in masked or call.span.start < split(text, masked).end:
        return None
    variables = [item for arg in call.args for item in _items(arg)]
    rest = call.replaced(call.name)
    if call.args[0].startswith("["):
        before = text[: call.span.start].rstrip()
        after = text[call.span.stop :].strip()
        rest = f"{before} {after[1:].strip()}" if after else before[:-1].rstrip()
    terms = " + ".join(f"C({call.name}):{variable}" for variable in variables)
    reason = "Only intercepts are absorbed. A slope for each level is a term, left of the bar."
    return _Respelt(call.span, reason, with_term(rest, terms))


_RULES: dict[str, Callable[[_WrittenCall], _Respelt | None]] = {
    **dict.fromkeys(_LAGS, _lags),
    **dict.fromkeys(("factor", "as.factor", "relevel"), _factor),
    "i": _indicators,
    "offset": _offset,
}
