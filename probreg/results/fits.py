"""A fit for each response and each group."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from probreg.data.labels import plain_level
from probreg.errors import NoSuchKey, listing
from probreg.inference.topics.reading import Focus
from probreg.report.formats.document import Document, Shown
from probreg.report.plots.fits import fits_panels
from probreg.report.summaries.fits import fits_document, keyed_notes, unplaced_notes
from probreg.results.fit.fit import Fit
from probreg.results.stacking import stacked_table
from probreg.results.state.fits import FitsState

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Shown, Mapping[Any, Fit]):
    """Separate fits of one model, made by `probreg.fit_each`: a mapping to each `Fit`.

    A key is a level of `by`, a response's name, or a tuple of the response and the levels, as in
    the index of `table`. A date may be given as text. A group that could not be fitted has no key,
    and asking for it says why.

    Examples
    --------
    >>> import probreg
    >>> fits = probreg.fit_each("invest ~ value", "examples/data/grunfeld.csv", by="firm")
    >>> len(fits), fits["IBM"].nobs
    (11, 20)
    """

    _state: FitsState

    def __getitem__(self, key: object) -> Fit:
        number = self._number(key)
        if number in self._state.failures:
            raise NoSuchKey(f"{key!r} could not be fitted: {self._state.failures[number]}")
        if number is None:
            raise NoSuchKey(f"There is no fit for {key!r}. The keys are {listing(self)}.")
        return Fit(self._state.state(number))

    def __contains__(self, key: object) -> bool:
        number = self._number(key)
        return number is not None and number not in self._state.failures

    def __iter__(self) -> Iterator[Any]:
        return map(self._state.keys.__getitem__, self._state.numbers)

    def __len__(self) -> int:
        return len(self._state.numbers)

    def table(
        self, focus: Focus = None, adjust: str | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Stack the fits' coefficients, or their answers to a focus.

        Parameters
        ----------
        focus : optional
            What to ask of every fit, as in `Fit.sensitivity`.
        adjust : {None, "holm", "fdr"}
            Adjust each answer's p-values across all the fits, for the chance of any false
            rejection or for the false discovery rate. The intervals stay each fit's own.
        alpha : float
            Intervals have the level 1 - alpha.

        Returns
        -------
        DataFrame
            The columns of `Fit.table`, and `nobs`, by key and then `term` or `answer`. What cannot
            be estimated is NaN, with its reason in ``.attrs["reasons"]``.

        Examples
        --------
        >>> fits = probreg.fit_each("invest ~ value", "examples/data/grunfeld.csv", by="firm")
        >>> int((fits.table("value", adjust="holm")["p_value"] < 0.05).sum())
        5
        """
        return stacked_table(self._state, focus, adjust, alpha)

    def plot(self, focus: Focus = None) -> Figure:
        """Draw each fit's answer with its 95% interval, in a panel for each answer.

        Without a focus, the answers are the slopes. Over 40 fits are drawn in order of their
        estimates, and only the extremes are named.

        Examples
        --------
        >>> fits = probreg.fit_each("invest ~ value", "examples/data/grunfeld.csv", by="firm")
        >>> len(fits.plot("value").axes)
        1
        """
        from probreg.results.plots import figure

        return figure(fits_panels(self.table(focus), self._state.by))

    def _document(self) -> Document:
        state = self._state
        failures = ((state.keys[number], error) for number, error in state.failures.items())
        notes = unplaced_notes(state.by, state.unplaced) + keyed_notes("No fit for", failures)
        notes += self._warnings()
        return fits_document(state.formula, state.by, len(self), self.table(), notes)

    def _warnings(self) -> list[str]:
        state = self._state
        given = ((number, text) for number, texts in state.warnings.items() for text in texts)
        return keyed_notes("For", ((state.keys[number], text) for number, text in given))

    def _number(self, key: object) -> int | None:
        return self._numbers.get(_spelt(key))

    @cached_property
    def _numbers(self) -> dict[object, int]:
        keys = enumerate(self._state.keys)
        return {_spelt(key): number for number, key in keys if number not in self._state.excluded}


def _spelt(key: object) -> object:
    return tuple(map(plain_level, key)) if isinstance(key, tuple) else plain_level(key)
