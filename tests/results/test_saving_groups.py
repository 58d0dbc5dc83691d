"""Saved and pickled fits with groups."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import probreg
from probreg import ProbregError

MODELS = {
    "one": ("y ~ x + f | g", {}),
    "two": ("y ~ x + f + of_g | g + h", {"cluster": "g"}),
    "three": ("y ~ x + z | g + h + f", {"cov_type": "robust", "weights": "v"}),
    "cells": ("y ~ x | text:f", {"cov_type": "HC1"}),
    "sparse": ("y ~ x | pair + other", {}),
    "spread": ("y ~ x | g", {"variance": "~ z"}),
    "intercept": ("y ~ x + f + (1 | text)", {}),
    "slopes": ("y ~ x + f + (1 + center(x) | g)", {"reml": False}),
    "independent": ("y ~ x + (1 | g) + (0 + z | g)", {"cov_type": "robust"}),
    "nested": ("y ~ x + (1 | text/f)", {"variance": "~ z"}),
    "crossed": ("y ~ x + (1 | g) + (1 | h)", {"weights": "v"}),
    "meta": ("y ~ x + (1 | row)", {"weights": "1 / v", "weight_type": "known"}),
}
LABELS = {
    "integer": lambda g: g * 1000 - 7,
    "small": lambda g: g.astype(np.int8),
    "huge": lambda g: g.astype(np.uint64) + np.uint64(2**63),
    "nullable": lambda g: g.astype("Int64"),
    "float": lambda g: (g / 7).astype(np.float32),
    "truth": lambda g: g > 9,
    "text": lambda g: '$é"<' + g.astype(str),
    "date": lambda g: pd.Timestamp("2020-01-01") + pd.to_timedelta(g, "D"),
    "category": lambda g: pd.Categorical(g, range(30, -1, -1)),
    "bins": lambda g: pd.cut(g, 5),
}


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(3)
    size = 600
    g, h = random.integers(20, size=size), random.integers(6, size=size)
    x, z = random.normal(size=(2, size))
    effects = random.normal(size=(2, 20))[:, g]
    y = x + effects[0] + effects[1] * x / 2 + h / 3 + random.normal(size=size)
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": g, "h": h, "row": range(size)}).assign(
        f=random.choice(list("abc"), size),
        v=random.uniform(0.5, 2, size),
        of_g=np.sin(g),
        text=[f"firm {own}" for own in g],
        pair=np.arange(size) // 3,
        other=random.permutation(size) // 4,
    )


def copies(fit, folder):
    fit.save(folder / "first.json")
    loaded = probreg.load(folder / "first.json")
    loaded.save(folder / "second.json")
    assert (folder / "first.json").read_bytes() == (folder / "second.json").read_bytes()
    return loaded, pickle.loads(pickle.dumps(fit))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore::probreg.ProbregWarning")
def test_a_grouped_fit_loads_whole(data, tmp_path, name):
    formula, options = MODELS[name]
    fit = probreg.fit(formula, data, **options)
    recipe = fit._estimate.recipe
    new = data[:20]
    if recipe.random:
        new = pd.concat([new, new.assign(g=99, text="new", row=-1)], ignore_index=True)
    exact = [lambda own: own.table(), lambda own: own.anova(), lambda own: own.cov_params()]
    for grouping in recipe.groupings:
        exact.append(lambda own, by=grouping.name: own.group_effects(by))
        if recipe.random:
            exact.append(lambda own, by=grouping.name: own.group_cov(by))
    columns = ["mean", "std_error"] if fit.cov_type == "robust" else slice(None)
    for copy in copies(fit, tmp_path):
        assert repr(copy) == repr(fit)
        assert (copy.aic, copy.df_resid, copy.sigma) == (fit.aic, fit.df_resid, fit.sigma)
        assert repr(copy.test("x = 1")) == repr(fit.test("x = 1"))
        for member in exact:
            assert_frame_equal(member(copy), member(fit), check_exact=True)
        for interval in ("mean", "observation"):
            found, expected = (own.predict(new, interval)[columns] for own in (copy, fit))
            assert_frame_equal(found, expected, rtol=1e-12, atol=0)
        if name == "meta":
            assert copy.heterogeneity == fit.heterogeneity


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("formula", ["y ~ x | by", "y ~ x + (1 | by:f)"])
def test_levels_keep_their_type_and_order(data, tmp_path, kind, formula):
    data = data.assign(by=LABELS[kind](data.g))
    fit = probreg.fit(formula, data)
    for copy in copies(fit, tmp_path):
        assert_frame_equal(copy.group_effects(), fit.group_effects(), check_exact=True)
        assert copy.predict(data).equals(fit.predict(data))


def test_a_new_absorbed_level_is_still_refused(data, tmp_path):
    for copy in copies(probreg.fit("y ~ x | text", data), tmp_path):
        with pytest.raises(ProbregError, match="elsewhere"):
            copy.predict({"x": [1], "text": ["elsewhere"]})


def test_a_file_takes_a_few_numbers_for_each_level(tmp_path):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 300_000))
    fit = probreg.fit("y ~ x | g", {"y": y, "x": x, "g": np.arange(len(x)) // 3})
    fit.save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 45 * 100_000


@pytest.mark.parametrize("groups", ["| by", "| by:f", "+ (1 | by)", "+ (1 | by:f)"])
@pytest.mark.parametrize("kind", [str, "category"])
def test_levels_that_are_not_in_use_are_left_out(data, tmp_path, groups, kind):
    data = data.assign(by=data.text.mask(data.g < 3, "secret " + data.text))
    data.loc[data.g == 0, "x"] = np.nan
    if groups.startswith("|"):
        data.loc[data.index[data.g > 2][0], "by"] = "secret and alone"
    fit = probreg.fit(f"y ~ x {groups}", data.astype({"by": kind}), subset="g != 1 and g != 2")
    fit.save(tmp_path / "model.json")
    assert b"secret" not in (tmp_path / "model.json").read_bytes()
    assert b"secret" not in pickle.dumps(fit)
    assert pickle.loads(pickle.dumps(fit)).resid.equals(fit.resid)
