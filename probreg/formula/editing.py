"""A formula with one thing changed, and the rest as the user wrote it."""

from collections.abc import Sequence

from probreg.formula.bars import split
from probreg.formula.parsing import Formula, parse
from probreg.formula.words import Span, mask, quoted


def with_term(text: str, term: str) -> str:
    """Write a formula with one more term, before any absorbed groups."""
    end = split(text, mask(Span.whole(text))).end
    return f"{text[:end]} + {term}{text[end:]}"


def with_absorbed(text: str, name: str) -> str:
    """Absorb one more grouping, in place of any random effects."""
    bars = split(text, mask(Span.whole(text))).bars
    for bar in reversed(bars):
        if not bar.terms:
            return f"{text.rstrip()} + {quoted(name)}"
        before = text[: bar.terms.start - 1].rstrip()
        before = before[:-1].rstrip() if before.endswith("+") else f"{before} 1"
        text = before + text[bar.by.stop + 1 :]
    return f"{text.rstrip()} | {quoted(name)}"


def with_response(text: str, response: str) -> str:
    return f"{response} {text[mask(Span.whole(text)).index('~') :]}"


def written_out(formula: Formula) -> str:
    """Put the columns that `.` stands for in its place."""
    text = formula.text
    columns = " + ".join(map(quoted, formula.dot)) or "1"
    for span in reversed(formula.dots):
        before, after = text[: span.start], text[span.stop :]
        is_alone = before.rstrip().endswith("~") and not after.strip()
        text = before + (columns if is_alone else f"({columns})") + after
    return text


def with_factor(text: str, factor: str, new: str) -> str:
    """Swap a factor that is a term by itself, and in no other. `.` may stand for it."""
    formula = parse(text)
    if (span := formula.spans.get(factor)) and not formula.has_dot:
        swapped = f"{text[: span.start]}{new}{text[span.stop :]}"
        if (factor,) not in parse(swapped).terms:
            return swapped
    return with_term(without_factor(text, factor), new)


def without_factor(text: str, factor: str) -> str:
    """Take away a factor that is a term by itself."""
    formula = parse(text)
    span = formula.spans.get(factor)
    if span and not formula.has_dot and (before := text[: span.start].rstrip()).endswith("+"):
        shorter = before[:-1].rstrip() + text[span.stop :]
        if {*parse(shorter).terms, (factor,)} == set(formula.terms) != set(parse(shorter).terms):
            return shorter
    end = split(text, mask(Span.whole(text))).end
    return f"{text[:end]} - {span.text if span else quoted(factor)}{text[end:]}"


def with_random_slope(text: str, by: Sequence[str], term: str) -> str:
    """Let a term vary by a random grouping: in its own bracket, if it has one to itself."""
    levels = ":".join(map(quoted, by))
    for bar in split(text, mask(Span.whole(text))).bars:
        if bar.terms and "".join(bar.by.text.split()) == "".join(levels.split()):
            end = bar.terms.start + len(bar.terms.text.rstrip())
            return f"{text[:end]} + {term}{text[end:]}"
    return with_term(text, f"(0 + {term} | {levels})")
