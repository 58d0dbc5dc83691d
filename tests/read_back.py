"""Read numbers back from figures, sentences and HTML, as a reader would."""

import html
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

NUMBER = r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)"


def printed(number):
    """Give what equals any value that rounds to this text."""
    value = Decimal(number.replace(",", ""))
    last_place = 10.0 ** value.as_tuple().exponent
    return pytest.approx(float(value), rel=0, abs=last_place / 2)


def figures(text, sentence):
    """Find a sentence, and give the numbers that stand where it has {}."""
    pattern = NUMBER.join(map(re.escape, sentence.split("{}")))
    found = re.search(pattern, words(text))
    assert found, f"{sentence!r} is not in {words(text)!r}"
    return [printed(number) for number in found.groups()]


def words(result):
    """Give a result's text on one line."""
    return " ".join(str(result).split())


def visible(markup):
    return words(html.unescape(re.sub("<[^>]*>", " ", markup)))


def section(page, title):
    """Give the HTML of one section of a report."""
    [markup] = re.findall(f"<h2>{title}</h2>(.*?)</section>", page, re.DOTALL)
    return markup


def table_rows(markup, label):
    """Give the numbers in each table row that has this label."""
    rows = []
    for row in re.findall("<tr>(.*?)</tr>", markup, re.DOTALL):
        first, *cells = map(visible, re.findall("<t[hd][^>]*>(.*?)</t[hd]>", row))
        if first == label:
            rows.append([printed(cell) for cell in cells if re.fullmatch(NUMBER, cell)])
    return rows


def titles(figure):
    return [axes.get_title("left") for axes in figure.axes]


def panel(figure, title):
    [axes] = [axes for axes in figure.axes if axes.get_title("left") == title]
    return axes


def axis_labels(axes):
    return axes.get_xlabel(), axes.get_ylabel()


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def points(axes):
    """Give the x and y of the scatter."""
    [scatter] = [drawn for drawn in axes.collections if len(drawn.get_offsets()) > 1]
    return np.asarray(scatter.get_offsets()).T


def curves(axes, style="-"):
    """Give the x and y of each line in a style, apart from rules across the whole panel."""
    return [
        line.get_xydata().T
        for line in axes.lines
        if line.get_linestyle() == style and line.get_transform() == axes.transData
    ]


def vertical_rules(axes):
    across = axes.get_xaxis_transform()
    return [line.get_xdata()[0] for line in axes.lines if line.get_transform() == across]


def horizontal_rules(axes):
    across = axes.get_yaxis_transform()
    return [line.get_ydata()[0] for line in axes.lines if line.get_transform() == across]


def band(axes):
    """Give the x, ascending, and the two edges of the shaded band."""
    [outline] = axes.collections[0].get_paths()
    heights = pd.DataFrame(outline.vertices, columns=["x", "y"]).groupby("x")["y"]
    return heights.min().index.to_numpy(), heights.min().to_numpy(), heights.max().to_numpy()


def boxes(axes):
    """Give the quartiles of each box, by the label beneath it."""
    levels = [(x.mean(), y[0]) for x, y in curves(axes) if x[0] != x[1]]
    medians = {round(place): height for place, height in levels}
    quartiles = {}
    for patch in axes.patches:
        x, y = patch.get_path().vertices.T
        place = round(x.mean())
        quartiles[axes.get_xticklabels()[place].get_text()] = y.min(), medians[place], y.max()
    return pd.DataFrame.from_dict(quartiles, "index")


def intervals(axes, series=0):
    """Give the point and the two ends of each bar in a series, by the label beside it."""
    labels = [label.get_text() for label in axes.get_yticklabels()]
    marks = curves(axes, "None")[series].T
    bars = axes.collections[series].get_segments()
    rows = {}
    for (estimate, height), bar in zip(marks, bars, strict=True):
        assert (bar[:, 1] == height).all(), "a point is off its bar"
        rows[labels[round(height)]] = estimate, *bar[:, 0]
    return pd.DataFrame.from_dict(rows, "index", columns=["estimate", "lower", "upper"])
