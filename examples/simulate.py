"""Writes the simulated data of the manual's examples. Run it from the root of a clone."""

import numpy as np
import pandas as pd


def wages(random, rows=600):
    schooling = random.integers(8, 21, rows)
    age = random.integers(20, 65, rows)
    industry = random.integers(12, size=rows)
    is_member = random.random(rows) < 0.15 + industry / 40
    log_wage = 0.3 + 0.07 * schooling + 0.07 * age - 0.0007 * age**2 + 0.12 * is_member
    log_wage += industry / 40 + random.normal(0, 0.35, rows)
    return {
        "wage": np.exp(log_wage).round(2),
        "schooling": schooling,
        "age": age,
        "union": np.where(is_member, "yes", "no"),
        "industry": industry + 1,
    }


def trial(random):
    arm = np.repeat(["placebo", "low", "medium", "high"], [30, 22, 20, 18])
    before = random.normal(150, 12, len(arm))
    drop = pd.Series(arm).map({"placebo": 0, "low": 2, "medium": 6, "high": 9}).to_numpy()
    after = 35 + 0.72 * before - drop + random.normal(0, 7, len(arm))
    return {"after": after.round(), "arm": arm, "before": before.round()}


def houses(random, rows=300):
    area = np.exp(random.normal(4.8, 0.35, rows)).round()
    age = random.integers(0, 90, rows)
    district = random.choice(["centre", "east", "harbour"], rows)
    premium = pd.Series(district).map({"centre": 0.25, "east": 0, "harbour": 0.4}).to_numpy()
    log_price = 8.6 + 0.85 * np.log(area) - 0.003 * age + premium + random.normal(0, 0.3, rows)
    return {
        "price": np.exp(log_price).round(-2).astype(int),
        "area": area,
        "age": age,
        "district": district,
    }


def schools(random, count=24):
    school = np.repeat(np.arange(count), random.integers(6, 31, count))
    hours = random.gamma(4, 1, len(school)).round(1)
    is_tutored = school % 2
    level, slope = random.normal(0, [[4], [0.8]], (2, count))
    score = 50 + 3 * is_tutored + level[school] + (2 + slope[school]) * hours
    return {
        "score": (score + random.normal(0, 6, len(school))).round(),
        "hours": hours,
        "tutoring": np.where(is_tutored, "yes", "no"),
        "school": [f"S{number + 1:02}" for number in school],
    }


def visits(random, patients=80):
    """Those who do badly at a visit are likelier not to come back."""
    weeks = np.array([2, 4, 8, 12])
    is_treated = np.arange(patients) % 2
    baseline = random.normal(26, 4, patients).round()
    sds = np.array([3, 4, 5.5, 6.5])
    correlations = 0.45 + 0.55 * 0.6 ** np.abs(np.subtract.outer(range(4), range(4)))
    score = random.multivariate_normal(np.zeros(4), correlations, patients, method="cholesky") * sds
    score += 0.7 * baseline[:, None] + [5, 3, 1, 0] - np.outer(is_treated, [0.5, 2, 3.5, 4.5])
    stays = random.random(score.shape) > 1 / (1 + np.exp((29 - score) / 3))
    is_seen = np.c_[np.ones(patients, bool), stays.cumprod(axis=1)[:, :-1] > 0]
    patient, visit = np.nonzero(is_seen)
    return {
        "patient": [f"P{number + 1:02}" for number in patient],
        "arm": np.where(is_treated[patient], "drug", "control"),
        "baseline": baseline[patient],
        "week": weeks[visit],
        "score": score[is_seen].round(),
    }


def sales(random, months=96):
    """Sales grow by 4% a year, and by 8% with a refit. The errors are AR(1) at 0.7."""
    date = pd.date_range("2017-01-01", periods=months, freq="MS")
    season = np.array([0, -4, 3, 6, 11, 15, 18, 16, 7, 4, 12, 31]) / 100
    is_refitted = (date >= "2021-06-01").astype(int)
    errors = 0.7 ** np.abs(np.subtract.outer(range(months), range(months))) * 0.05**2
    log_sales = 6 + 0.04 * np.arange(months) / 12 + 0.08 * is_refitted + season[date.month - 1]
    log_sales += random.multivariate_normal(np.zeros(months), errors, method="cholesky")
    return {"date": date, "sales": np.exp(log_sales).round(), "refitted": is_refitted}


def households(random, regions=8, districts=5, size=12):
    """Half of those surveyed are rural, against a fifth of the population."""
    district = np.repeat(np.arange(regions * districts), size)
    region = district // districts
    is_rural = region >= regions / 2
    income = random.gamma(9, np.where(is_rural, 3.5, 5)).round()
    shared = random.normal(0, 1.5, regions * districts)[district]
    spending = 8 + region % 4 + np.where(is_rural, 0.6, 0.4) * income + shared
    return {
        "region": region + 1,
        "district": district % districts + 1,
        "area": np.where(is_rural, "rural", "urban"),
        "weight": (np.where(is_rural, 500, 2000) * random.uniform(0.8, 1.2, len(region))).round(),
        "income": income,
        "spending": (spending + random.normal(0, 3, len(region))).round(1),
    }


if __name__ == "__main__":
    for make in (wages, trial, houses, schools, visits, sales, households):
        table = pd.DataFrame(make(np.random.default_rng(1)))
        table.to_csv(f"examples/data/{make.__name__}.csv", index=False, float_format="%g")
