"""Frequencies have the findings of the repeated rows, and known weights' units are never hidden."""

import numpy as np
import pandas as pd
import pytest

import probreg

COUNTED = {"weights": "count", "weight_type": "frequency"}
MODELS = {
    "plain": ("y ~ x + z", {}),
    "factors": ("y ~ x + z + kind", {}),
    "clusters": ("y ~ x + z", {"cluster": "block"}),
    "absorbed": ("y ~ x + z | block", {}),
    "random": ("y ~ x + z + (1 | block)", {}),
    "variance": ("y ~ x + z", {"variance": "~ z"}),
}
PLANTED = {
    "sound": None,
    "sites": "dependence",
    "curve": "curve",
    "interaction": "interaction",
    "spread": "variance",
    "outlier": "outlier",
}


def observations(cause, size, seed=0):
    random = np.random.default_rng(seed)
    site, block = random.integers(25, size=(2, size))
    x = random.uniform(-2, 2, size)
    z, noise = random.normal(size=(2, size))
    y = x + z + noise
    y += {
        "sound": 0,
        "sites": random.normal(size=25)[site],
        "curve": x**2 / 2,
        "interaction": x * z / 2,
        "spread": noise * (np.exp(x / 2) - 1),
        "outlier": 40 * (np.arange(size) == 7),
    }[cause]
    kind = random.choice(list("abc"), size)
    return pd.DataFrame({"y": y, "x": x, "z": z, "kind": kind, "site": site, "block": block})


def repeated(data):
    rows = data.loc[data.index.repeat(data["count"])].drop(columns="count")
    return rows.sample(frac=1, random_state=0)  # copies side by side would be serially correlated


def findings(model, data, **weighting):
    formula, options = MODELS[model]
    found = probreg.fit(formula, data, **options, **weighting).diagnose().findings
    return found[["kind", "variable", "fix"]].to_numpy().tolist()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("cause", PLANTED)
def test_counts_have_the_findings_of_the_repeated_rows(model, cause):
    data = observations(cause, 400).assign(count=np.resize([1, 1, 2, 1, 0, 1, 3, 1], 400))
    found = findings(model, data, **COUNTED)
    assert found == findings(model, repeated(data))
    assert cause == "sound" or found[0][0] == PLANTED[cause]


@pytest.mark.parametrize("model", ["plain", "clusters", "absorbed"])
def test_counts_of_one_leave_the_same_sample_of_large_data(model):
    data = observations("sites", 25_000)
    formula, options = MODELS[model]
    plain = probreg.fit(formula, data, **options).diagnose().findings
    counted = probreg.fit(formula, data.assign(count=1), **options, **COUNTED).diagnose().findings
    assert list(counted.message) == list(plain.message)
    assert list(counted.variable) == ["site"]


@pytest.mark.parametrize("model", ["plain", "clusters", "absorbed", "random"])
@pytest.mark.parametrize("cause", ["sound", "sites", "curve"])
def test_totals_too_large_to_write_out(model, cause):
    """Each cell of a design has the same normal table of errors, so only the cause is amiss."""
    errors = np.arange(-4, 4.5)
    cells = [range(12), range(10), np.linspace(-2, 2, 5), (-1, 1), errors]
    table = pd.MultiIndex.from_product(cells, names=["site", "block", "x", "z", "e"]).to_frame(
        False
    )
    mean = {"sound": 0, "sites": np.sin(table.site), "curve": table.x**2 / 2}[cause]
    slight = np.cos(table.block) * (1 + table.x + table.z) / 100
    table["y"] = table.x + np.pi * table.z + slight + mean + table.pop("e")
    shares = np.resize(np.exp(-(errors**2) / 2), len(table))
    found = findings(model, table.assign(count=np.rint(1e8 * shares)), **COUNTED)
    expected = {"sound": [], "sites": [["dependence", "site"]], "curve": [["curve", "x"]]}
    assert [finding[:2] for finding in found] == expected[cause]
    assert found == findings(model, repeated(table.assign(count=np.rint(15 * shares))))


def effects(rows_each, scale, seed):
    random = np.random.default_rng(seed)
    study = np.repeat(np.arange(60 // rows_each), rows_each)
    vi = scale**2 * random.uniform(0.01, 0.2, 60)
    yi = scale * random.normal(0, 0.6, 60)[study] + random.normal(0, np.sqrt(vi))
    return pd.DataFrame({"study": [f"s{number}" for number in study], "yi": yi, "vi": vi})


@pytest.mark.parametrize("formula", ["yi ~ 1", "yi ~ (1 | study)"])
@pytest.mark.parametrize("rows_each", [1, 4, 12])
def test_variances_as_weights_are_the_first_finding(formula, rows_each):
    for seed in range(3):
        data = effects(rows_each, 1, seed)
        wrong = probreg.fit(formula, data, weights="vi", weight_type="known")
        assert "units: each must be 1 / variance" in wrong.diagnose().advice[0]
        assert "weights' units" in " ".join(str(wrong.summary()).split())
        right = probreg.fit(formula, data, weights="1 / vi", weight_type="known")
        assert "weights' units" not in str(right.diagnose().advice)


@pytest.mark.parametrize("formula", ["yi ~ 1", "yi ~ (1 | study)"])
@pytest.mark.parametrize("rows_each", [4, 12])
def test_large_variances_as_weights_are_not_hidden_by_the_studies(formula, rows_each):
    data = effects(rows_each, 20, 0)
    wrong, right = (
        str(probreg.fit(formula, data, weights=weights, weight_type="known").diagnose().advice)
        for weights in ("vi", "1 / vi")
    )
    assert "units" in wrong
    assert "units" not in right


def test_the_fix_inverts_variances_and_frees_a_wrong_scale():
    random = np.random.default_rng(0)
    vi = random.uniform(0.01, 0.3, 40)
    data = pd.DataFrame({"vi": vi, "yi": random.normal(0, np.sqrt(vi))})
    for weights, fix in [("vi", {"weights": "1 / vi"}), ("0.01 / vi", {"weight_type": "relative"})]:
        fit = probreg.fit("yi ~ 1", data, weights=weights, weight_type="known")
        assert list(fit.diagnose().findings.fix) == [fix]
        assert fit.refit(**fix).diagnose().findings.empty
