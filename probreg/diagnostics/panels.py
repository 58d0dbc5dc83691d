"""What each diagnostic plot shows, as data, with a line on how to read it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from probreg.core.arrays import Array, commonest
from probreg.design.design import piece_values
from probreg.design.recipe import Batch
from probreg.design.table import thinned
from probreg.diagnostics.evidence import Evidence
from probreg.diagnostics.influence import INFLUENTIAL, measures
from probreg.diagnostics.suspects import FITTED
from probreg.inference.estimate import Residuals
from probreg.inference.variables import Variable
from probreg.present.panels import Band, Boxes, Line, Panel, Points

DRAWN_ROWS = 3_000
MOST_VARIABLES = 6
MOST_BOXES = 20


@dataclass(frozen=True)
class Sample:
    """Values of the rows to draw."""

    columns: dict[Any, Array]  # of a random sample
    pulls: dict[str, Array]  # for the leverage plot: of those rows, and the most extreme others
    note: str


class Panels:
    """The diagnostic plots of one fit."""

    def __init__(self, evidence: Evidence, first: Variable | None = None) -> None:
        self.evidence, self.estimate = evidence, evidence.estimate
        self.known = evidence.variables | ({first.name: first} if first else {})
        spread = self.estimate.recipe.spread
        modelled = spread.design.uses if spread and spread.design else ()
        ranked = [first and first.name, *modelled, *evidence.verdict.scores.tests, *self.known]
        self.variables = [name for name in dict.fromkeys(ranked) if name and name in self.known][
            :MOST_VARIABLES
        ]
        self.sample = _sample(evidence, {name: self.known[name] for name in self.variables})
        self.weighted = "weighted " * self.estimate.recipe.has_precisions
        self.response = self.estimate.recipe.responses[0].name

    def residuals(self) -> list[Panel]:
        reading = (
            "The points should form a level band. A bend is a missing curve; a funnel is "
            "changing variance."
        )
        return [
            self._against(
                FITTED,
                "residual",
                "Residuals against fitted values",
                f"{self.weighted}residual",
                reading,
            )
        ]

    def scale_location(self) -> list[Panel]:
        reading = "The line follows the size of the residuals, and should be level."
        return [
            self._against(
                FITTED,
                "size",
                "Scale and location",
                "√|standardised residual|",
                reading,
                zero=False,
            )
        ]

    def by_variable(self) -> list[Panel]:
        reading = "The residuals should be centred on zero and equally spread at all values of {}."
        return [
            self._against(
                name,
                "residual",
                f"Residuals against {name}",
                f"{self.weighted}residual",
                reading.format(name),
            )
            for name in self.variables
        ]

    def partial(self) -> list[Panel]:
        panels = []
        for name in self.variables:
            if (part := self.sample.columns.get(("part", name))) is not None:
                reading = (
                    f"The dashed line is the fitted part of {name}. The solid one should follow it."
                )
                panel = self._against(
                    name,
                    ("partial", name),
                    f"Partial residuals of {name}",
                    "fitted part + residual",
                    reading,
                    zero=False,
                )
                x = self.sample.columns["x", name]
                order = np.argsort(x)[np.linspace(0, len(x) - 1, min(len(x), 300)).astype(int)]
                panel.layers.append(Line(x[order], part[order], "reference"))
                panels.append(panel)
        return panels

    def qq(self) -> list[Panel]:
        values = self.sample.columns["standard"]
        values = np.sort(values[np.isfinite(values)])
        n = len(values)
        ranks = np.arange(1, n + 1)
        expected = special.ndtri((ranks - 0.375) / (n + 0.25))
        few = np.unique(np.r_[ranks[:20], ranks[:: n // 80 + 1], ranks[-20:]])
        low, high = (special.ndtri(special.betaincinv(few, n + 1 - few, p)) for p in (0.025, 0.975))
        layers = [Band(expected[few - 1], low, high), Points(expected, values)]
        reading = (
            "Normal errors keep about 95% of the points inside the band. Ends that curl away are "
            "heavy tails or skew."
        )
        return [
            Panel(
                "Normal Q-Q",
                "normal quantile",
                "standardised residual",
                layers,
                reading,
                self.sample.note,
            )
        ]

    def leverage(self) -> list[Panel]:
        columns, note = self.sample.pulls, self.sample.note.replace("rows.", "rows, and extremes.")
        h, cooks = columns["leverage"], np.nan_to_num(columns["cooks"])
        named = {
            int(at): str(columns["label"][at])
            for at in np.argsort(-cooks)[:3]
            if cooks[at] > max(0.1, 0.2 * cooks.max())
        }
        grid = np.linspace(h.max() / 50, min(h.max() * 1.05, 0.999), 60)
        contour = np.sqrt(INFLUENTIAL * self.estimate.solution.rank * (1 - grid) / grid)
        layers = [
            Points(h, columns["standard"], named),
            *(Line(grid, side * contour, "limit") for side in (1, -1)),
        ]
        reading = (
            "A row beyond a dashed line, if one is in view, has a Cook's distance over "
            f"{INFLUENTIAL} and moves the fit alone."
        )
        return [
            Panel(
                "Leverage",
                "leverage",
                "standardised residual",
                layers,
                reading,
                note,
                level=0,
            )
        ]

    def sigma(self, name: str | None = None) -> list[Panel]:
        name, sample = name or self.driver, self.sample
        reading = (
            "The dashed line is the sd that the model assumes, and the solid one is the sd of "
            "the residuals. They should agree."
        )
        panel = self._against(
            name,
            "absolute",
            "Fitted and observed sd",
            f"|residual| in {self.response}",
            reading,
            zero=False,
            power=2,
        )
        x, sd = sample.columns["x", name], sample.columns["sigma"]
        if isinstance(panel.layers[0], Boxes):
            codes = self._boxed(name)
            sds = np.array([np.sqrt(np.mean(sd[x == code] ** 2)) for code in codes])
            panel.layers.append(Line(np.arange(len(codes)), sds, "marks"))
        else:
            panel.layers.append(Line(*_smooth(x, sd, frac=0.1), "reference"))
        return [panel]

    def standardised(self, name: str, title: str) -> list[Panel]:
        reading = (
            "Each residual is divided by the sd that the model gives it. Weights that work leave "
            "an even band."
        )
        return [self._against(name, "standard", title, "standardised residual", reading)]

    @property
    def driver(self) -> str:
        """The variable along which the variance is best seen."""
        spread = self.estimate.recipe.spread
        return FITTED if (spread and not spread.design) or not self.variables else self.variables[0]

    def _boxed(self, name: str) -> Array:
        counts = np.bincount(self.sample.columns["x", name])
        return np.sort(commonest(counts, min(MOST_BOXES, int(np.count_nonzero(counts)))))

    def _against(
        self,
        name: str,
        column: Any,
        title: str,
        y_label: str,
        reading: str,
        zero: bool = True,
        power: int = 1,
    ) -> Panel:
        sample, variable = self.sample, self.known.get(name)
        x, y, note = sample.columns["x", name], sample.columns[column], sample.note
        if variable and variable.factor:
            codes = self._boxed(name)
            layers: list[Any] = [
                Boxes(
                    [str(variable.levels[c]) for c in codes],
                    [y[(x == c) & np.isfinite(y)] for c in codes],
                )
            ]
            note = (
                f"The {len(codes)} commonest levels. {note}"
                if len(codes) < len(variable.levels)
                else note
            )
        else:
            at, mean = _smooth(x, y**power)
            layers = [Points(x, y), Line(at, mean if power == 1 else np.sqrt(np.maximum(mean, 0)))]
        x_label = f"fitted {self.response}" if name == FITTED and not variable else name
        dated = self.estimate.recipe.kinds.get(name) == "date"
        return Panel(
            title, x_label, y_label, layers, reading, note, level=0 if zero else None, dates=dated
        )


def _smooth(x: Array, y: Array, frac: float = 0.6) -> tuple[Array, Array]:
    """Give a local linear mean, or the mean at each value if there are only a few."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    values, codes = np.unique(x, return_inverse=True)
    if len(values) < 12:
        return values, np.bincount(codes, y) / np.bincount(codes)
    ends = max(len(values) // 100, 1)  # the last few points would bend the line by themselves
    at = values[np.unique(np.linspace(ends, len(values) - 1 - ends, 60).astype(int))]
    with np.errstate(all="ignore"):
        return at, lowess(
            y, x - x.mean(), frac=max(frac, min(8 / len(x), 1)), it=0, xvals=at - x.mean()
        )


def _sample(evidence: Evidence, variables: dict[str, Variable]) -> Sample:
    estimate = evidence.estimate
    design, solution, used = estimate.recipe.design, estimate.solution, estimate.census.used
    own = {
        name: [
            p
            for p in design.pieces
            if p.parts and all(design.factors[f].expression.columns == (name,) for f, _ in p.parts)
        ]
        for name, variable in variables.items()
        if variable.moments
    }

    def keep(batch: Batch) -> dict[Any, list[Array]]:
        at = Residuals(estimate, batch)
        h, _, cooks, _ = measures(at)
        standard = np.where(np.isnan(cooks), np.nan, at.e / np.sqrt((1 - h) * estimate.scale))
        random = thinned(batch.chunk, DRAWN_ROWS / used)
        rows = np.union1d(random, [np.nan_to_num(v).argmax() for v in (h, cooks, np.abs(standard))])
        root = np.ones(len(rows)) if at.root is None else at.root[rows]
        columns: dict[Any, Array] = {
            "leverage": h[rows],
            "cooks": cooks[rows],
            "standard": standard[rows],
            "residual": at.e[rows],
            "size": np.sqrt(np.abs(standard[rows])),
            "absolute": np.abs(at.raw[rows]),
            "sigma": np.sqrt(estimate.scale) / root,
            "random": np.isin(rows, random),
            ("x", FITTED): at.fitted[rows],
        }
        for name, variable in variables.items():
            columns["x", name] = variable.values(batch.chunk)[rows]
            for piece in own.get(name, ()):
                values = (
                    np.atleast_2d(piece_values(piece, batch.values))[:, rows]
                    - solution.shift[piece.columns, None]
                )
                columns["part", name] = (
                    columns.get(("part", name), 0) + solution.coef[piece.columns, 0] @ values
                )
                columns["partial", name] = columns["part", name] + at.raw[rows]
        columns["label"] = batch.chunk.index[rows].to_numpy(object)
        return {key: [values] for key, values in columns.items()}

    columns = {key: np.concatenate(parts) for key, parts in evidence.rows.total(keep).items()}
    random = columns["random"]
    pulls = {key: columns[key] for key in ("leverage", "cooks", "standard", "label")}
    note = f"A random {random.sum():,} of {used:,} rows." if random.sum() < used else ""
    return Sample({key: values[random] for key, values in columns.items()}, pulls, note)
