"""Saved and pickled results."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import probreg
from probreg import ProbregError
from probreg.results.saved import container, schema

FORMULA = "y ~ C(g, Sum) * center(z) + bs(x, df=4) + I(u > k)"
CONTEXT = {"context": {"k": 3}}
RESULTS = {
    "fit": lambda data: probreg.fit(
        FORMULA, data, weights="1 / u", variance="~ log(x) + h", cluster="firm", **CONTEXT
    ),
    "mean": lambda data: probreg.fit(FORMULA, data, variance="mean", **CONTEXT),
    "multi": lambda data: probreg.fit("y + v ~ g + poly(x, 2)", data, cov_type="robust"),
    "posterior": lambda data: probreg.fit(FORMULA, data, **CONTEXT).bayes(
        sampler="exact", draws=10, seed=1
    ),
    "penalised": lambda data: probreg.lasso("y ~ x + z + u + w + year", data),
    "descent": lambda data: probreg.gradient_descent("y ~ g + x", data, epochs=20),
}


def predicted(result, data):
    has_intervals = not isinstance(result, probreg.PenalisedFit | probreg.DescentFit)
    return np.asarray(result.predict(data, *["observation"] * has_intervals), float)


def assert_same(kind, found, expected, tolerance):
    """Leave out the limits of robust fits, whose df need the rows. A test below has those."""
    if kind in ("fit", "mean", "multi"):
        others = ~np.isin(np.arange(found.shape[1]) % 5, [2, 3])
        found, expected = found[:, others], expected[:, others]
    assert_allclose(found, expected, tolerance)


@pytest.mark.parametrize("options", [{"cluster": "firm"}, {"cov_type": "robust"}])
def test_a_loaded_model_takes_the_least_df_involved_and_says_so(sample, tmp_path, options):
    fit = probreg.fit("y ~ x + g", sample, **options)
    fit.save(tmp_path / "model.json")
    loaded = probreg.load(tmp_path / "model.json")
    assert_frame_equal(loaded.table(), fit.table())
    assert_frame_equal(loaded.anova(), fit.anova())
    least = fit.table()["df"][["Intercept", "x", "g[T.b]"]].min()
    new = {"x": [1.5], "g": ["b"]}
    mean, row = (loaded.predict(new, interval) for interval in ("mean", "observation"))
    assert "least df" in mean.attrs["note"]
    assert_allclose(mean["upper"] - mean["mean"], stats.t.ppf(0.975, least) * mean["std_error"])
    share = (mean["std_error"] / row["std_error"]) ** 2
    df = 1 / (share**2 / least + (1 - share) ** 2 / fit.df_resid)
    assert_allclose(row["upper"] - row["mean"], stats.t.ppf(0.975, df) * row["std_error"])
    assert "least" in repr(loaded.test("x = g[T.b]"))


@pytest.mark.parametrize("kind", RESULTS)
def test_a_result_survives_saving_and_pickling(sample, tmp_path, kind):
    result, new = RESULTS[kind](sample), sample.assign(x=sample.x * 1.5)
    result.save(tmp_path / "first.json")
    probreg.load(tmp_path / "first.json").save(tmp_path / "second.json")
    assert (tmp_path / "first.json").read_bytes() == (tmp_path / "second.json").read_bytes()
    for copy in (probreg.load(tmp_path / "first.json"), pickle.loads(pickle.dumps(result))):
        assert repr(copy) == repr(result)
        assert_same(kind, predicted(copy, new), predicted(result, new), 1e-12)


@pytest.mark.parametrize("kind", RESULTS)
def test_files_of_format_version_1_still_open(root, sample, kind):
    saved, fresh = probreg.load(root / f"tests/data/version_1/{kind}.json"), RESULTS[kind](sample)
    assert repr(saved).splitlines()[0] == repr(fresh).splitlines()[0]
    expected = json.loads((root / "tests/data/version_1/predictions.json").read_text())[kind]
    assert_same(kind, predicted(saved, sample[:3]), np.array(expected), 1e-10)


def test_tests_work_after_loading_and_rows_are_missed_clearly(sample, tmp_path):
    fit = RESULTS["fit"](sample)
    fit.save(tmp_path / "model.json")
    loaded = probreg.load(tmp_path / "model.json")
    assert_frame_equal(loaded.anova(), fit.anova())
    assert_frame_equal(loaded.with_cov("classical").vif(), fit.vif())
    RESULTS["mean"](sample).save(tmp_path / "mean.json")
    sampled_jointly = probreg.load(tmp_path / "mean.json")
    assert loaded.test("g").p_value == pytest.approx(fit.test("g").p_value)
    for member in (
        lambda: loaded.resid,
        loaded.diagnose,
        loaded.influence,
        loaded.effects,
        loaded.plot,
        sampled_jointly.bayes,
        lambda: loaded.with_cov("HC3"),
    ):
        with pytest.raises(ProbregError, match="needs the rows"):
            member()


def test_a_file_does_not_grow_with_the_rows(sample, tmp_path):
    sizes = []
    for copies in (1, 100):
        probreg.fit("y ~ g + x", sample.loc[sample.index.repeat(copies)]).save(
            tmp_path / "model.json"
        )
        text = (tmp_path / "model.json").read_text()
        words = probreg.load(tmp_path / "model.json")._state.closing  # copies are a finding
        sizes.append(len(text) - len("".join(words)))
    assert sizes[1] < sizes[0] + 100


def test_a_pickle_holds_no_unused_column(sample):
    fit = probreg.fit("y ~ x", sample.assign(secret="do not tell", number=1234.5678))
    fit.diagnose()
    data = pickle.dumps(fit)
    assert b"do not tell" not in data
    assert np.float64(1234.5678).tobytes() not in data
    assert_allclose(pickle.loads(data).resid, fit.resid)


def test_own_functions_must_be_given_again(sample, tmp_path):
    fit = probreg.fit("y ~ twice(x)", sample, context={"twice": lambda x: 2 * x})
    fit.save(tmp_path / "model.json")
    with pytest.raises(ProbregError, match=r"'twice'.*context="):
        probreg.load(tmp_path / "model.json")
    assert_allclose(
        probreg.load(tmp_path / "model.json", {"twice": lambda x: 2 * x}).predict(sample),
        fit.fittedvalues,
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"used": 120', '"used": 121'), "damaged"),
        (lambda text: text.replace('"kind": "fit"', '"kind": "posterior"'), "damaged"),
        (lambda text: text.replace('"version": 4', '"version": 5'), "newer.*Upgrade"),
        (lambda text: "[]", "not a saved probreg model"),
    ],
)
def test_a_damaged_or_newer_file_is_an_error(sample, tmp_path, damage, message):
    probreg.fit("y ~ x", sample).save(path := tmp_path / "model.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(ProbregError, match=message):
        probreg.load(path)


def test_loading_runs_no_code(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record = schema.dump_fit(probreg.fit("y ~ x", sample)._state)
    record["estimate"]["recipe"]["design"]["factors"][0][1] = (
        "__import__('pathlib').Path('ran').touch()"
    )
    container.write("model.json", "fit", record)
    with pytest.raises(ProbregError, match="not among the row-wise functions"):
        probreg.load("model.json")
    assert not (tmp_path / "ran").exists()


def test_a_failed_write_loses_nothing(sample, tmp_path, monkeypatch):
    fit, path = probreg.fit("y ~ x", sample), tmp_path / "model.json"
    path.write_text("precious")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ProbregError, match="No space left"):
        fit.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize("index", [["name"], ["name", "firm"], []])
def test_a_pickle_holds_only_the_rows_in_use(sample, index):
    names = [f"{'kept' if row < 40 else 'secret'} {row}" for row in range(120)]
    data = sample.assign(name=pd.Categorical(names), place=pd.Categorical(names))
    data.loc[40:44, "x"] = np.nan
    data.loc[:39, "place"] = names[:4] * 10
    data = data.set_index(index) if index else data
    fit = probreg.fit("y ~ x + place", data.iloc[:50].assign(n=range(50)), subset="n < 45")
    pickled = pickle.dumps(fit)
    assert b"secret" not in pickled
    assert np.float64(sample.y[42]).tobytes() not in pickled
    copy = pickle.loads(pickled)
    assert copy.resid.index.tolist() == fit.resid.index.tolist()
    assert_allclose(copy.resid, fit.resid)
    assert repr(copy) == repr(fit)
