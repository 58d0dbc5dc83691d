"""Files of formats 2 and 3, against the answers of the code that wrote them.

That code made the files from sample.csv, and loaded them to record `FIGURES` in figures.json.
Neither is ever regenerated.
"""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg

PLAIN = ["fit", "cr2", "multi", "posterior", "penalised", "descent"]
NAMES = {
    2: [*PLAIN, "known", "hac", "lagged", "variance", "sandwich"],
    3: [*PLAIN, "absorbed", "mixed", "meta", "hierarchical", "logged", "lagged"],
}
NEW = {"x": [0.5, 4.0], "z": [1.0, -1.0], "g": ["a", "b"], "u": [1.0, 2.0], "t": [1, 2]}
FIGURES = {
    "params": lambda result: result.params,
    "table": lambda result: result.table(),
    "error_table": lambda posterior: posterior.error_table(),
    "means": lambda result: result.predict(NEW),
    "intervals": lambda result: result.predict(NEW, "mean"),
    "observations": lambda result: result.predict(NEW, "observation"),
    "test": lambda fit: fit.test("x = 2").p_value,
    "anova": lambda fit: fit.anova(),
    "measures": lambda fit: [fit.nobs, fit.llf, fit.aic, fit.rsquared_unweighted, fit.rmse],
    "robust": lambda fit: fit.with_cov("robust").table(),
    "variance_model": lambda fit: fit.variance_model.table(),
    "cv": lambda shrunk: shrunk.cv[::25],
    "history": lambda descent: descent.history,
    "original": lambda result: result.predict(NEW, "mean", scale="original"),
    "group_effects": lambda result: result.group_effects(),
    "group_cov": lambda result: result.group_cov(),
    "heterogeneity": lambda fit: list(fit.heterogeneity),
}


@pytest.mark.parametrize(("version", "name"), [(v, name) for v in NAMES for name in NAMES[v]])
def test_a_file_gives_the_figures_that_its_writer_gave(root, tmp_path, version, name):
    path = root / f"tests/data/version_{version}/{name}.json"
    recorded = json.loads(path.with_stem("figures").read_text())[name]
    assert json.loads(path.read_text())["version"] == version
    migrated = probreg.load(path)
    migrated.save(tmp_path / "again.json")
    assert len(recorded) > 1
    for result in (migrated, probreg.load(tmp_path / "again.json")):
        assert "x" in repr(result)
        for figure, expected in recorded.items():
            found = np.asarray(FIGURES[figure](result), float)
            assert_allclose(found.ravel(), np.ravel(expected), 1e-10, err_msg=figure)
