"""R's and fixest's spellings are refused with ours, which runs."""

import numpy as np
import pandas as pd
import pytest

import probreg
from probreg import ProbregError

TIMED = {"time": "year", "panel": "id"}


@pytest.fixture(scope="module")
def data():
    x, z, y = np.random.default_rng(0).lognormal(size=(3, 96))
    ids, year = np.divmod(np.arange(96), 8)
    return pd.DataFrame({"id": ids, "year": year, "x": x, "z": z, "y": y, "b": ids % 2})


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("y ~ lag(x, 1:2)", "y ~ lag(x, 1) + lag(x, 2)"),
        ("y ~ lag(x, k = c(1, 3))", "y ~ lag(x, 1) + lag(x, 3)"),
        ("y ~ lag(x, [1, 2]) | id", "y ~ lag(x, 1) + lag(x, 2) | id"),
        ("y ~ l(x, -1:1)", "y ~ lag(x, -1) + lag(x, 0) + lag(x, 1)"),
        ("y ~ z:log(l(x, 1:2))", "y ~ z:(log(lag(x, 1)) + log(lag(x, 2)))"),
        ("d(y) ~ l(x) + f(z, 2)", "diff(y, 1) ~ lag(x, 1) + lag(z, -2)"),
        ("y ~ lead(x) + L(z, 2)", "y ~ lag(x, -1) + lag(z, 2)"),
        ("y ~ i(year)", "y ~ C(year)"),
        ("y ~ i(year, ref=2)", "y ~ C(year, Treatment(2))"),
        ("y ~ i(year, 2)", "y ~ C(year, Treatment(2))"),
        ("y ~ i(year, ref=c(2, 7))", "y ~ C(where(year in [2, 7], 2, year), Treatment(2))"),
        ("y ~ i(year, x)", "y ~ C(year):x"),
        ("y ~ i(year, i.b)", "y ~ C(year):C(b)"),
        ("y ~ i(year, b, ref = 2) | year", "y ~ b + C(year, Treatment(2)):b | year"),
        ("y ~ i(year, b, 2)", "y ~ b + C(year, Treatment(2)):b"),
        ("y ~ as.factor(year) + factor(b)", "y ~ C(year) + C(b)"),
        ("y ~ relevel(factor(year), ref=2)", "y ~ C(year, Treatment(2))"),
        ("y ~ x | id[year]", "y ~ x + C(id):year | id"),
        ("y ~ x | b + id[year, z]", "y ~ x + C(id):year + C(id):z | b + id"),
        ("y ~ x | id[[year]]", "y ~ x + C(id):year"),
        ("y ~ x | id[[z]] + year", "y ~ x + C(id):z | year"),
        ("y ~ x | year + id[[z]]", "y ~ x + C(id):z | year"),
        ("y ~ z + offset(x)", "I(y - x) ~ z"),
        ("y ~ offset(x)", "I(y - x) ~ 1"),
        ("log(y) ~ offset(log(x)) + z | id", "I(log(y) - log(x)) ~ z | id"),
        ("y ~ b + offset(x + z) + (1 | id)", "I(y - (x + z)) ~ b + (1 | id)"),
        ("y ~ l(x, 1) + offset(z) | id[year]", "I(y - z) ~ lag(x, 1) + C(id):year | id"),
    ],
)
def test_the_error_gives_our_spelling(data, theirs, ours):
    with pytest.raises(ProbregError) as caught:
        probreg.fit(theirs, data, **TIMED)
    assert f"Write {ours!r}." in str(caught.value)
    assert probreg.fit(ours, data, **TIMED).bse.notna().all()


def test_the_users_own_names_are_in_no_dialect(data):
    context = {"i": np.sqrt, "l": np.log, "offset": np.square}
    fit = probreg.fit("y ~ i(x) + l(z) + offset(z) + d", data.assign(d=data.b), context=context)
    assert len(fit.params) == 5
