"""A table saved in many ordinary ways at once is fitted, at once or by the options in errors."""

import ast
import os
import random
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg
from probreg.data.files import delimited

SEEDS = int(os.environ.get("PROBREG_FILE_SEEDS", 300))
FORMULA = "y ~ x + g"
MOST_FAULTS = 7


@dataclass
class Saved:
    """A file, and what its owner knows about it."""

    content: bytes
    encoding: str
    decimal: str
    names: list[str]
    header: int | None
    start: int
    has_short_rows: bool


def make_table(rng):
    size = rng.choice([12, 13, 30, 90, 700])
    scale = rng.choice([10, 1000, 100_000])
    x = np.round([rng.uniform(-0.2, 1) * scale for _ in range(size)], rng.choice([0, 1, 2]))
    y = np.round(2 * x + [scale * rng.gauss(3, 0.3) for _ in x], rng.choice([0, 2, 4]))
    levels = rng.choice([["a", "b"], ["New York", "Köln"], ["van, red", "bus"]])
    table = pd.DataFrame({"g": [levels[i % 2] for i in range(size)], "x": x, "y": y})
    table["year"] = [1990 + i // 2 for i in range(size)]
    for _ in range(rng.choice([0, 1, 3])):
        table.loc[rng.choice([0, size - 1, rng.randrange(size)]), rng.choice("xy")] = np.nan
    return table[rng.choice([["g", "x", "y"], ["year", "g", "y", "x"], ["x", "y", "g"]])]


def with_totals(rng, table):
    """Give the rows, with those of totals where a spreadsheet's owner might put them."""

    def total(part, label):
        return {"g": label, "year": np.nan} | dict(part[["x", "y"]].sum().round(4))

    rows = table.to_dict("records")
    label = rng.choice(["Total", "TOTAL", "Grand total", "Sum", "Total:"])
    place = rng.choice(["none", "none", "none", "first", "among", "last", "subtotals"])
    if place == "subtotals":
        half = len(rows) // 2
        label = rng.choice(["Total", "Subtotal", "North total"])
        rows.insert(half, total(table[:half], label))
        rows.append(total(table[half:], label))
        rows += rng.choice([[], [total(table, "Grand total")]])
    elif place != "none":
        rows.insert({"first": 0, "among": 5, "last": len(rows)}[place], total(table, label))
    return rows


def save(rng, table):
    sep = rng.choice([",", ",", ";", "\t", "|", ", ", " ", "   ", "  \t"])
    is_spaced = sep.isspace() and sep != "\t"
    decimal = rng.choice(".,") if sep in ";\t|" else "."
    thousands = rng.choice(["", "", "", "'", "," if decimal == "." else "." if sep == ";" else " "])
    markers = rng.sample(
        ["NA", "?", "***", ":", "-", "n.a.", "..", *([] if is_spaced else [""])], 2
    )
    quotes_all = rng.random() < 0.15
    is_short = rng.random() < 0.2

    def spell(value):
        if isinstance(value, str):
            return value
        if np.isnan(value):
            return rng.choice(markers)
        if isinstance(value, int):
            return str(value)
        text = f"{value:_.4f}".rstrip("0").rstrip(".")
        return text.replace(".", decimal).replace("_", thousands)

    def line(values):
        cells = list(map(spell, values))
        if is_short and not cells[-1]:
            cells.pop()
        mark = " " if is_spaced else sep[0]
        return sep.join(f'"{c}"' if quotes_all or mark in c or "," in c else c for c in cells)

    names = list(table)
    comments = [f"# {rng.choice(['Made up, by hand', 'See note 12', ''])}" for _ in range(50)]
    lines = rng.choice([[], [], comments, ["Survey of 2024", ""], ["Prices, by town", "", ""]])
    kind = rng.choice(["plain", "plain", "plain", "none", "units", "years", "survey"])
    if kind == "none" and lines != comments:
        lines = []
    if kind == "years":
        lines.append(line("area" if name == "g" else "2016" for name in names))
    header = None if kind == "none" else len(lines) + 1
    if header:
        lines.append(line(names))
    if kind == "units":
        lines.append(line("[-]" if name == "g" else "(kg)" for name in names))
    if kind == "survey":
        lines.append(line(f"What is your {name}?" for name in names))
        lines.append(line(f"{{ImportId:{name}}}" for name in names))
    rows = [line(row[name] for name in names) for row in with_totals(rng, table)]
    second = ["", "Yearly figures", line(names), *rows[:3]]
    legend = ["", "Legend", line(["x", "the height"]), line(["y", "the width"])]
    start = len(lines) + 1
    lines += rows + rng.choice([[], [], [], ["", "Source: our survey"], second, legend])
    encoding = rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"])
    text = rng.choice(["\n", "\r\n"]).join([*lines, ""])
    has_short_rows = is_short and "" in markers
    return Saved(text.encode(encoding), encoding, decimal, names, header, start, has_short_rows)


def follow(message, saved, options):
    """Take an option that the message offers. Where it offers a choice, the owner knows."""
    value = r'(?:"(?:[^"\\]|\\.)*"|\[.*?\]|\w+)'
    offers = [
        {name: ast.literal_eval(text) for name, text in re.findall(rf"(\w+)=({value})", offer)}
        for offer in re.findall(rf"((?:\w+={value}(?:, )?)+) \(--", message)
    ]
    facts = {"encoding": saved.encoding, "decimal": saved.decimal, "header": saved.header}
    if any("names" in offer for offer in offers) and not saved.header:
        return {"names": saved.names}
    if {"pad": True} in offers and saved.has_short_rows and "pad" not in options:
        return {"pad": True}
    if offers and offers[0].keys() == {"start"} and offers[0]["start"] > saved.start:
        offers.pop(0)
    for offer in offers:
        is_true = all(facts.get(name, value) == value for name, value in offer.items())
        if is_true and "names" not in offer and not offer.items() <= options.items():
            return offer
    raise AssertionError(f"No way on from {options}: {message}")


def fit_by_following(path, saved):
    options = {}
    for _ in range(MOST_FAULTS):
        try:
            return probreg.fit(FORMULA, probreg.read(path, **options)), options
        except probreg.ProbregError as error:
            options |= follow(str(error), saved, options)
    raise AssertionError(f"Still refused with {options}")


@pytest.mark.filterwarnings("ignore:The totals on")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_saved_table_gives_the_clean_fit(seed, tmp_path, monkeypatch, record_property):
    rng = random.Random(seed)
    table = make_table(rng)
    saved = save(rng, table)
    (path := tmp_path / "data.txt").write_bytes(saved.content)
    if rng.random() < 0.3:
        monkeypatch.setattr(delimited, "BATCH_CHARACTERS", 1000)
    fit, options = fit_by_following(path, saved)
    record_property("options", sorted(options))
    clean = probreg.fit(FORMULA, table)
    assert fit.nobs == clean.nobs
    assert list(fit.params.index) == list(clean.params.index)
    assert_allclose(fit.params, clean.params, 1e-9)
