"""What a reader is told of correlated errors."""

from collections.abc import Callable

from probreg.design.mask import shown_name
from probreg.design.time.correlation import Autoregression, Correlation
from probreg.errors import counted
from probreg.report.formats.numbers import significant
from probreg.spelling import option

RANDOM_WALK = 1 - 1e-5  # a ρ that is at the end of its range


def correlation_fact(correlation: Correlation) -> str:
    units = f", in {counted(correlation.units, 'unit')}" if correlation.timing.panel else ""
    if not isinstance(correlation, Autoregression):
        return f"unstructured over {counted(len(correlation.labels), 'time')}{units}"
    if correlation.step:
        return f"AR(1) in steps of {correlation.step.name}{units}"
    return f"AR(1) in median gaps of {significant(correlation.median_gap)}{units}"


def correlation_sentence(correlation: Correlation, words: Callable[[str], str]) -> str:
    timing = correlation.timing
    time = words(shown_name(timing.time.name))
    rows = f"rows of the same {words(shown_name(timing.panel.name))}" if timing.panel else "rows"
    if isinstance(correlation, Autoregression):
        return (
            f"It allows for {rows} that are close in {time} being related: what it misses in one "
            f"has a correlation of {correlation.rho:z.2f} with what it misses a step later."
        )
    return (
        f"It allows for {rows} being related, and for the scatter to differ from one {time} to "
        "another."
    )


def correlation_notes(correlation: Correlation | None) -> list[str]:
    if not (isinstance(correlation, Autoregression) and correlation.rho > RANDOM_WALK):
        return []
    return [
        "rho is estimated at 1: the errors wander like a random walk, with no level to return to. "
        "The slopes are then those of the changes from one time to the next, and the intercept, "
        f"sigma and predict() mean nothing. Use forecast(), or fit diff(y) without "
        f"{option('correlation')}."
    ]
