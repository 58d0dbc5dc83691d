"""Data that many tests share."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from probreg.cli import main

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def sample():
    """Give 120 rows whose sd is proportional to x. data/generate.R makes them."""
    return pd.read_csv(ROOT / "tests/data/sample.csv")


@pytest.fixture(scope="session")
def r():
    """Give what R makes of the sample."""
    return json.loads((ROOT / "tests/data/r_results.json").read_text())


@pytest.fixture
def engel():
    return pd.read_csv(ROOT / "examples/data/engel.csv")


@pytest.fixture
def line():
    """Give t = 0..59, a line in t plus noise, and some other columns."""
    random = np.random.default_rng(0)
    t = np.arange(60.0)
    noise, z = random.normal(size=(2, 60))
    return pd.DataFrame({"t": t, "y": 3 + 0.5 * t + noise, "z": z, "g": list("abc") * 20})


@pytest.fixture(scope="session")
def reference():
    if not (folder := os.environ.get("PROBREG_REFERENCE")):
        pytest.skip("set PROBREG_REFERENCE to the folder of NIST's and posteriordb's answers")
    return Path(folder)


@pytest.fixture
def block_rows(monkeypatch):
    """Give a function that caps the rows in a block."""
    from probreg.data.source import Chunk

    split = Chunk.split

    def cap(most):
        monkeypatch.setattr(
            Chunk, "split", lambda self, size, *ends: split(self, min(size, most), *ends)
        )
        monkeypatch.setattr("probreg.design.rows.FILLED_ONCE", 0)

    return cap


@pytest.fixture
def no_drawing(monkeypatch):
    """Give a report each plot's title in place of its picture, which is most of its cost."""
    monkeypatch.setattr("probreg.report.page.rendering.image_source", lambda panel: panel.title)


@pytest.fixture
def run(sample, tmp_path, monkeypatch, capsys):
    """Give a function that runs the program beside data.csv, for its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    sample.to_csv("data.csv", index=False)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["probreg", *words])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def clustered():
    """Give a function from a seed to nine uneven clusters, where y = 1 + x + errors."""

    def make(seed, sizes=(4, 6, 8, 10, 12, 15, 20, 30, 45)):
        random = np.random.default_rng(seed)
        g = np.repeat(np.arange(len(sizes)), sizes)
        shared_x, shared_error, junk, more_junk = random.normal(size=(4, len(sizes)))[:, g]
        own_x, own_error, z = random.normal(size=(3, len(g)))
        x = shared_x + own_x / 2
        y = 1 + x + shared_error + own_error
        columns = {"y": y, "x": x, "z": z, "junk": junk, "more_junk": more_junk}
        return pd.DataFrame(columns | {"g": g, "t": np.arange(len(g))})

    return make
